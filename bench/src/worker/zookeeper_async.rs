//! The crate zookeeper-async.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::{BoxFuture, try_join_all};
use tokio::sync::Notify;
use zookeeper_async::recipes::cache::{PathChildrenCache, PathChildrenCacheEvent};
use zookeeper_async::recipes::distributed_queue::DistributedQueue;
use zookeeper_async::recipes::shared_lock;
use zookeeper_async::{Acl, CreateMode, ZooKeeper, ZooKeeperExt};

use super::{Held, Library, LoadedCache};
use crate::job::{Job, Lock};
use crate::tree::digest;

/// It has no default.
const SESSION_TIMEOUT: Duration = Duration::from_secs(40);

impl Library for Arc<ZooKeeper> {
    type Value = Vec<u8>;

    async fn connect(job: &Job) -> Result<Self> {
        let client = ZooKeeper::connect(&job.address, SESSION_TIMEOUT, |_| {}).await?;
        // It returns before the session is there.
        client.exists("/", false).await?;
        Ok(Arc::new(client))
    }

    async fn close(self) -> Result<()> {
        Ok(ZooKeeper::close(&self).await?)
    }

    async fn get(&self, path: &str) -> Result<Self::Value> {
        Ok(self.get_data(path, false).await?.0)
    }

    async fn set(&self, path: &str, value: Vec<u8>) -> Result<()> {
        self.set_data(path, value, None).await?;
        Ok(())
    }

    async fn create(&self, path: &str, value: Vec<u8>) -> Result<()> {
        ZooKeeper::create(self, path, value, Acl::open_unsafe().clone(), CreateMode::Persistent).await?;
        Ok(())
    }

    async fn count_children(&self, path: &str) -> Result<usize> {
        Ok(self.get_children(path, false).await?.len())
    }

    async fn lock(&self, lock: Lock, path: &str) -> Result<Held> {
        ensure!(lock == Lock::Mutex, "no such lock");
        Ok(Held::until_dropped(shared_lock::lock(self.clone(), path.to_owned()).await?, None))
    }

    async fn delete_tree(&self, path: &str) -> Result<()> {
        Ok(self.delete_recursive(path).await?)
    }

    async fn cache(&self, root: &str) -> Result<Box<dyn LoadedCache>> {
        let mut cache = PathChildrenCache::new(self.clone(), root).await?;
        let loaded = Arc::new(Notify::new());
        let announce = loaded.clone();
        cache.add_listener(move |event| {
            if let PathChildrenCacheEvent::Initialized(_) = event {
                announce.notify_one();
            }
        });
        cache.start()?;
        loaded.notified().await;
        Ok(Box::new(cache))
    }

    async fn fill_queue(&self, root: &str, items: Vec<Vec<u8>>) -> Result<()> {
        let path = format!("{root}/items");
        self.ensure_path(&path).await?;
        let queue = DistributedQueue::new(path, self.clone());
        try_join_all(items.into_iter().map(|item| queue.put(item))).await?;
        Ok(())
    }

    /// Its queue has no acknowledgement: an item is deleted before it is delivered.
    async fn drain_queue(&self, root: &str, items: usize, _: bool) -> Result<Vec<Vec<u8>>> {
        let queue = DistributedQueue::new(format!("{root}/items"), self.clone());
        let mut taken = Vec::new();
        for _ in 0..items {
            taken.push(queue.try_take().await?.context("the queue ran dry")?);
        }
        Ok(taken)
    }
}

impl LoadedCache for PathChildrenCache {
    fn digest(&self) -> BoxFuture<'_, u64> {
        Box::pin(async {
            self.get_current_data().await.iter().map(|(path, node)| digest(path, &node.0)).sum()
        })
    }
}
