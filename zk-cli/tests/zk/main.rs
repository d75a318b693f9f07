//! The real `zk` binary, on the server that `ZK_TEST_SERVER` names.

mod backup;
mod commands;
mod connecting;
#[cfg(unix)]
mod editing;
mod ensemble;
mod limits;
#[cfg(unix)]
mod lock;
mod locks;
mod runbooks;
mod scripts;
mod search;
mod support;
#[cfg(unix)]
mod terminal;
