//! The state of the connection, on demand and as a stream.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::stream::{self, BoxStream, Stream, StreamExt};
use parking_lot::RwLock;
use tokio::sync::{Notify, broadcast};

/// How many states a stream can fall behind before it skips the oldest.
const STATE_BACKLOG: usize = 256;

/// The id of a session: what [`Stat::ephemeral_owner`](crate::Stat::ephemeral_owner) holds.
pub type SessionId = i64;

/// Curator's five connection states.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ConnectionState {
    /// The first read-write connection of the client's life.
    Connected,
    /// The connection broke; the session may live on.
    Suspended,
    /// A later read-write connection, in the same session or a new one.
    Reconnected,
    /// The session has ended. Unless the client is closed, a new one follows.
    Lost,
    /// Connected to a read-only server.
    ReadOnly,
}

impl ConnectionState {
    /// Whether requests can be sent.
    pub fn is_connected(self) -> bool {
        matches!(self, Self::Connected | Self::Reconnected | Self::ReadOnly)
    }
}

/// A snapshot of the client's connection. It is up to date before any reply from a new connection arrives.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The state; `None` until the first connection.
    pub state: Option<ConnectionState>,
    /// The session, while the client takes it to be alive.
    pub session_id: Option<SessionId>,
    /// The timeout that the server last granted.
    pub session_timeout: Option<Duration>,
    /// How many connections there have been. While it stays the same, no watch event was missed.
    pub connections: u64,
    /// How often a new session found the ensemble behind what the client had seen, as after its data was
    /// wiped or restored. Zxids, fencing tokens among them, do not compare across such a reset.
    pub history_resets: u64,
    /// Whether the client has stopped for good.
    pub closed: bool,
}

impl Status {
    /// Whether requests can be sent.
    pub fn is_connected(&self) -> bool {
        self.state.is_some_and(ConnectionState::is_connected)
    }
}

/// The current state, then each change. It ends when the client closes.
///
/// A reader that falls 256 changes behind skips the oldest; it always ends up at the current state.
///
/// ```
/// use futures::StreamExt;
/// use zk_client::ConnectionState;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let states = client.states();
/// client.close().await;
/// assert_eq!(states.collect::<Vec<_>>().await, [ConnectionState::Connected, ConnectionState::Lost]);
/// # Ok(()) }
/// ```
#[must_use = "streams do nothing unless polled"]
pub struct StateStream(BoxStream<'static, ConnectionState>);

impl Stream for StateStream {
    type Item = ConnectionState;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<ConnectionState>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for StateStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StateStream").finish_non_exhaustive()
    }
}

/// Where the driver publishes its status.
#[derive(Debug)]
pub(crate) struct StatusCell {
    current: RwLock<Status>,
    /// A `watch` channel would wake its waiters in a random order, and a seeded run could not repeat.
    changed: Notify,
    /// `None` ends the streams.
    states: broadcast::Sender<Option<ConnectionState>>,
}

impl StatusCell {
    pub(crate) fn new() -> Self {
        Self {
            current: RwLock::default(),
            changed: Notify::new(),
            states: broadcast::Sender::new(STATE_BACKLOG),
        }
    }

    pub(crate) fn get(&self) -> Status {
        *self.current.read()
    }

    /// Applies `change` and wakes whoever waits. Returns the status before and after.
    pub(crate) fn update(&self, change: impl FnOnce(&mut Status)) -> (Status, Status) {
        let mut status = self.current.write();
        let before = *status;
        change(&mut status);
        let after = *status;
        // Sending fails only if nobody listens.
        if status.state != before.state {
            let _ = self.states.send(status.state);
        }
        if status.closed {
            let _ = self.states.send(None);
        }
        drop(status);
        self.changed.notify_waiters();
        (before, after)
    }

    /// Waits until `condition` holds or the client is closed.
    pub(crate) async fn wait(&self, mut condition: impl FnMut(&Status) -> bool) -> Status {
        loop {
            let changed = self.changed.notified();
            // A copy, since a lock would hold up the driver for as long as the caller's code runs.
            let status = self.get();
            if status.closed || condition(&status) {
                return status;
            }
            changed.await;
        }
    }

    pub(crate) fn stream(&self) -> StateStream {
        // The lock keeps `update` out, so no state is missed or repeated.
        let status = self.current.read();
        let changes = (!status.closed).then(|| self.states.subscribe());
        let later = stream::unfold(changes, |changes| async {
            let mut changes = changes?;
            loop {
                match changes.recv().await {
                    Ok(state) => return Some((state?, Some(changes))),
                    Err(broadcast::error::RecvError::Lagged(_)) => {}
                    Err(broadcast::error::RecvError::Closed) => return None,
                }
            }
        });
        StateStream(stream::iter(status.state).chain(later).fuse().boxed())
    }
}
