//! Curator's five locks, on one contender queue and one guard.

mod acquire;
mod guard;
mod handle;
mod keyed;
mod lease;
mod multi;
mod mutex;
mod participants;
mod queue;
mod read_write;
mod reentry;
mod section;
mod semaphore;

pub use crate::lock_lost::{LockLost, SectionEnd, SectionOutput};
pub use guard::LockGuard;
pub use handle::{Acquire, Lock};
pub use keyed::KeyedMutex;
pub use lease::{FencingToken, Lease, lock_kind};
pub use multi::{InterProcessMultiLock, MultiLockBuilder};
pub use mutex::InterProcessMutex;
pub use participants::Participant;
pub(crate) use participants::first_in_queue;
pub(crate) use queue::{Role, patient};
pub use read_write::InterProcessReadWriteLock;
pub use reentry::Owner;
pub use semaphore::{InterProcessSemaphore, InterProcessSemaphoreMutex};

/// Lets a named lock be used as the [`Lock`] inside it.
macro_rules! deref_to {
    ($wrapper:ty, $field:tt: $target:ty) => {
        impl std::ops::Deref for $wrapper {
            type Target = $target;

            fn deref(&self) -> &Self::Target {
                &self.$field
            }
        }
    };
}
pub(crate) use deref_to;
