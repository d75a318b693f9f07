//! The locks, and what their tests share.

mod blocked;
pub(crate) mod cancel;
mod cleanup;
mod cost;
mod faults;
mod fleet;
mod hardened;
pub(crate) mod java;
mod kazoo;
mod loss;
mod multi;
mod mutex;
mod read_write;
mod reentry;
mod rollback;
mod semaphore;
mod stress;

use std::time::Duration;

use testkit::{Fixture, eventually, soon};
use tokio::task::JoinHandle;
use zk_client::Client;
use zk_recipes::lock_kind::Multi;
use zk_recipes::{
    InterProcessMultiLock, InterProcessMutex, InterProcessReadWriteLock, InterProcessSemaphore,
    InterProcessSemaphoreMutex, Lock, LockGuard,
};

const PATH: &str = "/locks/a";

/// Long enough for a wrong grant to show. A slow machine can only make such a check pass.
pub(crate) const A_WHILE: Duration = Duration::from_millis(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Mutex,
    SemaphoreMutex,
    Read,
    Write,
    /// Two of three leases.
    Semaphore,
    Multi,
}

const KINDS: [Kind; 6] =
    [Kind::Mutex, Kind::SemaphoreMutex, Kind::Read, Kind::Write, Kind::Semaphore, Kind::Multi];

/// A multi-lock of one member runs the member's own code, and gives all kinds one type.
fn erased<K>(lock: &Lock<K>) -> Lock<Multi> {
    Lock::clone(&InterProcessMultiLock::builder().with(lock).build().unwrap())
}

impl Kind {
    fn lock(self, client: &Client) -> Lock<Multi> {
        match self {
            Self::Mutex => erased(&mutex(client)),
            Self::SemaphoreMutex => erased(&InterProcessSemaphoreMutex::new(client, PATH).unwrap()),
            Self::Read => erased(read_write(client).read_lock()),
            Self::Write => erased(read_write(client).write_lock()),
            Self::Semaphore => {
                erased(&InterProcessSemaphore::new(client, PATH, 3).unwrap().leases(2).unwrap())
            }
            Self::Multi => erased(&InterProcessMultiLock::new(client, [PATH, "/locks/b"]).unwrap()),
        }
    }

    /// A lock that cannot be held together with this kind's.
    fn rival(self, client: &Client) -> Lock<Multi> {
        if self == Self::Read { Self::Write } else { self }.lock(client)
    }
}

/// Runs the test for each kind side by side, each on a fixture of its own.
async fn for_each_kind(test: impl AsyncFn(Kind, Fixture)) {
    futures::future::join_all(KINDS.map(async |kind| test(kind, Fixture::start().await).await)).await;
}

fn mutex(client: &Client) -> InterProcessMutex {
    InterProcessMutex::new(client, PATH).unwrap()
}

fn read_write(client: &Client) -> InterProcessReadWriteLock {
    InterProcessReadWriteLock::new(client, PATH).unwrap()
}

async fn take<K: 'static>(lock: &Lock<K>) -> LockGuard<K> {
    soon(lock.acquire()).await.unwrap()
}

async fn is_busy<K: 'static>(lock: &Lock<K>) -> bool {
    soon(lock.try_acquire()).await.unwrap().is_none()
}

/// A task that waits for a lock.
struct Waiter<K> {
    task: JoinHandle<zk_recipes::Result<LockGuard<K>>>,
    node: String,
}

impl<K: 'static> Waiter<K> {
    /// Returns once it is in the queue.
    async fn queue(lock: &Lock<K>) -> Self {
        let before = lock.participants().await.unwrap();
        let task = tokio::spawn(lock.acquire());
        let mut node = None;
        eventually("the waiter has queued", async || {
            let mut now = lock.participants().await.unwrap().into_iter();
            node = now.find(|one| !one.is_holder && before.iter().all(|old| old.node_path != one.node_path));
            node.is_some()
        })
        .await;
        Self { task, node: node.unwrap().node_path }
    }

    async fn assert_waits(&self) {
        tokio::time::sleep(A_WHILE).await;
        assert!(!self.task.is_finished(), "{} did not wait", self.node);
    }

    async fn granted(self) -> LockGuard<K> {
        soon(self.task).await.unwrap().unwrap()
    }

    async fn cancel(self) {
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled());
    }
}

pub(crate) fn live_tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}
