//! Proof that the session cannot have expired yet: what locks and elections stand on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::clock::{Clock, Moment};
use crate::shared::{Command, Shared};
use crate::{Error, Result, SessionId};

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
/// Writes renew it, as do heartbeats while a [`LeaseKeeper`] exists. Clones share one lease.
#[derive(Debug, Clone)]
pub struct SessionLease(Arc<Term>);

#[derive(Debug)]
struct Term {
    session_id: SessionId,
    clock: Arc<Clock>,
    until: Mutex<Result<Moment, LeaseEnd>>,
    ended: CancellationToken,
}

impl SessionLease {
    pub(crate) fn new(session_id: SessionId, clock: Arc<Clock>, until: Moment) -> Self {
        Self(Arc::new(Term {
            session_id,
            clock,
            until: Mutex::new(Ok(until)),
            ended: CancellationToken::new(),
        }))
    }

    /// Applies `change` to a lease that is still running, and returns the time left.
    /// The clock is read under the lock, so a lease that anyone saw ended is never renewed.
    fn settle(&self, change: impl FnOnce(Moment) -> Result<Moment, LeaseEnd>) -> Result<Duration, LeaseEnd> {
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

    /// Moves the end, unless the lease is over. Returns whether it still runs.
    pub(crate) fn move_end(&self, until: Moment) -> bool {
        self.settle(|_| Ok(until)).is_ok()
    }

    pub(crate) fn end(&self, reason: LeaseEnd) {
        let _ = self.settle(|_| Err(reason));
    }

    fn end_if_shorter_than(&self, least: Duration) {
        let _ =
            self.settle(|end| if self.0.clock.now() + least < end { Ok(end) } else { Err(LeaseEnd::RanOut) });
    }

    /// The session that the lease is about.
    pub fn session_id(&self) -> SessionId {
        self.0.session_id
    }

    /// The time left unless the lease is renewed, or why it ended. It reads the clock, so it is right
    /// straight after a process pause or a system suspend.
    pub fn remaining(&self) -> Result<Duration, LeaseEnd> {
        self.settle(Ok)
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

/// Where the session publishes its lease.
#[derive(Debug, Default)]
pub(crate) struct LeaseCell {
    keepers: AtomicUsize,
    was_ever_kept: AtomicBool,
    latest: Mutex<Option<SessionLease>>,
    published: Notify,
}

impl LeaseCell {
    pub(crate) fn publish(&self, lease: SessionLease) {
        *self.latest.lock() = Some(lease);
        self.published.notify_waiters();
    }

    pub(crate) fn is_kept(&self) -> bool {
        self.keepers.load(Ordering::Relaxed) > 0
    }

    pub(crate) fn was_ever_kept(&self) -> bool {
        self.was_ever_kept.load(Ordering::Relaxed)
    }
}

/// While one of these exists, heartbeats go through the quorum, which renews the session's lease.
/// Make it before the write that takes a lock, and keep it for as long as the lock is held or awaited.
#[derive(Debug)]
pub struct LeaseKeeper(Arc<Shared>);

impl LeaseKeeper {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        shared.lease.was_ever_kept.store(true, Ordering::Relaxed);
        let is_first = shared.lease.keepers.fetch_add(1, Ordering::Relaxed) == 0;
        let keeper = Self(shared);
        // A lease that nobody kept may be nearly over.
        if is_first
            && let Some(lease) = keeper.current()
            && let Some(timeout) = keeper.0.status.get().session_timeout
        {
            lease.end_if_shorter_than(least_left(timeout));
        }
        keeper
    }

    /// The lease that runs now, if one does. One normally does once a write has succeeded. A client that has
    /// been idle, and never had a keeper before, needs a second write.
    pub fn current(&self) -> Option<SessionLease> {
        let latest = self.0.lease.latest.lock().clone();
        latest.filter(SessionLease::is_valid)
    }

    /// Waits, without a deadline, for a running lease; it may be that of a later session.
    /// Fails only when the client closes.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn lease(&self) -> Result<SessionLease> {
        loop {
            let published = self.0.lease.published.notified();
            if let Some(lease) = self.current() {
                return Ok(lease);
            }
            self.0.post(Command::Heartbeat);
            if self.0.closing.run_until_cancelled(published).await.is_none() {
                return Err(Error::new("lease", None, self.0.stop_reason()));
            }
        }
    }
}

impl Clone for LeaseKeeper {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl Drop for LeaseKeeper {
    fn drop(&mut self) {
        self.0.lease.keepers.fetch_sub(1, Ordering::Relaxed);
    }
}
