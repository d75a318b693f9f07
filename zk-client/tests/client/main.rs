//! How the client behaves, on the server that `ZK_TEST_SERVER` names.

mod auth;
mod batching;
mod bulk_writes;
mod cleanup;
mod connection;
mod ensemble;
mod finding_servers;
#[cfg(feature = "gzip")]
mod gzip;
mod hardened_servers;
#[cfg(feature = "kerberos")]
mod kerberos;
#[cfg(feature = "tls")]
mod keystores;
mod late_writes;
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
mod server_load;
mod settings;
mod shutdown;
mod support;
mod telemetry;
mod threads;
#[cfg(feature = "tls")]
mod tls;
mod transactions;
mod watch_mix;
mod watches;
