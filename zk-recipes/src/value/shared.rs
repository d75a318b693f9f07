//! A value that every process keeps a live copy of.

use std::marker::PhantomData;

use futures::stream::{BoxStream, StreamExt};
use zk_client::{Bytes, Client, ErrorCode, ErrorKind, Op, RecipeExt, Stat};

use super::number_bytes;
use crate::receipt::commit_once;
use crate::steps::{checked_path, ensure_node, ensure_parents, failure, is_refusal};
use crate::{Cache, CachedNode, Result};

/// Bytes that every process keeps a live copy of.
pub type SharedValue = Shared<Bytes>;

/// A 32-bit number that every process keeps a live copy of.
pub type SharedCount = Shared<i32>;

mod sealed {
    pub trait Stored: Sized + Send + 'static {
        fn encode(self) -> super::Bytes;
        fn decode(node: &super::CachedNode) -> crate::Result<Self>;
    }
}
use sealed::Stored;

impl Stored for Bytes {
    fn encode(self) -> Bytes {
        self
    }

    fn decode(node: &CachedNode) -> Result<Self> {
        Ok(node.data.clone())
    }
}

impl Stored for i32 {
    fn encode(self) -> Bytes {
        Bytes::copy_from_slice(&self.to_be_bytes())
    }

    fn decode(node: &CachedNode) -> Result<Self> {
        Ok(Self::from_be_bytes(number_bytes(node.path(), &node.data)?))
    }
}

/// A value, with the write that it came from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct VersionedValue<T> {
    /// The value.
    pub value: T,
    /// Its node's metadata.
    pub stat: Stat,
}

/// A [`SharedValue`] or [`SharedCount`]. Clones share one copy; dropping the last removes the watch.
///
/// A write is applied once even if its reply is lost, and shows in [`get`](Self::get) when it returns, unless the
/// copy has gone [stale](Self::is_stale).
#[derive(Debug, Clone)]
pub struct Shared<T> {
    client: Client,
    cache: Cache,
    value: PhantomData<fn() -> T>,
}

impl<T: Stored> Shared<T> {
    /// Creates the node with `seed` unless it exists, and loads it.
    ///
    /// # Cancel safety
    /// If the future is dropped, the node may still be created. The watch is removed.
    pub async fn start(client: &Client, path: impl AsRef<str>, seed: impl Into<T>) -> Result<Self> {
        let path = checked_path("shared value", path.as_ref())?;
        ensure_node(&client.as_one_call(), &path, seed.into().encode()).await?;
        let cache = Cache::builder(client, &path).single_node().start().await?;
        Ok(Self { client: client.clone(), cache, value: PhantomData })
    }

    /// The value as last seen. It is an error if the node was deleted, or holds something else.
    pub fn get(&self) -> Result<T> {
        Ok(self.versioned()?.value)
    }

    /// Like [`get`](Self::get), with what [`try_set`](Self::try_set) needs.
    pub fn versioned(&self) -> Result<VersionedValue<T>> {
        read(self.cache.root(), &self.cache.snapshot())
    }

    /// See [`Cache::is_stale`].
    pub fn is_stale(&self) -> bool {
        self.cache.is_stale()
    }

    /// What [`get`](Self::get) gives now, and then after each change. A slow reader skips to the latest.
    pub fn subscribe(&self) -> BoxStream<'static, Result<T>> {
        let (path, mut told) = (self.cache.root().to_owned(), None);
        let news = self.cache.snapshots().filter_map(move |snapshot| {
            let is_news =
                told.replace(snapshot.clone()).is_none_or(|told| !snapshot.changes_since(&told).is_empty());
            std::future::ready(is_news.then(|| Ok(read(&path, &snapshot)?.value)))
        });
        news.boxed()
    }

    /// Writes the value, whatever the node holds, and creates the node if it was deleted.
    ///
    /// # Cancel safety
    /// If the future is dropped, the value is written once or not at all.
    pub async fn set(&self, value: impl Into<T>) -> Result<()> {
        let (client, path, data) = (self.client.as_one_call(), self.cache.root(), value.into().encode());
        loop {
            let mut result = commit_once(&client, path, &[Op::set_data(path, data.clone())]).await;
            if result.as_ref().is_err_and(|error| is_refusal(error, ErrorCode::NoNode)) {
                ensure_parents(&client, path).await?;
                result = commit_once(&client, path, &[Op::create(path, data.clone())]).await;
            }
            match result {
                Ok(()) => break,
                Err(error) if matches!(error.code(), Some(ErrorCode::NoNode | ErrorCode::NodeExists)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.catch_up(&client).await;
        Ok(())
    }

    /// Writes the value unless the node has changed since `previous`, and returns whether it did.
    ///
    /// # Cancel safety
    /// If the future is dropped, the value is written once or not at all.
    pub async fn try_set(&self, previous: &VersionedValue<T>, value: impl Into<T>) -> Result<bool> {
        let (client, path) = (self.client.as_one_call(), self.cache.root());
        let write = [Op::set_data(path, value.into().encode()).with_version(previous.stat.version)];
        // Versions start over with a new node, so they cannot tell it from the old one.
        let current = client.check_exists().for_path(path).await?;
        let is_written = current.is_some_and(|stat| stat.czxid == previous.stat.czxid)
            && match commit_once(&client, path, &write).await {
                Ok(()) => true,
                Err(error) if matches!(error.code(), Some(ErrorCode::BadVersion | ErrorCode::NoNode)) => {
                    false
                }
                Err(error) => return Err(error.into()),
            };
        self.catch_up(&client).await;
        Ok(is_written)
    }

    /// A failure here says nothing about the write, and leaves the copy marked as stale.
    async fn catch_up(&self, client: &Client) {
        let _ = client.wait_for("sync", self.cache.root(), self.cache.sync()).await;
    }
}

fn read<T: Stored>(path: &str, snapshot: &crate::Snapshot) -> Result<VersionedValue<T>> {
    let Some(node) = snapshot.get(path) else {
        let missing = || failure("get", path, ErrorKind::Refused(ErrorCode::NoNode));
        return Err(snapshot.unreadable().next().map_or_else(missing, |(_, error)| error.clone()).into());
    };
    Ok(VersionedValue { value: T::decode(node)?, stat: node.stat })
}
