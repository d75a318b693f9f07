//! Jobs on locks and leadership.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Instant;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use tokio::time::sleep;

use super::{Held, Library, in_tasks, timed};
use crate::job::{Job, Lock, READ_ONLY_NODE, Report, SETTLING, is_to_fail};

/// At least so many waiters of a session have nodes. Our client keeps those beyond its bound in memory.
const QUEUED_PER_SESSION: usize = 64;

/// A critical section that notices a second holder, and a grant out of the queue's order.
#[derive(Debug, Default)]
struct Section {
    is_occupied: AtomicBool,
    last_place: AtomicI64,
}

impl Section {
    async fn pass(&self, held: Held) -> Result<()> {
        ensure!(!self.is_occupied.swap(true, SeqCst), "two held the lock at once");
        if let Some(place) = held.place {
            ensure!(self.last_place.swap(place, SeqCst) <= place, "a waiter was overtaken");
        }
        // Gives a second holder the chance to show.
        tokio::task::yield_now().await;
        self.is_occupied.store(false, SeqCst);
        held.release.await
    }
}

async fn until_contenders<L: Library>(client: &L, path: &str, count: usize) -> Result<()> {
    while client.count_children(path).await? < count {
        sleep(SETTLING).await;
    }
    sleep(SETTLING).await;
    Ok(())
}

pub(super) async fn free<L: Library>(client: &L, job: &Job, lock: Lock, new_paths: bool) -> Result<Report> {
    let path = |number: usize| format!("{}/lock{}", job.root, if new_paths { number } else { 0 });
    let release = async |held: Held| {
        held.release.await?;
        sleep(SETTLING).await;
        anyhow::Ok(())
    };
    release(client.lock(lock, &path(0)).await?).await?;
    timed(async {
        let mut report = Report::default();
        let deadline = job.deadline();
        while report.operations == 0 || Instant::now() < deadline {
            let path = path(report.operations + 1);
            let started = Instant::now();
            let held = client.lock(lock, &path).await?;
            report.record(started);
            release(held).await?;
        }
        Ok(report)
    })
    .await
}

/// Latencies are of the wait for the lock.
pub(super) async fn contend<L: Library>(
    clients: &[L],
    job: &Arc<Job>,
    tasks_by_session: &[usize],
) -> Result<Report> {
    let section = Arc::new(Section::default());
    let mut tasks = Vec::new();
    for (client, &count) in clients.iter().zip(tasks_by_session) {
        tasks.extend(vec![(client.clone(), job.clone(), section.clone()); count]);
    }
    let parts = timed(async {
        let deadline = job.deadline();
        in_tasks(tasks.into_iter().map(|(client, job, section)| async move {
            let mut report = Report::default();
            while report.operations == 0 || Instant::now() < deadline {
                let started = Instant::now();
                let held = client.lock(Lock::Mutex, &job.root).await?;
                report.record(started);
                section.pass(held).await?;
            }
            Ok(report)
        }))
        .await
    });
    Ok(Report::merge(parts.await?))
}

pub(super) async fn waiters<L: Library>(clients: &[L], job: &Arc<Job>, waiters: usize) -> Result<Report> {
    let section = Arc::new(Section::default());
    let first = clients[0].lock(Lock::Mutex, &job.root).await?;
    section.is_occupied.store(true, SeqCst);
    let queue: Vec<_> = (0..waiters)
        .map(|waiter| {
            let (client, job, section) =
                (clients[waiter % clients.len()].clone(), job.clone(), section.clone());
            async move { section.pass(client.lock(Lock::Mutex, &job.root).await?).await }
        })
        .collect();
    let queue = tokio::spawn(in_tasks(queue));
    let mut queued = waiters.min(clients.len() * QUEUED_PER_SESSION) + 1;
    // Until a pass over all sessions finds no further node, so that the listings and watches that follow the
    // creates are done too.
    loop {
        for client in clients {
            until_contenders(client, &job.root, queued).await?;
        }
        let found = clients[0].count_children(&job.root).await?;
        if found == queued {
            break;
        }
        queued = found;
    }
    timed(async {
        section.is_occupied.store(false, SeqCst);
        first.release.await?;
        Ok(Report::of(queue.await??.len()))
    })
    .await
}

pub(super) async fn hold<L: Library>(
    client: &L,
    job: &Arc<Job>,
    tasks: usize,
    locks: usize,
) -> Result<Report> {
    let shares = (0..tasks).map(|task| {
        let client = client.clone();
        let job = job.clone();
        async move {
            let mut report = Report::default();
            let mut share = Vec::new();
            for number in (task..locks).step_by(tasks) {
                let started = Instant::now();
                share.push(client.lock(Lock::Mutex, &format!("{}/lock{number}", job.root)).await?.release);
                report.record(started);
            }
            Ok((report, share))
        }
    });
    let (parts, releases): (Vec<_>, Vec<_>) =
        timed(in_tasks(shares.collect::<Vec<_>>())).await?.into_iter().unzip();
    try_join_all(releases.into_iter().flatten().collect::<Vec<_>>()).await?;
    until_released(client, (0..locks).map(|number| format!("{}/lock{number}", job.root)).collect()).await;
    Ok(Report::merge(parts))
}

pub(super) async fn per_key<L: Library>(
    client: &L,
    job: &Arc<Job>,
    tasks: usize,
    some_fail: bool,
) -> Result<Report> {
    let task = |task: usize, deadline: Instant| {
        let client = client.clone();
        let job = job.clone();
        async move {
            let mut report = Report::default();
            let mut last_held = None;
            while report.operations == 0 || Instant::now() < deadline {
                let is_refused = is_to_fail(task + report.operations, some_fail);
                let parent =
                    if is_refused { format!("{}/{READ_ONLY_NODE}", job.root) } else { job.root.clone() };
                let path = format!("{parent}/key{}", task + report.operations * tasks);
                let started = Instant::now();
                let acquired = client.lock(Lock::Mutex, &path).await;
                if is_refused {
                    ensure!(acquired.is_err(), "a lock was granted below a read-only node");
                } else {
                    acquired?.release.await?;
                    last_held = Some(path);
                }
                report.record(started);
            }
            Ok((report, last_held))
        }
    };
    let parts = timed(async {
        let deadline = job.deadline();
        in_tasks((0..tasks).map(|number| task(number, deadline))).await
    });
    let (parts, last_held): (Vec<_>, Vec<_>) = parts.await?.into_iter().unzip();
    until_released(client, last_held.into_iter().flatten().collect()).await;
    Ok(Report::merge(parts))
}

/// zookeeper-async panics if its session ends before its releases do. An empty directory may be gone.
async fn until_released<L: Library>(client: &L, paths: Vec<String>) {
    for path in paths {
        while client.count_children(&path).await.is_ok_and(|contenders| contenders > 0) {}
    }
}

pub(super) async fn failover<L: Library>(clients: &[L], job: &Arc<Job>) -> Result<Report> {
    let mut leader = clients[0].lock(Lock::Leadership, &job.root).await?;
    let (report, leader) = timed(async {
        let mut report = Report::default();
        let deadline = job.deadline();
        while report.operations == 0 || Instant::now() < deadline {
            let client = clients[(report.operations + 1) % 2].clone();
            let path = job.root.clone();
            let follower = tokio::spawn(async move { client.lock(Lock::Leadership, &path).await });
            until_contenders(&clients[0], &job.root, 2).await?;
            ensure!(!follower.is_finished(), "two led at once");
            let started = Instant::now();
            let resigned = tokio::spawn(leader.release);
            leader = follower.await??;
            report.record(started);
            resigned.await??;
        }
        Ok((report, leader))
    })
    .await?;
    leader.release.await?;
    Ok(report)
}
