//! Tests of the server, over raw connections.

mod cluster;
mod control;
mod wire;
