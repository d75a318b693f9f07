//! The error of every recipe.

use zk_client::ErrorCode;

/// The result of a recipe's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a recipe's call failed.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A call to ZooKeeper failed, or its arguments were invalid.
    #[error(transparent)]
    Client(#[from] zk_client::Error),
}

impl Error {
    /// The failed call to ZooKeeper, if that is the cause.
    pub fn client_error(&self) -> Option<&zk_client::Error> {
        match self {
            Self::Client(error) => Some(error),
        }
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
