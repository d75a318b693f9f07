//! Proof that the session cannot have expired yet: what locks and elections rest on.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::clock::{Clock, Moment};
use crate::status::SessionId;

/// Why a [`SessionLease`] ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LeaseEnd {
    /// The quorum was not heard from in time. The session may live on, and get a new lease.
    #[error("the lease ran out before the ensemble renewed it")]
    RanOut,
    /// The session has ended.
    #[error("the session has ended")]
    SessionLost,
    /// The client was closed.
    #[error("the client was closed")]
    Closed,
}

/// An unbroken stretch of time in which the ensemble cannot expire the session. Its end is final.
///
/// Writes renew it, as do heartbeats while a [`LeaseKeeper`](crate::LeaseKeeper) exists. Clones share one lease.
#[derive(Debug, Clone)]
pub struct SessionLease(Arc<LeaseState>);

#[derive(Debug)]
struct LeaseState {
    session_id: SessionId,
    clock: Arc<Clock>,
    until: Mutex<Result<Moment, LeaseEnd>>,
    ended: CancellationToken,
}

impl SessionLease {
    fn new(session_id: SessionId, clock: Arc<Clock>, until: Moment) -> Self {
        Self(Arc::new(LeaseState {
            session_id,
            clock,
            until: Mutex::new(Ok(until)),
            ended: CancellationToken::new(),
        }))
    }

    /// Applies `change` to a lease that is still running, and returns the time left.
    /// The clock is read under the lock, so a lease that anyone saw ended is never renewed.
    fn update(&self, change: impl FnOnce(Moment) -> Result<Moment, LeaseEnd>) -> Result<Duration, LeaseEnd> {
        let mut until = self.0.until.lock();
        let now = self.0.clock.now();
        let running = |end: Moment| if now < end { Ok(end) } else { Err(LeaseEnd::RanOut) };
        *until = until.and_then(running).and_then(change).and_then(running);
        let remaining = until.map(|end| end - now);
        drop(until);
        if remaining.is_err() {
            self.0.ended.cancel();
        }
        remaining
    }

    fn end(&self, reason: LeaseEnd) {
        let _ = self.update(|_| Err(reason));
    }

    pub(crate) fn end_if_shorter_than(&self, least: Duration) {
        let _ =
            self.update(|end| if self.0.clock.now() + least < end { Ok(end) } else { Err(LeaseEnd::RanOut) });
    }

    /// The session that the lease is about.
    pub fn session_id(&self) -> SessionId {
        self.0.session_id
    }

    /// The time left unless the lease is renewed, or why it ended. It reads the clock, so it is right
    /// straight after a process pause or a system suspend.
    pub fn remaining(&self) -> Result<Duration, LeaseEnd> {
        self.update(Ok)
    }

    /// Whether the lease still runs.
    pub fn is_valid(&self) -> bool {
        self.remaining().is_ok()
    }

    /// Waits for the lease to end.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn ended(&self) -> LeaseEnd {
        self.0.ended.cancelled().await;
        self.remaining().err().unwrap_or(LeaseEnd::RanOut)
    }

    /// A new token that is cancelled when the lease ends. Cancelling it affects nothing else.
    pub fn cancellation_token(&self) -> CancellationToken {
        self.0.ended.child_token()
    }
}

/// What must be left of a lease for a lock to rest on it. Less may not last until the next heartbeat is answered.
pub(crate) fn least_left(session_timeout: Duration) -> Duration {
    session_timeout / 3
}

/// Where the driver publishes the latest lease.
#[derive(Debug)]
pub(crate) struct LeaseCell {
    clock: Arc<Clock>,
    latest: Mutex<Option<SessionLease>>,
    pub(crate) begun: Notify,
}

impl LeaseCell {
    pub(crate) fn new(clock: Arc<Clock>) -> Self {
        Self { clock, latest: Mutex::default(), begun: Notify::new() }
    }

    /// The lease that runs now, if one does.
    pub(crate) fn current(&self) -> Option<SessionLease> {
        let latest = self.latest.lock().clone();
        latest.filter(SessionLease::is_valid)
    }

    /// Extends the running lease to `until`. If none runs, and `may_begin`, a new one begins.
    pub(crate) fn extend(&self, session_id: SessionId, until: Moment, may_begin: bool) {
        let latest = self.latest.lock().clone();
        let is_extended = latest.is_some_and(|lease| lease.update(|end| Ok(end.max(until))).is_ok());
        if !is_extended && may_begin {
            *self.latest.lock() = Some(SessionLease::new(session_id, self.clock.clone(), until));
            self.begun.notify_waiters();
        }
    }

    /// Makes the running lease end by `until`.
    pub(crate) fn shorten(&self, until: Moment) {
        if let Some(lease) = self.current() {
            let _ = lease.update(|end| Ok(end.min(until)));
        }
    }

    pub(crate) fn end(&self, reason: LeaseEnd) {
        let latest = self.latest.lock().take();
        if let Some(lease) = latest {
            lease.end(reason);
        }
    }
}
