//! The reasons for which a lock can be lost. Both the locks and the crate's error type need them.

use zk_client::LeaseEnd;

/// Why a lock is no longer held.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LockLost {
    /// The ensemble was not heard from in time, and may expire the session at any moment.
    #[error("the lease ran out before the ensemble renewed it")]
    LeaseRanOut,
    /// The session has ended.
    #[error("the session has ended")]
    SessionLost,
    /// Somebody deleted the holder's node.
    #[error("its node was deleted")]
    NodeDeleted,
    /// The client was closed.
    #[error("the client was closed")]
    Closed,
    /// The holder's node can no longer be watched: reading it was refused, or the client's runtime has shut down.
    #[error("its node can no longer be watched")]
    Unwatched,
    /// The guard was released or dropped.
    #[error("it was released")]
    Released,
}

impl From<LeaseEnd> for LockLost {
    fn from(end: LeaseEnd) -> Self {
        match end {
            LeaseEnd::SessionLost => Self::SessionLost,
            LeaseEnd::Closed => Self::Closed,
            _ => Self::LeaseRanOut,
        }
    }
}
