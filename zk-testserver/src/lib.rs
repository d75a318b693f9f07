//! An in-memory ZooKeeper server for tests, with faults on demand.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
