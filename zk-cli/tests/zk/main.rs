//! The real `zk` binary, on the server that `ZK_TEST_SERVER` names.

mod commands;
mod connecting;
#[cfg(unix)]
mod lock;
mod scripts;
mod support;
#[cfg(unix)]
mod terminal;
