//! What is known about a contender's node, and about the grant that rests on it.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use zk_client::{Error, SessionLease};

use crate::LockLost;

const HAS_TRANSACTED: u8 = 1;
const HAS_LEFT: u8 = 2;

/// The life of one grant: it ends with the session's lease or with any of its nodes, and for good.
#[derive(Debug)]
pub(crate) struct GrantState {
    pub(crate) lease: SessionLease,
    pub(crate) token: CancellationToken,
    ended: OnceLock<LockLost>,
    flags: AtomicU8,
}

impl GrantState {
    pub(crate) fn new(lease: SessionLease) -> Arc<Self> {
        let token = lease.cancellation_token();
        Arc::new(Self { lease, token, ended: OnceLock::new(), flags: AtomicU8::new(0) })
    }

    pub(crate) fn remaining(&self) -> Result<Duration, LockLost> {
        match self.ended.get() {
            Some(reason) => Err(*reason),
            None => Ok(self.lease.remaining()?),
        }
    }

    fn end(&self, reason: LockLost) {
        let reason = self.lease.remaining().err().map_or(reason, LockLost::from);
        self.ended.get_or_init(|| reason);
        self.token.cancel();
    }

    /// Notes that a transaction rests on the nodes. Returns false if they have been given up.
    pub(crate) fn begin_transaction(&self) -> bool {
        self.flags.fetch_or(HAS_TRANSACTED, Ordering::AcqRel) & HAS_LEFT == 0
    }

    /// Returns whether a transaction can still commit for as long as the nodes exist.
    fn leave(&self) -> bool {
        self.flags.fetch_or(HAS_LEFT, Ordering::AcqRel) & HAS_TRANSACTED != 0
    }
}

#[derive(Debug, Default)]
struct State {
    has_turn: bool,
    is_revoked: bool,
    /// With the error, if the cause is one that queueing again would meet too.
    ended: Option<(LockLost, Option<Error>)>,
    term: Option<Arc<GrantState>>,
}

/// Shared by a contender, its watcher and its guard.
#[derive(Debug, Clone, Default)]
pub(crate) struct NodeState(watch::Sender<State>);

impl NodeState {
    async fn wait(&self, condition: impl FnMut(&State) -> bool) {
        // The channel cannot close, since `self` is a sender.
        let _ = self.0.subscribe().wait_for(condition).await;
    }

    pub(super) fn give_turn(&self) {
        self.0.send_modify(|state| state.has_turn = true);
    }

    /// Waits until nobody is ahead, or the node is gone.
    pub(crate) async fn turn(&self) {
        self.wait(|state| state.has_turn || state.ended.is_some()).await;
    }

    pub(super) fn revoke(&self) {
        self.0.send_modify(|state| state.is_revoked = true);
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.0.borrow().is_revoked
    }

    pub(crate) async fn revoked(&self) {
        self.wait(|state| state.is_revoked).await;
    }

    pub(super) fn end(&self, reason: LockLost, error: Option<Error>) {
        let mut term = None;
        self.0.send_modify(|state| {
            state.ended.get_or_insert((reason, error));
            term = state.term.clone();
        });
        term.inspect(|term| term.end(reason));
    }

    /// Ends it as released. Returns whether others must wait until the node is really gone.
    pub(super) fn leave(&self) -> bool {
        self.end(LockLost::Released, None);
        self.0.borrow().term.as_ref().is_some_and(|term| term.leave())
    }

    pub(crate) async fn ended(&self) {
        self.wait(|state| state.ended.is_some()).await;
    }

    /// Whether the node still counts, or the error that stops its contender.
    pub(crate) fn is_alive(&self) -> Result<bool, Error> {
        match &self.0.borrow().ended {
            Some((_, Some(error))) => Err(error.clone()),
            ended => Ok(ended.is_none()),
        }
    }

    /// From now on, the end of the node is the end of `term`.
    pub(crate) fn attach_grant(&self, term: &Arc<GrantState>) {
        let mut ended = None;
        self.0.send_if_modified(|state| {
            state.term = Some(term.clone());
            ended = state.ended.as_ref().map(|(reason, _)| *reason);
            false
        });
        ended.inspect(|reason| term.end(*reason));
    }
}
