//! A program in a process group of its own, so that a signal reaches all that it has started.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::process::ExitStatus;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, killpg};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind};

use crate::failure::{Failure, Outcome};

const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

pub(super) struct Job {
    child: Child,
    group: Pid,
    changes: unix::Signal,
    wants_terminal: bool,
    /// Set while the program has it.
    terminal: Option<File>,
}

/// Makes `group` the one that reads the terminal and gets its Ctrl-C.
fn give(terminal: &File, group: Pid) -> nix::Result<()> {
    // Doing this from the background would otherwise stop the caller.
    let mask = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let given = tcsetpgrp(terminal, group);
    mask.thread_set_mask().and(given)
}

impl Job {
    pub(super) fn start(mut program: Command) -> Outcome<Self> {
        let changes = unix::signal(SignalKind::child())?;
        let child = program.process_group(0).spawn().map_err(|cause| {
            let status = if cause.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
            Failure::new(status, format!("cannot run {:?}: {cause}", program.as_std().get_program()))
        })?;
        let id = child.id().ok_or_else(|| io::Error::other("the command has no process id"))?;
        let group = Pid::from_raw(id.cast_signed());
        // In a pipeline, a pager may need the terminal. Were it taken, the pager would stop, and `zk` with it.
        let wants_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        let mut job = Self { child, group, changes, wants_terminal, terminal: None };
        job.offer_terminal();
        Ok(job)
    }

    /// A job that has the terminal is not left stopped, whether by Ctrl-Z or by reading before it had it:
    /// no shell would take the terminal back.
    fn offer_terminal(&mut self) {
        if self.wants_terminal && self.terminal.is_none() {
            let ours = File::open("/dev/tty").ok().filter(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()));
            self.terminal = ours.filter(|terminal| give(terminal, self.group).is_ok());
        }
        if self.has_terminal() {
            let _ = killpg(self.group, Signal::SIGCONT);
        }
    }

    pub(super) fn has_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    pub(super) fn group(&self) -> Pid {
        self.group
    }

    /// A stopped process acts on a signal only once it goes on. Either call fails if the group is empty.
    pub(super) fn signal(&self, signal: Signal) {
        let _ = killpg(self.group, signal).and_then(|()| killpg(self.group, Signal::SIGCONT));
    }

    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        loop {
            self.offer_terminal();
            tokio::select! {
                biased;
                status = self.child.wait() => return status,
                // A change that is not its end is a stop, as when it asks for a password.
                _ = self.changes.recv() => self.wants_terminal |= self.child.try_wait()?.is_none(),
            }
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(terminal) = &self.terminal {
            let _ = give(terminal, getpgrp());
        }
    }
}
