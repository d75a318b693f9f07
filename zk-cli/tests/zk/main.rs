//! The real `zk` binary, on the server that `ZK_TEST_SERVER` names.

mod commands;
mod connecting;
mod lock;
mod scripts;
mod support;
mod terminal;
