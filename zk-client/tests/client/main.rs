//! How the client behaves, on the server that `ZK_TEST_SERVER` names.

mod batching;
mod cleanup;
mod connection;
mod lease;
mod limits;
mod lost_writes;
mod odd_servers;
mod operations;
mod paths;
mod recursive_delete;
mod retries;
mod shutdown;
mod support;
mod transactions;
mod watches;
