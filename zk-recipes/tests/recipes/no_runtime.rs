//! The client and every recipe, on a thread that has no tokio runtime. Each test reaches the waits and timers of
//! its recipes, since those are what would need one.

use std::time::{Duration, SystemTime};

use futures::channel::{mpsc, oneshot};
use futures::{StreamExt, join};
use testkit::{FaultProxy, Fixture, Match, soon};
use zk_client::{Acl, Client, CreateMode, ErrorKind, Op, Perms, RecipeExt};
use zk_recipes::*;

/// How long a wait lasts that is meant to time out.
const BRIEFLY: Duration = Duration::from_millis(20);

/// Connects, runs `test` and closes, all on a thread of their own. Only the server has the test's runtime.
async fn without_runtime(test: impl AsyncFn(&Client) -> Result<()> + Clone + Send + 'static) {
    with_faults(async move |client, _| test(client).await).await;
}

/// Runs `test` with no runtime, and again on one without timers and I/O, where a call that used the caller's
/// runtime whenever it found one would panic.
async fn with_faults(test: impl AsyncFn(&Client, &FaultProxy) -> Result<()> + Clone + Send + 'static) {
    for has_bare_runtime in [false, true] {
        let fixture = Fixture::start().await;
        let (builder, proxy) = fixture.proxied_builder().await;
        let (finish, finished) = oneshot::channel();
        let test = test.clone();
        std::thread::spawn(move || {
            assert!(tokio::runtime::Handle::try_current().is_err());
            let program = async {
                let client = builder.connect().await.unwrap();
                test(&client, &proxy).await.unwrap();
                client.close().await;
            };
            if has_bare_runtime {
                tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(program);
            } else {
                futures::executor::block_on(program);
            }
            finish.send(()).unwrap();
        });
        soon(finished).await.expect("the thread panicked");
    }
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
async fn the_clients_bulk_calls_acls_and_ensemble() {
    without_runtime(async |client| {
        let written = client.write_all(["/a", "/b"].map(|path| Op::create(path, "1"))).await?;
        assert!(written.iter().all(|result| result.is_ok()));
        client.update("/a", |_| "2").await?;
        client.try_update("/b", |_| Ok::<_, Error>("3")).await?;
        assert_eq!(client.get_data().for_paths(["/a", "/b"]).await?.remove(1)?.data, "3");
        let mut pipeline = client.pipeline();
        let children = pipeline.read(client.get_children(), "/");
        assert_eq!(pipeline.send().await?.take(children)?.len(), 2);
        assert_eq!(client.count_descendants().for_path("/").await?, 2);
        assert!(client.get_ephemerals().for_path("/").await?.is_empty());

        client.add_auth("digest", "ann:secret").await?;
        assert!(client.who_am_i().await?.iter().any(|identity| identity.user == "ann"));
        client.set_acl().for_path("/a", [Acl::new(Perms::READ, "world", "anyone")]).await?;
        assert_eq!(client.get_acl().for_path("/a").await?.1.aversion, 1);

        // A standalone server has no members, and refuses to get any.
        assert!(client.get_config().for_ensemble().await?.members.is_empty());
        assert!(client.reconfig().leaving([1]).for_ensemble().await.unwrap_err().code().is_some());
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn the_methods_for_recipes() {
    without_runtime(async |client| {
        client.wait_connected().await?;
        client.wait_for_status(|status| status.is_connected()).await;
        client.sleep(BRIEFLY).await;
        let (leases, contacts) = (client.lease_keeper(), client.contact_keeper());
        assert!(client.timeout(BRIEFLY, leases.lease().await?.ended()).await.is_err());
        assert!(client.timeout(BRIEFLY, contacts.contact().await?.ended()).await.is_err());
        assert_eq!(client.run_blocking(|| 7).await, Some(7));

        let mut node = client.protected_node("/node-")?;
        client.create().with_mode(CreateMode::EphemeralSequential).for_path(node.path(), "").await?;
        assert!(node.find(client).await?.is_some());
        assert!(node.delete(client).await?);
        Ok(())
    })
    .await;
}

/// Only a fault reaches the pauses between retries, and the reads that find out what became of a write.
#[tokio::test]
async fn retries_after_lost_replies() {
    with_faults(async |client, proxy| {
        let counter = DistributedAtomicLong::new(client, "/counter")?;
        counter.set(1).await?;
        let queue = DistributedQueue::new(client, "/queue")?;
        let mut consumer = queue.consumer().await?;
        let mutex = InterProcessMutex::new(client, "/mutex")?;

        let lose_reply = |path| proxy.lose_reply(Match::write().path_contains(path));
        let lost = lose_reply("/counter");
        assert_eq!(counter.increment().await?.after, 2);
        lost.await;
        let lost = lose_reply("/queue/");
        queue.put("item").await?;
        lost.await;
        let lost = lose_reply("/queue/");
        let delivery = consumer.take().await?;
        lost.await;
        let lost = lose_reply("/queue/");
        delivery.ack().await?;
        lost.await;
        assert_eq!(queue.count().await?, 0);
        let lost = lose_reply("/mutex");
        mutex.acquire().await?.release().await?;
        lost.await;

        proxy.silence();
        let timed_out = client.with_timeout(BRIEFLY).get_data().for_path("/counter").await.unwrap_err();
        assert_eq!(*timed_out.kind(), ErrorKind::Timeout);
        proxy.heal();
        proxy.cut();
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
        assert!(lock.try_with_lock(async |lease| Ok(lease.is_held())).await?);
        assert!(lock.try_with_lock_spawned(|lease| async move { Ok(lease.is_held()) }).await?);
        assert!(lock.try_with_lock_blocking(|lease| Ok(lease.is_held())).await?);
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

        let mutex = InterProcessMutex::new(client, "/mutex")?;
        let owner = Owner::new();
        let guard = mutex.acquire_as(&owner).await?;
        assert!(mutex.try_acquire_as(&owner).await?.is_some());
        assert!(mutex.acquire_timeout_as(&Owner::new(), BRIEFLY).await?.is_none());
        mutex.request_revoke(&mutex.holder().await?.unwrap()).await?;
        guard.revoke_requested().await;
        assert!(mutex.participants().await?[0].revoke_requested);

        let latch = LeaderLatch::new(client, "/latch", "one")?;
        assert!(latch.lead_once(async |lease| lease.is_held()).await?);
        assert!(latch.lead_spawned(async |lease| lease.is_held()).await?);
        assert!(latch.lead_blocking(|lease| lease.is_held()).await?);
        latch.try_lead().await?.unwrap().resign().await?;
        let _leadership = latch.lead().await?;
        assert_eq!(latch.leader().await?.unwrap().id, "one");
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
        cache.refresh().await?;
        assert_eq!(cache.snapshots().next().await.unwrap().len(), 2);
        node.close().await?;
        cache.wait_until(|snapshot| snapshot.get("/tree/node").is_none()).await?;
        PersistentNode::builder(client, "/spawned", "1").spawn()?.wait_created().await?;
        PersistentTtlNode::start(client, "/ttl", Duration::from_secs(60), "1").await?.set_data("2").await?;

        let member = GroupMember::join(client, "/group", "one", "").await?;
        assert!(matches!(member.subscribe().next().await, Some(GroupEvent::Joined(_))));
        member.set_payload("busy").await?;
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
        writer.write(&3, config.state().version().unwrap()).await?;
        writer.overwrite(&4).await?;
        futures::try_join!(config.sync(), folder.sync())?;
        assert_eq!(folder.stream().next().await.unwrap().get("limit").map(|limit| **limit), Some(4));
        Ok(())
    })
    .await;
}

#[cfg(feature = "json")]
#[tokio::test]
async fn config_layers_and_trees() {
    #[derive(serde::Deserialize)]
    struct Settings {
        workers: u32,
    }

    without_runtime(async |client| {
        client.create().for_path("/base", r#"{"workers": 1}"#).await?;
        client.create().creating_parents_if_needed().for_path("/tree/workers", "1").await?;
        let layers = Config::<Settings>::subscribe_layers(client, ["/base", "/pod"], format::Json).await?;
        let tree = Config::<Settings>::subscribe_tree(client, "/tree").await?;
        client.create().for_path("/pod", r#"{"workers": 2}"#).await?;
        client.set_data().for_path("/tree/workers", "2").await?;
        for mut config in [layers, tree] {
            while config.state().require()?.workers != 2 {
                config.changed().await?;
            }
            config.sync().await?;
            assert_eq!(config.stream().next().await.unwrap().require()?.workers, 2);
        }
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
        let mut registration = discovery.register(ServiceInstance::new("web", "127.0.0.1", 80)).await?;
        provider.note_error(&*provider.wait_for_instance().await?);
        assert_eq!(provider.wait_for_instance().await?.port, Some(80));
        assert!(matches!(provider.subscribe().next().await, Some(GroupEvent::Joined(_))));
        registration.update(|instance| instance.port = Some(81)).await?;
        provider.sync().await?;
        assert_eq!(provider.instance().unwrap().port, Some(81));
        assert_eq!(discovery.query_for_names().await?, ["web"]);
        assert_eq!(discovery.query_for_instances("web").await?.len(), 1);
        assert!(discovery.query_for_instance("web", "other").await?.is_none());
        discovery.withdraw("web", "other").await?;
        registration.withdraw().await
    })
    .await;
}

#[cfg(feature = "tower")]
#[tokio::test]
async fn discovery_for_tower() {
    use tower::discover::Change;

    without_runtime(async |client| {
        let discovery = ServiceDiscovery::new(client, "/services")?;
        let mut changes = discovery.provider("web").start().await?.discover(|instance| instance.port);
        let registration = discovery.register(ServiceInstance::new("web", "127.0.0.1", 80)).await?;
        assert!(matches!(changes.next().await, Some(Ok(Change::Insert(_, 80)))));
        drop(registration);
        assert!(matches!(changes.next().await, Some(Ok(Change::Remove(_)))));
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn batches_and_the_id_queue() {
    without_runtime(async |client| {
        let orders = DistributedIdQueue::new(client, "/orders")?;
        orders.put("books", "a").await?;
        orders.put_all([("pens", "b"), ("ink", "c")]).await?;
        assert_eq!(orders.remove("a").await?, 1);
        let mut consumer = orders.consumer_with(|item| String::from_utf8(item.to_vec())).await?;
        let first = consumer.try_take().await?.unwrap();
        assert_eq!(first.id(), Some("b"));
        first.release().await?;
        futures::future::try_join_all(consumer.take_up_to(2).await?.into_iter().map(Delivery::ack)).await?;
        assert_eq!(orders.count().await?, 0);

        let delayed = DistributedDelayQueue::new(client, "/delayed")?;
        delayed.put_at("first", SystemTime::UNIX_EPOCH).await?;
        delayed.put_all([("second", SystemTime::now() + BRIEFLY)]).await?;
        assert_eq!(delayed.consumer().await?.take().await?.item(), "first");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn atomic_values_and_unique_ids() {
    without_runtime(async |client| {
        let integer = DistributedAtomicInteger::new(client, "/integer")?;
        assert!(integer.initialize(1).await?);
        // Rivals wait for their turns, which takes a timer.
        futures::try_join!(integer.add(5), integer.subtract(2), integer.decrement())?;
        assert!(integer.compare_and_set(3, 4).await?);

        let bytes = DistributedAtomicValue::new(client, "/bytes")?;
        assert!(bytes.initialize("a").await?);
        futures::try_join!(bytes.update(|_| "b"), bytes.set("b"))?;
        assert!(bytes.compare_and_set("b", "c").await?);
        assert_eq!(bytes.get().await?, "c");

        let ids = CachedAtomicLong::new(DistributedAtomicLong::new(client, "/ids")?, 2)?;
        let (one, two, three) = futures::try_join!(ids.next(), ids.next(), ids.next())?;
        assert_eq!(one + two + three, 6);

        let count = SharedCount::start(client, "/count", 1).await?;
        assert!(count.try_set(&count.versioned()?, 2).await?);
        Ok(())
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
        assert!(barrier.is_set().await?);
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
