//! An in-memory ZooKeeper server for tests, with faults on demand.
//!
//! Start with [`TestServer`], whose faults and inspection are on [`Control`]. [`TestCluster`] simulates an
//! ensemble, [`FaultProxy`] loses chosen frames, and [`ApacheServer`] runs Apache ZooKeeper.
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
