//! An in-memory ZooKeeper server for tests, with faults on demand.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod any;
mod apache;
mod builder;
mod cluster;
mod config;
mod control;
mod engine;
mod host;
mod inspect;
mod port;
mod proxy;
mod server;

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
