//! Catching the signals that would end the program. A handler cannot be taken back, so one that nobody listens
//! for ends the program as it would have.

use std::io;
use std::sync::{Arc, OnceLock};

use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use nix::sys::signal::killpg;
use nix::unistd::getpgrp;
use signal_hook::low_level::emulate_default_handler;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::broadcast;

use crate::failure::{Failure, Interrupt, Outcome};

const CAUGHT: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// Catches nothing until the first listener.
#[derive(Default)]
pub(crate) struct Signals(Option<(broadcast::Sender<Signal>, Arc<OnceLock<Signal>>)>);

pub(crate) struct Listener(broadcast::Receiver<Signal>);

/// A hang-up that `nohup` has set to be ignored must stay so, for a lock's program too. Only Linux tells.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 << (SIGHUP as i32 - 1) != 0)
}

/// Ends this process by SIGINT.
pub(crate) fn end_by(interrupt: Interrupt) {
    if matches!(interrupt, Interrupt::Diverted) {
        let _ = killpg(getpgrp(), SIGINT);
    }
    let _ = emulate_default_handler(SIGINT as i32);
}

impl Signals {
    pub(crate) fn listen(&mut self) -> io::Result<Listener> {
        if let Some((sender, _)) = &self.0 {
            return Ok(Listener(sender.subscribe()));
        }
        let (sender, receiver) = broadcast::channel(16);
        let termination = Arc::new(OnceLock::new());
        for kind in CAUGHT.into_iter().filter(|kind| *kind != SIGHUP || !ignores_hangups()) {
            let (mut arrivals, sender) = (signal(SignalKind::from_raw(kind as i32))?, sender.clone());
            let termination = termination.clone();
            tokio::spawn(async move {
                while arrivals.recv().await.is_some() {
                    if matches!(kind, SIGHUP | SIGTERM) {
                        termination.get_or_init(|| kind);
                    }
                    if sender.send(kind).is_err() {
                        let _ = emulate_default_handler(kind as i32);
                    }
                }
            });
        }
        self.0 = Some((sender, termination));
        Ok(Listener(receiver))
    }

    /// Fails if the program was told to end while a command listened, so that no further one runs.
    pub(crate) fn check_termination(&self) -> Outcome {
        let received = self.0.as_ref().and_then(|(_, termination)| termination.get());
        received.map_or(Ok(()), |signal| Err(Failure::by_signal(*signal as i32)))
    }
}

impl Listener {
    pub(crate) async fn next(&mut self) -> Signal {
        loop {
            match self.0.recv().await {
                Ok(signal) => return signal,
                Err(broadcast::error::RecvError::Lagged(_)) => {}
                Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
            }
        }
    }
}
