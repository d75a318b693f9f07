//! What the handles, the driver and the clean-up task have in common.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use crate::ErrorKind;
use crate::cleanup::Cleanups;
use crate::clock::Clock;
use crate::connect::Connector;
use crate::lease::LeaseCell;
use crate::retry::InFlightCreates;
use crate::session::RequestGroup;
use crate::status::StatusCell;

/// The builder's choices that hold for every view of a client.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) session_timeout: Duration,
    pub(crate) connection_timeout: Duration,
    pub(crate) close_timeout: Duration,
    pub(crate) max_request_size: usize,
    pub(crate) max_reply_size: usize,
    pub(crate) max_pending_calls: usize,
    pub(crate) read_batching: bool,
    pub(crate) allow_read_only: bool,
    pub(crate) identity: String,
    pub(crate) seed: Option<u64>,
}

/// A message to the driver.
pub(crate) enum Command {
    Send(RequestGroup),
    Unwatch {
        path: String,
        id: u64,
    },
    /// Somebody waits for a lease.
    Heartbeat,
    /// Begin to close, or look again whether closing can go on.
    Close,
}

pub(crate) struct Shared {
    pub(crate) settings: Settings,
    pub(crate) runtime: Handle,
    pub(crate) connector: Connector,
    pub(crate) clock: Arc<Clock>,
    pub(crate) status: StatusCell,
    pub(crate) lease: LeaseCell,
    pub(crate) cleanups: Cleanups,
    pub(crate) claims: InFlightCreates,
    /// One permit for each call that is queued or in flight.
    pub(crate) room: Semaphore,
    /// The highest zxid in any reply so far.
    pub(crate) seen_zxid: AtomicI64,
    /// Cancelled once no new call is taken.
    pub(crate) closing: CancellationToken,
    /// Why the client stopped, if not because it was closed.
    pub(crate) fatal: OnceLock<ErrorKind>,
    pub(crate) random: Mutex<fastrand::Rng>,
    pub(crate) extensions: Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>,
    commands: mpsc::UnboundedSender<Command>,
}

impl Shared {
    pub(crate) fn new(
        settings: Settings,
        runtime: Handle,
        connector: Connector,
        cleanups: Cleanups,
        commands: mpsc::UnboundedSender<Command>,
    ) -> Self {
        let seed = settings.seed.unwrap_or_else(|| uuid::Uuid::new_v4().as_u64_pair().0);
        Self {
            runtime,
            connector,
            clock: Arc::new(Clock::new()),
            status: StatusCell::new(),
            lease: LeaseCell::default(),
            cleanups,
            claims: InFlightCreates::default(),
            room: Semaphore::new(settings.max_pending_calls.min(Semaphore::MAX_PERMITS)),
            seen_zxid: AtomicI64::new(0),
            closing: CancellationToken::new(),
            fatal: OnceLock::new(),
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            extensions: Mutex::default(),
            commands,
            settings,
        }
    }

    /// Never blocks or fails. Once the driver has ended the message is dropped, which answers whoever waits on it.
    pub(crate) fn post(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    pub(crate) fn stop_reason(&self) -> ErrorKind {
        self.fatal.get().cloned().unwrap_or(ErrorKind::Closed)
    }

    pub(crate) fn not_connected(&self) -> ErrorKind {
        ErrorKind::NotConnected(self.connector.causes())
    }

    /// Between half of `delay` and all of it, so that clients do not act in step.
    pub(crate) fn jitter(&self, delay: Duration) -> Duration {
        delay - (delay / 2).mul_f64(self.random.lock().f64())
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shared").field("status", &self.status.get()).finish_non_exhaustive()
    }
}
