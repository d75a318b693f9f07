//! Settings for a server or a cluster, and its start.

use std::io;
use std::marker::PhantomData;
use std::net::Ipv4Addr;
use std::time::{Duration, SystemTime};

use tokio::runtime::Handle;
use zk_proto::Secret;

use crate::config::{Config, Version, millis};
use crate::engine::Engine;
use crate::host::Host;
use crate::port::Port;
use crate::{Control, Member, TestCluster, TestServer};

/// A session id has one byte for its member.
const MAX_MEMBERS: usize = 255;
/// The start time of an in-memory server, 2025-01-01T00:00:00Z. It is fixed so that runs repeat exactly.
const FIXED_START: Duration = Duration::from_secs(1_735_689_600);

/// The settings of a [`TestServer`] or a [`TestCluster`]. Spans count in whole milliseconds.
///
/// ```
/// use std::time::Duration;
/// use zk_client::{Client, CreateMode};
/// use zk_testserver::{TestServer, Version};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// // In a test: #[tokio::test(start_paused = true)]
/// let server = TestServer::builder().version(Version::V3_8).in_memory().start().await?;
/// let client = Client::builder().connect_string(server.connect_string()).dialer(server.dialer());
/// let client = client.connect().await?;
/// client.create().with_mode(CreateMode::Ephemeral).for_path("/worker", "").await?;
///
/// tokio::time::sleep(Duration::from_secs(600)).await; // no wall time
/// assert!(server.node("/worker").is_some());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use = "a builder does nothing until it is started"]
pub struct Builder<T> {
    config: Config,
    members: usize,
    port: u16,
    in_memory: bool,
    start_time: Option<SystemTime>,
    target: PhantomData<fn() -> T>,
}

impl<T> Builder<T> {
    pub(crate) fn new(members: usize) -> Self {
        let config = Config::default();
        Self { config, members, port: 0, in_memory: false, start_time: None, target: PhantomData }
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(&mut self.config);
        self
    }

    /// The release to act as. The default is 3.9.
    pub fn version(self, version: Version) -> Self {
        self.with(|config| config.version = version)
    }

    /// Sessions expire on a multiple of this, so at most one tick late. The default is 100 ms.
    pub fn tick_time(self, tick: Duration) -> Self {
        self.with(|config| config.tick = millis(tick))
    }

    /// The shortest session timeout granted. The default is two ticks.
    pub fn min_session_timeout(self, timeout: Duration) -> Self {
        self.with(|config| config.min_session_timeout = Some(millis(timeout)))
    }

    /// The longest session timeout granted. The default is an hour.
    pub fn max_session_timeout(self, timeout: Duration) -> Self {
        self.with(|config| config.max_session_timeout = Some(millis(timeout)))
    }

    /// How often emptied containers and expired TTL nodes are deleted. The default is Apache ZooKeeper's
    /// 60 s; [`Control::reap_now`] does not wait.
    pub fn container_sweep_interval(self, interval: Duration) -> Self {
        self.with(|config| config.sweep_interval = millis(interval))
    }

    /// The largest request in bytes (`jute.maxbuffer`); a larger one closes its connection.
    /// The default is 1,048,575.
    pub fn max_request_size(self, bytes: usize) -> Self {
        self.with(|config| config.max_request = bytes)
    }

    /// Whether TTL nodes can be created. They can by default, unlike on Apache ZooKeeper.
    pub fn ttl_nodes(self, enabled: bool) -> Self {
        self.with(|config| config.ttl_nodes = enabled)
    }

    /// Starts in read-only mode, until [`Control::set_read_only`] ends it.
    pub fn read_only(self, read_only: bool) -> Self {
        self.with(|config| config.read_only = read_only)
    }

    /// Whether a read-only server can open sessions (`localSessionsEnabled`). It can by default.
    pub fn local_sessions(self, enabled: bool) -> Self {
        self.with(|config| config.local_sessions = enabled)
    }

    /// Whether hard quota limits refuse writes (`zookeeper.enforceQuota`). Off by default; usage is counted
    /// either way.
    pub fn enforce_quotas(self, enabled: bool) -> Self {
        self.with(|config| config.enforce_quotas = enabled)
    }

    /// Adds a user who can log in with SASL DIGEST-MD5. With no such user, SASL and its ACL scheme are off.
    pub fn sasl_user(mut self, name: impl Into<String>, password: impl Into<String>) -> Self {
        self.config.sasl_users.insert(name.into(), Secret(password.into().into()));
        self
    }

    /// Opens no socket: clients connect through [`Control::dialer`]. Under tokio's paused clock such a
    /// server takes no wall time, and behaves the same in every run.
    pub fn in_memory(mut self) -> Self {
        self.in_memory = true;
        self
    }

    /// The wall time at the start, from which node times, session ids and passwords follow.
    /// The default is now, or the start of 2025 for an in-memory server.
    pub fn start_time(mut self, time: SystemTime) -> Self {
        self.start_time = Some(time);
        self
    }

    fn launch(self) -> io::Result<TestCluster> {
        let invalid = |reason: &str| io::Error::new(io::ErrorKind::InvalidInput, reason);
        self.config.validate().map_err(invalid)?;
        if !(1..=MAX_MEMBERS).contains(&self.members) {
            return Err(invalid("a cluster has from 1 to 255 members"));
        }
        let default_start =
            if self.in_memory { SystemTime::UNIX_EPOCH + FIXED_START } else { SystemTime::now() };
        let started = self.start_time.unwrap_or(default_start).duration_since(SystemTime::UNIX_EPOCH).ok();
        let started = started.and_then(|since| i64::try_from(since.as_millis()).ok());
        let started = started.ok_or_else(|| invalid("the start time is before 1970 or out of range"))?;
        let runtime = Handle::try_current().map_err(io::Error::other)?;

        let sockets = if self.in_memory { 0 } else { self.members };
        let ports = (0..sockets).map(|_| Port::open(self.port)).collect::<io::Result<Vec<_>>>()?;
        // These names never resolve, so a client that lacks the dialer reaches no real server.
        let name = |index: usize| match ports.get(index) {
            Some(port) => port.address.to_string(),
            None => format!("zk{}.invalid:2181", index + 1),
        };
        let names: Vec<_> = (0..self.members).map(name).collect();
        let addresses: Vec<_> = ports.iter().map(|port| port.address).collect();
        let host = Host::start(Engine::new(self.config, &names, started), ports, runtime);
        let member = |index| Member {
            host: host.clone(),
            index,
            address: addresses.get(index).copied().unwrap_or((Ipv4Addr::LOCALHOST, 0).into()),
        };
        Ok(TestCluster { members: (0..self.members).map(member).collect(), control: Control { host } })
    }
}

impl Builder<TestServer> {
    /// The loopback port to listen on. The default, 0, picks a free one.
    pub fn port(mut self, port: u16) -> Self {
        self.port = port;
        self
    }

    /// Starts the server on the current runtime.
    ///
    /// # Errors
    /// Outside a tokio runtime, if a port cannot be opened, or if the settings are impossible. The error
    /// names the setting.
    ///
    /// # Cancel safety
    /// It finishes at its first poll.
    pub async fn start(self) -> io::Result<TestServer> {
        self.launch().map(TestServer)
    }
}

impl Builder<TestCluster> {
    /// How long a member that is cut off goes on serving its clients, and how long one can stall and keep
    /// them. The default is 10 s, as on a stock ensemble (`syncLimit` times `tickTime`).
    pub fn sync_limit(self, limit: Duration) -> Self {
        self.with(|config| config.sync_limit = millis(limit))
    }

    /// Whether a member without a quorum serves read-only clients (`readonlymode.enabled`). Off by default.
    pub fn read_only_without_quorum(self, enabled: bool) -> Self {
        self.with(|config| config.read_only_without_quorum = enabled)
    }

    /// Starts the cluster on the current runtime.
    ///
    /// # Errors
    /// Outside a tokio runtime, if a port cannot be opened, or if the settings are impossible. The error
    /// names the setting.
    ///
    /// # Cancel safety
    /// It finishes at its first poll.
    pub async fn start(self) -> io::Result<TestCluster> {
        self.launch()
    }
}
