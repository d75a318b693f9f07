//! Which servers may still hold a write whose reply was lost.
//!
//! The leader accepts a session's write only from the server that resumed the session last. It queues writes and
//! checks handshakes at once, so a handshake overtakes the writes that wait on the same follower's link. A write
//! that the client has proven not to be applied would then be applied after all. So such a server gets no handshake
//! for the session until it has passed on what it holds.

use std::collections::BTreeMap;
use std::time::Duration;

use super::connect_string::Host;
use super::network::Endpoint;
use crate::clock::Moment;

/// No server holds a write for longer than this. A follower that cannot reach its leader for `syncLimit` ticks
/// drops what it holds, and that is 10 s with the sample configuration.
const LONGEST_HOLD: Duration = Duration::from_secs(600);

/// The servers at which the session has lately lost writes, each with the time by which it holds them no more.
#[derive(Debug, Clone, Default)]
pub(crate) struct LostWrites(BTreeMap<Endpoint, Moment>);

impl LostWrites {
    pub(crate) fn add(&mut self, now: Moment, endpoint: Endpoint) {
        self.0.insert(endpoint, now + LONGEST_HOLD);
    }

    pub(crate) fn forget_old(&mut self, now: Moment) {
        self.0.retain(|_, until| now < *until);
    }

    /// Whether any try may reach such a server, wherever it dials. A connect string with one host can name a load
    /// balancer, which sends each connection to another server.
    pub(super) fn may_be_anywhere(&self, own_hosts: &[Host]) -> bool {
        !self.0.is_empty() && own_hosts.len() == 1
    }

    /// Whether a try at this endpoint may reach such a server.
    pub(super) fn may_be_at(&self, endpoint: &Endpoint, own_hosts: &[Host]) -> bool {
        self.may_be_anywhere(own_hosts)
            || self.0.keys().any(|known| known.host == endpoint.host || known.address == endpoint.address)
    }
}
