//! The logins that failed during one search. One server's rejection is not final, since an ensemble gets its
//! SASL settings one server at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::connect_string::Host;
use super::network::Endpoint;
use crate::retry::exponential;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(15);

struct FailedLogin {
    count: u32,
    retry_at: Instant,
    /// Whether the latest try at this address was rejected, and not just interrupted.
    is_rejected: bool,
}

#[derive(Default)]
pub(super) struct FailedLogins {
    failures: BTreeMap<Endpoint, FailedLogin>,
    addresses: BTreeMap<Host, Vec<Endpoint>>,
}

impl FailedLogins {
    pub(super) fn set_addresses(&mut self, host: &Host, endpoints: &[Endpoint]) {
        self.failures.retain(|endpoint, _| endpoint.host != *host || endpoints.contains(endpoint));
        self.addresses.insert(host.clone(), endpoints.to_vec());
    }

    /// Notes a failed login, and delays the next. Each one costs the ensemble a session, or the KDC a request.
    pub(super) fn note(&mut self, endpoint: &Endpoint, is_rejected: bool, session_timeout: Duration) {
        let count = self.failures.get(endpoint).map_or(0, |failure| failure.count);
        let longest = (session_timeout / 4).clamp(FIRST_DELAY, LONGEST_DELAY);
        let retry_at = Instant::now() + exponential(FIRST_DELAY, longest, count);
        self.failures
            .insert(endpoint.clone(), FailedLogin { count: count.saturating_add(1), retry_at, is_rejected });
    }

    /// Withdraws a server's rejection when it becomes unreachable, since it may be restarting with new settings.
    pub(super) fn note_unreachable(&mut self, endpoint: &Endpoint) {
        if let Some(failure) = self.failures.get_mut(endpoint) {
            failure.is_rejected = false;
        }
    }

    pub(super) fn is_delayed(&self, endpoint: &Endpoint) -> bool {
        self.failures.get(endpoint).is_some_and(|failure| Instant::now() < failure.retry_at)
    }

    pub(super) fn has_rejection(&self, host: &Host) -> bool {
        self.failures.iter().any(|(endpoint, failure)| endpoint.host == *host && failure.is_rejected)
    }

    /// Returns whether every server behind this name has rejected the login. Either all IPv4 or all IPv6
    /// addresses are enough: they are the same servers, and often listen on only one of the two.
    pub(super) fn is_rejected_by(&self, host: &Host) -> bool {
        let addresses = self.addresses.get(host).map_or(&[][..], Vec::as_slice);
        let is_rejected = |endpoint| self.failures.get(endpoint).is_some_and(|failure| failure.is_rejected);
        let (ipv6, ipv4): (Vec<_>, Vec<_>) = addresses.iter().partition(|endpoint| endpoint.is_ipv6());
        [ipv4, ipv6].into_iter().any(|family| !family.is_empty() && family.into_iter().all(is_rejected))
    }
}
