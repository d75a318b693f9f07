use zk_recipes::*;

use super::*;

async fn use_everything(client: Client) -> Result<()> {
    DistributedAtomicLong::new(&client, "/counter")?.increment().await?;
    let count = SharedCount::start(&client, "/count", 0).await?;
    count.try_set(&count.versioned()?, 1).await?;
    count.set(2).await?;
    let gate = DistributedBarrier::new(&client, "/gate")?;
    gate.set().await.and(gate.remove().await).and(gate.wait().await)?;
    DistributedDoubleBarrier::new(&client, "/phase", 1)?.enter().await?.leave().await?;
    let member = GroupMember::join(&client, "/group", "a", "").await?;
    member.set_payload("busy").await.and(member.leave().await)?;
    PersistentTtlNode::start(&client, "/ttl", A_MOMENT, "").await?.set_data("a").await?;

    DistributedIdQueue::new(&client, "/orders")?.remove("a").await?;
    let queue = DistributedPriorityQueue::new(&client, "/jobs")?;
    queue.put("a", 1).await.and(queue.put_all([("b", 2)]).await)?;
    let mut consumer = queue.consumer().await?;
    consumer.take().await?.ack().await?;
    consumer.try_take().await?.unwrap().release().await?;

    #[cfg(feature = "discovery")]
    {
        let discovery = ServiceDiscovery::new(&client, "/services")?;
        let mut registration = discovery.register(ServiceInstance::new("web", "h", 80)).await?;
        registration.update(|instance| instance.port = None).await?;
        discovery.provider("web").start().await?.wait_for_instance().await?;
        discovery.query_for_instances("web").await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn every_recipe_runs_in_a_spawned_task() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    soon(tokio::spawn(use_everything(client.clone()))).await.unwrap().unwrap();
    assert_no_leaks(&fixture, &client).await;
}
