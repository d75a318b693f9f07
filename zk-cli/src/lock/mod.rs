//! Running a program under a lock, and never beyond it.

mod job;
pub(crate) mod watchdog;

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use job::Job;
use nix::sys::signal::Signal;
use tokio::process::Command;
use tokio::time::{Instant, sleep};
use watchdog::Watchdog;
use zk_client::Client;
use zk_recipes::{InterProcessMutex, LockGuard, LockLost};

use crate::failure::{Failure, Outcome};
use crate::grammar::Lock;
use crate::input::Mode;
use crate::signals::Listener;

const NOT_ACQUIRED: u8 = 124;
const LOST: u8 = 125;

pub(crate) async fn run(
    client: &Client,
    mode: Mode,
    mut signals: Listener,
    Lock { wait, path, command }: Lock,
) -> Outcome {
    let mutex = InterProcessMutex::new(client, &path)?;
    let acquire = async {
        match wait {
            None => mutex.acquire().await.map(Some),
            Some(Duration::ZERO) => mutex.try_acquire().await,
            Some(wait) => mutex.acquire_timeout(wait).await,
        }
    };
    let guard = tokio::select! {
        biased;
        signal = signals.next() => return Err(Failure::by_signal(signal as i32)),
        guard = acquire => guard?,
    };
    let guard =
        guard.ok_or_else(|| Failure::new(NOT_ACQUIRED, format!("the lock {path} was not free in time")))?;

    let mut program = Command::new(command.first().cloned().unwrap_or_default());
    program.args(command.iter().skip(1));
    program.env("ZK_FENCING_TOKEN", guard.fencing_token().to_string()).env("ZK_LOCK_PATH", &path);
    if mode == Mode::Script {
        program.stdin(Stdio::null());
    }
    // A healthy lease stays above 0.4 of the session timeout, and above about 0.2 while the client changes server.
    let grace = client.session_timeout() / 10;
    let outcome = supervise(program, &guard, grace, signals).await;
    // If this does not get through, the delete goes on in the background, or the node ends with the session.
    let _ = tokio::time::timeout(grace, guard.release()).await;
    outcome
}

/// The program gets SIGTERM when `grace` is left of the lease, and SIGKILL when that is over or the lock is lost.
async fn supervise(program: Command, guard: &LockGuard, grace: Duration, mut signals: Listener) -> Outcome {
    let lost = |cause: LockLost| {
        Failure::new(LOST, format!("lost the lock {}, and stopped the command: {cause}", guard.path()))
    };
    let mut watchdog = Watchdog::start()?;
    if !guard.is_held() {
        return Err(lost(guard.lost().await));
    }
    let mut job = Job::start(program)?;
    let mut last_moment = None;
    let mut was_signalled = false;
    let ended = loop {
        if last_moment.is_none() && guard.lease_remaining() <= grace {
            job.signal(Signal::SIGTERM);
            last_moment = Some(Instant::now() + guard.lease_remaining());
        }
        let left =
            last_moment.map_or_else(|| guard.lease_remaining(), |at| at.duration_since(Instant::now()));
        watchdog.allow(job.group(), left).await;
        tokio::select! {
            biased;
            cause = guard.lost() => break Err(cause),
            status = job.wait() => break Ok(status?),
            signal = signals.next() => {
                was_signalled = true;
                job.signal(signal);
            }
            () = sleep(left.min(grace / 4)) => if left.is_zero() { break Err(LockLost::LeaseRanOut) },
        }
    };
    let ended = match ended {
        Ok(_) if !guard.is_held() => Err(guard.lost().await),
        Ok(_) if last_moment.is_some() => Err(LockLost::LeaseRanOut),
        ended => ended,
    };
    // What a program leaves running on purpose is its own affair; what an interrupted one leaves is not.
    if was_signalled || !ended.is_ok_and(|status| status.signal().is_none()) {
        job.signal(Signal::SIGKILL);
        job.wait().await?;
    }
    watchdog.dismiss().await;
    let status = ended.map_err(lost)?;
    match (status.code(), status.signal()) {
        (Some(0), _) => Ok(()),
        (Some(code), _) => Err(Failure::silent(code as u8)),
        (None, Some(signal)) if job.has_terminal() && !was_signalled => {
            Err(Failure::by_signal(signal).diverted())
        }
        (None, signal) => Err(Failure::by_signal(signal.unwrap_or_default())),
    }
}
