//! Spreading named partitions, such as shards or tenants, over the live replicas of a service.
//!
//! Start at [`Partitioner`].
#![cfg_attr(all(doc, not(doctest)), doc = include_str!("../manual_links.md"), doc = include_str!("../../docs/partitions.md"))]

mod assignment;
mod coordinator;
mod layout;
mod member;
mod owner;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::pin::pin;
use std::sync::Arc;

use futures::stream::{FuturesUnordered, StreamExt};
use layout::Layout;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use zk_client::{Client, ErrorKind, RecipeExt};

use crate::error::Result;
use crate::lock::Lease;
use crate::steps::failure;

/// Spreads named partitions over the live members of a group, and runs a task for each that this member owns.
///
/// A partition never has two owners: each owner holds its lock, and has a [`Lease`] and a fencing token. Shares
/// differ by at most one partition, and a member that joins or leaves moves as few as it can. Clones are cheap.
///
/// ```
/// use zk_recipes::{Lease, Partitioner};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// # let shutdown = tokio::time::sleep(std::time::Duration::from_millis(100));
/// # async fn consume(_: &str) { std::future::pending().await }
/// let shards = Partitioner::new(&client, "/shards", "pod-1", 0..64)?;
/// let task = |shard: String, lease: Lease| async move {
///     tokio::select! {
///         () = consume(&shard) => {}
///         () = lease.revoke_requested() => {}
///     }
/// };
/// shards.run_until(shutdown, task).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Partitioner {
    /// Keeps the session open.
    client: Client,
    layout: Arc<Layout>,
}

impl Partitioner {
    /// A handle on the group at `path`, for the member `id`. Nothing is sent.
    ///
    /// The id names the member to operators, and need not be unique. A partition's name is any text. All
    /// members must give the same partitions, in any order.
    ///
    /// # Errors
    /// If `path` is not a valid path, if there are no partitions or more than 10,000, or if two have one name.
    /// It also fails if the paths of all their locks have over 1 MB, which one session could not hold.
    pub fn new(
        client: &Client,
        path: impl AsRef<str>,
        id: impl Into<String>,
        partitions: impl IntoIterator<Item = impl Display>,
    ) -> Result<Self> {
        let layout = Layout::new(client, path.as_ref(), id.into(), partitions)?;
        Ok(Self { client: client.clone(), layout: Arc::new(layout) })
    }

    /// The path of the group.
    pub fn path(&self) -> &str {
        &self.layout.path
    }

    /// The id of this member.
    pub fn id(&self) -> &str {
        &self.layout.id
    }

    /// Joins the group, and spawns `task` for each partition that this member comes to own. It outlasts any
    /// outage, joins again after an expiry, and returns only with an error.
    ///
    /// | When | The task |
    /// |---|---|
    /// | The partition is to move | is asked to stop through [`Lease::revoke_requested`]. The partition moves when it has returned. |
    /// | The lease is lost | is dropped at its next await. |
    /// | It returns unasked, or panics | is started again after a second. |
    ///
    /// # Errors
    /// [`InvalidArgument`](ErrorKind::InvalidArgument) if a live member has other partitions. It also fails if
    /// the client closes, or if the server refuses a request, for example because of an ACL.
    ///
    /// # Cancel safety
    /// Dropping the future leaves the group. Each task is dropped at its next await, and then its partition is
    /// handed over. To let the tasks finish, use [`run_until`](Self::run_until).
    pub fn run<T, F>(&self, task: T) -> impl Future<Output = Result<()>> + use<T, F>
    where
        T: FnMut(String, Lease) -> F,
        F: Future<Output = ()> + Send + 'static,
    {
        self.run_until(std::future::pending::<()>(), task)
    }

    /// Like [`run`](Self::run), but leaves gracefully when `shutdown` completes. It asks every task to stop,
    /// hands each partition over as soon as its task has returned, and returns `Ok` after the last.
    pub fn run_until<S, T, F>(&self, shutdown: S, task: T) -> impl Future<Output = Result<()>> + use<S, T, F>
    where
        S: Future,
        T: FnMut(String, Lease) -> F,
        F: Future<Output = ()> + Send + 'static,
    {
        self.clone().supervise(shutdown, task)
    }

    /// Keeps one [`owner::own`] running for each partition in this member's share.
    async fn supervise<T, F>(self, shutdown: impl Future, task: T) -> Result<()>
    where
        T: FnMut(String, Lease) -> F,
        F: Future<Output = ()> + Send + 'static,
    {
        let (publisher, mut share) = watch::channel(Vec::new());
        // In the background, so that a member whose runtime is busy does not hold up the group's rebalancing.
        let membership = self.client.spawn_background(member::take_part(self.layout.clone(), publisher));
        let mut membership = AbortOnDropHandle::new(membership);
        let mut shutdown = pin!(shutdown);
        let task = Mutex::new(task);
        let mut stops = BTreeMap::<usize, CancellationToken>::new();
        let mut owners = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                _ = &mut shutdown => break,
                ended = &mut membership => {
                    let stopped = || failure("partition", self.path(), ErrorKind::Closed).into();
                    return Err(ended.unwrap_or_else(|_| stopped()));
                }
                Ok(()) = share.changed() => {
                    let share = share.borrow_and_update().clone();
                    stops.retain(|index, stop| {
                        let stays = share.binary_search(index).is_ok();
                        if !stays {
                            stop.cancel();
                        }
                        stays
                    });
                    for index in share {
                        stops.entry(index).or_insert_with(|| {
                            let stop = CancellationToken::new();
                            owners.push(owner::own(&self.layout, index, stop.clone(), &task));
                            stop
                        });
                    }
                }
                Some(result) = owners.next() => result?,
            }
        }
        // The member's node goes first, so that the next owners are waiting when the locks are released.
        membership.abort();
        let _ = membership.await;
        for stop in stops.values() {
            stop.cancel();
        }
        while let Some(result) = owners.next().await {
            result?;
        }
        Ok(())
    }
}

impl fmt::Debug for Partitioner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partitioner")
            .field("path", &self.path())
            .field("id", &self.id())
            .field("partitions", &self.layout.partitions.len())
            .finish()
    }
}
