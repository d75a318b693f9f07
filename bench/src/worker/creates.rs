//! The job of creating many independent nodes.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Library, in_tasks, timed};
use crate::implementation::Implementation;
use crate::job::{CREATES_IN_FLIGHT, Job, Report, is_to_fail};
use crate::tree::value;

pub(super) async fn all<L: Library>(client: &L, job: &Job, count: usize, some_fail: bool) -> Result<Report> {
    let node = |number| {
        let parent = if is_to_fail(number, some_fail) { "/missing" } else { "" };
        (format!("{}{parent}/n{number}", job.root), value(number, job.value_size, 0))
    };
    let nodes = (0..count).map(node).collect();
    let created = match job.implementation {
        Some(Implementation::OursUnbatched) => timed(one_request_each(client, nodes)).await?,
        _ => timed(client.create_all(nodes)).await?,
    };
    let due: Vec<_> = (0..count).map(|number| !is_to_fail(number, some_fail)).collect();
    ensure!(created == due, "other creates failed than those that have no parent");
    Ok(Report::of(count))
}

/// Each of [`CREATES_IN_FLIGHT`] tasks creates a share of the nodes, one at a time.
pub(super) async fn one_request_each<L: Library>(
    client: &L,
    nodes: Vec<(String, Vec<u8>)>,
) -> Result<Vec<bool>> {
    let share = nodes.len().div_ceil(CREATES_IN_FLIGHT);
    let nodes = Arc::new(nodes);
    let tasks = (0..CREATES_IN_FLIGHT).map(|task| {
        let client = client.clone();
        let nodes = nodes.clone();
        async move {
            let mut created = Vec::new();
            for (path, value) in nodes.chunks(share).nth(task).unwrap_or_default() {
                created.push(client.create(path, value.clone()).await.is_ok());
            }
            Ok(created)
        }
    });
    Ok(in_tasks(tasks.collect::<Vec<_>>()).await?.concat())
}
