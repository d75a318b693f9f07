//! A program in a process group of its own, so that a signal reaches all that it has started.

use std::io;
use std::process::ExitStatus;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, killpg};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Failure, Outcome};

const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

pub(super) struct Job {
    child: Child,
    group: Pid,
    has_terminal: bool,
}

/// Makes `group` the one that reads the terminal and gets its Ctrl-C.
fn give_terminal_to(group: Pid) -> nix::Result<()> {
    // Doing this from the background would otherwise stop the caller.
    let mask = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let given = tcsetpgrp(io::stdin(), group);
    mask.thread_set_mask().and(given)
}

impl Job {
    pub(super) fn start(mut program: Command) -> Outcome<Self> {
        let child = program.process_group(0).spawn().map_err(|cause| {
            let status = if cause.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
            Failure::new(status, format!("cannot run {:?}: {cause}", program.as_std().get_program()))
        })?;
        let id = child.id().ok_or_else(|| io::Error::other("the command has no process id"))?;
        let group = Pid::from_raw(id.cast_signed());
        let has_terminal = tcgetpgrp(io::stdin()) == Ok(getpgrp()) && give_terminal_to(group).is_ok();
        Ok(Self { child, group, has_terminal })
    }

    pub(super) fn group(&self) -> Pid {
        self.group
    }

    /// A stopped process acts on a signal only once it goes on. Either call fails if the group is empty.
    pub(super) fn signal(&self, signal: Signal) {
        let _ = killpg(self.group, signal).and_then(|()| killpg(self.group, Signal::SIGCONT));
    }

    /// A job that has the terminal is not left stopped, whether by Ctrl-Z or by reading before it had it:
    /// no shell would take the terminal back.
    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        let mut changes = signal(SignalKind::child())?;
        loop {
            if self.has_terminal {
                let _ = killpg(self.group, Signal::SIGCONT);
            }
            tokio::select! {
                biased;
                status = self.child.wait() => return status,
                _ = changes.recv() => {}
            }
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.has_terminal {
            let _ = give_terminal_to(getpgrp());
        }
    }
}
