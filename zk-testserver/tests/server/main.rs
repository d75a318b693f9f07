//! Tests of the server, over raw connections.

mod any;
mod apache;
#[cfg(feature = "cli")]
mod binary;
mod cluster;
mod control;
mod differential;
mod fidelity;
mod generate;
mod java_clients;
mod proxy;
mod robustness;
mod settings;
mod wire;
mod words;
