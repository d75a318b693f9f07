//! Jobs on caches, service discovery and queues.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use futures::future::try_join_all;

use super::{Library, timed};
use crate::job::{Job, Report};
use crate::platform::heap_bytes;
use crate::tree::{check_value, value};

/// A prime, so that successive writes land far apart in the tree.
const STRIDE: usize = 7919;

const PUTS_IN_FLIGHT: usize = 1_000;

/// A pick is quicker than a look at the clock.
const ROUNDS_OF_PICKS: usize = 100;

pub(super) async fn cache_load<L: Library>(client: &L, job: &Job) -> Result<Report> {
    let before = heap_bytes();
    let cache = timed(client.cache(&job.root)).await?;
    let heap_bytes = heap_bytes().zip(before).map(|(after, before)| after.saturating_sub(before));
    Ok(Report { heap_bytes, digest: Some(cache.digest().await), ..Report::default() })
}

pub(super) async fn load_caches<L: Library>(client: &L, job: &Job, count: usize) -> Result<Report> {
    let caches = timed(async { try_join_all((0..count).map(|_| client.cache(&job.root))).await }).await?;
    let digest = caches[0].digest().await;
    for cache in &caches {
        ensure!(cache.digest().await == digest, "the caches differ from each other");
    }
    Ok(Report { digest: Some(digest), ..Report::of(count) })
}

pub(super) async fn cache_follow<L: Library>(client: &L, job: &Job, changes: usize) -> Result<Report> {
    let cache = client.cache(&job.root).await?;
    let events = cache.changes().await;
    let heard = timed(async { Ok(events.take(changes).count().await) }).await?;
    ensure!(heard == changes, "the events ended after {heard} of {changes} changes");
    Ok(Report { digest: Some(cache.digest().await), ..Report::of(changes) })
}

pub(super) async fn cache_change<L: Library>(client: &L, job: &Job) -> Result<Report> {
    let cache = client.cache(&job.root).await?;
    let mut events = cache.changes().await;
    let report = timed(async {
        let mut report = Report::default();
        let deadline = job.deadline();
        let mut now = Instant::now();
        while now < deadline {
            let node = report.operations * STRIDE % job.paths.len();
            client.set(&job.paths[node], value(node, job.value_size, report.operations as u8)).await?;
            events.next().await.context("the events ended")?;
            now = report.record(now);
        }
        Ok(report)
    })
    .await?;
    Ok(Report { writes: report.operations, digest: Some(cache.digest().await), ..report })
}

pub(super) async fn discover<L: Library>(
    client: &L,
    job: &Job,
    instances: usize,
    cached: bool,
) -> Result<Report> {
    let service = client.register(&job.root, instances).await?;
    let sum_of_ports = instances * (instances + 1) / 2;
    timed(async {
        let mut report = Report::default();
        let deadline = job.deadline();
        let mut now = Instant::now();
        while now < deadline {
            if cached {
                let picks = instances * ROUNDS_OF_PICKS;
                let sum: usize = (0..picks).filter_map(|_| service.pick()).map(usize::from).sum();
                ensure!(sum == sum_of_ports * ROUNDS_OF_PICKS, "the instances were not picked in turn");
                report.operations += picks;
                now = Instant::now();
            } else {
                let sum: usize = service.query().await?.into_iter().map(usize::from).sum();
                ensure!(sum == sum_of_ports, "the listed instances are not those registered");
                now = report.record(now);
            }
        }
        Ok(report)
    })
    .await
}

pub(super) async fn drain<L: Library>(client: &L, job: &Job, count: usize, overlaps: bool) -> Result<Report> {
    let mut items: Vec<_> = (0..count).map(|item| value(item, job.value_size, 0)).collect();
    client.fill_queue(&job.root, items.clone()).await?;
    let mut taken = timed(client.drain_queue(&job.root, count, overlaps)).await?;
    items.sort_unstable();
    taken.sort_unstable();
    ensure!(taken == items, "the items taken are not those put");
    let left = client.count_children(&format!("{}/items", job.root)).await?;
    ensure!(left == 0, "{left} items are still in the queue");
    Ok(Report::of(count))
}

pub(super) async fn take_one<L: Library>(
    client: &L,
    job: &Job,
    count: usize,
    item_size: usize,
) -> Result<Report> {
    client.fill_queue(&job.root, vec![value(0, item_size, 0)]).await?;
    for first in (1..count).step_by(PUTS_IN_FLIGHT) {
        let items = (first..count.min(first + PUTS_IN_FLIGHT)).map(|item| value(item, item_size, 0));
        client.fill_queue(&job.root, items.collect()).await?;
    }
    let taken = timed(client.drain_queue(&job.root, 1, false)).await?;
    check_value(0, item_size, &taken[0])?;
    Ok(Report::of(1))
}
