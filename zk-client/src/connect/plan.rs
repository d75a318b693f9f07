//! What the driver asks of a search, and what it gets back.

use std::time::Duration;

use bytes::BytesMut;

use super::lost_writes::LostWrites;
use super::network::Endpoint;
use crate::session::{Goal, Grant};
use crate::wire::Transport;

/// A search for a server.
#[derive(Debug, Clone)]
pub(crate) struct Plan {
    pub(crate) goal: Goal,
    pub(crate) timeout: Duration,
    pub(crate) accept_read_only: bool,
    /// The server that failed last, which is tried last.
    pub(crate) avoid: Option<Endpoint>,
    pub(crate) lost_writes: LostWrites,
    /// How many connections in a row broke before they were of use.
    pub(crate) consecutive_failures: u32,
    /// Whether a lease is kept that has not run out yet.
    pub(crate) has_lease: bool,
    /// Whether each try ends with a ping. A server that requires authentication says so only when it gets a
    /// request. This costs a round trip, so it is done only once such a server has been met.
    pub(crate) checks_admission: bool,
}

/// A stream that is past the handshake and authentication.
pub(crate) struct Connection {
    pub(crate) stream: Box<dyn Transport>,
    /// Bytes that were read beyond the last frame of the handshake.
    pub(crate) input: BytesMut,
    pub(crate) endpoint: Endpoint,
    pub(crate) grant: Grant,
}

/// How a search ends.
pub(crate) enum Found {
    Connected(Box<Connection>),
    /// The session to resume or retire is no more.
    SessionGone,
    AuthFailed(String),
}
