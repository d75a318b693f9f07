//! A proxy that knows ZooKeeper's frames, and loses, holds or delays them on demand.

mod bandwidth;
mod expire;
mod listen;
mod log;
mod matcher;
mod pump;
mod rule;
mod state;

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use zk_proto::{OpCode, WatcherEvent};

use crate::Traffic;
use listen::Frontend;
pub use log::SeenRequest;
pub use matcher::Match;
pub use rule::{Aftermath, Fault, Hold};
use rule::{Effect, Rule, Target};
use state::{Direction, State};

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}
type Upstream = Box<dyn Stream>;

/// One upstream address, or all of them.
type Scope = Option<Arc<str>>;

fn covers(scope: &Scope, upstream: &str) -> bool {
    scope.as_deref().is_none_or(|only| only == upstream)
}

struct ProxyCore {
    state: Mutex<State>,
    dial: Box<dyn Fn(String) -> BoxFuture<'static, io::Result<Upstream>> + Send + Sync>,
}

/// Stands between clients and any ZooKeeper server, and breaks the link on demand.
///
/// Clones control the same proxy, which closes when the last is dropped. A fault on a chosen frame strikes
/// once, and considers only requests that arrive after it was armed. Other faults last until
/// [`heal`](Self::heal).
///
/// ```
/// use zk_client::Client;
/// use zk_testserver::{FaultProxy, Match, TestServer};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let server = TestServer::start().await?;
/// let proxy = FaultProxy::start(server.connect_string()).await?;
/// let client = Client::connect(proxy.connect_string()).await?;
///
/// // The server creates the node, and the client never gets the reply.
/// let lost = proxy.lose_reply(Match::create());
/// client.create().with_protection().for_path("/job", "").await?;
/// assert!(lost.has_fired());
/// assert_eq!(server.paths().len(), 1);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct FaultProxy {
    front: Arc<Frontend>,
    scope: Scope,
    aftermath: Aftermath,
}

impl FaultProxy {
    /// A view whose faults and observations concern only this upstream `host:port`.
    #[must_use]
    pub fn at(&self, upstream: impl ToString) -> Self {
        Self { scope: Some(upstream.to_string().into()), ..self.clone() }
    }

    /// A view whose losses of a chosen frame are followed by `aftermath` in place of a cut, as in
    /// `proxy.with_aftermath(Aftermath::Refuse).lose_reply(Match::create())`.
    #[must_use]
    pub fn with_aftermath(&self, aftermath: Aftermath) -> Self {
        Self { aftermath, ..self.clone() }
    }

    /// Keeps the chosen request from the server, and cuts its connection.
    pub fn lose_request(&self, choice: impl Into<Match>) -> Fault {
        self.arm(Target::Request(choice.into()), Effect::Lose(self.aftermath))
    }

    /// Lets the server run the chosen request, keeps the reply from the client, and cuts the connection.
    pub fn lose_reply(&self, choice: impl Into<Match>) -> Fault {
        self.arm(Target::Reply(choice.into()), Effect::Lose(self.aftermath))
    }

    /// Loses the first notification for which `choice` holds, and cuts its connection.
    /// The predicate runs inside the proxy, and must not call it.
    pub fn lose_notification(&self, choice: impl FnMut(&WatcherEvent) -> bool + Send + 'static) -> Fault {
        self.arm(Target::Notification(Box::new(choice)), Effect::Lose(self.aftermath))
    }

    /// Holds the chosen request, and those behind it, until released.
    pub fn hold_request(&self, choice: impl Into<Match>) -> Hold {
        self.hold(Target::Request(choice.into()))
    }

    /// Holds the reply to the chosen request, and all behind it, until released.
    pub fn hold_reply(&self, choice: impl Into<Match>) -> Hold {
        self.hold(Target::Reply(choice.into()))
    }

    /// Holds the first notification for which `choice` holds, and all behind it, until released.
    pub fn hold_notification(&self, choice: impl FnMut(&WatcherEvent) -> bool + Send + 'static) -> Hold {
        self.hold(Target::Notification(Box::new(choice)))
    }

    /// Withdraws the losses and holds that still wait for their frame. They never fire.
    pub fn disarm(&self) {
        self.state().rules.retain(|rule| self.scope.is_some() && rule.scope != self.scope);
    }

    /// Closes the open connections. Clients can reconnect at once.
    pub fn cut(&self) {
        self.state().cut(&self.scope);
    }

    /// Closes the open connections and refuses new ones, as if the server were down.
    pub fn refuse(&self) {
        self.refuse_new();
        self.cut();
    }

    /// Refuses new connections, and leaves the open ones. Over TCP, they are accepted and closed at once.
    pub fn refuse_new(&self) {
        self.state().set_conditions(&self.scope, |link| link.refuses = true);
    }

    /// Passes nothing on, not even a close, and accepts new connections without a word. Healing delivers
    /// what was held back, as TCP would, on connections whose client has not given up.
    pub fn silence(&self) {
        self.state().silence(&self.scope);
    }

    /// Silences the open connections only, so that a client recovers by reconnecting.
    pub fn silence_open(&self) {
        self.state().change_connections(&self.scope, |connection| connection.is_silent = true);
    }

    /// Accepts new connections and says nothing on them. The open ones go on.
    pub fn silence_new(&self) {
        self.state().set_conditions(&self.scope, |link| link.silences_new = true);
    }

    /// Discards everything that clients send. Healing cuts the connections that lost something.
    pub fn lose_all_requests(&self) {
        self.lose_direction(Direction::ToServer);
    }

    /// Discards everything that servers send. Healing cuts the connections that lost something.
    pub fn lose_all_replies(&self) {
        self.lose_direction(Direction::ToClient);
    }

    /// Delays every frame, so that a round trip takes twice this much longer. Frames keep their order, and
    /// their delays overlap.
    pub fn delay(&self, each_way: Duration) {
        self.state().set_conditions(&self.scope, |link| link.delay = each_way);
    }

    /// Limits each connection to this many bytes a second in each direction, at least 1.
    ///
    /// The slow link is that between client and proxy: a client's writes block once its buffer is full, and a
    /// large reply reaches it in small portions. An in-memory link buffers 256 KiB.
    pub fn limit_bandwidth(&self, bytes_per_second: u64) {
        let limit = NonZeroU64::new(bytes_per_second.max(1));
        self.state().set_conditions(&self.scope, |link| link.bandwidth = limit);
    }

    /// Answers every matching request with `Throttled`, as an overloaded server does that has
    /// `zookeeper.throttled_op_wait_time` set. The server does not run them, and replies keep their order.
    /// Pings, logins and closes are never throttled. It replaces an earlier choice.
    pub fn throttle(&self, choice: impl Into<Match>) {
        let choice = choice.into();
        self.state().set_conditions(&self.scope, |link| link.throttles = Some(choice.clone()));
    }

    /// Ends refusal, silence, one-way loss, delay, throttling and the bandwidth limit. Holds and faults that have not yet struck stay.
    pub fn heal(&self) {
        self.state().heal(&self.scope);
    }

    /// Ends every session whose handshake passed through, and returns how many were alive.
    ///
    /// The proxy resumes each session on its server and closes it, whatever faults are in force. On return the
    /// ephemeral nodes are gone, and a client that reconnects is told that its session has expired.
    /// It fails if a session's server is down, or has not done so after 30 s.
    ///
    /// # Cancel safety
    /// Dropping the future can leave some sessions alive and their clients disconnected.
    pub async fn expire_sessions(&self) -> io::Result<usize> {
        expire::expire_sessions(&self.front.core, &self.scope).await
    }

    /// How many connections clients have open.
    pub fn open_connections(&self) -> usize {
        let state = self.state();
        state
            .connections
            .values()
            .filter(|open| open.has_client && covers(&self.scope, &open.upstream))
            .count()
    }

    /// How many connections have been let in so far, for all upstreams.
    pub fn connections_opened(&self) -> u64 {
        self.state().connections_opened
    }

    /// The requests seen, oldest first, lost ones included. The log keeps the latest 100,000, or 32 MiB.
    pub fn requests(&self) -> Vec<SeenRequest> {
        self.state().log.entries.iter().filter(|seen| covers(&self.scope, &seen.upstream)).cloned().collect()
    }

    /// How many requests in the log match.
    pub fn count(&self, choice: impl Into<Match>) -> usize {
        self.logged(choice.into()).count()
    }

    /// How many matching requests in the log began a round trip. Set a [`delay`](Self::delay), so that no
    /// reply overtakes the rest of a flight.
    pub fn round_trips(&self, choice: impl Into<Match>) -> usize {
        self.logged(choice.into()).filter(|seen| seen.starts_round_trip).count()
    }

    /// How many requests had this opcode, for all upstreams, including those that the log has let go.
    pub fn total(&self, opcode: OpCode) -> u64 {
        self.state().log.totals.get(&opcode).copied().unwrap_or(0)
    }

    /// The requests, transactions, notifications and bytes that have reached the proxy, lost ones included,
    /// for all upstreams.
    pub fn traffic(&self) -> Traffic {
        self.state().log.traffic
    }

    /// Empties the log and zeroes the totals and the traffic, for all upstreams.
    pub fn clear_log(&self) {
        self.state().log = log::Log::default();
    }

    fn logged(&self, choice: Match) -> impl Iterator<Item = SeenRequest> {
        self.requests().into_iter().filter(move |seen| choice.matches(&seen.request))
    }

    fn lose_direction(&self, direction: Direction) {
        self.state().set_conditions(&self.scope, |link| link.loses[direction as usize] = true);
    }

    fn hold(&self, target: Target) -> Hold {
        let (effect, into_hold) = Effect::hold();
        into_hold(self.arm(target, effect))
    }

    fn arm(&self, target: Target, effect: Effect) -> Fault {
        let mut state = self.state();
        let scope = self.scope.clone();
        let first_serial = state.next_serial;
        let rule = Rule { scope, target, effect, first_serial, fired: CancellationToken::new() };
        let fault = rule.handle();
        state.rules.push(rule);
        fault
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.front.core.state.lock()
    }
}

impl fmt::Debug for FaultProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FaultProxy").field("connect_string", &self.connect_string()).finish_non_exhaustive()
    }
}
