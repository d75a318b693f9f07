//! A ZooKeeper server for tests, which runs inside your process and fails on demand. It needs no Java or Docker,
//! and works with any ZooKeeper client. It listens on loopback and keeps its data in memory, so it is not for
//! production.
//!
//! ```
//! use zk_client::{Client, CreateMode};
//! use zk_testserver::TestServer;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = TestServer::start().await?;
//! let client = Client::connect(server.connect_string()).await?;
//! client.create().with_mode(CreateMode::Ephemeral).for_path("/worker", "").await?;
//!
//! server.expire_session(server.sessions()[0].id);
//! assert!(server.node("/worker").is_none());
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | expire a session, drop connections, restart, or look at the tree | [`TestServer`], with the methods of [`Control`] |
//! | let a long outage pass in no time, under tokio's paused clock | [`Builder::in_memory`] |
//! | stop one server of an ensemble, let it lag, or cut it off from the quorum | [`TestCluster`] and its [`Member`]s |
//! | cut off one client, lose one reply, or slow a link down | [`FaultProxy`] and [`Match`] |
//! | count what your code asks of the servers | [`Control::traffic`], [`FaultProxy::traffic`] |
//! | set a server up as in production, with quotas or a lower `jute.maxbuffer` | [`Setting`] |
//! | run Apache ZooKeeper itself, or a Java program with Curator | [`ApacheServer`], [`ApacheEnsemble`], [`JavaProgram`] |
//! | run one test on either kind of server | [`AnyServer`] |
//!
//! # Features
//!
//! The default feature, `cli`, builds the `zk-testserver` command, for tests in other languages. A Rust test does
//! not need it: `default-features = false` leaves it and clap out.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod accept;
mod any;
mod apache;
mod builder;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod cluster;
mod config;
mod control;
mod engine;
mod host;
mod inspect;
mod port;
mod proxy;
mod server;
mod setting;
mod traffic;

pub use any::{AnyServer, Backend, WatchedPath};
pub use apache::{ApacheBuilder, ApacheEnsemble, ApacheServer, JavaProcess, JavaProgram, four_letter_word};
pub use builder::Builder;
pub use cluster::{Member, TestCluster};
pub use config::Version;
pub use control::{Control, PresetError};
pub use engine::{NodeKind, WatchKind};
pub use inspect::{Leaks, NodeInfo, SessionInfo, WatchInfo};
pub use proxy::{Aftermath, Fault, FaultProxy, Hold, Match, SeenRequest};
pub use server::TestServer;
pub use setting::Setting;
pub use traffic::Traffic;
