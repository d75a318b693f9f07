//! Why a lock was lost, and what became of its section. Both the locks and the crate's error type need these.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::sync::{Arc, Mutex};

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

/// What the section of a call such as [`try_with_lock_spawned`](crate::Lock::try_with_lock_spawned) returns.
///
/// `?` converts any error that is `Send` and `Sync` to this error type, and also `anyhow::Error` and text.
pub type SectionResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// What became of the critical section whose lock was lost; from [`Error::section_end`](crate::Error::section_end).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum SectionEnd {
    /// The section was dropped at an await, so only a part of its work may have been done.
    Dropped,
    /// The section ran to its end, but not all of it under the lock.
    Finished(SectionOutput),
    /// The section of a `try_` call returned this error. The loss may have been its cause.
    Failed(Arc<dyn Error + Send + Sync>),
}

impl fmt::Display for SectionEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dropped => f.write_str("the section was dropped before its end"),
            Self::Finished(_) => f.write_str("the section ran to its end"),
            Self::Failed(error) => {
                write!(f, "the section failed: {error}")?;
                // The loss has no `source`, so a report would not show these otherwise.
                for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
                    write!(f, ": {cause}")?;
                }
                Ok(())
            }
        }
    }
}

/// What a finished section returned; see [`Error::take_output`](crate::Error::take_output).
///
/// Its type is erased so that every call fails with the same error type, which `?` can convert.
#[derive(Clone, Default)]
pub struct SectionOutput(Arc<Mutex<Option<Box<dyn Any + Send>>>>);

impl SectionOutput {
    pub(crate) fn new<T: Send + 'static>(output: T) -> Self {
        Self(Arc::new(Mutex::new(Some(Box::new(output)))))
    }

    pub(crate) fn take<T: 'static>(&self) -> Option<T> {
        let output = self.0.lock().ok()?.take_if(|output| output.is::<T>())?;
        output.downcast().ok().map(|output| *output)
    }
}

impl fmt::Debug for SectionOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SectionOutput").finish_non_exhaustive()
    }
}
