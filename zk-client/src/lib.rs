//! An async Apache ZooKeeper client in the manner of Curator, which never misreports a write.
//!
//! A [`Client`] is a cheap handle on a session. It reconnects, opens a new session when one expires, and retries
//! what is safe to retry. Locks, caches, elections and the other recipes are in the crate `zk-recipes`.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = zk_testserver::TestServer::start().await?;
//! # let servers = server.connect_string();
//! let client = zk_client::Client::connect(servers).await?; // such as "zk1,zk2,zk3"
//! client.create().creating_parents_if_needed().for_path("/app/greeting", "hi").await?;
//! let node = client.get_data().for_path("/app/greeting").await?;
//! client.set_data().with_version(node.stat.version).for_path("/app/greeting", "hello").await?;
//! client.close().await;
//! # Ok(()) }
//! ```
//!
//! # A tour
//!
//! | To | Start at |
//! |---|---|
//! | set timeouts, a namespace, credentials or TLS | [`ClientBuilder`] |
//! | take those from the environment or a config file | [`ClientBuilder::from_env`], [`ClientSettings`] |
//! | create, write and delete nodes | [`CreateBuilder`], [`SetDataBuilder`], [`DeleteBuilder`] |
//! | read and watch nodes | [`ReadBuilder`], [`Watch`], [`WatchStream`] |
//! | write several nodes atomically | [`Transaction`] |
//! | write many independent nodes quickly | [`Client::write_all`] |
//! | send several requests in one round trip | [`Pipeline`] |
//! | follow the connection, or answer a readiness probe | [`Client::states`], [`Client::health`] |
//! | write a recipe of your own | [`RecipeExt`] |
//!
//! # How calls fail
//!
//! Every call returns the one [`Error`] type, and can fail in these ways:
//!
//! - The server refuses it. [`Error::code`] gives ZooKeeper's code, such as `NoNode`, `BadVersion` or `NoAuth`.
//! - The client refuses it before anything is sent, because a path, an argument or a size is not valid.
//! - An outage lasts longer than the call's deadline or retries. Then [`Error::is_transient`] is true.
//! - The client has stopped. Then [`Error::is_closed`] is true.
//!
//! If the reply to a write is lost, the client reads the tree to learn what became of it. Where that proves
//! nothing, the error has [`Error::is_outcome_unknown`]. Any other error means that the write was not applied.
//!
//! # Threads
//!
//! The session runs on a background thread that all clients of the process share, so a busy or blocked
//! application delays no heartbeat. Futures and streams work on any executor, and synchronous code needs only a
//! `block_on`. [`ClientBuilder::runtime`] puts a client on a tokio runtime of your own instead.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | TLS, with `TlsFiles` (PEM, JKS or PKCS#12) or your own rustls settings |
//! | `sasl` | SASL DIGEST-MD5, as `DigestMd5` |
//! | `kerberos` | SASL GSSAPI, as `Kerberos`; it links the system's GSS-API library |
//! | `serde` | `Deserialize` for [`ClientSettings`] |
//! | `gzip` | `compressed` and `decompressed`, in Curator's format |
//! | `metrics` | counters, gauges and histograms through the `metrics` crate |
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod builder;
mod call;
mod cleanup;
mod clock;
mod connect;
mod data;
mod delete_tree;
mod driver;
mod ensemble;
mod error;
mod handle;
mod lease;
mod ops;
mod random;
mod recipe_ext;
mod retry;
mod runtime;
mod sasl;
mod scope;
mod session;
mod settings;
mod status;
mod telemetry;
#[cfg(feature = "tls")]
mod tls;
mod watch;
mod wire;

pub use builder::{ClientBuilder, ClientSettings};
#[doc(no_inline)]
pub use bytes::Bytes;
pub use cleanup::ProtectedNode;
pub use data::{Children, Created, IntoData, NodeData};
pub use ensemble::{EnsembleConfig, EnsembleMember, GetConfigBuilder, ReconfigBuilder};
pub use error::{Error, ErrorKind, Pending, Result};
pub use handle::{Client, Contact, ContactKeeper, Health, LeaseKeeper};
pub use lease::{LeaseEnd, SessionLease};
pub use ops::{
    CreateBuilder, DeleteBuilder, Op, OpResult, Pipeline, ReadBuilder, Replies, SetAclBuilder,
    SetDataBuilder, Slot, Transaction,
};
pub use recipe_ext::RecipeExt;
pub use retry::RetryPolicy;
#[cfg(feature = "tls")]
pub use rustls;
#[cfg(feature = "sasl")]
pub use sasl::DigestMd5;
#[cfg(feature = "kerberos")]
pub use sasl::Kerberos;
pub use sasl::{SaslChannel, SaslError, SaslMechanism};
pub use status::{ConnectionState, SessionId, StateStream, Status};
#[cfg(feature = "tls")]
pub use tls::TlsFiles;
pub use watch::{Watch, WatchEvent, WatchStream};
pub use zk_proto::{Acl, CreateMode, ErrorCode, Identity, PathError, Perms, Stat, ZkPath, path};
