//! The session state machine. It takes frames and the time, and gives bytes and [events](Event). It does no I/O,
//! reads no clock and logs nothing; the driver does those.

mod ephemerals;
mod event;
mod grant;
mod group;
mod heartbeat;
mod inbound;
mod lease_tracker;
mod link;
mod outbound;
mod queue;
mod read_batch;
mod reply;
#[cfg(test)]
mod tests;
mod window;
mod write_batch;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use ephemerals::Ephemerals;
pub(crate) use ephemerals::creates;
pub(crate) use event::{Event, EventSink};
pub(crate) use grant::{Credentials, Goal, Grant, SessionKey};
pub(crate) use group::{
    Answer, Answers, Batching, Failure, PendingReplies, Reply, RequestGroup, SendOptions,
};
use link::{Link, Purpose};
use queue::RequestQueue;
use read_batch::ReadLimits;
use write_batch::MemberLimit;
pub(crate) use write_batch::{MAX_BYTES as MAX_SHARED_BYTES, MAX_WRITES as MAX_SHARED_WRITES};
use zk_proto::{ErrorCode, OpCode};

use crate::clock::{FOREVER, Moment};
use crate::lease::LeaseEnd;
use crate::settings::Settings;
use crate::status::ConnectionState;
use crate::watch::{Registry, Unsubscribe};
use crate::wire::SETUP_XID;

/// Timers stand still in system suspend, so a kept lease is checked this often.
const LEASE_CHECK: Duration = Duration::from_millis(500);

/// The high half of a zxid counts an ensemble's leaders, so it is 0 only where there has never been an election.
fn is_from_standalone_server(zxid: i64) -> bool {
    zxid > 0 && zxid >> 32 == 0
}

/// A message to the session.
#[derive(Debug)]
pub(crate) enum Command {
    Send(RequestGroup),
    Unwatch {
        path: String,
        id: u64,
    },
    /// Somebody waits for a lease or for contact.
    Heartbeat,
    /// Begin to close, or check again whether closing can go on.
    Close,
}

/// What the rest of the client needs from the session at present.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Demand {
    /// A lease keeper exists, so heartbeats must renew the lease.
    pub(crate) keeps_lease: bool,
    /// One has existed since the session was last told.
    pub(crate) kept_lease: bool,
    /// Background deletes are under way, for which closing waits.
    pub(crate) cleans_up: bool,
}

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

pub(crate) struct Session<E: EventSink> {
    settings: Settings,
    events: E,
    unsubscribe: Unsubscribe,
    demand: Demand,

    live: Option<Live>,
    link: Option<Link>,
    /// A session that expired here, and perhaps not on the ensemble.
    abandoned: Option<SessionKey>,
    /// How many connections in a row broke before they were of use.
    consecutive_failures: u32,
    has_been_writable: bool,
    /// A server has refused a request because the client is not authenticated.
    was_asked_to_log_in: bool,
    closing: Option<Closing>,
    finished: bool,

    queue: RequestQueue,
    registry: Registry,
    ephemerals: Ephemerals,
    read_limits: ReadLimits,
    member_limit: MemberLimit,
    /// Until then, the members of a failed shared transaction are expected to come again.
    resends_until: Moment,
    unsupported: BTreeSet<OpCode>,
    /// The last multi that began with an ephemeral create was refused as if the session had expired.
    suspects_local_session: bool,
    /// Counts on across connections, since servers match late commits to requests by xid alone.
    last_xid: i32,

    lease_until: Option<Moment>,
    lease_last_kept: Option<Moment>,
    contact_until: Option<Moment>,
    /// The next connection starts with a write. Reads wait behind it, so they show the fate of every lost one.
    needs_barrier: bool,
    /// The latest connection left callers' writes unanswered at a member of an ensemble.
    has_lost_writes: bool,
    /// The zxid that a new session must reach for the ensemble's history to be the one seen so far.
    history: i64,
}

impl<E: EventSink> Session<E> {
    pub(crate) fn new(settings: Settings, events: E, unsubscribe: Unsubscribe) -> Self {
        Self {
            settings,
            events,
            unsubscribe,
            demand: Demand::default(),
            live: None,
            link: None,
            abandoned: None,
            consecutive_failures: 0,
            has_been_writable: false,
            was_asked_to_log_in: false,
            closing: None,
            finished: false,
            queue: RequestQueue::default(),
            registry: Registry::default(),
            ephemerals: Ephemerals::default(),
            read_limits: ReadLimits::default(),
            member_limit: MemberLimit::default(),
            resends_until: Moment::ZERO,
            unsupported: BTreeSet::new(),
            suspects_local_session: false,
            last_xid: SETUP_XID,
            lease_until: None,
            lease_last_kept: None,
            contact_until: None,
            needs_barrier: false,
            has_lost_writes: false,
            history: 0,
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
    pub(crate) fn search_key(&self) -> (Option<i64>, bool) {
        (self.live.as_ref().map(|live| live.key.id), self.abandoned.is_some())
    }

    /// What the next connection is for, and the session timeout to ask for on it.
    pub(crate) fn goal(&self) -> (Goal, Duration) {
        match (self.live.as_ref().filter(|_| self.link.is_none()), &self.abandoned) {
            (Some(live), _) => {
                (Goal::Resume { key: live.key.clone(), last_zxid: live.last_zxid }, live.timeout)
            }
            (None, Some(key)) => (Goal::Retire(key.clone()), self.settings.session_timeout),
            // Opening a session is a write, so its server has seen all that came before, or has lost it for good.
            (None, None) => (Goal::Open, self.settings.session_timeout),
        }
    }

    pub(crate) fn accepts_read_only(&self) -> bool {
        self.settings.allow_read_only && self.link.is_none()
    }

    pub(crate) fn consecutive_failures(&self) -> u32 {
        self.consecutive_failures
    }

    /// Whether a lease is kept that has not run out yet.
    pub(crate) fn has_kept_lease(&self) -> bool {
        self.demand.keeps_lease && self.lease_until.is_some()
    }

    pub(crate) fn was_asked_to_log_in(&self) -> bool {
        self.was_asked_to_log_in
    }

    /// Returns true, once, after a connection whose server may still pass on writes that it did not answer.
    pub(crate) fn take_lost_writes(&mut self) -> bool {
        std::mem::take(&mut self.has_lost_writes)
    }

    pub(crate) fn set_demand(&mut self, now: Moment, demand: Demand) {
        if demand.keeps_lease || demand.kept_lease {
            self.lease_last_kept = Some(now);
        }
        self.demand = demand;
    }

    pub(crate) fn handle_command(&mut self, now: Moment, command: Command) {
        match command {
            Command::Send(group) => self.accept(group),
            Command::Unwatch { path, id } => self.registry.unsubscribe(&path, id),
            Command::Heartbeat => {
                if let Some(link) = &mut self.link {
                    link.heartbeat.wanted = true;
                }
            }
            Command::Close => self.begin_close(now),
        }
    }

    fn accept(&mut self, group: RequestGroup) {
        let options = group.options;
        let failure = if self.closing.is_some() && !options.cleanup && !options.is_resend {
            Failure::Closed
        } else if options.session.is_some_and(|id| self.live.as_ref().is_none_or(|live| live.key.id != id)) {
            Failure::SessionLost
        } else if options.fail_fast && self.link.is_none() {
            Failure::NotConnected
        } else {
            if let Some(link) = &mut self.link {
                link.barrier_covers_waiting = false;
            }
            return self.queue.push(group);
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
        let (session_id, timeout, handshake_sent) = (grant.key.id, grant.timeout, grant.handshake_sent);
        let connected = Event::Connected { server: grant.server.clone(), session_id, timeout, state };
        let link = self.link.insert(Link::new(grant, now));
        // The timeout is negotiated afresh, and a shorter one holds from this handshake on.
        if let Some(until) = self.lease_until.as_mut().filter(|_| shortened) {
            *until = link.lease_tracker.lease_end().min(*until);
            self.events.emit(Event::LeaseShortened(*until));
        }
        self.renew_contact(now, handshake_sent);
        self.events.emit(connected);
        if let Some(link) = &mut self.link {
            link.restoring = self.registry.restore(last_zxid, self.settings.max_request_size);
        }
    }

    /// The socket was full, and has taken more bytes: the server is slow to reach, but not gone.
    pub(crate) fn handle_upload_progress(&mut self, now: Moment) {
        if let Some(link) = &mut self.link {
            link.last_upload_progress = now;
        }
    }

    pub(crate) fn handle_disconnect(&mut self, cause: &dyn Display) {
        self.drop_link(cause, None);
    }

    fn drop_link(&mut self, cause: &dyn Display, refused: Option<(usize, ErrorCode)>) {
        let Some(link) = self.link.take() else { return };
        if !self.finished {
            self.events.emit(Event::Disconnected { server: link.grant.server, cause: cause.to_string() });
        }
        let last_zxid = self.live.as_ref().map_or(0, |live| live.last_zxid);
        if link.in_flight.iter().any(|sent| sent.write.is_some() && sent.purpose.requests() > 0) {
            self.needs_barrier = true;
            self.has_lost_writes = !is_from_standalone_server(last_zxid);
        }
        // A server whose jute.maxbuffer is lower than the client was told hangs up on a large batch.
        if let Some(Purpose::Writes(batch)) = link.in_flight.front().map(|sent| &sent.purpose) {
            self.member_limit.record(batch.members(), false);
        }
        self.registry.on_disconnect();
        self.ephemerals.on_disconnect();
        // Replies come in order, so every zxid seen is from before the unanswered requests ran.
        self.queue.on_disconnect(last_zxid, refused);
        self.queue.fail_waiting(Failure::NotConnected, |options| options.fail_fast);
        // A read-only server's session is known to no other, and holds no nodes.
        if link.grant.read_only && !self.finished {
            if let Some(live) = &mut self.live {
                live.last_zxid = 0;
            }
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
    pub(crate) fn handle_search_failed(&mut self) {
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
    }

    fn lose_session(&mut self) {
        self.end_lease(LeaseEnd::SessionLost);
        self.end_contact(LeaseEnd::SessionLost);
        let Some(live) = self.live.take() else { return };
        self.history = self.history.max(live.last_zxid);
        self.needs_barrier = true;
        self.ephemerals = Ephemerals::default();
        self.events.emit(Event::SessionLost { session_id: live.key.id, expected: self.closing.is_some() });
        self.registry.on_session_lost();
        self.queue.fail_waiting(Failure::SessionLost, |options| options.session.is_some());
    }

    pub(crate) fn handle_auth_failed(&mut self, cause: String) {
        self.events.emit(Event::AuthFailed(cause));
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
        if self.lease_until.is_some_and(|until| until <= now) {
            self.end_lease(LeaseEnd::RanOut);
        }
        if self.contact_until.is_some_and(|until| until <= now) {
            self.end_contact(LeaseEnd::RanOut);
        }
        if self.gives_up_at().is_some_and(|at| at <= now) {
            self.handle_disconnect(&"the server does not answer");
        }
        if self
            .closing
            .is_some_and(|closing| closing.until <= now || (self.live.is_none() && self.is_flushed(now)))
        {
            self.finish();
        }
    }

    fn gives_up_at(&self) -> Option<Moment> {
        self.link.as_ref()?.gives_up_at(self.live.as_ref()?.last_contact, self.demand.keeps_lease)
    }

    /// When [`handle_timeout`](Self::handle_timeout) or [`transmit`](Self::transmit) next has something to do.
    pub(crate) fn next_deadline(&self, now: Moment) -> Moment {
        let expiry = self.live.as_ref().map(|live| live.last_contact + live.timeout);
        let heartbeat = self.link.as_ref().filter(|link| !link.close_sent).map(|link| link.heartbeat.due());
        let lease_check = self.has_kept_lease().then_some(now + LEASE_CHECK);
        let close = self.closing.map(|closing| {
            let steps = [self.resends_until, closing.flush_until].into_iter().filter(|step| now < *step);
            steps.fold(closing.until, Moment::min)
        });
        let deadlines =
            [expiry, heartbeat, self.gives_up_at(), self.lease_until, lease_check, self.contact_until, close];
        deadlines.into_iter().flatten().min().unwrap_or(now + FOREVER)
    }

    /// Publishes a lease that a write, answered after `latency`, has proven.
    fn renew_lease(&mut self, now: Moment, until: Moment, latency: Duration) {
        let Some(link) = self.link.as_ref().filter(|_| self.closing.is_none() && now < until) else { return };
        // A lock that was granted on a shorter lease would be lost at once.
        let may_begin = link.heartbeat.can_renew(until - now, latency);
        if may_begin || self.lease_until.is_some() {
            self.lease_until = self.lease_until.max(Some(until));
            self.events.emit(Event::LeaseProven { session_id: link.grant.key.id, until, may_begin });
        }
    }

    fn end_lease(&mut self, reason: LeaseEnd) {
        if self.lease_until.take().is_some() {
            self.events.emit(Event::LeaseEnded(reason));
        }
    }

    /// Publishes that a request sent at `sent` was answered. Contact lasts half a session timeout from then, which
    /// is three heartbeats. Steps below a hundredth of the timeout are skipped, to spare a busy client the work.
    fn renew_contact(&mut self, now: Moment, sent: Moment) {
        let Some(link) = self.link.as_ref().filter(|link| self.closing.is_none() && !link.grant.read_only)
        else {
            return;
        };
        let until = sent + link.grant.timeout / 2;
        if now < until && self.contact_until.is_none_or(|known| known + link.grant.timeout / 100 < until) {
            self.contact_until = Some(until);
            self.events.emit(Event::ContactMade { session_id: link.grant.key.id, until });
        }
    }

    fn end_contact(&mut self, reason: LeaseEnd) {
        if self.contact_until.take().is_some() {
            self.events.emit(Event::ContactEnded(reason));
        }
    }

    fn begin_close(&mut self, now: Moment) {
        if self.closing.is_none() {
            let timeout = self.settings.close_timeout;
            self.closing = Some(Closing { flush_until: now + timeout * 2 / 3, until: now + timeout });
            self.end_lease(LeaseEnd::Closed);
            self.end_contact(LeaseEnd::Closed);
            self.events.emit(Event::Closing);
        }
    }

    /// Whether closing has sent all that it is going to. A shared transaction in flight may yet be rolled back.
    fn is_flushed(&self, now: Moment) -> bool {
        let Some(closing) = self.closing else { return false };
        let mut in_flight = self.link.iter().flat_map(|link| &link.in_flight);
        let may_resend =
            now < self.resends_until || in_flight.any(|sent| matches!(sent.purpose, Purpose::Writes(_)));
        closing.flush_until <= now || !(self.queue.has_unsent() || self.demand.cleans_up || may_resend)
    }

    /// Stops for good, and tells everyone who waits.
    fn finish(&mut self) {
        if std::mem::replace(&mut self.finished, true) {
            return;
        }
        self.begin_close(Moment::ZERO);
        self.registry.close();
        self.handle_disconnect(&"closed");
        self.queue.fail_waiting(Failure::Closed, |_| true);
        self.events.emit(Event::Stopped);
    }
}

/// The runtime can go away under the driver; leases and waiters must not outlast it.
impl<E: EventSink> Drop for Session<E> {
    fn drop(&mut self) {
        self.finish();
    }
}
