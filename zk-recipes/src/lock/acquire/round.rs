//! What the steps of one attempt share: the session, the deadline, and what to do when somebody is in the way.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::join_all;
use zk_client::{Client, Error, ErrorKind, RecipeExt, SessionId};

use crate::lock::queue::Contender;
use crate::steps::patient;

/// What to do when somebody is in the way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WaitMode {
    /// Wait in the queue.
    Wait,
    /// As `Wait`, and also outlast an outage that keeps the caller from joining the queue.
    Forever,
    /// Give up, and wait until the node is deleted.
    Try,
    /// Give up at once, in order to come back and wait. It is a multi-lock's first try.
    Probe,
}

/// Why a step did not get what it was after.
#[derive(Debug)]
pub(super) enum Retry {
    /// Somebody is in the way, and the caller does not wait.
    Busy,
    /// A node of ours or the session is gone, so the attempt starts over.
    NodeLost,
    Failed(Error),
}

pub(super) type Step<T> = Result<T, Retry>;

impl From<Error> for Retry {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::SessionLost | ErrorKind::RequiredNodeGone => Self::NodeLost,
            _ => Self::Failed(error),
        }
    }
}

/// One attempt, which is bound to one session.
pub(super) struct Round<'a> {
    pub(super) session: SessionId,
    /// Never `Forever`, which shows in `has_waited` instead.
    pub(super) mode: WaitMode,
    /// The view with the call's one deadline and retry budget.
    pub(super) bounded: Client,
    /// Set once the call has had to wait. From then on it outlasts outages.
    pub(super) has_waited: &'a AtomicBool,
}

impl Round<'_> {
    /// The view for the next step.
    pub(super) fn client(&self) -> Client {
        if self.has_waited.load(Ordering::Relaxed) {
            patient(&self.bounded).in_session(self.session)
        } else {
            self.bounded.in_session(self.session)
        }
    }

    /// The round of one member of a multi-lock, with a retry budget of its own. Members retry side by side, so a
    /// single broken connection would use up a shared one.
    pub(super) fn for_member(&self, member: &Client, mode: WaitMode) -> Self {
        Self { bounded: member.as_one_call(), mode, ..*self }
    }

    pub(super) fn waits(&self) -> bool {
        self.mode == WaitMode::Wait
    }

    pub(super) fn begin_waiting(&self) {
        self.has_waited.fetch_or(self.waits(), Ordering::Relaxed);
    }

    /// Gives up nodes that cannot have their turn now, and returns `Busy`.
    pub(super) async fn withdraw<T>(&self, contenders: impl IntoIterator<Item = Contender>) -> Step<T> {
        let deletes: Vec<_> =
            contenders.into_iter().map(|contender| contender.release(&self.bounded)).collect();
        if self.mode == WaitMode::Try {
            // A delete that fails here goes on in the background.
            join_all(deletes).await;
        }
        Err(Retry::Busy)
    }
}
