//! What is known about a contender's node, and about the grant that rests on it.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use zk_client::{Error, SessionLease};

use crate::lock_lost::LockLost;
use crate::telemetry::{Holding, LossReason};

const HAS_TRANSACTED: u8 = 1;
const HAS_LEFT: u8 = 2;

/// Whether a grant is still held. It ends for good with the session's lease, or with any of its nodes.
#[derive(Debug)]
pub(crate) struct GrantState {
    pub(crate) lease: SessionLease,
    /// Cancelled when the grant ends. It is a child of the lease's token, so that takes no task of ours.
    pub(crate) token: CancellationToken,
    ended: OnceLock<LockLost>,
    flags: AtomicU8,
    /// The lock's path, for the log.
    path: String,
    holding: Holding,
}

impl GrantState {
    pub(crate) fn new(lease: SessionLease, path: String, holding: Holding) -> Arc<Self> {
        let token = lease.cancellation_token();
        Arc::new(Self { lease, token, ended: OnceLock::new(), flags: AtomicU8::new(0), path, holding })
    }

    /// The time that the session's lease has left, or why the grant has ended.
    pub(crate) fn remaining(&self) -> Result<Duration, LockLost> {
        match self.ended.get() {
            Some(reason) => Err(*reason),
            None => Ok(self.lease.remaining()?),
        }
    }

    /// Ends the grant, and then logs and counts that. The first reason stands, and an ended lease came first.
    fn end(&self, reason: LockLost) {
        let reason = self.lease.remaining().err().map_or(reason, LockLost::from);
        let is_first = self.ended.set(reason).is_ok();
        self.token.cancel();
        if !is_first {
            return;
        }
        let loss = match reason {
            LockLost::Released => return self.holding.released(),
            LockLost::Closed => None,
            LockLost::LeaseRanOut => Some(LossReason::LeaseRanOut),
            LockLost::SessionLost => Some(LossReason::SessionLost),
            LockLost::NodeDeleted => Some(LossReason::NodeDeleted),
            LockLost::Unwatched => Some(LossReason::Unwatched),
        };
        self.holding.lost(&self.path, loss);
    }

    /// Logs and counts a loss that no watch saw, because the hold was too short to set one.
    pub(crate) fn report_deleted_before_release(&self) {
        self.holding.lost_before_release(&self.path, LossReason::NodeDeleted);
    }

    /// Records that a transaction requires the grant's nodes. Returns false if they have been given up.
    pub(crate) fn begin_transaction(&self) -> bool {
        self.flags.fetch_or(HAS_TRANSACTED, Ordering::AcqRel) & HAS_LEFT == 0
    }

    /// Records that the nodes are given up. Returns whether a transaction can still commit until they are gone.
    fn leave(&self) -> bool {
        self.flags.fetch_or(HAS_LEFT, Ordering::AcqRel) & HAS_TRANSACTED != 0
    }
}

#[derive(Debug, Default)]
struct Facts {
    has_turn: bool,
    is_revoke_requested: bool,
    /// Why the node no longer counts, with the error if queueing again would meet it too.
    ended: Option<(LockLost, Option<Error>)>,
    grant: Option<Arc<GrantState>>,
}

/// The state of one node, shared by its contender, its watcher and its guard.
#[derive(Debug, Clone, Default)]
pub(crate) struct NodeState(Arc<SharedFacts>);

#[derive(Debug, Default)]
struct SharedFacts {
    facts: Mutex<Facts>,
    changed: Notify,
}

impl NodeState {
    async fn wait(&self, condition: impl Fn(&Facts) -> bool) {
        loop {
            let changed = self.0.changed.notified();
            if condition(&self.0.facts.lock()) {
                return;
            }
            changed.await;
        }
    }

    fn update(&self, change: impl FnOnce(&mut Facts)) {
        change(&mut self.0.facts.lock());
        self.0.changed.notify_waiters();
    }

    fn grant(&self) -> Option<Arc<GrantState>> {
        self.0.facts.lock().grant.clone()
    }

    pub(super) fn give_turn(&self) {
        self.update(|facts| facts.has_turn = true);
    }

    /// Waits until nobody is ahead, or the node no longer counts.
    pub(super) async fn turn(&self) {
        self.wait(|facts| facts.has_turn || facts.ended.is_some()).await;
    }

    pub(crate) fn request_revoke(&self) {
        self.update(|facts| facts.is_revoke_requested = true);
    }

    pub(crate) fn is_revoke_requested(&self) -> bool {
        self.0.facts.lock().is_revoke_requested
    }

    pub(crate) async fn revoke_requested(&self) {
        self.wait(|facts| facts.is_revoke_requested).await;
    }

    /// Records that the node no longer counts, which ends any grant that rests on it.
    pub(super) fn end(&self, reason: LockLost, error: Option<Error>) {
        self.update(|facts| {
            facts.ended.get_or_insert((reason, error));
        });
        if let Some(grant) = self.grant() {
            grant.end(reason);
        }
    }

    /// Ends the node as released. Returns whether others must wait until it is really gone.
    pub(super) fn leave(&self) -> bool {
        self.end(LockLost::Released, None);
        self.grant().is_some_and(|grant| grant.leave())
    }

    pub(crate) async fn ended(&self) {
        self.wait(|facts| facts.ended.is_some()).await;
    }

    /// Whether the node still counts, or the error that stops its contender.
    pub(crate) fn is_alive(&self) -> Result<bool, Error> {
        match &self.0.facts.lock().ended {
            Some((_, Some(error))) => Err(error.clone()),
            ended => Ok(ended.is_none()),
        }
    }

    /// Makes the end of this node the end of `grant`.
    pub(crate) fn attach_grant(&self, grant: &Arc<GrantState>) {
        let mut ended = None;
        self.update(|facts| {
            facts.grant = Some(grant.clone());
            ended = facts.ended.as_ref().map(|(reason, _)| *reason);
        });
        if let Some(reason) = ended {
            grant.end(reason);
        }
    }

    /// Logs and counts the loss at the moment when the session's lease ends under this node's grant. The guard
    /// does not depend on this, since it asks the lease itself. The future ends with the node at the latest.
    pub(super) async fn report_end_of_lease(self) {
        self.wait(|facts| facts.grant.is_some() || facts.ended.is_some()).await;
        if let Some(grant) = self.grant() {
            grant.token.cancelled().await;
            if let Err(end) = grant.lease.remaining() {
                grant.end(end.into());
            }
        }
    }
}
