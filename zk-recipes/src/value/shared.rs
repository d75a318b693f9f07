//! A value that every process keeps a live copy of.

use std::marker::PhantomData;
use std::sync::Arc;

use futures::stream::{BoxStream, StreamExt};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use zk_client::{Bytes, Client, ErrorCode, ErrorKind, RecipeExt, Stat};

use super::container::is_only_parent;
use super::encoding::Stored;
use super::update::{Outcome, initialize, update};
use super::version::NodeVersion;
use crate::cache::{Cache, Snapshot};
use crate::error::Result;
use crate::steps::{PAUSE_AFTER_FAILURE, checked_path, failure};

/// Bytes that every process keeps a live copy of. Its methods are those of [`Shared`].
pub type SharedValue = Shared<Bytes>;

/// A 32-bit number that every process keeps a live copy of. Its methods are those of [`Shared`].
pub type SharedCount = Shared<i32>;

/// A value, with the write that it came from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct VersionedValue<T> {
    /// The value.
    pub value: T,
    /// Its node's metadata.
    pub stat: Stat,
}

impl<T> VersionedValue<T> {
    /// The node and the version that the value was read from.
    pub fn version(&self) -> NodeVersion {
        NodeVersion::from(&self.stat)
    }
}

/// A [`SharedValue`] or [`SharedCount`]. Clones share one copy; dropping the last removes the watch.
///
/// A write is applied once even if its reply is lost, and shows in [`get`](Self::get) when it returns, unless the
/// copy has gone [stale](Self::is_stale).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let workers = zk_recipes::SharedCount::start(&client, "/limits/workers", 4).await?;
/// let seen = workers.versioned()?;
/// assert!(workers.try_set(&seen, seen.value + 1).await?);
/// assert_eq!(workers.get()?, 5); // from memory
/// # Ok(()) }
/// ```
///
/// # Errors
/// A write fails if the server refuses it or the client's deadline for a call passes. It was then not applied,
/// unless [the outcome is unknown](crate::Error::is_outcome_unknown).
#[derive(Debug, Clone)]
pub struct Shared<T> {
    client: Client,
    cache: Cache,
    /// The sync that a write could not wait for. The copy is stale until it has finished.
    late_sync: Arc<Mutex<Option<AbortOnDropHandle<()>>>>,
    value: PhantomData<fn() -> T>,
}

impl<T: Stored> Shared<T> {
    /// Stores `seed` unless the node has a value, and loads it. Fails if the node cannot be created or read.
    ///
    /// A node that was created as the parent of other nodes, and has never been written, has no value.
    ///
    /// # Cancel safety
    /// If the future is dropped, the node may still be created. The watch is removed.
    pub async fn start(client: &Client, path: impl AsRef<str>, seed: impl Into<T>) -> Result<Self> {
        let path = checked_path("shared value", path.as_ref())?;
        let seed = seed.into().encode();
        let call = client.as_one_call();
        // Most starts find the node, and write nothing.
        loop {
            let found = call.check_exists().for_path(&path).await?;
            if found.is_some_and(|stat| !is_only_parent(&stat)) {
                break;
            }
            match initialize(&call, &path, &seed).await {
                Ok(_) => break,
                // A client that may only read still follows the node.
                Err(error) if found.is_some() && error.code() == Some(ErrorCode::NoAuth) => break,
                Err(error) => match error.client_error() {
                    Some(doubt) if doubt.is_outcome_unknown() => call.back_off(doubt.clone()).await?,
                    _ => return Err(error),
                },
            }
        }
        let cache = Cache::builder(client, &path).single_node().start().await?;
        Ok(Self { client: client.clone(), cache, late_sync: Arc::default(), value: PhantomData })
    }

    /// The value as last seen. It is an error if the node was deleted, or holds something else.
    pub fn get(&self) -> Result<T> {
        Ok(self.versioned()?.value)
    }

    /// Like [`get`](Self::get), with what [`try_set`](Self::try_set) needs.
    pub fn versioned(&self) -> Result<VersionedValue<T>> {
        read(self.cache.root(), &self.cache.snapshot())
    }

    /// Whether changes may be going unnoticed; see [`Cache::is_stale`]. The copy is also stale while it catches up
    /// with a write whose deadline passed before the copy showed it.
    pub fn is_stale(&self) -> bool {
        let is_catching_up = self.late_sync.lock().as_ref().is_some_and(|sync| !sync.is_finished());
        is_catching_up || self.cache.is_stale()
    }

    /// What [`get`](Self::get) gives now, and then after each change. A slow reader skips to the latest.
    pub fn subscribe(&self) -> BoxStream<'static, Result<T>> {
        let path = self.cache.root().to_owned();
        let mut last: Option<Snapshot> = None;
        let values = self.cache.snapshots().filter_map(move |snapshot| {
            let has_changed = last.as_ref().is_none_or(|last| !snapshot.changes_since(last).is_empty());
            let value = has_changed.then(|| Ok(read(&path, &snapshot)?.value));
            last = Some(snapshot);
            std::future::ready(value)
        });
        values.boxed()
    }

    /// Writes the value, whatever the node holds, and creates the node if it was deleted.
    ///
    /// # Errors
    /// Fails if the server refuses the write, or [as any call can](zk_client#how-calls-fail).
    ///
    /// # Cancel safety
    /// If the future is dropped, the value is written once or not at all.
    pub async fn set(&self, value: impl Into<T>) -> Result<()> {
        let client = self.client.as_one_call();
        let data = value.into().encode();
        update(&client, "set", self.cache.root(), |_| Ok(Some(data.clone()))).await?;
        self.catch_up(&client).await;
        Ok(())
    }

    /// Writes the value unless the node has changed since `previous`, and returns whether it did. A node that was
    /// deleted and created again has changed, whatever its version.
    ///
    /// # Errors
    /// Fails if the server refuses the write, or [as any call can](zk_client#how-calls-fail).
    ///
    /// # Cancel safety
    /// If the future is dropped, the value is written once or not at all.
    #[doc(alias = "trySetValue", alias = "trySetCount")]
    pub async fn try_set(&self, previous: &VersionedValue<T>, value: impl Into<T>) -> Result<bool> {
        let client = self.client.as_one_call();
        let data = value.into().encode();
        let expected = previous.version();
        let outcome = update(&client, "try_set", self.cache.root(), |node| {
            Ok(node.is_some_and(|node| expected.matches(&node.stat)).then(|| data.clone()))
        });
        let is_written = !matches!(outcome.await?, Outcome::Declined);
        self.catch_up(&client).await;
        Ok(is_written)
    }

    /// Waits until the copy shows the write. A failure says nothing about the write, and leaves the copy stale.
    async fn catch_up(&self, client: &Client) {
        if let Ok(Ok(())) = client.wait_for("sync", self.cache.root(), self.cache.sync()).await {
            return;
        }
        let sync = sync_through_outages(self.client.for_background(), self.cache.clone());
        // Spawned under the lock, so that it starts after the sync that it replaces, and covers that write too.
        let mut late_sync = self.late_sync.lock();
        *late_sync = Some(AbortOnDropHandle::new(self.client.spawn_background(sync)));
    }
}

/// Returns once the cache has synced, or has failed in a way that no retry can mend and says itself that it is stale.
async fn sync_through_outages(client: Client, cache: Cache) {
    while let Err(error) = cache.sync().await {
        if !error.client_error().is_some_and(zk_client::Error::is_transient) && cache.is_stale() {
            return;
        }
        client.sleep(PAUSE_AFTER_FAILURE).await;
    }
}

fn read<T: Stored>(path: &str, snapshot: &Snapshot) -> Result<VersionedValue<T>> {
    let Some(node) = snapshot.get(path) else {
        return Err(match snapshot.unreadable().next() {
            Some((_, error)) => error.clone().into(),
            None => failure("get", path, ErrorKind::Refused(ErrorCode::NoNode)).into(),
        });
    };
    Ok(VersionedValue { value: T::decode(path, &node.data)?, stat: node.stat })
}
