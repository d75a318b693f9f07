//! Distributed locks: mutexes, a read-write lock, a semaphore and a multi-lock.
//!
//! Start at [`InterProcessMutex`]. Every lock has the calls of [`Lock`], and acquiring gives a [`LockGuard`] with
//! the methods of its [`Lease`].
#![cfg_attr(all(doc, not(doctest)), doc = include_str!("../manual_links.md"), doc = include_str!("../../docs/locks.md"))]

// Three layers, each of which uses only those below it: the public types in this folder, `acquire`, and `queue`.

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
mod task_runner;

pub use crate::lock_lost::{LockLost, SectionEnd, SectionOutput, SectionResult};
pub use guard::LockGuard;
pub use handle::{Acquire, Lock};
pub use keyed::KeyedMutex;
pub(crate) use keyed::{node_name, sha256_hex};
pub use lease::{FencingToken, Lease, lock_kind};
pub use multi::{InterProcessMultiLock, MultiLockBuilder};
pub use mutex::InterProcessMutex;
pub(crate) use participants::first_in_queue;
pub use participants::{NodeKind, Participant};
pub(crate) use queue::Role;
pub use read_write::InterProcessReadWriteLock;
pub use reentry::Owner;
pub use semaphore::{InterProcessSemaphore, InterProcessSemaphoreMutex};
pub(crate) use task_runner::{TaskEnd, TaskRunner};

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

/// Running code under a lock: in a request handler, on a blocking thread, or from synchronous code.
///
/// This module holds only documentation.
#[cfg_attr(all(doc, not(doctest)), doc = include_str!("../manual_links.md"), doc = include_str!("../../docs/critical-sections.md"))]
#[cfg(doc)]
pub mod critical_sections {}
