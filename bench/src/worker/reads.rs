//! Jobs on plain reads, writes and watches.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc;

use super::{Library, in_tasks, timed};
use crate::job::{Job, Report, SMALL_READS};
use crate::tree::{check_value, spread, value};

const WATCH_SETTERS: usize = 256;

pub(super) async fn requests<L: Library>(
    client: &L,
    job: &Arc<Job>,
    tasks: usize,
    writes_in_ten: usize,
    batch: usize,
    most: usize,
) -> Result<Report> {
    let task = |task: usize, deadline: Instant| {
        let client = client.clone();
        let job = job.clone();
        async move {
            let mut report = Report::default();
            let mut now = Instant::now();
            for (step, request) in (task..most).step_by(tasks).enumerate() {
                let node = request % job.paths.len();
                if (task + step) % 10 < writes_in_ten {
                    client.set(&job.paths[node], value(node, job.value_size, 0)).await?;
                    report.writes += 1;
                } else if batch == 1 {
                    check_value(node, job.value_size, client.get(&job.paths[node]).await?.as_ref())?;
                } else {
                    let paths = job.nodes(request, batch).map(|node| &*job.paths[node]).collect();
                    job.check_values(request, batch, &client.get_batch(paths).await?)?;
                }
                now = report.record(now);
                if now >= deadline {
                    break;
                }
            }
            Ok(report)
        }
    };
    let parts = timed(async {
        let deadline = job.deadline();
        match tasks {
            1 => Ok(vec![task(0, deadline).await?]),
            _ => in_tasks((0..tasks).map(|number| task(number, deadline))).await,
        }
    });
    Ok(Report::merge(parts.await?))
}

pub(super) async fn watches<L: Library>(client: &L, job: &Arc<Job>, changes: usize) -> Result<Report> {
    let (fire, mut fired) = mpsc::unbounded_channel();
    in_tasks((0..WATCH_SETTERS).map(|task| {
        let client = client.clone();
        let job = job.clone();
        let fire = fire.clone();
        async move {
            for node in (task..job.paths.len()).step_by(WATCH_SETTERS) {
                let watch = client.watch(&job.paths[node]).await?;
                let fire = fire.clone();
                tokio::spawn(async move { fire.send(watch.await).is_ok() });
            }
            Ok(())
        }
    }))
    .await?;
    let changed = timed(async {
        let mut changed = BTreeSet::new();
        for _ in 0..changes {
            changed.insert(fired.recv().await.context("the watches ended")??);
        }
        // Its reply follows those to all the requests that restore watches.
        client.get(&job.root).await?;
        Ok(changed)
    })
    .await?;
    let due = spread(job.paths.len(), changes).map(|node| job.paths[node].clone()).collect();
    ensure!(changed == due && fired.is_empty(), "other watches fired than those of the changed nodes");
    Ok(Report::default())
}

pub(super) async fn once_each<L: Library>(client: &L, job: &Arc<Job>, tasks: usize) -> Result<Report> {
    for _ in 0..SMALL_READS {
        client.get(&job.root).await?;
    }
    let reads = (0..tasks).map(|task| {
        let (client, job, node) = (client.clone(), job.clone(), task % job.paths.len());
        async move {
            let Ok(value) = client.get(&job.paths[node]).await else { return Ok(false) };
            check_value(node, job.value_size, value.as_ref()).map(|()| true)
        }
    });
    let succeeded = timed(in_tasks(reads.collect::<Vec<_>>())).await?;
    Ok(Report { failures: succeeded.iter().filter(|succeeded| !**succeeded).count(), ..Report::of(tasks) })
}
