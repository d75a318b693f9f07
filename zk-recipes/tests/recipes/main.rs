//! How the recipes behave, on the server that `ZK_TEST_SERVER` names.

mod cache;
mod config;
mod coordination;
mod election;
mod keyed;
mod lock;
mod no_runtime;
mod partition;
mod schedule;
mod sections;
#[cfg(feature = "metrics")]
mod telemetry;
