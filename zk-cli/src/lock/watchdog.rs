//! A second process that kills a lock's program if `zk` itself is killed or frozen, and so cannot.
//!
//! It reads lines of `GROUP MILLISECONDS`, and kills the group when that time passes or its input ends.

use std::io;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::failure::Outcome;

/// Dropping it, without dismissing it, kills the group.
pub(super) struct Watchdog(Child);

impl Watchdog {
    pub(super) fn start() -> io::Result<Self> {
        // On Linux this name still works after an upgrade has replaced the file during a long wait.
        let program =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut command = Command::new(program);
        command.arg0("zk").arg("lock-watchdog").env_clear().process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    /// Lets the group run this much longer. If the watchdog is gone, `zk` still keeps the time itself.
    pub(super) async fn allow(&mut self, group: Pid, time: Duration) {
        if let Some(input) = &mut self.0.stdin {
            let _ = input.write_all(format!("{group} {}\n", time.as_millis()).as_bytes()).await;
        }
    }

    pub(super) async fn dismiss(mut self) {
        let _ = self.0.kill().await;
    }
}

fn allowance(line: &str) -> Option<(Pid, Duration)> {
    let (group, millis) = line.split_once(' ')?;
    // To killpg, 0 and 1 mean the caller's own group and every process.
    let group = group.parse().ok().filter(|group| *group > 1)?;
    Some((Pid::from_raw(group), Duration::from_millis(millis.parse().ok()?)))
}

pub(crate) fn serve() -> Outcome {
    // A signal meant for every `zk` must leave this one to do its work.
    SigSet::all().thread_block().map_err(io::Error::from)?;
    let (sender, allowances) = mpsc::channel();
    let read = move || {
        io::stdin().lines().map_while(|line| allowance(&line.ok()?)).try_for_each(|next| sender.send(next))
    };
    std::thread::Builder::new().spawn(read)?;
    let Ok((group, mut time)) = allowances.recv() else { return Ok(()) };
    while let Ok((_, more)) = allowances.recv_timeout(time) {
        time = more;
    }
    Ok(killpg(group, Signal::SIGKILL).map_err(io::Error::from)?)
}
