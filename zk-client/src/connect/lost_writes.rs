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

    /// Whether a try at this endpoint may reach such a server.
    pub(super) fn may_be_at(&self, endpoint: &Endpoint, own_hosts: &[Host]) -> bool {
        self.may_be_behind(endpoint, own_hosts)
            || self.0.keys().any(|known| {
                // The ensemble can advertise a server under another name and address than the user gave it.
                let is_from_other_list =
                    own_hosts.contains(&known.host) != own_hosts.contains(&endpoint.host);
                known.host == endpoint.host || known.address == endpoint.address || is_from_other_list
            })
    }

    /// Whether each connection to this endpoint may reach such a server, whichever the one before it reached. A
    /// connect string with one host can name a load balancer.
    pub(super) fn may_be_behind(&self, endpoint: &Endpoint, own_hosts: &[Host]) -> bool {
        !self.0.is_empty() && matches!(own_hosts, [only] if *only == endpoint.host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint(name: &str, address: &str) -> Endpoint {
        Endpoint { host: Host { name: name.to_owned(), port: 2181 }, address: address.to_owned() }
    }

    #[test]
    fn a_server_is_suspected_under_each_name_that_it_may_have() {
        let own_hosts = [endpoint("a", "").host, endpoint("b", "").host, endpoint("alias", "").host];
        let mut lost = LostWrites::default();
        lost.add(Moment::ZERO, endpoint("a", "10.0.0.1"));
        assert!(lost.may_be_at(&endpoint("a", "[fd00::1]"), &own_hosts));
        assert!(lost.may_be_at(&endpoint("alias", "10.0.0.1"), &own_hosts));
        assert!(lost.may_be_at(&endpoint("advertised", "10.1.0.1"), &own_hosts));
        assert!(!lost.may_be_at(&endpoint("b", "10.0.0.2"), &own_hosts));
    }
}
