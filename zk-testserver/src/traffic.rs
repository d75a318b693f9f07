//! Counts of what clients have asked of a server.

/// What has passed between clients and servers, from [`Control::traffic`](crate::Control::traffic) or
/// [`FaultProxy::traffic`](crate::FaultProxy::traffic).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Requests after the handshake, pings included. A multi counts once.
    pub requests: u64,
    /// How many of the requests were pings.
    pub pings: u64,
    /// What every server has to log: writes and multis, failed and check-only ones too, and the start and end
    /// of sessions. A proxy counts those that clients ask for, and so misses expiries and container sweeps.
    pub transactions: u64,
    /// Watch notifications.
    pub notifications: u64,
    /// Bytes from clients, with handshakes and length prefixes.
    pub bytes_to_server: u64,
    /// Bytes from servers, likewise.
    pub bytes_to_client: u64,
}

impl Traffic {
    /// The bytes in both directions together.
    pub fn bytes(&self) -> u64 {
        self.bytes_to_server + self.bytes_to_client
    }

    /// The requests other than pings.
    pub fn requests_without_pings(&self) -> u64 {
        self.requests - self.pings
    }

    pub(crate) fn count_request(&mut self, opcode: zk_proto::OpCode) {
        self.requests += 1;
        self.pings += u64::from(opcode == zk_proto::OpCode::Ping);
    }
}
