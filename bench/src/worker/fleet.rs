//! Jobs of many sessions, in which only our recipes and Curator's take part.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;
use zk_client::Client;
use zk_recipes::{Cache, DistributedAtomicLong, DistributedQueue};

use super::{Library, LoadedCache, in_tasks, timed};
use crate::job::{BLOCKED_READ, Job, LAST_VALUE, READ_INTERVAL, Report};
use crate::tree::{check_value, value};

/// Time for new consumers to become idle.
const CONSUMERS_START: Duration = Duration::from_secs(1);
/// Time for the consumers that an item has woken to become idle again.
const ITEM_INTERVAL: Duration = Duration::from_millis(40);

async fn connect(job: &Job, sessions: usize) -> Result<Vec<Client>> {
    try_join_all((0..sessions).map(|_| <Client as Library>::connect(job))).await
}

async fn close(clients: &[Client]) {
    join_all(clients.iter().map(Client::close)).await;
}

pub(super) async fn subscribe(job: &Arc<Job>, sessions: usize, reads: bool) -> Result<Report> {
    let clients = connect(job, sessions).await?;
    let mut subscribers = Vec::new();
    for client in &clients {
        let client = client.clone();
        let job = job.clone();
        let cache = Cache::builder(&client, &job.root).start().await?;
        subscribers.push(async move {
            let mut report = Report::of(1);
            while cache.get(&job.root).is_none_or(|root| root.data != LAST_VALUE) {
                let started = Instant::now();
                if reads && (client.get(&job.root).await.is_err() || started.elapsed() >= BLOCKED_READ) {
                    report.failures += 1;
                }
                sleep(READ_INTERVAL).await;
            }
            Ok((report, cache.digest().await))
        });
    }
    let (parts, digests): (Vec<_>, Vec<_>) = timed(in_tasks(subscribers)).await?.into_iter().unzip();
    ensure!(digests.iter().all(|digest| *digest == digests[0]), "the caches differ from each other");
    close(&clients).await;
    Ok(Report { digest: Some(digests[0]), ..Report::merge(parts) })
}

pub(super) async fn increment(job: &Job, sessions: usize) -> Result<Report> {
    let clients = connect(job, sessions).await?;
    let counter = |client| DistributedAtomicLong::new(client, format!("{}/counter", job.root));
    let counters = clients.iter().map(counter).collect::<Result<Vec<_>, _>>()?;
    let parts = timed(async {
        let deadline = job.deadline();
        in_tasks(counters.into_iter().map(|counter| async move {
            let mut report = Report::default();
            while report.operations + report.failures == 0 || Instant::now() < deadline {
                let started = Instant::now();
                match counter.increment().await {
                    Ok(_) => _ = report.record(started),
                    Err(_) => report.failures += 1,
                }
            }
            Ok(report)
        }))
        .await
    });
    let report = Report::merge(parts.await?);
    let total = usize::try_from(counter(&clients[0])?.get().await?)?;
    let possible = report.operations..=report.operations + report.failures;
    ensure!(possible.contains(&total), "the counter is {total}, outside {possible:?}");
    close(&clients).await;
    Ok(report)
}

pub(super) async fn idle_consumers(job: &Job, consumers: usize, items: usize) -> Result<Report> {
    let clients = connect(job, consumers + 1).await?;
    let queue = |client| DistributedQueue::new(client, format!("{}/items", job.root));
    let (deliver, mut delivered) = mpsc::unbounded_channel();
    let mut tasks = JoinSet::<Result<()>>::new();
    for client in &clients[1..] {
        let mut consumer = queue(client)?.consumer().await?;
        let deliver = deliver.clone();
        tasks.spawn(async move {
            loop {
                let delivery = consumer.take().await?;
                let item = delivery.item().to_vec();
                delivery.ack().await?;
                deliver.send(item)?;
            }
        });
    }
    let producer = queue(&clients[0])?;
    sleep(CONSUMERS_START).await;
    timed(async {
        for item in 0..items {
            producer.put(value(item, job.value_size, 0)).await?;
            check_value(item, job.value_size, &delivered.recv().await.context("the consumers have ended")?)?;
            sleep(ITEM_INTERVAL).await;
        }
        Ok(())
    })
    .await?;
    ensure!(tasks.try_join_next().is_none(), "a consumer has failed");
    ensure!(delivered.is_empty(), "an item came twice");
    tasks.shutdown().await;
    close(&clients).await;
    Ok(Report::of(items))
}
