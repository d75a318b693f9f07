//! Configuring and starting a client.

mod client_settings;
mod four_letter_word;
mod from_settings;
mod security;
mod values;

use std::future::Future;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use client_settings::ClientSettings;
use futures::{FutureExt, TryFutureExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use zk_proto::{Acl, ErrorCode, Perms, Secret};

use crate::clock::{self, Clock};
use crate::connect::{Access, ConnectString, Connector};
use crate::handle::{Core, Extensions, View};
use crate::random::Random;
use crate::runtime::Runtimes;
use crate::scope::Scope;
use crate::session::Credentials;
use crate::settings::Settings;
use crate::wire::Transport;
use crate::{Client, Error, ErrorKind, IntoData, Result, RetryPolicy, Status, cleanup, driver, ensemble};

/// Below this, the client's own requests and their replies would not fit.
const MIN_SIZE_LIMIT: usize = 256;

/// Where the user has asked the client to run.
#[derive(Debug, Clone)]
enum Placement {
    Default,
    Background,
    Runtime(Handle),
}

/// The settings of a [`Client`]. Only the connect string is required.
///
/// ```
/// use std::time::Duration;
/// use zk_client::Client;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// let client = Client::builder()
///     .connect_string(server.connect_string())
///     .session_timeout(Duration::from_secs(30))
///     .namespace("billing")
///     .connect()
///     .await?;
/// assert_eq!(client.server_path("/invoices")?, "/billing/invoices");
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct ClientBuilder {
    connect_string: Result<ConnectString, String>,
    namespace: String,
    settings: Settings,
    access: Access,
    placement: Placement,
    tracks_ensemble: bool,
    seed: Option<u64>,
    default_acl: Vec<Acl>,
    retry_policy: RetryPolicy,
    call_timeout: Option<Duration>,
}

impl Default for ClientBuilder {
    fn default() -> Self {
        Self {
            connect_string: "".parse(),
            namespace: String::new(),
            settings: Settings::default(),
            access: Access::default(),
            placement: Placement::Default,
            tracks_ensemble: false,
            seed: None,
            default_acl: vec![Acl::anyone(Perms::ALL)],
            retry_policy: RetryPolicy::default(),
            call_timeout: None,
        }
    }
}

impl Client {
    /// Starts to configure a client.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// Connects with the default settings; see [`ClientBuilder::connect_string`].
    ///
    /// # Errors
    /// Fails as [`ClientBuilder::connect`] does.
    ///
    /// # Cancel safety
    /// Dropping the future closes whatever it had opened.
    pub async fn connect(connect_string: impl AsRef<str>) -> Result<Self> {
        Self::builder().connect_string(connect_string).connect().await
    }
}

impl ClientBuilder {
    /// The servers, and an optional chroot: `zk1:2181,zk2,[::1]:2182/app`. The port is 2181 where none is given.
    pub fn connect_string(mut self, connect_string: impl AsRef<str>) -> Self {
        self.connect_string = connect_string.as_ref().parse();
        self
    }

    /// A prefix for every path: `app`, `/app` and `/app/` are the same. Its nodes are made as containers
    /// whenever a create needs them.
    pub fn namespace(mut self, namespace: impl AsRef<str>) -> Self {
        namespace.as_ref().clone_into(&mut self.namespace);
        self
    }

    /// The session timeout to ask for; the server clamps it to its own bounds. Default: 60 s.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.settings.session_timeout = timeout;
        self
    }

    /// How long [`connect`](Self::connect), and each try of a call, waits for a connection. Default: 15 s.
    pub fn connection_timeout(mut self, timeout: Duration) -> Self {
        self.settings.connection_timeout = timeout;
        self
    }

    /// The one deadline of a call, which covers waiting for a connection, retries and the reply.
    /// Default: the session timeout asked for, or the connection timeout if that is longer.
    pub fn call_timeout(mut self, timeout: Duration) -> Self {
        self.call_timeout = Some(timeout);
        self
    }

    /// The longest that closing takes. Default: 3 s.
    pub fn close_timeout(mut self, timeout: Duration) -> Self {
        self.settings.close_timeout = timeout.min(clock::FOREVER);
        self
    }

    /// When a call is tried again. Default: [`RetryPolicy::default`].
    pub fn retry_policy(mut self, policy: RetryPolicy) -> Self {
        self.retry_policy = policy;
        self
    }

    /// The largest request to send, in bytes. Set it to the servers' `jute.maxbuffer`. Default: 1,048,575.
    pub fn max_request_size(mut self, bytes: usize) -> Self {
        self.settings.max_request_size = bytes;
        self
    }

    /// The largest reply to accept for one request, in bytes. Default: 64 MiB.
    pub fn max_reply_size(mut self, bytes: usize) -> Self {
        self.settings.max_reply_size = bytes;
        self
    }

    /// How many calls can be queued or in flight. Further ones wait their turn within their deadline, or
    /// [fail fast](Client::fail_fast). Default: 4,096.
    pub fn max_pending_calls(mut self, calls: usize) -> Self {
        self.settings.max_pending_calls = calls;
        self
    }

    /// The most bytes that the paths of a session's ephemeral nodes may have together, with 4 more for each. A create
    /// beyond that is refused with [`TooManyEphemerals`](ErrorKind::TooManyEphemerals).
    /// Default: 1 MiB, or [`max_request_size`](Self::max_request_size) if that is lower.
    ///
    /// The transaction that ends a session lists all those paths. If it exceeds about twice the servers'
    /// `jute.maxbuffer`, the whole ensemble stops and cannot load its log. Raise this only together with that setting.
    pub fn max_ephemeral_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_ephemeral_bytes = Some(bytes);
        self
    }

    /// The bytes a minute that all of this client's caches and queues together may spend on reading unchanged
    /// nodes again. That is how they notice changes of ACLs, which fire no watch. Default: 20,000.
    pub fn recheck_budget(mut self, bytes_per_minute: usize) -> Self {
        self.settings.recheck_budget = bytes_per_minute;
        self
    }

    /// Whether caches count as fresh only while the quorum answers, and not merely their server. Default: off.
    ///
    /// Turn it on for clients of observers, whose lag nothing else bounds, and for session timeouts that are short
    /// beside the servers' `syncLimit`. Each client with a cache then writes six transactions in each session
    /// timeout, and its reads wait whenever the leader stalls.
    pub fn quorum_check(mut self, enabled: bool) -> Self {
        self.settings.quorum_check = enabled;
        self
    }

    /// Whether to follow the ensemble's list of members. The next connection then goes to a listed address,
    /// or failing those to a host of the connect string. The open connection, the session and the chroot
    /// stay. Default: off, since the listed addresses are often not the ones that clients can reach.
    pub fn ensemble_tracker(mut self, enabled: bool) -> Self {
        self.tracks_ensemble = enabled;
        self
    }

    /// Runs the session and the recipes' tasks on this runtime, which needs I/O and timers enabled, in place of the
    /// background threads. That saves each call a switch of threads. In return, whatever blocks or stops that
    /// runtime also stops the heartbeats, and can cost the session and its locks.
    pub fn runtime(mut self, runtime: Handle) -> Self {
        self.placement = Placement::Runtime(runtime);
        self
    }

    /// Runs the session on the background threads even though it has a [`dialer`](Self::dialer). The streams that
    /// the dialer gives are then polled on the thread that sends every client's heartbeats, so they must never block.
    pub fn background_thread(mut self) -> Self {
        self.placement = Placement::Background;
        self
    }

    /// Whether unwatched reads that wait side by side go out as one `multiRead`. Results are the same either
    /// way. Default: on.
    pub fn read_batching(mut self, enabled: bool) -> Self {
        self.settings.read_batching = enabled;
        self
    }

    /// Whether a server without a quorum will do for reads, until a writable one is found. Default: off.
    pub fn can_be_read_only(mut self, allowed: bool) -> Self {
        self.settings.allow_read_only = allowed;
        self
    }

    /// Adds credentials to send on every connection, such as `("digest", "user:password")`.
    pub fn authorization(mut self, scheme: impl Into<String>, credentials: impl IntoData) -> Self {
        self.access
            .credentials
            .push(Credentials { scheme: scheme.into(), secret: Secret(credentials.into_data()) });
        self
    }

    /// Adds credentials of the `digest` scheme. Servers accept any password; a wrong one shows as `NoAuth` later.
    pub fn digest_auth(self, user: &str, password: &str) -> Self {
        self.authorization("digest", format!("{user}:{password}"))
    }

    /// The ACL of every node made without one of its own: parents, namespaces and recipes' nodes too.
    /// Default: open to all.
    pub fn default_acl(mut self, acl: impl IntoIterator<Item = Acl>) -> Self {
        self.default_acl = acl.into_iter().collect();
        self
    }

    /// What recipes write into their nodes to say whose they are. Default: `host:pid`.
    pub fn identity(mut self, identity: impl Into<String>) -> Self {
        self.settings.identity = identity.into();
        self
    }

    /// Makes host order, jitter and unique names repeatable, for simulations. Clients that share a seed make
    /// the same names, so never give two of them the same one.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Replaces the system's name resolution. It is given a host and a port, afresh for each try. A slow lookup
    /// is left to finish for up to a minute, while the host's last known addresses are tried.
    ///
    /// It may block, unless the client runs on [your runtime](Self::runtime).
    pub fn resolver<F, Fut>(mut self, resolve: F) -> Self
    where
        F: Fn(String, u16) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
    {
        self.access.network.resolver = Some(Arc::new(move |host, port| resolve(host, port).boxed()));
        self
    }

    /// Replaces TCP with any stream, such as the test server's in-memory link. It is given `host:port`;
    /// names are resolved first only if a [`resolver`](Self::resolver) is set too.
    ///
    /// Such a client runs on the tokio runtime that builds it, so that a paused clock drives it, unless you call
    /// [`runtime`](Self::runtime) or [`background_thread`](Self::background_thread).
    pub fn dialer<F, Fut, S>(mut self, dial: F) -> Self
    where
        F: Fn(String) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = io::Result<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let boxed = |stream| Box::new(stream) as Box<dyn Transport>;
        self.access.network.dialer = Some(Arc::new(move |address| dial(address).map_ok(boxed).boxed()));
        self
    }

    fn check(&self) -> Result<(), String> {
        let settings = &self.settings;
        let timeouts = [settings.session_timeout, settings.connection_timeout];
        let problem = if timeouts.iter().chain(&self.call_timeout).any(Duration::is_zero) {
            "the session, connection and call timeouts must be above zero"
        } else if settings.max_request_size.min(settings.max_reply_size) < MIN_SIZE_LIMIT {
            return Err(format!("the request and reply size limits must be at least {MIN_SIZE_LIMIT} bytes"));
        } else if settings.max_pending_calls == 0 {
            "max_pending_calls must be at least 1"
        } else if self.default_acl.is_empty() {
            "the default ACL must have an entry"
        } else {
            return self.access.network.check().map_err(|cause| cause.to_string());
        };
        Err(problem.to_owned())
    }

    fn runtimes(&self) -> Result<Runtimes, String> {
        match (&self.placement, Handle::try_current()) {
            (Placement::Runtime(runtime), _) => Ok(Runtimes::Callers(runtime.clone())),
            (Placement::Default, Ok(current)) if self.access.network.dialer.is_some() => {
                Ok(Runtimes::Callers(current))
            }
            _ => Runtimes::shared(),
        }
    }

    /// Starts a client that connects in the background; its calls wait for that.
    ///
    /// # Errors
    /// Fails with [`InvalidArgument`](ErrorKind::InvalidArgument) if a setting cannot be used.
    pub fn build(self) -> Result<Client> {
        let invalid = |problem| Error::new("connect", None, ErrorKind::InvalidArgument(problem));
        self.check().map_err(invalid)?;
        let runtimes = self.runtimes().map_err(invalid)?;
        let ConnectString { hosts, chroot } = self.connect_string.map_err(invalid)?;
        let scope = Scope::new(chroot).with_namespace(&self.namespace)?;

        let settings = self.settings;
        let timeout = self.call_timeout.unwrap_or(settings.session_timeout.max(settings.connection_timeout));
        let clock = Arc::new(Clock::new(matches!(runtimes, Runtimes::Callers(_))));
        let random = Arc::new(Random::new(self.seed));
        let connector = Connector::new(
            hosts,
            self.access,
            settings.connection_timeout,
            runtimes.clone(),
            clock.clone(),
            random.clone(),
        );
        let connector = Arc::new(connector);
        let core = Core {
            driver: driver::spawn(settings.clone(), connector.clone(), &runtimes, clock),
            permits: Semaphore::new(settings.max_pending_calls.min(Semaphore::MAX_PERMITS)),
            extensions: Extensions::default(),
            settings,
            runtimes,
            connector,
            random,
        };
        let client =
            Client(Arc::new(View::new(Arc::new(core), scope, self.default_acl, self.retry_policy, timeout)));
        cleanup::spawn(client.core());
        if self.tracks_ensemble {
            client.core().runtimes.spawn(ensemble::track(client.for_cleanup()));
        }
        Ok(client)
    }

    /// Starts a client, waits up to the connection timeout for its session, and checks that any chroot exists.
    ///
    /// # Errors
    /// Fails if a setting cannot be used, the credentials are rejected, or the chroot is missing. If no server
    /// answers in time, the error gives each host's cause.
    ///
    /// # Cancel safety
    /// Dropping the future closes whatever it had opened.
    pub async fn connect(self) -> Result<Client> {
        let client = self.build()?;
        let core = client.core();
        let deadline = core.runtimes.after(core.settings.connection_timeout);
        let failed = |kind| Err(Error::new("connect", None, kind));
        match core.runtimes.timeout_at(deadline, client.wait_for_status(Status::is_connected)).await {
            Ok(status) if status.closed => return failed(core.driver.published.stop_reason()),
            Ok(_) => {}
            Err(_) => return failed(core.not_connected()),
        }
        let chroot = client.0.scope.chroot();
        if !chroot.is_empty() {
            match client.without_scope().with_deadline(deadline).check_exists().for_path(chroot).await {
                Ok(None) => return failed(ErrorKind::ChrootMissing(chroot.to_owned())),
                Err(error) if error.code() != Some(ErrorCode::NoAuth) => return failed(error.kind().clone()),
                _ => {}
            }
        }
        Ok(client)
    }
}
