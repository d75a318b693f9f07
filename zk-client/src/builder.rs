//! Configuring and starting a client.

use std::future::Future;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, TryFutureExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use zk_proto::{Acl, ErrorCode, Perms, Secret, frame};

use crate::cleanup::Cleanups;
use crate::connect::{ConnectString, Connector, Credentials, Network, Transport};
use crate::sasl::Sasl;
use crate::scope::Scope;
use crate::shared::{Settings, Shared};
use crate::view::{Owner, View};
use crate::{Client, Error, ErrorKind, IntoData, Result, RetryPolicy, Status, clock, driver, ensemble};

/// Below this, the client's own requests and their replies would not fit.
const MIN_SIZE_LIMIT: usize = 256;

/// The settings of a [`Client`]. Only the connect string is required.
#[derive(Debug, Clone)]
#[must_use]
pub struct ClientBuilder {
    connect_string: Result<ConnectString, String>,
    namespace: String,
    settings: Settings,
    pub(crate) network: Network,
    pub(crate) sasl: Option<Sasl>,
    pub(crate) tracks_ensemble: bool,
    credentials: Vec<Credentials>,
    default_acl: Vec<Acl>,
    retry_policy: RetryPolicy,
    call_timeout: Option<Duration>,
}

impl Default for ClientBuilder {
    fn default() -> Self {
        Self {
            connect_string: "".parse(),
            namespace: String::new(),
            settings: Settings {
                session_timeout: Duration::from_secs(60),
                connection_timeout: Duration::from_secs(15),
                close_timeout: Duration::from_secs(3),
                max_request_size: frame::DEFAULT_MAX_REQUEST,
                max_reply_size: 64 << 20,
                max_pending_calls: 4096,
                read_batching: true,
                allow_read_only: false,
                identity: format!("{}:{}", gethostname::gethostname().to_string_lossy(), std::process::id()),
                seed: None,
            },
            network: Network::default(),
            sasl: None,
            tracks_ensemble: false,
            credentials: Vec::new(),
            default_acl: vec![Acl::anyone(Perms::ALL)],
            retry_policy: RetryPolicy::default(),
            call_timeout: None,
        }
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
        self.credentials.push(Credentials { scheme: scheme.into(), secret: Secret(credentials.into_data()) });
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
        self.settings.seed = Some(seed);
        self
    }

    /// Replaces the system's name resolution. It is given a host and a port, afresh for each try.
    pub fn resolver<F, Fut>(mut self, resolve: F) -> Self
    where
        F: Fn(String, u16) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
    {
        self.network.resolver = Some(Arc::new(move |host, port| resolve(host, port).boxed()));
        self
    }

    /// Replaces TCP with any stream, such as the test server's in-memory link. It is given `host:port`;
    /// names are resolved first only if a [`resolver`](Self::resolver) is set too.
    pub fn dialer<F, Fut, S>(mut self, dial: F) -> Self
    where
        F: Fn(String) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = io::Result<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let boxed = |stream| Box::new(stream) as Box<dyn Transport>;
        self.network.dialer = Some(Arc::new(move |address| dial(address).map_ok(boxed).boxed()));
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
            return self.network.check().map_err(|cause| cause.to_string());
        };
        Err(problem.to_owned())
    }

    /// Starts a client that connects in the background; its calls wait for that. Needs a tokio runtime.
    pub fn build(self) -> Result<Client> {
        let invalid = |problem| Error::new("connect", None, ErrorKind::InvalidArgument(problem));
        self.check().map_err(invalid)?;
        let ConnectString { hosts, chroot } = self.connect_string.map_err(invalid)?;
        let scope = Scope::new(chroot).with_namespace(&self.namespace)?;
        let runtime = tokio::runtime::Handle::try_current().map_err(|cause| invalid(cause.to_string()))?;

        let timeout =
            self.call_timeout.unwrap_or(self.settings.session_timeout.max(self.settings.connection_timeout));
        let (commands, inbox) = mpsc::unbounded_channel();
        let (cleanups, cleanup_task) = Cleanups::new();
        let connector = Connector::new(hosts, self.network, self.credentials, self.sasl);
        let shared = Arc::new(Shared::new(self.settings, runtime.clone(), connector, cleanups, commands));
        driver::spawn(&shared, inbox);
        runtime.spawn(cleanup_task.run(shared.clone()));
        let client = Client(Arc::new(View {
            owner: Some(Arc::new(Owner(shared.clone()))),
            shared,
            scope,
            default_acl: self.default_acl.into(),
            retry_policy: self.retry_policy,
            timeout,
            deadline: None,
            fail_fast: false,
            session: None,
            shared_retries: None,
            inflate_up_to: None,
        }));
        if self.tracks_ensemble {
            runtime.spawn(ensemble::track(client.for_cleanup()));
        }
        Ok(client)
    }

    /// Starts a client, waits up to the connection timeout for its session, and checks that any chroot exists.
    ///
    /// # Cancel safety
    /// Dropping the future closes whatever it had opened.
    pub async fn connect(self) -> Result<Client> {
        let deadline = clock::after(self.settings.connection_timeout);
        let client = self.build()?;
        let failed = |kind| Err(Error::new("connect", None, kind));
        match tokio::time::timeout_at(deadline, client.wait_for_status(Status::is_connected)).await {
            Ok(status) if status.closed => return failed(client.shared().stop_reason()),
            Ok(_) => {}
            Err(_) => return failed(client.shared().not_connected()),
        }
        let chroot = client.0.scope.chroot();
        if !chroot.is_empty() {
            match client.unscoped().with_deadline(deadline).check_exists().for_path(chroot).await {
                Ok(None) => return failed(ErrorKind::ChrootMissing(chroot.to_owned())),
                Err(error) if error.code() != Some(ErrorCode::NoAuth) => return failed(error.kind().clone()),
                _ => {}
            }
        }
        Ok(client)
    }
}
