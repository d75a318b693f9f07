//! Distributed locks in Curator's node layouts, so that Rust and Java services can share them.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = zk_testserver::TestServer::start().await?;
//! # let client = zk_client::Client::connect(server.connect_string()).await?;
//! let mutex = zk_recipes::InterProcessMutex::new(&client, "/locks/invoice-42")?;
//! let guard = mutex.acquire().await?;
//! println!("held, with fencing token {}", guard.fencing_token());
//! guard.release().await?; // Dropping the guard releases the lock too.
//! # Ok(()) }
//! ```
//!
//! | Lock | Holders |
//! |---|---|
//! | [`InterProcessMutex`] | one |
//! | [`InterProcessReadWriteLock`] | many readers, or one writer |
//! | [`InterProcessSemaphore`] | up to a limit |
//! | [`InterProcessSemaphoreMutex`] | one, in a semaphore's layout |
//! | [`InterProcessMultiLock`] | those of its members, taken all or none |
//!
//! All are fair, and all have the calls of [`Lock`]. Acquiring gives a [`LockGuard`]. An outage can cost a holder its
//! lock, and the guard knows that before the ensemble can grant the lock to another: [`Lease`] has the ways to
//! ask, and the fencing token that lets a store refuse a former holder. An [`Owner`] re-enters a lock, and
//! [`Participant`]s say who holds it and who waits.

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
