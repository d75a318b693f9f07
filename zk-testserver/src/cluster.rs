//! The simulated ensemble and its members.

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::config::millis;
use crate::engine::{Engine, Link};
use crate::host::Host;
use crate::{Builder, Control};

/// Several addresses over one tree, which clients see as an ensemble. Dropping it stops it.
///
/// It is a simulation, not a consensus implementation. The last member leads at first. When the leader
/// drops out, the others elect a new one at once and, like real servers, close their connections to do so.
/// Without a majority nothing is served and no session expires.
///
/// It dereferences to [`Control`], which acts on all members.
///
/// ```
/// use zk_client::Client;
/// use zk_testserver::TestCluster;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cluster = TestCluster::start(3).await?;
/// let [lagging, current, _] = cluster.members() else { unreachable!() };
/// let reader = Client::connect(lagging.connect_string()).await?;
/// let writer = Client::connect(current.connect_string()).await?;
///
/// lagging.lag();
/// writer.create().for_path("/new", "").await?;
/// assert!(reader.check_exists().for_path("/new").await?.is_none());
/// reader.sync().for_path("/new").await?;
/// assert!(reader.check_exists().for_path("/new").await?.is_some());
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct TestCluster {
    pub(crate) control: Control,
    pub(crate) members: Vec<Member>,
}

impl TestCluster {
    /// Starts this many members with the default settings, on free loopback ports.
    ///
    /// # Errors
    /// Outside a tokio runtime, if no port can be opened, or unless there are from 1 to 255 members.
    ///
    /// # Cancel safety
    /// It finishes at its first poll.
    pub async fn start(members: usize) -> io::Result<Self> {
        Self::builder(members).start().await
    }

    /// Settings for a cluster of this many members.
    pub fn builder(members: usize) -> Builder<Self> {
        Builder::new(members)
    }

    /// The members, in the order of the connect string.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// The leader; `None` without a quorum.
    pub fn leader(&self) -> Option<&Member> {
        self.members.get(self.host.inspect(|engine| engine.leader)?)
    }

    /// The member that the session last shook hands with; `None` if the session is not open.
    pub fn member_of(&self, session_id: i64) -> Option<&Member> {
        self.members.get(self.session(session_id)?.member)
    }
}

impl Deref for TestCluster {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

impl Drop for TestCluster {
    fn drop(&mut self) {
        self.host.end();
    }
}

/// One member of a [`TestCluster`]. Each fault replaces the one before; a stopped member ignores them.
#[derive(Clone)]
pub struct Member {
    pub(crate) host: Arc<Host>,
    pub(crate) index: usize,
    pub(crate) address: SocketAddr,
}

impl Member {
    /// Its place in [`TestCluster::members`].
    pub fn index(&self) -> usize {
        self.index
    }

    /// Where it listens. An in-memory member listens nowhere, and has port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The connect string for this member alone.
    pub fn connect_string(&self) -> String {
        self.host.inspect(|engine| engine.members[self.index].address.clone())
    }

    /// Closes its connections, and counts them. Their sessions live on.
    pub fn drop_connections(&self) -> usize {
        self.host.control(|engine| engine.close_where(|member, _| member == self.index))
    }

    /// Closes its connections and refuses new ones.
    pub fn stop(&self) {
        self.host.stop(self.index..self.index + 1);
    }

    /// Stops it if it runs, and starts it on the same address, in sync with the rest.
    ///
    /// # Errors
    /// If another program has taken the port meanwhile, or the server has been dropped.
    pub fn restart(&self) -> io::Result<()> {
        self.stop();
        self.host.resume(self.index..self.index + 1)
    }

    /// Lets it fall behind: it applies no commit, and sends no event, until one of its clients writes, syncs
    /// or opens a session. Reads see its old view, and it refuses a client that has seen a later one.
    pub fn lag(&self) {
        self.relink(|_| Link::Lagging);
    }

    /// Makes it apply each commit this much late. Writes and syncs through it wait for that.
    pub fn lag_by(&self, delay: Duration) {
        self.relink(|_| Link::Delayed(millis(delay)));
    }

    /// Cuts it off from the others, unknown to itself. It answers pings and reads from its frozen view, but
    /// keeps no session alive. Writes, syncs and handshakes wait, and so does what is sent behind them; only a
    /// deposed leader still answers syncs. At the [sync limit](Builder::sync_limit) it drops its clients.
    pub fn cut_off(&self) {
        self.relink(|engine| Link::CutOff(engine.sync_deadline()));
    }

    /// Lets the link of a member that is [cut off](Self::cut_off) carry one exchange. The requests that it holds
    /// reach the leader and are answered, but its report of live sessions does not: it stays cut off.
    /// Returns false, and does nothing, if it holds none, is not cut off, or has missed an election.
    pub fn flicker(&self) -> bool {
        self.host.control(|engine| engine.flicker(self.index))
    }

    /// Freezes it like a paused process: it takes connections and bytes, and reads them once it is healed,
    /// before it catches up.
    pub fn stall(&self) {
        self.relink(|engine| Link::Stalled(engine.sync_deadline()));
    }

    /// Ends a lag, cut or stall. The member catches up and passes on what it has held, even for clients that
    /// have gone since. A handshake that waited there first gives it the session back. If the leader has changed meanwhile, or the [sync limit](Builder::sync_limit) has
    /// passed, it drops its clients and their requests instead.
    pub fn heal(&self) {
        self.relink(|_| Link::InSync);
    }

    fn relink(&self, link: impl FnOnce(&Engine) -> Link) {
        self.host.control(|engine| {
            if engine.members[self.index].link != Link::Stopped {
                engine.set_link(self.index, link(engine));
            }
        });
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Member").field(&self.connect_string()).finish()
    }
}
