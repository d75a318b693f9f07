//! An async Apache ZooKeeper client in the manner of Curator, which never misreports a write.
//!
//! ```no_run
//! # async fn run() -> zk_client::Result<()> {
//! let client = zk_client::Client::connect("zk1,zk2,zk3").await?;
//! client.create().creating_parents_if_needed().for_path("/app/greeting", "hi").await?;
//! let node = client.get_data().for_path("/app/greeting").await?;
//! client.set_data().with_version(node.stat.version).for_path("/app/greeting", "hello").await?;
//! client.close().await;
//! # Ok(()) }
//! ```
//!
//! Start at [`Client`]. Locks, caches and the other recipes are in the crate `zk-recipes`.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod builder;
mod cleanup;
mod client;
mod clock;
mod connect;
mod data;
mod driver;
mod ensemble;
mod error;
mod lease;
mod ops;
mod retry;
mod sasl;
mod scope;
mod session;
mod shared;
mod status;
mod telemetry;
#[cfg(feature = "tls")]
mod tls;
mod view;
mod watch;

pub use builder::ClientBuilder;
pub use bytes::Bytes;
pub use cleanup::ProtectedNode;
pub use client::Client;
pub use data::{Children, Created, IntoData, NodeData};
pub use ensemble::{EnsembleConfig, EnsembleMember, GetConfigBuilder, ReconfigBuilder};
pub use error::{Error, ErrorKind, Result};
pub use lease::{LeaseEnd, LeaseKeeper, SessionLease};
pub use ops::*;
pub use retry::RetryPolicy;
#[cfg(feature = "tls")]
pub use rustls;
#[cfg(feature = "sasl")]
pub use sasl::DigestMd5;
pub use sasl::{SaslChannel, SaslError, SaslMechanism};
pub use status::{ConnectionState, SessionId, StateStream, Status};
#[cfg(feature = "tls")]
pub use tls::TlsFiles;
pub use watch::{Watch, WatchEvent, WatchStream};
pub use zk_proto::{Acl, CreateMode, ErrorCode, Identity, PathError, Perms, Stat, ZkPath, path};

/// A call that has not run yet. It is `Send` and `'static`, and does nothing until it is first polled.
pub type Pending<T> = futures::future::BoxFuture<'static, Result<T>>;
