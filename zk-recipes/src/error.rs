//! The error of every recipe.

use std::sync::Arc;

use zk_client::{ErrorCode, ErrorKind, PathError};

use crate::lock_lost::{LockLost, SectionEnd};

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
    #[error("the lock {path:?} was lost: {reason}{}", suffix(.section))]
    #[non_exhaustive]
    LockLost {
        /// The path of the lock.
        path: String,
        /// Why.
        reason: LockLost,
        /// What became of the critical section, if the call had started one.
        section: Option<SectionEnd>,
    },
    /// The section of a call such as [`try_with_lock_spawned`](crate::Lock::try_with_lock_spawned) returned this
    /// error. The lock was held up to then.
    #[error(transparent)]
    Section(Arc<dyn std::error::Error + Send + Sync>),
}

fn suffix(section: &Option<SectionEnd>) -> String {
    section.as_ref().map(|end| format!("; {end}")).unwrap_or_default()
}

impl Error {
    /// The loss of the lock at `path`, outside a critical section.
    pub(crate) fn lost(path: String, reason: LockLost) -> Self {
        Self::LockLost { path, reason, section: None }
    }

    pub(crate) fn with_section_end(mut self, end: SectionEnd) -> Self {
        if let Self::LockLost { section, .. } = &mut self {
            *section = Some(end);
        }
        self
    }

    /// The failed call to ZooKeeper, if that is the cause. That includes one whose error a section passed on
    /// unchanged.
    pub fn client_error(&self) -> Option<&zk_client::Error> {
        if let Self::Client(error) = self {
            return Some(error);
        }
        let cause = self.section_error()?;
        cause.downcast_ref().or_else(|| cause.downcast_ref::<Self>()?.client_error())
    }

    /// The cause of the failed call to ZooKeeper. A lost lock has none of its own; see
    /// [`lock_lost`](Self::lock_lost).
    pub fn kind(&self) -> Option<&ErrorKind> {
        self.client_error().map(zk_client::Error::kind)
    }

    /// Why a lock was lost, if that is the cause.
    pub fn lock_lost(&self) -> Option<LockLost> {
        if let Self::LockLost { reason, .. } = self { Some(*reason) } else { None }
    }

    /// What became of the critical section whose lock was lost. It is `None` if the call that failed had not
    /// started one, and for any error but a loss.
    pub fn section_end(&self) -> Option<&SectionEnd> {
        if let Self::LockLost { section, .. } = self { section.as_ref() } else { None }
    }

    /// The error that the section of a `try_` call returned, whether or not the lock was lost as well. Its
    /// `downcast_ref` gives you your own type.
    pub fn section_error(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        match self {
            Self::Section(cause) | Self::LockLost { section: Some(SectionEnd::Failed(cause)), .. } => {
                Some(&**cause)
            }
            _ => None,
        }
    }

    /// Takes what a spawned or blocking section returned after it had lost its lock. `T` is the type that the
    /// call would have returned on success.
    ///
    /// It is `None` for any other error or type, and once it has been taken from this error or a clone.
    /// [`with_lock`](crate::Lock::with_lock) keeps no output, since that may borrow from the caller.
    pub fn take_output<T: 'static>(&self) -> Option<T> {
        if let Some(SectionEnd::Finished(output)) = self.section_end() { output.take() } else { None }
    }

    /// ZooKeeper's code for the cause, where it has one.
    pub fn code(&self) -> Option<ErrorCode> {
        self.client_error().and_then(zk_client::Error::code)
    }

    /// Whether a write may have been applied.
    ///
    /// It is true for a section's error of any type but ours, since that can wrap such a write's error.
    pub fn is_outcome_unknown(&self) -> bool {
        if let Some(error) = self.client_error() {
            return error.is_outcome_unknown();
        }
        self.section_error().is_some_and(|cause| cause.downcast_ref().is_none_or(Self::is_outcome_unknown))
    }

    /// Whether the cause can pass by itself: an outage, a deadline, a full queue, or a busy or read-only server.
    /// Check [`is_outcome_unknown`](Self::is_outcome_unknown) before you repeat a write.
    ///
    /// A lost lock is not transient. It is final for its guard, and its section may have run. Nor is the error
    /// of a section, which may have done a part of its work.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Client(error) if error.is_transient())
    }

    /// Whether the client has stopped for good, closed or with its credentials rejected.
    pub fn is_closed(&self) -> bool {
        self.lock_lost() == Some(LockLost::Closed)
            || self.client_error().is_some_and(zk_client::Error::is_closed)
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
    fn a_loss_is_never_transient_and_says_whether_the_client_closed() {
        for reason in [LockLost::LeaseRanOut, LockLost::NodeDeleted, LockLost::Closed] {
            let error = Error::lost("/lock".into(), reason);
            assert!(!error.is_transient() && error.kind().is_none());
            assert_eq!(error.is_closed(), reason == LockLost::Closed);
        }
    }
}
