//! What a client knows about connecting, from one search to the next.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::connect_string::Host;
use super::lookup::{Lookups, NO_ANSWER_FROM_DNS};
use super::network::Network;
use super::outage::{Cause, NO_ANSWER, Outage};
use super::plan::{Found, Plan};
use crate::clock::Clock;
use crate::random::Random;
use crate::runtime::Runtimes;
use crate::sasl::Sasl;
use crate::session::Credentials;

/// How to reach the servers and prove who the client is, as the builder was told.
#[derive(Debug, Clone, Default)]
pub(crate) struct Access {
    pub(crate) network: Network,
    pub(crate) sasl: Option<Sasl>,
    pub(crate) credentials: Vec<Credentials>,
}

/// What connecting needs to know and remember.
#[derive(Debug)]
pub(crate) struct Connector {
    hosts: Vec<Host>,
    /// The members that the ensemble lists, if it is tracked.
    advertised: Mutex<Vec<Host>>,
    credentials: Mutex<Vec<Credentials>>,
    outage: Mutex<Option<Outage>>,
    /// Whether the latest connection was to a read-only server.
    was_read_only: AtomicBool,
    /// When the latest session expires that a server replaced instead of resuming it.
    replaced_session_ends: Mutex<Option<Instant>>,
    pub(super) network: Network,
    pub(super) lookups: Lookups,
    pub(super) sasl: Option<Sasl>,
    pub(super) connection_timeout: Duration,
    pub(super) runtimes: Runtimes,
    pub(super) clock: Arc<Clock>,
    pub(super) random: Arc<Random>,
}

impl Connector {
    pub(crate) fn new(
        hosts: Vec<Host>,
        access: Access,
        connection_timeout: Duration,
        runtimes: Runtimes,
        clock: Arc<Clock>,
        random: Arc<Random>,
    ) -> Self {
        Self {
            hosts,
            advertised: Mutex::default(),
            credentials: Mutex::new(access.credentials),
            outage: Mutex::default(),
            was_read_only: AtomicBool::new(false),
            replaced_session_ends: Mutex::default(),
            lookups: Lookups::new(access.network.clone(), runtimes.clone()),
            network: access.network,
            sasl: access.sasl,
            connection_timeout,
            runtimes,
            clock,
            random,
        }
    }

    pub(crate) fn own_hosts(&self) -> &[Host] {
        &self.hosts
    }

    pub(crate) fn uses_tls(&self) -> bool {
        self.network.uses_tls()
    }

    /// Whether a try runs the user's code or reads files.
    pub(super) fn may_block(&self) -> bool {
        self.network.dialer.is_some() || self.sasl.is_some() || self.uses_tls()
    }

    pub(crate) fn advertise(&self, hosts: Vec<Host>) {
        if std::mem::replace(&mut *self.advertised.lock(), hosts.clone()) != hosts {
            let servers = hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(",");
            self.runtimes.report(move || tracing::info!(servers, "following the ensemble's members"));
        }
    }

    /// Returns the ensemble's own list of hosts, and the rest of the user's.
    fn host_lists(&self) -> [Vec<Host>; 2] {
        let advertised = self.advertised.lock().clone();
        let others = self.hosts.iter().filter(|host| !advertised.contains(host)).cloned().collect();
        [advertised, others]
    }

    pub(super) fn all_hosts(&self) -> Vec<Host> {
        self.host_lists().concat()
    }

    /// Returns the hosts for one round: the ensemble's own list first, and each list in random order.
    pub(super) fn shuffled_hosts(&self) -> Vec<Host> {
        let mut lists = self.host_lists();
        for list in &mut lists {
            self.random.shuffle(list);
        }
        lists.concat()
    }

    /// Sends these on every later connection too.
    pub(crate) fn remember(&self, credentials: Credentials) {
        let mut known = self.credentials.lock();
        if !known.contains(&credentials) {
            known.push(credentials);
        }
    }

    pub(super) fn credentials(&self) -> Vec<Credentials> {
        self.credentials.lock().clone()
    }
}

/// Servers that never resume a session, such as ClickHouse Keeper. They answer with a new session instead, while
/// the old one lives on until its timeout, and its writes can still commit.
impl Connector {
    pub(super) fn note_replaced_session(&self, session_timeout: Duration) {
        *self.replaced_session_ends.lock() = Some(self.runtimes.after(session_timeout));
    }

    /// Whether a server has ever done so. No read can then prove that a lost write will not be applied.
    pub(crate) fn has_met_session_replacement(&self) -> bool {
        self.replaced_session_ends.lock().is_some()
    }

    /// Waits for the expiry of a replaced session, which cannot be closed. Until then its ephemeral nodes and
    /// late writes would mislead the recipes of the next session.
    pub(super) async fn wait_out_replaced_session(&self) {
        let ends = *self.replaced_session_ends.lock();
        let Some(ends) = ends.filter(|ends| Instant::now() < *ends) else { return };
        for host in &self.hosts {
            let reason = "the server cannot resume sessions, so the client waits for the old one to expire";
            self.note_waiting(host, reason);
        }
        sleep_until(ends).await;
    }
}

/// Why the client is not connected.
impl Connector {
    /// Returns each host's latest failure since the last connection.
    pub(crate) fn causes(&self) -> String {
        self.outage.lock().as_ref().map(Outage::describe).unwrap_or_default()
    }

    fn with_outage<T>(&self, action: impl FnOnce(&mut Outage) -> T) -> T {
        let begin = || Outage::new(self.runtimes.now(), self.connection_timeout);
        action(self.outage.lock().get_or_insert_with(begin))
    }

    fn with_cause<T>(&self, host: &Host, action: impl FnOnce(&mut Cause) -> T) -> T {
        self.with_outage(|outage| action(outage.causes.entry(host.clone()).or_default()))
    }

    pub(super) fn note_waiting(&self, host: &Host, reason: &'static str) {
        self.with_cause(host, |cause| cause.waiting = Some(reason));
    }

    /// Returns what the latest try at this host was waiting for.
    pub(super) fn waiting_for(&self, host: &Host) -> &'static str {
        self.with_cause(host, |cause| cause.waiting.unwrap_or(NO_ANSWER))
    }

    pub(super) fn note_unanswered_lookup(&self, host: &Host) {
        if self.network.without_lookup(host).is_none() {
            self.with_cause(host, |cause| {
                cause.lookup.get_or_insert_with(|| NO_ANSWER_FROM_DNS.to_owned());
            });
        }
    }

    pub(super) fn note_lookup(&self, host: &Host, failure: Option<&io::Error>) {
        let failure = failure.map(io::Error::to_string);
        if let Some(failure) = &failure {
            self.log_failure(host, failure.clone());
        }
        self.with_cause(host, |cause| cause.lookup = failure);
    }

    pub(super) fn note_failure(&self, host: &Host, failure: String) {
        self.log_failure(host, failure.clone());
        self.with_cause(host, |cause| cause.failure = Some(failure));
    }

    fn log_failure(&self, host: &Host, cause: String) {
        let host = host.to_string();
        self.runtimes.report(move || tracing::debug!(%host, %cause, "cannot connect"));
    }

    /// Returns the servers' reasons for rejecting the login, each once.
    pub(super) fn rejections(&self) -> String {
        self.with_outage(|outage| outage.distinct_failures())
    }

    pub(super) fn note_found(&self, found: &Found) {
        if let Found::Connected(connection) = found {
            self.was_read_only.store(connection.grant.read_only, Ordering::Relaxed);
            *self.outage.lock() = None;
        } else {
            self.with_outage(|outage| outage.causes.clear());
        }
    }

    /// Warns once the connection timeout has passed, and then ever more rarely. It runs until it is dropped.
    pub(super) async fn warn_while_searching(&self, plan: &Plan) -> Infallible {
        // A client that is on a read-only server accepts only a writable one.
        let is_read_only = self.was_read_only.load(Ordering::Relaxed) && !plan.accept_read_only;
        loop {
            sleep_until(self.with_outage(|outage| outage.next_warning)).await;
            let warning = self.with_outage(|outage| outage.warning(self.runtimes.now(), is_read_only));
            self.runtimes.report(warning);
        }
    }
}
