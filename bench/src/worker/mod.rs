//! An implementation's process: it takes jobs from standard input, as [`crate::job`] describes.

mod creates;
mod fleet;
mod floor;
mod floor_locks;
mod floor_queue;
mod locks;
mod ours;
mod reads;
mod recipes;
mod zookeeper_async;
mod zookeeper_client;

use std::io;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use futures::StreamExt;
use futures::future::{BoxFuture, try_join_all};
use futures::stream::{self, BoxStream};
use tokio::runtime;

use crate::implementation::Implementation;
use crate::job::{Job, Lock, Report, Runtime, Work};

/// A client library, used as its documentation recommends. What it lacks is listed in [`Implementation::cannot`].
trait Library: Clone + Send + Sync + 'static {
    type Value: AsRef<[u8]> + Send;

    fn connect(job: &Job) -> impl Task<Self>;

    fn close(self) -> impl Task<()>;

    fn get(&self, path: &str) -> impl Task<Self::Value>;

    fn set(&self, path: &str, value: Vec<u8>) -> impl Task<()>;

    fn create(&self, path: &str, value: Vec<u8>) -> impl Task<()>;

    fn count_children(&self, path: &str) -> impl Task<usize>;

    fn lock(&self, lock: Lock, path: &str) -> impl Task<Held>;

    /// Creates independent nodes, and says of each whether that succeeded.
    fn create_all(&self, nodes: Vec<(String, Vec<u8>)>) -> impl Task<Vec<bool>> {
        creates::one_request_each(self, nodes)
    }

    fn get_batch(&self, _paths: Vec<&str>) -> impl Task<Vec<Bytes>> {
        async { bail!("no batches") }
    }

    /// Sets a one-shot watch. Its future gives the path that changed.
    fn watch(&self, _path: &str) -> impl Task<Later<String>> {
        async { bail!("no watches") }
    }

    fn delete_tree(&self, _path: &str) -> impl Task<()> {
        async { bail!("no recursive delete") }
    }

    /// A cache that has loaded.
    fn cache(&self, _root: &str) -> impl Task<Box<dyn LoadedCache>> {
        async { bail!("no cache") }
    }

    /// Registers instances with the ports 1, 2, 3 and so on.
    fn register(&self, _root: &str, _instances: usize) -> impl Task<Box<dyn Service>> {
        async { bail!("no service discovery") }
    }

    fn fill_queue(&self, _root: &str, _items: Vec<Vec<u8>>) -> impl Task<()> {
        async { bail!("no queue") }
    }

    /// Takes and acknowledges this many items.
    fn drain_queue(&self, _root: &str, _items: usize, _overlaps: bool) -> impl Task<Vec<Vec<u8>>> {
        async { bail!("no queue") }
    }
}

trait Task<T>: Future<Output = Result<T>> + Send {}

impl<T, F: Future<Output = Result<T>> + Send> Task<T> for F {}

type Later<T> = BoxFuture<'static, Result<T>>;

/// A lock that is held.
struct Held {
    /// Its place in the server's queue, where the library tells.
    place: Option<i64>,
    release: Later<()>,
}

impl Held {
    fn until_dropped(guard: impl Send + 'static, place: Option<i64>) -> Self {
        let release = async move {
            drop(guard);
            Ok(())
        };
        Self { place, release: Box::pin(release) }
    }
}

trait LoadedCache: Send + Sync {
    /// An item for each change of a node's value from now on. Without one, the row fails.
    fn changes(&self) -> BoxFuture<'_, BoxStream<'static, ()>> {
        Box::pin(async { stream::empty().boxed() })
    }

    /// The sum of [`digest`](crate::tree::digest) over all nodes below the root.
    fn digest(&self) -> BoxFuture<'_, u64>;
}

trait Service: Send + Sync {
    /// The ports of all instances, from the server.
    fn query(&self) -> BoxFuture<'_, Result<Vec<u16>>>;

    /// The port of the next instance in turn, from a cache.
    fn pick(&self) -> Option<u16>;
}

/// Serves until standard input ends. A failure is said to the harness, which then ends this process.
pub(crate) fn serve(implementation: Implementation) -> Result<()> {
    loop {
        let line = next_order()?;
        if line.is_empty() {
            return Ok(());
        }
        let job = Job { implementation: Some(implementation), ..serde_json::from_str(&line)? };
        let report = match implementation {
            Implementation::Ours | Implementation::OursOnRuntime | Implementation::OursUnbatched => {
                on_runtime(job, run_ours)
            }
            Implementation::ZookeeperClient => on_runtime(job, run::<::zookeeper_client::Client>),
            Implementation::ZookeeperAsync => on_runtime(job, run::<Arc<::zookeeper_async::ZooKeeper>>),
            Implementation::Floor => floor::run(&job),
            Implementation::Curator | Implementation::Apache => bail!("{implementation} is no Rust library"),
        };
        match report {
            Ok(report) => println!("{}", serde_json::to_string(&report)?),
            Err(error) => println!("{}", format!("{error:#}").replace('\n', " ")),
        }
    }
}

fn next_order() -> io::Result<String> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    Ok(line)
}

/// Says `ready` or `done`, and waits for the harness.
fn announce(word: &str) -> Result<()> {
    println!("{word}");
    ensure!(!next_order()?.is_empty(), "the harness has gone");
    Ok(())
}

/// Runs the part of a job that the harness times. The runtime goes on while we wait for the harness.
async fn timed<T>(work: impl Task<T>) -> Result<T> {
    tokio::task::spawn_blocking(|| announce("ready")).await??;
    let output = work.await?;
    tokio::task::spawn_blocking(|| announce("done")).await??;
    Ok(output)
}

/// Runs each on a task of its own.
async fn in_tasks<T: Send + 'static>(
    work: impl IntoIterator<Item = impl Task<T> + 'static>,
) -> Result<Vec<T>> {
    try_join_all(work.into_iter().map(tokio::spawn).map(async |task| task.await?)).await
}

fn on_runtime<F: Task<Report> + 'static>(job: Job, run: fn(Arc<Job>) -> F) -> Result<Report> {
    let mut builder = if job.runtime == Runtime::CurrentThread {
        runtime::Builder::new_current_thread()
    } else {
        runtime::Builder::new_multi_thread()
    };
    let runtime = builder.enable_all().build()?;
    match job.runtime {
        Runtime::Main => runtime.block_on(run(Arc::new(job))),
        _ => runtime.block_on(runtime.spawn(run(Arc::new(job))))?,
    }
}

/// Runs the jobs that no other Rust library takes part in, and all others too.
async fn run_ours(job: Arc<Job>) -> Result<Report> {
    match job.work {
        Work::Subscribe { sessions, reads } => fleet::subscribe(&job, sessions, reads).await,
        Work::Increment { sessions } => fleet::increment(&job, sessions).await,
        Work::IdleConsumers { consumers, items } => fleet::idle_consumers(&job, consumers, items).await,
        _ => run::<zk_client::Client>(job).await,
    }
}

async fn run<L: Library>(job: Arc<Job>) -> Result<Report> {
    let sessions = match &job.work {
        Work::Contend { tasks_by_session } => tasks_by_session.len(),
        Work::Waiters { sessions, .. } => *sessions,
        Work::Failover => 2,
        _ => 1,
    };
    let clients = try_join_all((0..sessions).map(|_| L::connect(&job))).await?;
    let job = &job;
    let client = &clients[0];
    let report = match job.work {
        Work::Requests { tasks, writes_in_ten, batch, most } => {
            reads::requests(client, job, tasks, writes_in_ten, batch, most).await
        }
        Work::Watches { changes } => reads::watches(client, job, changes).await,
        Work::DeleteTree => timed(client.delete_tree(&job.root)).await.map(|()| Report::default()),
        Work::FreeLock { lock, new_paths } => locks::free(client, job, lock, new_paths).await,
        Work::Contend { ref tasks_by_session } => locks::contend(&clients, job, tasks_by_session).await,
        Work::Waiters { waiters, .. } => locks::waiters(&clients, job, waiters).await,
        Work::Hold { tasks, locks } => locks::hold(client, job, tasks, locks).await,
        Work::Failover => locks::failover(&clients, job).await,
        Work::CacheLoad => recipes::cache_load(client, job).await,
        Work::CacheFollow { changes, .. } => recipes::cache_follow(client, job, changes).await,
        Work::CacheChange => recipes::cache_change(client, job).await,
        Work::Discover { instances, cached } => recipes::discover(client, job, instances, cached).await,
        Work::Drain { items, overlaps } => recipes::drain(client, job, items, overlaps).await,
        Work::LockPerKey { tasks, some_fail } => locks::per_key(client, job, tasks, some_fail).await,
        Work::CreateAll { nodes, some_fail } => creates::all(client, job, nodes, some_fail).await,
        Work::ReadOnce { tasks } => reads::once_each(client, job, tasks).await,
        Work::LoadCaches { caches } => recipes::load_caches(client, job, caches).await,
        Work::TakeOne { items, item_size } => recipes::take_one(client, job, items, item_size).await,
        Work::Populate { .. }
        | Work::Subscribe { .. }
        | Work::Increment { .. }
        | Work::IdleConsumers { .. } => {
            bail!("this work is not for every library")
        }
    }?;
    try_join_all(clients.into_iter().map(L::close)).await?;
    Ok(report)
}
