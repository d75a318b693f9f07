//! The error of every recipe.

use zk_client::ErrorCode;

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
}
