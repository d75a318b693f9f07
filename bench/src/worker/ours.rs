//! zk-client and zk-recipes.

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::StreamExt;
use futures::future::{BoxFuture, ready, try_join_all};
use futures::stream::BoxStream;
use tokio::runtime::Handle;
use zk_client::{Client, Op, WatchEvent};
use zk_recipes::{
    Cache, CacheEvent, DistributedQueue, InterProcessMultiLock, InterProcessMutex, InterProcessSemaphore,
    LeaderLatch, LockGuard, Registration, ServiceDiscovery, ServiceInstance, ServiceProvider,
};

use super::{Held, Later, Library, LoadedCache, Service};
use crate::implementation::Implementation;
use crate::job::{Job, Lock, MULTI_LOCK_PATHS, SEMAPHORE_LEASES};
use crate::target;
use crate::tree::digest;

const SERVICE: &str = "web";

impl Library for Client {
    type Value = Bytes;

    async fn connect(job: &Job) -> Result<Self> {
        let mut builder = target::builder(&job.address, job.tls.as_deref());
        if job.implementation == Some(Implementation::OursOnRuntime) {
            builder = builder.runtime(Handle::current());
        }
        Ok(builder.connect().await?)
    }

    async fn close(self) -> Result<()> {
        Client::close(&self).await;
        Ok(())
    }

    async fn get(&self, path: &str) -> Result<Self::Value> {
        Ok(self.get_data().for_path(path).await?.data)
    }

    async fn set(&self, path: &str, value: Vec<u8>) -> Result<()> {
        self.set_data().for_path(path, value).await?;
        Ok(())
    }

    async fn create(&self, path: &str, value: Vec<u8>) -> Result<()> {
        Client::create(self).for_path(path, value).await?;
        Ok(())
    }

    async fn create_all(&self, nodes: Vec<(String, Vec<u8>)>) -> Result<Vec<bool>> {
        let creates: Vec<_> = nodes.into_iter().map(|(path, value)| Op::create(path, value)).collect();
        Ok(self.write_all(creates).await?.iter().map(Result::is_ok).collect())
    }

    async fn count_children(&self, path: &str) -> Result<usize> {
        Ok(self.get_children().for_path(path).await?.len())
    }

    async fn lock(&self, lock: Lock, path: &str) -> Result<Held> {
        Ok(match lock {
            Lock::Mutex => {
                let guard = InterProcessMutex::new(self, path)?.acquire().await?;
                Held { place: Some(guard.fencing_token()), ..held(guard) }
            }
            Lock::Semaphore => {
                held(InterProcessSemaphore::new(self, path, SEMAPHORE_LEASES)?.acquire().await?)
            }
            Lock::Multi => {
                let paths = (0..MULTI_LOCK_PATHS).map(|member| format!("{path}/{member}"));
                held(InterProcessMultiLock::new(self, paths)?.acquire().await?)
            }
            Lock::Leadership => held(LeaderLatch::new(self, path, "")?.lead().await?),
        })
    }

    async fn get_batch(&self, paths: Vec<&str>) -> Result<Vec<Bytes>> {
        self.get_data().for_paths(paths).await?.into_iter().map(|node| Ok(node?.data)).collect()
    }

    async fn watch(&self, path: &str) -> Result<Later<String>> {
        let (_, watch) = self.get_data().watched().for_path(path).await?;
        Ok(Box::pin(async {
            match watch.await {
                WatchEvent::DataChanged(path) => Ok(path),
                other => bail!("a watch gave {other:?}"),
            }
        }))
    }

    async fn delete_tree(&self, path: &str) -> Result<()> {
        Ok(self.delete().deleting_children_if_needed().for_path(path).await?)
    }

    async fn cache(&self, root: &str) -> Result<Box<dyn LoadedCache>> {
        Ok(Box::new(Cache::builder(self, root).start().await?))
    }

    async fn register(&self, root: &str, instances: usize) -> Result<Box<dyn Service>> {
        let discovery = ServiceDiscovery::new(self, root)?;
        let mut registrations = Vec::new();
        for port in 1..=instances as u16 {
            registrations.push(discovery.register(ServiceInstance::new(SERVICE, "127.0.0.1", port)).await?);
        }
        let provider = discovery.provider(SERVICE).start().await?;
        Ok(Box::new(Registered { discovery, provider, _registrations: registrations }))
    }

    async fn fill_queue(&self, root: &str, items: Vec<Vec<u8>>) -> Result<()> {
        let queue = DistributedQueue::new(self, format!("{root}/items"))?;
        try_join_all(items.into_iter().map(|item| queue.put(item))).await?;
        Ok(())
    }

    async fn drain_queue(&self, root: &str, items: usize, overlaps: bool) -> Result<Vec<Vec<u8>>> {
        let mut consumer = DistributedQueue::new(self, format!("{root}/items"))?.consumer().await?;
        let mut delivery = consumer.take().await?;
        let mut taken = vec![delivery.item().to_vec()];
        for _ in 1..items {
            ((), delivery) = match overlaps {
                true => tokio::try_join!(delivery.ack(), consumer.take())?,
                false => (delivery.ack().await?, consumer.take().await?),
            };
            taken.push(delivery.item().to_vec());
        }
        delivery.ack().await?;
        Ok(taken)
    }
}

fn held<K: 'static>(guard: LockGuard<K>) -> Held
where
    LockGuard<K>: Send,
{
    // Inside the block, because calling `release` already begins it.
    Held { place: None, release: Box::pin(async { Ok(guard.release().await?) }) }
}

impl LoadedCache for Cache {
    fn changes(&self) -> BoxFuture<'_, BoxStream<'static, ()>> {
        Box::pin(async {
            let mut events = self.subscribe();
            events.by_ref().any(|event| ready(matches!(event, CacheEvent::Loaded))).await;
            events
                .filter_map(|event| ready(matches!(event, CacheEvent::Changed { .. }).then_some(())))
                .boxed()
        })
    }

    fn digest(&self) -> BoxFuture<'_, u64> {
        let snapshot = self.snapshot();
        let nodes = snapshot.iter().filter(|node| node.path() != self.root());
        Box::pin(ready(nodes.map(|node| digest(node.path(), &node.data)).sum()))
    }
}

struct Registered {
    discovery: ServiceDiscovery,
    provider: ServiceProvider,
    _registrations: Vec<Registration>,
}

impl Service for Registered {
    fn query(&self) -> BoxFuture<'_, Result<Vec<u16>>> {
        Box::pin(async {
            Ok(self
                .discovery
                .query_for_instances(SERVICE)
                .await?
                .iter()
                .filter_map(|instance| instance.port)
                .collect())
        })
    }

    fn pick(&self) -> Option<u16> {
        self.provider.instance()?.port
    }
}
