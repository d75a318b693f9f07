//! Where a client's tasks run. This is the only place that chooses a thread for them.
//!
//! By default all clients of a process share these threads, each kind started on first use:
//!
//! | Thread | Runs | May block |
//! |---|---|---|
//! | `zk-session`, one | every driver, every timer, the locks' watchers | never |
//! | `zk-worker`, two | searches for a server, background deletes, recipes' tasks | never |
//! | `zk-worker`, on demand | users' decoders and filters, long jobs | yes |
//! | `zk-connect`, on demand | DNS lookups, TLS handshakes, users' resolvers, dialers and SASL mechanisms | yes |
//! | `zk-log`, one | what the threads above want logged or counted | yes |
//! | `zk-user`, one for each core | users' sections, where the caller has no runtime | as the user chooses |

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;
use std::{io, thread};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, Sleep, Timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::clock::FOREVER;

const WORKER_THREADS: usize = 2;

/// How many reports wait for a blocked log subscriber. Further ones are dropped, so that memory stays bounded.
const MAX_PENDING_REPORTS: usize = 65_536;

type Report = Box<dyn FnOnce() + Send>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ThreadKind {
    Session,
    Worker,
    /// Not one of the shared threads that must never block.
    Other,
}

thread_local! {
    static THIS_THREAD: Cell<ThreadKind> = const { Cell::new(ThreadKind::Other) };
}

pub(crate) fn this_thread() -> ThreadKind {
    THIS_THREAD.get()
}

/// The threads that the process's clients share.
#[derive(Debug)]
pub(crate) struct SharedThreads {
    session: Handle,
    workers: Runtime,
    reports: SyncSender<Report>,
}

impl SharedThreads {
    fn start() -> io::Result<Self> {
        let session = Builder::new_current_thread().enable_all().build()?;
        let session_handle = session.handle().clone();
        thread::Builder::new().name("zk-session".to_owned()).spawn(move || {
            THIS_THREAD.set(ThreadKind::Session);
            session.block_on(std::future::pending::<()>());
        })?;
        let (reports, pending) = mpsc::sync_channel::<Report>(MAX_PENDING_REPORTS);
        thread::Builder::new().name("zk-log".to_owned()).spawn(move || {
            for report in pending {
                // The panic hook has already told of a subscriber's panic, and later reports must still run.
                let _ = catch_unwind(AssertUnwindSafe(report));
            }
        })?;
        let workers = Builder::new_multi_thread()
            .worker_threads(WORKER_THREADS)
            .thread_name("zk-worker")
            .on_thread_start(|| THIS_THREAD.set(ThreadKind::Worker))
            .enable_all()
            .build()?;
        Ok(Self { session: session_handle, workers, reports })
    }
}

/// The runtimes of one client.
#[derive(Debug, Clone)]
pub(crate) enum Runtimes {
    Shared(&'static SharedThreads),
    /// Everything runs on one runtime of the user's, and on its clock, which a test may have paused.
    Callers(Handle),
}

impl Runtimes {
    /// Returns the shared threads, and starts them if this is the first client to use them.
    pub(crate) fn shared() -> Result<Self, String> {
        static THREADS: Mutex<Option<&SharedThreads>> = Mutex::new(None);
        let mut threads = THREADS.lock();
        if let Some(threads) = *threads {
            return Ok(Self::Shared(threads));
        }
        let started = SharedThreads::start()
            .map_err(|cause| format!("cannot start the client's background threads: {cause}"))?;
        Ok(Self::Shared(threads.insert(Box::leak(Box::new(started)))))
    }

    /// The runtime of the driver. Sockets and timers are registered there, so that no other thread can delay them.
    pub(crate) fn session(&self) -> &Handle {
        match self {
            Self::Shared(threads) => &threads.session,
            Self::Callers(handle) => handle,
        }
    }

    /// The runtime of all other background tasks.
    pub(crate) fn workers(&self) -> &Handle {
        match self {
            Self::Shared(threads) => threads.workers.handle(),
            Self::Callers(handle) => handle,
        }
    }

    /// The runtime for a user's section or task: the caller's if there is one.
    pub(crate) fn for_user(&self) -> Handle {
        static FALLBACK: OnceLock<io::Result<Runtime>> = OnceLock::new();
        let current = Handle::try_current().ok();
        let threads = match self {
            Self::Callers(handle) => return current.unwrap_or_else(|| handle.clone()),
            Self::Shared(threads) => threads,
        };
        let is_ours = |handle: &Handle| [threads.session.id(), self.workers().id()].contains(&handle.id());
        if let Some(current) = current.filter(|handle| !is_ours(handle)) {
            return current;
        }
        match FALLBACK.get_or_init(|| Builder::new_multi_thread().thread_name("zk-user").enable_all().build())
        {
            Ok(runtime) => runtime.handle().clone(),
            // The process is out of threads or files. The workers still keep the section off the session thread.
            Err(_) => self.workers().clone(),
        }
    }

    /// Runs `job`, which may block, when the future is first polled. Returns `None` if it panicked.
    /// On the caller's runtime it runs in place, so that a run on a paused clock repeats exactly.
    pub(crate) fn run_blocking<T, F>(&self, job: F) -> impl Future<Output = Option<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let runtimes = self.clone();
        async move {
            match runtimes {
                Self::Shared(threads) => threads.workers.spawn_blocking(job).await.ok(),
                Self::Callers(_) => catch_unwind(AssertUnwindSafe(job)).ok(),
            }
        }
    }

    /// Runs `work`, which connects and may block whenever it is polled. Its threads are not those of
    /// [`run_blocking`](Self::run_blocking), so that however many lookups hang, no cache waits for a thread.
    /// A panic reaches the caller. On the caller's runtime it runs in place.
    pub(crate) fn isolate<F>(&self, work: F) -> impl Future<Output = F::Output> + Send + use<F>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        static CONNECTING: OnceLock<io::Result<Runtime>> = OnceLock::new();
        let start =
            || Builder::new_multi_thread().worker_threads(1).thread_name("zk-connect").enable_all().build();
        let pool = match self {
            // If the process is out of threads or files, the workers' blocking threads are the next best.
            Self::Shared(threads) => Some(CONNECTING.get_or_init(start).as_ref().unwrap_or(&threads.workers)),
            Self::Callers(_) => None,
        };
        let work = Box::pin(work);
        async move {
            match pool {
                Some(pool) => poll_on_blocking_threads(pool, work).await,
                None => work.await,
            }
        }
    }

    pub(crate) fn spawn<F>(&self, task: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.workers().spawn(task)
    }

    /// Runs `report`, which logs or counts something, where a subscriber that blocks delays no heartbeat.
    pub(crate) fn report(&self, report: impl FnOnce() + Send + 'static) {
        match self {
            Self::Shared(threads) => drop(threads.reports.try_send(Box::new(report))),
            Self::Callers(_) => report(),
        }
    }

    /// Reads the clock of the client's timers. The shared threads keep real time even if the caller's is paused.
    pub(crate) fn now(&self) -> Instant {
        match self {
            Self::Shared(_) => std::time::Instant::now().into(),
            Self::Callers(_) => Instant::now(),
        }
    }

    /// Returns the instant `wait` from now, for a wait of any length.
    pub(crate) fn after(&self, wait: Duration) -> Instant {
        self.now() + wait.min(FOREVER)
    }

    /// Returns a timer that works on any executor.
    pub(crate) fn sleep_until(&self, deadline: Instant) -> Sleep {
        let _context = self.session().enter();
        tokio::time::sleep_until(deadline)
    }

    pub(crate) fn sleep(&self, wait: Duration) -> Sleep {
        self.sleep_until(self.after(wait))
    }

    /// Bounds `work` with a timer that works on any executor.
    pub(crate) fn timeout_at<F: Future>(&self, deadline: Instant, work: F) -> Timeout<F> {
        let _context = self.session().enter();
        tokio::time::timeout_at(deadline, work)
    }
}

struct WakeUp(Notify);

impl Wake for WakeUp {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Runs each poll of `work` as a blocking job, so that it holds a thread only while it runs or blocks.
async fn poll_on_blocking_threads<F>(pool: &Runtime, mut work: F) -> F::Output
where
    F: Future<Output: Send + 'static> + Send + Unpin + 'static,
{
    let wake_up = Arc::new(WakeUp(Notify::new()));
    loop {
        let waker = Waker::from(wake_up.clone());
        let job = pool.spawn_blocking(move || {
            let progress = work.poll_unpin(&mut Context::from_waker(&waker));
            (work, progress)
        });
        // Dropping the handle withdraws a job that still waits for a thread.
        match AbortOnDropHandle::new(job).await {
            Ok((_, Poll::Ready(output))) => return output,
            Ok((unfinished, Poll::Pending)) => work = unfinished,
            // The pool never shuts down, so a job can fail only by a panic.
            Err(failure) => resume_unwind(failure.try_into_panic().unwrap_or_else(|cause| Box::new(cause))),
        }
        wake_up.0.notified().await;
    }
}
