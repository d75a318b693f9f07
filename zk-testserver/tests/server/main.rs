//! Tests of the server, over raw connections.

mod any;
mod apache;
mod cluster;
mod control;
mod proxy;
mod wire;
