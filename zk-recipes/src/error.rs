//! The error of every recipe.

use zk_client::{ErrorCode, ErrorKind, PathError};

use crate::lock_lost::LockLost;

/// The result of a recipe's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a recipe's call failed.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A call to ZooKeeper failed, or its arguments were invalid.
    #[error(transparent)]
    Client(#[from] zk_client::Error),
    /// A lock or leadership was lost while it was relied on.
    #[error("the lock {path:?} was lost: {reason}")]
    LockLost {
        /// The path of the lock.
        path: String,
        /// Why.
        reason: LockLost,
    },
}

impl Error {
    /// The failed call to ZooKeeper, if that is the cause.
    pub fn client_error(&self) -> Option<&zk_client::Error> {
        match self {
            Self::Client(error) => Some(error),
            Self::LockLost { .. } => None,
        }
    }

    /// The cause of the failed call to ZooKeeper. It is `None` for a lost lock; see
    /// [`lock_lost`](Self::lock_lost).
    pub fn kind(&self) -> Option<&ErrorKind> {
        self.client_error().map(zk_client::Error::kind)
    }

    /// Why a lock was lost, if that is the cause.
    pub fn lock_lost(&self) -> Option<LockLost> {
        if let Self::LockLost { reason, .. } = self { Some(*reason) } else { None }
    }

    /// ZooKeeper's code for the cause, where it has one.
    pub fn code(&self) -> Option<ErrorCode> {
        self.client_error().and_then(zk_client::Error::code)
    }

    /// Whether a write may have been applied.
    pub fn is_outcome_unknown(&self) -> bool {
        self.client_error().is_some_and(zk_client::Error::is_outcome_unknown)
    }

    /// Whether the cause can pass by itself, so that a later call may succeed: an outage, a deadline, a busy
    /// server, or a lock that was lost to an outage or to the deletion of its node.
    ///
    /// It does not say that repeating the work is safe. Check [`is_outcome_unknown`](Self::is_outcome_unknown)
    /// before you repeat a write, and remember that a section whose lock was lost may have run in part.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Client(error) => error.is_transient(),
            Self::LockLost { reason, .. } => {
                matches!(reason, LockLost::LeaseRanOut | LockLost::SessionLost | LockLost::NodeDeleted)
            }
        }
    }

    /// Whether the client has stopped for good, closed or with its credentials rejected.
    pub fn is_closed(&self) -> bool {
        match self {
            Self::Client(error) => error.is_closed(),
            Self::LockLost { reason, .. } => *reason == LockLost::Closed,
        }
    }
}

/// Lets `?` pass on the error of [`ZkPath::new`](zk_client::ZkPath::new), as [`ErrorKind::InvalidPath`].
impl From<PathError> for Error {
    fn from(cause: PathError) -> Self {
        Self::Client(zk_client::Error::new("path", None, ErrorKind::InvalidPath(cause)))
    }
}

#[cfg(test)]
mod tests {
    use zk_client::ZkPath;

    use super::*;

    #[test]
    fn a_path_error_converts_and_is_not_transient() {
        let error = Error::from(ZkPath::new("no-slash").unwrap_err());
        assert!(matches!(error.kind(), Some(ErrorKind::InvalidPath(_))));
        assert!(!error.is_transient() && !error.is_closed());
    }

    #[test]
    fn only_a_loss_that_another_acquire_can_mend_is_transient() {
        for (reason, is_transient, is_closed) in [
            (LockLost::LeaseRanOut, true, false),
            (LockLost::SessionLost, true, false),
            (LockLost::NodeDeleted, true, false),
            (LockLost::Closed, false, true),
            (LockLost::Unwatched, false, false),
            (LockLost::Released, false, false),
        ] {
            let error = Error::LockLost { path: "/lock".into(), reason };
            assert_eq!((error.is_transient(), error.is_closed()), (is_transient, is_closed), "{reason}");
            assert_eq!(error.kind(), None);
        }
    }
}
