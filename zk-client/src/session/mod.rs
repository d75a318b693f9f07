//! The session state machine. It does no I/O and is given the time; the driver moves its bytes.

mod group;
mod heartbeat;
mod inbound;
mod lease_tracker;
mod link;
mod outbound;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use group::RequestGroups;
pub(crate) use group::{
    Answer, Answers, Batching, Failure, PendingReplies, Reply, RequestGroup, SendOptions,
};
use link::Link;
use zk_proto::{ErrorCode, OpCode};

use crate::clock::{FOREVER, Moment};
use crate::connect::{Endpoint, Goal, Grant, Plan, SETUP_XID, SessionKey};
use crate::shared::{Command, Shared};
use crate::watch::Registry;
use crate::{ConnectionState, ErrorKind, LeaseEnd, SessionLease};

/// Timers stand still in system suspend, so a kept lease is looked at this often.
const LEASE_CHECK: Duration = Duration::from_millis(500);

/// A session that the client takes to be alive.
#[derive(Debug)]
struct Live {
    key: SessionKey,
    timeout: Duration,
    last_contact: Moment,
    /// The zxid to resume from. Notifications never move it: a second one of the same transaction could be lost.
    last_zxid: i64,
}

#[derive(Debug, Clone, Copy)]
struct Closing {
    /// Until then, accepted calls and clean-ups come before ending the session.
    flush_until: Moment,
    until: Moment,
}

pub(crate) struct Session {
    shared: Arc<Shared>,
    live: Option<Live>,
    link: Option<Link>,
    /// A session that expired here, and perhaps not on the ensemble.
    abandoned: Option<SessionKey>,
    groups: RequestGroups,
    registry: Registry,
    /// The published lease and its end.
    lease: Option<(SessionLease, Moment)>,
    /// Counts on across connections, since servers match late commits to requests by xid alone.
    last_xid: i32,
    /// The next connection starts with a write. Reads wait behind it, so they show the fate of every lost one.
    needs_barrier: bool,
    /// The zxid that a new session must reach for the ensemble's history to be the one seen so far.
    history: i64,
    unsupported: BTreeSet<OpCode>,
    /// The recent size of a read's reply, which bounds batches.
    read_size: usize,
    last_endpoint: Option<Endpoint>,
    consecutive_failures: u32,
    has_been_writable: bool,
    closing: Option<Closing>,
    finished: bool,
}

impl Session {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            live: None,
            link: None,
            abandoned: None,
            groups: RequestGroups::default(),
            registry: Registry::default(),
            lease: None,
            last_xid: SETUP_XID,
            needs_barrier: false,
            history: 0,
            unsupported: BTreeSet::new(),
            read_size: outbound::FIRST_READ_SIZE,
            last_endpoint: None,
            consecutive_failures: 0,
            has_been_writable: false,
            closing: None,
            finished: false,
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.finished
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.link.is_some()
    }

    /// Whether a connection, or a better one than to a read-only server, is wanted.
    pub(crate) fn wants_connection(&self) -> bool {
        self.link.as_ref().is_none_or(|link| link.grant.read_only)
    }

    /// Changes whenever a search that is under way would end in the wrong thing.
    pub(crate) fn search_key(&self) -> impl PartialEq + use<> {
        (self.live.as_ref().map(|live| live.key.id), self.abandoned.is_some())
    }

    pub(crate) fn plan(&self) -> Plan {
        let resumable = self.live.as_ref().filter(|_| self.link.is_none());
        let goal = match (resumable, &self.abandoned) {
            (Some(live), _) => Goal::Resume { key: live.key.clone(), last_zxid: live.last_zxid },
            (None, Some(key)) => Goal::Retire(key.clone()),
            // Opening a session is a write, so its server has seen all that came before, or has lost it for good.
            (None, None) => Goal::Open,
        };
        Plan {
            goal,
            timeout: resumable.map_or(self.shared.settings.session_timeout, |live| live.timeout),
            accept_read_only: self.shared.settings.allow_read_only && self.link.is_none(),
            avoid: self.last_endpoint.clone(),
            consecutive_failures: self.consecutive_failures,
        }
    }

    pub(crate) fn handle_command(&mut self, now: Moment, command: Command) {
        match command {
            Command::Send(group) => self.accept(group),
            Command::Unwatch { path, id } => self.registry.unsubscribe(&path, id),
            Command::Heartbeat => self.link.iter_mut().for_each(|link| link.heartbeat.wanted = true),
            Command::Close => self.begin_close(now),
        }
    }

    fn accept(&mut self, group: RequestGroup) {
        let options = group.options;
        let failure = if self.closing.is_some() && !options.cleanup {
            Failure::Closed
        } else if options.session.is_some_and(|id| self.live.as_ref().is_none_or(|live| live.key.id != id)) {
            Failure::SessionLost
        } else if options.fail_fast && self.link.is_none() {
            Failure::NotConnected
        } else {
            return self.groups.push(group);
        };
        group.reject(|| Err(failure));
    }

    pub(crate) fn handle_connected(&mut self, now: Moment, grant: Grant) {
        self.handle_disconnect(&"a writable server was found");
        let last_zxid = self.live.as_ref().map_or(0, |live| live.last_zxid);
        let live = Live { key: grant.key.clone(), timeout: grant.timeout, last_contact: now, last_zxid };
        let shortened = self.live.replace(live).is_some_and(|before| grant.timeout < before.timeout);
        let state = match (grant.read_only, self.has_been_writable) {
            (true, _) => ConnectionState::ReadOnly,
            (false, true) => ConnectionState::Reconnected,
            (false, false) => ConnectionState::Connected,
        };
        self.has_been_writable |= !grant.read_only;
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
        let session_id = format_args!("{:#x}", grant.key.id);
        tracing::info!(server = %grant.endpoint.host, session_id, timeout = ?grant.timeout, ?state, "connected");
        self.shared.status.update(|status| {
            (status.state, status.session_id) = (Some(state), Some(grant.key.id));
            status.session_timeout = Some(grant.timeout);
            status.connections += 1;
        });
        let restoring = self.registry.restore(last_zxid, self.shared.settings.max_request_size);
        let link = Link::new(grant, now, restoring);
        // The timeout is negotiated afresh, and a shorter one holds from this handshake on.
        if let Some((lease, until)) = self.lease.as_mut().filter(|_| shortened) {
            *until = link.lease_tracker.lease_end().min(*until);
            lease.move_end(*until);
        }
        self.link = Some(link);
    }

    pub(crate) fn handle_disconnect(&mut self, cause: &dyn std::fmt::Display) {
        self.drop_link(cause, None);
    }

    fn drop_link(&mut self, cause: &dyn std::fmt::Display, refused: Option<(usize, ErrorCode)>) {
        let Some(link) = self.link.take() else { return };
        if !self.finished {
            tracing::warn!(server = %link.grant.endpoint.host, %cause, "disconnected");
            self.shared.status.update(|status| status.state = Some(ConnectionState::Suspended));
        }
        self.needs_barrier |= link.in_flight.iter().any(|sent| sent.earns.is_some());
        self.registry.on_disconnect();
        // Replies come in order, so every zxid seen is from before the unanswered requests ran.
        self.groups.on_disconnect(self.live.as_ref().map_or(0, |live| live.last_zxid), refused);
        self.groups.fail_queued(Failure::NotConnected, |options| options.fail_fast);
        self.last_endpoint = Some(link.grant.endpoint);
        // A read-only server's session is known to no other, and holds no nodes.
        if link.grant.read_only && !self.finished {
            self.live.iter_mut().for_each(|live| live.last_zxid = 0);
            self.lose_session();
        }
    }

    /// A server said that the session to resume or retire is no more.
    pub(crate) fn handle_session_gone(&mut self) {
        if self.abandoned.take().is_none() {
            self.lose_session();
        }
    }

    /// The user's dialer, resolver or the like panicked. The next search starts after a pause.
    pub(crate) fn handle_search_failed(&mut self, cause: &dyn std::fmt::Display) {
        tracing::error!(%cause, "connecting failed");
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
    }

    fn lose_session(&mut self) {
        self.end_lease(LeaseEnd::SessionLost);
        let Some(live) = self.live.take() else { return };
        if self.closing.is_none() {
            tracing::warn!(session_id = format_args!("{:#x}", live.key.id), "session lost");
        }
        self.history = self.history.max(live.last_zxid);
        self.needs_barrier = true;
        self.shared
            .status
            .update(|status| (status.state, status.session_id) = (Some(ConnectionState::Lost), None));
        self.registry.on_session_lost();
        self.groups.fail_queued(Failure::SessionLost, |options| options.session.is_some());
    }

    pub(crate) fn handle_auth_failed(&mut self, cause: String) {
        tracing::error!(cause, "authentication failed; the client stops");
        self.shared.fatal.get_or_init(|| ErrorKind::AuthFailed(cause));
        self.finish();
    }

    /// Expires the session here after a whole timeout without contact. It comes before reading, since bytes that
    /// waited out a process pause are no contact.
    pub(crate) fn check_expiry(&mut self, now: Moment) {
        if self.live.as_ref().is_some_and(|live| live.last_contact + live.timeout <= now) {
            self.handle_disconnect(&"no contact for a whole session timeout");
            if let Some(live) = &self.live {
                self.abandoned = Some(live.key.clone());
            }
            self.lose_session();
        }
    }

    pub(crate) fn handle_timeout(&mut self, now: Moment) {
        if self.lease.as_ref().is_some_and(|(_, until)| *until <= now) {
            self.end_lease(LeaseEnd::RanOut);
        }
        if let (Some(link), Some(live)) = (&self.link, &self.live)
            && link.heartbeat.gives_up_at(live.last_contact).is_some_and(|at| at <= now)
        {
            self.handle_disconnect(&"the server does not answer");
        }
        if self
            .closing
            .is_some_and(|closing| closing.until <= now || (self.live.is_none() && self.is_flushed(now)))
        {
            self.finish();
        }
    }

    pub(crate) fn next_deadline(&self, now: Moment) -> Moment {
        let expiry = self.live.as_ref().map(|live| live.last_contact + live.timeout);
        let beating = self.link.as_ref().filter(|link| !link.close_sent).zip(self.live.as_ref());
        let heartbeat = beating.map(|(link, live)| link.heartbeat.next_deadline(live.last_contact));
        let lease = self.lease.as_ref().map(|(_, until)| *until);
        let lease_check = (lease.is_some() && self.shared.lease.is_kept()).then_some(now + LEASE_CHECK);
        let close = self
            .closing
            .map(|closing| if now < closing.flush_until { closing.flush_until } else { closing.until });
        [expiry, heartbeat, lease, lease_check, close].into_iter().flatten().min().unwrap_or(now + FOREVER)
    }

    fn renew_lease(&mut self, now: Moment, until: Moment) {
        let Some(link) = self.link.as_ref().filter(|_| self.closing.is_none() && now < until) else { return };
        match &mut self.lease {
            Some((lease, known)) if lease.move_end(until.max(*known)) => *known = until.max(*known),
            // A lock that was granted on it would be lost at once.
            _ if !link.heartbeat.can_renew(until - now, link.latency) => {}
            slot => {
                let lease = SessionLease::new(link.grant.key.id, self.shared.clock.clone(), until);
                self.shared.lease.publish(lease.clone());
                *slot = Some((lease, until));
            }
        }
    }

    fn end_lease(&mut self, reason: LeaseEnd) {
        if let Some((lease, _)) = self.lease.take() {
            lease.end(reason);
        }
    }

    fn begin_close(&mut self, now: Moment) {
        let timeout = self.shared.settings.close_timeout;
        self.closing.get_or_insert(Closing { flush_until: now + timeout * 2 / 3, until: now + timeout });
        self.end_lease(LeaseEnd::Closed);
        self.shared.closing.cancel();
        self.shared.room.close();
    }

    /// Whether closing has sent all that it is going to.
    fn is_flushed(&self, now: Moment) -> bool {
        self.closing.is_some_and(|closing| {
            closing.flush_until <= now || !(self.groups.has_unsent() || self.shared.cleanups.are_pending())
        })
    }

    /// Stops for good, and tells everyone who waits.
    fn finish(&mut self) {
        if std::mem::replace(&mut self.finished, true) {
            return;
        }
        self.begin_close(Moment::ZERO);
        self.registry.close();
        self.handle_disconnect(&"closed");
        self.groups.fail_queued(Failure::Closed, |_| true);
        self.shared.status.update(|status| {
            (status.state, status.session_id) = (status.state.map(|_| ConnectionState::Lost), None);
            status.closed = true;
        });
    }
}

/// The runtime can go away under the driver; leases and waiters must not outlast it.
impl Drop for Session {
    fn drop(&mut self) {
        self.finish();
    }
}
