//! The client and every recipe, on a thread that has no tokio runtime. Each test reaches the waits and timers of
//! its recipes, since those are what would need one.

use std::time::Duration;

use futures::channel::{mpsc, oneshot};
use futures::{StreamExt, join};
use testkit::{Fixture, soon};
use zk_client::{Client, CreateMode, Op};
use zk_recipes::*;

/// How long a wait lasts that is meant to time out.
const BRIEFLY: Duration = Duration::from_millis(20);

/// Connects, runs `test` and closes, all on a thread of their own. Only the server has the test's runtime.
async fn without_runtime(test: impl AsyncFnOnce(&Client) -> Result<()> + Send + 'static) {
    let fixture = Fixture::start().await;
    let builder = fixture.builder();
    let (finish, finished) = oneshot::channel();
    std::thread::spawn(move || {
        assert!(tokio::runtime::Handle::try_current().is_err());
        futures::executor::block_on(async {
            let client = builder.connect().await.unwrap();
            test(&client).await.unwrap();
            client.close().await;
        });
        finish.send(()).unwrap();
    });
    soon(finished).await.expect("the thread panicked");
}

#[tokio::test]
async fn the_client() {
    without_runtime(async |client| {
        assert!(client.states().next().await.is_some());
        let mut events = client.watch().recursive().for_path("/a").await?;
        let (_, created) = client.check_exists().watched().for_path("/a/b").await?;
        client.create().creating_parents_if_needed().for_path("/a/b", "1").await?;
        created.await;
        assert!(events.next().await.is_some());
        client.create().with_protection().with_mode(CreateMode::Ephemeral).for_path("/a/c", "").await?;
        client.transaction().op(Op::set_data("/a/b", "2")).commit().await?;
        client.sync().for_path("/").await?;
        assert_eq!(client.get_data().for_path("/a/b").await?.data, "2");
        client.delete().guaranteed().for_path("/a/b").await?;
        client.delete().deleting_children_if_needed().for_path("/a").await?;
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn locks_and_elections() {
    async fn contend<K: 'static>(lock: &Lock<K>) -> Result<()> {
        let guard = lock.acquire().await?;
        assert!(lock.try_acquire().await?.is_none());
        assert!(lock.acquire_timeout(BRIEFLY).await?.is_none());
        let (waited, released) = join!(lock.with_lock(async |lease| lease.is_held()), guard.release());
        released?;
        assert!(waited?);
        assert!(lock.with_lock_spawned(|lease| async move { lease.is_held() }).await?);
        assert!(lock.with_lock_blocking(|lease| lease.is_held()).await?);
        Ok(())
    }

    without_runtime(async |client| {
        contend(&*InterProcessMutex::new(client, "/mutex")?).await?;
        contend(&*KeyedMutex::new(client, "/keyed")?.lock_for("a/b")?).await?;
        contend(&*InterProcessSemaphore::new(client, "/semaphore", 1)?).await?;
        contend(&*InterProcessSemaphoreMutex::new(client, "/semaphore-mutex")?).await?;
        contend(&*InterProcessMultiLock::new(client, ["/a", "/b"])?).await?;
        let read_write = InterProcessReadWriteLock::new(client, "/read-write")?;
        contend(read_write.write_lock()).await?;
        let reader = read_write.write_lock().acquire().await?.downgrade().await?;
        client.delete().for_path(reader.node_path()).await?;
        assert_eq!(reader.lost().await, LockLost::NodeDeleted);

        let latch = LeaderLatch::new(client, "/latch", "one")?;
        let _leadership = latch.lead().await?;
        assert!(latch.lead_timeout(BRIEFLY).await?.is_none());
        assert_eq!(latch.watch_leader().next().await.unwrap()?.unwrap().id, "one");
        let selector = LeaderSelector::new(client, "/selector", "one")?;
        selector.lead_repeatedly(|_| async { std::ops::ControlFlow::Break(()) }).await
    })
    .await;
}

#[tokio::test]
async fn partitions_and_jobs() {
    without_runtime(async |client| {
        let (start, mut starts) = mpsc::unbounded();
        let task = |partition, lease: Lease| {
            start.unbounded_send(partition).unwrap();
            lease.revoke_requested()
        };
        Partitioner::new(client, "/shards", "one", 0..1)?.run_until(starts.next(), task).await?;

        let job = ScheduledJob::every(client, "/job", BRIEFLY)?;
        let (start, mut starts) = mpsc::unbounded();
        let task = |due, _| {
            start.unbounded_send(due).unwrap();
            async {}
        };
        job.run_until(starts.next(), task).await?;
        assert_eq!(job.last_run().await?.unwrap().state, RunState::Finished);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn caches_nodes_and_groups() {
    without_runtime(async |client| {
        let cache = Cache::builder(client, "/tree").filter(|_| true).start().await?;
        let mut events = cache.subscribe();
        let node = PersistentNode::builder(client, "/tree/node", "1").start().await?;
        node.set_data("2").await?;
        while events.next().await.unwrap().path() != Some("/tree/node") {}
        cache.sync().await?;
        assert_eq!(cache.get("/tree/node").unwrap().data, "2");
        assert_eq!(PathChildrenCache::start(client, "/tree").await?.len(), 1);
        assert!(NodeCache::start(client, "/tree/node").await?.current_data().is_some());
        assert!(TreeCache::start(client, "/tree").await?.current_data("/tree/node").is_some());
        Cache::builder(client, "/tree").start_in_background()?.loaded().await?;
        node.close().await?;
        PersistentTtlNode::start(client, "/ttl", Duration::from_secs(60), "1").await?.set_data("2").await?;

        let member = GroupMember::join(client, "/group", "one", "").await?;
        assert!(matches!(member.subscribe().next().await, Some(GroupEvent::Joined(_))));
        member.leave().await
    })
    .await;
}

#[cfg(feature = "json")]
#[tokio::test]
async fn config() {
    without_runtime(async |client| {
        let config = Config::<u32>::subscribe(client, "/config/limit", format::Json).await?;
        let writer = ConfigWriter::<u32>::new(client, "/config/limit", format::Json)?;
        writer.create(&1).await?;
        writer.update(|limit| *limit += 1).await?;
        let mut changes = config.stream();
        while config.current().as_deref() != Some(&2) {
            changes.next().await.unwrap();
        }
        let folder = ConfigFolder::<u32>::subscribe(client, "/config", format::Json).await?;
        assert_eq!(folder.get("limit").as_deref(), Some(&2));
        Ok(())
    })
    .await;
}

#[cfg(feature = "discovery")]
#[tokio::test]
async fn discovery() {
    without_runtime(async |client| {
        let discovery = ServiceDiscovery::new(client, "/services")?;
        let provider = discovery.provider("web").down_after(1, BRIEFLY).start().await?;
        let registration = discovery.register(ServiceInstance::new("web", "127.0.0.1", 80)).await?;
        provider.note_error(&*provider.wait_for_instance().await?);
        assert_eq!(provider.wait_for_instance().await?.port, Some(80));
        registration.withdraw().await
    })
    .await;
}

#[tokio::test]
async fn queues_barriers_and_counters() {
    without_runtime(async |client| {
        let queue = DistributedQueue::new(client, "/queue")?;
        let mut consumer = queue.consumer().await?;
        assert!(consumer.take_timeout(BRIEFLY).await?.is_none());
        queue.put("item").await?;
        consumer.take().await?.requeue().await?;
        consumer.take().await?.ack().await?;
        let urgent = DistributedPriorityQueue::new(client, "/urgent")?;
        urgent.put("item", 1).await?;
        drop(urgent.consumer().await?.take().await?);
        let delayed = DistributedDelayQueue::new(client, "/delayed")?;
        delayed.put_after("item", BRIEFLY).await?;
        delayed.consumer().await?.take().await?.ack().await?;

        let barrier = DistributedBarrier::new(client, "/barrier")?;
        barrier.set().await?;
        assert!(!barrier.wait_timeout(BRIEFLY).await?);
        futures::try_join!(barrier.wait(), barrier.remove())?;
        assert!(DistributedDoubleBarrier::new(client, "/alone", 2)?.enter_timeout(BRIEFLY).await?.is_none());
        let pair = DistributedDoubleBarrier::new(client, "/pair", 2)?;
        let (one, other) = futures::try_join!(pair.enter(), pair.enter())?;
        futures::try_join!(one.leave(), other.leave_timeout(Duration::from_secs(60)))?;

        let counter = DistributedAtomicLong::new(client, "/counter")?;
        futures::try_join!(counter.increment(), counter.increment())?;
        assert_eq!(counter.get().await?, 2);
        let count = SharedCount::start(client, "/count", 1).await?;
        count.set(2).await?;
        assert_eq!(count.subscribe().next().await.unwrap()?, 2);
        assert_eq!(SharedValue::start(client, "/value", "seed").await?.get()?, "seed");
        Ok(())
    })
    .await;
}
