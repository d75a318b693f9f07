//! How the client behaves, on the server that `ZK_TEST_SERVER` names.

mod auth;
mod batching;
mod cleanup;
mod connection;
mod ensemble;
#[cfg(feature = "gzip")]
mod gzip;
mod lease;
mod limits;
mod lost_writes;
mod odd_servers;
mod operations;
mod paths;
mod read_only;
mod recursive_delete;
mod retries;
#[cfg(feature = "sasl")]
mod sasl;
mod shutdown;
mod support;
mod telemetry;
#[cfg(feature = "tls")]
mod tls;
mod transactions;
mod watch_mix;
mod watches;
