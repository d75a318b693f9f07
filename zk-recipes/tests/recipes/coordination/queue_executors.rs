//! Queues and barriers need no tokio runtime in the caller.

use futures::executor::block_on;
use zk_recipes::{DistributedBarrier, DistributedDelayQueue, DistributedDoubleBarrier};

use super::*;

async fn use_every_timer_and_task(client: &Client) -> zk_recipes::Result<()> {
    let queue = DistributedDelayQueue::new(client, "/jobs")?;
    let mut consumer = queue.consumer().await?;
    assert!(consumer.take_timeout(A_MOMENT).await?.is_none());
    queue.put_after("a", A_MOMENT).await?;
    drop(consumer.take().await?);
    consumer.take().await?.release().await?;
    consumer.take().await?.ack().await?;

    let gate = DistributedBarrier::new(client, "/gate")?;
    gate.set().await?;
    assert!(!gate.wait_timeout(A_MOMENT).await?);
    gate.remove().await?;

    let phase = DistributedDoubleBarrier::new(client, "/phase", 2)?;
    let (first, second) = futures::try_join!(phase.enter(), phase.enter())?;
    assert!(!first.leave_timeout(A_MOMENT).await?);
    second.leave().await?;
    assert!(phase.enter_timeout(A_MOMENT).await?.is_none());
    Ok(())
}

#[tokio::test]
async fn queues_and_barriers_work_on_a_thread_without_a_runtime() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let (report, result) = tokio::sync::oneshot::channel();
    let theirs = client.clone();
    std::thread::spawn(move || report.send(block_on(use_every_timer_and_task(&theirs))));
    soon(result).await.unwrap().unwrap();
    assert_no_leaks(&fixture, &client).await;
}
