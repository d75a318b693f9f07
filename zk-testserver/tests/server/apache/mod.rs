//! The launcher for Apache ZooKeeper.

mod ensemble;
mod java;
mod standalone;
