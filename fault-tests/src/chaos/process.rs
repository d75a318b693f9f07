//! A worker in a process of its own. Orders and reports cross its standard input and output as lines of JSON.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval, sleep};
use zk_client::Client;

use super::monotonic;
use crate::record::{Journal, Record};
use crate::round::RunError;
use crate::worker::{self, Order};

const WORKERS_ON_OWN_RUNTIME: usize = 2;
const MEASURE_EVERY: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
pub(super) struct Role {
    pub(super) worker: usize,
    pub(super) connect_string: String,
    pub(super) session_timeout: Duration,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Footprint {
    pub(super) tasks: usize,
    /// Zero where the system has no `/proc`.
    pub(super) resident_kib: u64,
}

#[derive(Serialize, Deserialize)]
enum Report {
    Record(Record),
    Footprint(Footprint),
}

/// The coordinator's end. Dropping it kills the worker.
pub(super) struct Process {
    child: Child,
    footprint: watch::Receiver<Footprint>,
    /// With a connected client, and no workload yet.
    pub(super) idle_tasks: usize,
}

impl Process {
    pub(super) async fn start(
        role: &Role,
        is_verbose: bool,
        journal: Journal,
    ) -> Result<(Self, mpsc::UnboundedSender<Order>), RunError> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("--role").arg(serde_json::to_string(role)?).args(is_verbose.then_some("--verbose"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (mut input, output) =
            child.stdin.take().zip(child.stdout.take()).ok_or("a worker has no pipes")?;

        let (orders, mut outbox) = mpsc::unbounded_channel::<Order>();
        tokio::spawn(async move {
            while let Some(order) = outbox.recv().await {
                input.write_all((serde_json::to_string(&order)? + "\n").as_bytes()).await?;
            }
            Ok::<_, RunError>(())
        });
        let (measured, mut footprint) = watch::channel(Footprint::default());
        tokio::spawn(async move {
            let mut lines = BufReader::new(output).lines();
            while let Some(report) =
                lines.next_line().await.ok().flatten().and_then(|line| serde_json::from_str(&line).ok())
            {
                match report {
                    Report::Record(record) => journal.forward(record),
                    Report::Footprint(footprint) => drop(measured.send_replace(footprint)),
                }
            }
            journal.forward(Record::Gone);
        });
        footprint.changed().await.map_err(|_| "a worker did not start")?;
        let idle_tasks = footprint.borrow().tasks;
        Ok((Self { child, footprint, idle_tasks }, orders))
    }

    pub(super) fn footprint(&self) -> Footprint {
        *self.footprint.borrow()
    }

    /// Freezes the whole process, as a long swap or a stopped container would.
    pub(super) async fn pause(&self, length: Duration) -> Result<(), RunError> {
        let pid =
            self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).ok_or("a worker has ended")?;
        kill_process(pid, Signal::STOP)?;
        sleep(length).await;
        Ok(kill_process(pid, Signal::CONT)?)
    }
}

/// The worker's end. It runs until its input closes.
pub(super) async fn work(role: Role) -> Result<(), RunError> {
    // A worker that is paused when its coordinator dies would never see its input close.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // tokio would swallow the panic of a background task.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("chaos: a worker {panic}");
        std::process::exit(1);
    }));

    let builder =
        Client::builder().connect_string(&role.connect_string).session_timeout(role.session_timeout);
    let mut builder = builder.quorum_check(worker::has_quorum_check(role.worker));
    // Only on this runtime can the client's tasks be counted. The other workers use the background threads.
    if role.worker < WORKERS_ON_OWN_RUNTIME {
        builder = builder.runtime(tokio::runtime::Handle::current());
    }
    let client = builder.connect().await?;
    let (journal, mut records) = Journal::new(monotonic);
    let (orders, inbox) = mpsc::unbounded_channel();
    tokio::spawn(worker::serve(role.worker, client, journal, inbox));
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    let mut measurements = interval(MEASURE_EVERY);
    measurements.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let report = tokio::select! {
            Some(record) = records.recv() => Report::Record(record),
            _ = measurements.tick() => Report::Footprint(measure()),
            line = lines.next_line() => {
                let Some(line) = line? else { return Ok(()) };
                orders.send(serde_json::from_str(&line)?)?;
                continue;
            }
        };
        writeln!(std::io::stdout(), "{}", serde_json::to_string(&report)?)?;
    }
}

fn measure() -> Footprint {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages: u64 = statm.split(' ').nth(1).and_then(|pages| pages.parse().ok()).unwrap_or(0);
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    Footprint { tasks, resident_kib: pages * rustix::param::page_size() as u64 / 1024 }
}
