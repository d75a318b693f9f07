//! A fresh chroot on some server, and clients for it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use zk_client::{Client, ClientBuilder};
use zk_proto::path;
use zk_testserver::{
    AnyServer, Backend, Builder, Control, FaultProxy, Setting, TestCluster, Version, WatchedPath,
};

use crate::PATIENCE;
use crate::wait::comes_true;

/// The namespace of a fixture's clients, unless their builder is given another.
pub const NAMESPACE: &str = "ns";

/// The session timeout of a fixture's clients, unless their builder is given another.
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
enum Server {
    Shared(&'static AnyServer),
    Own(AnyServer),
    InMemory(TestCluster),
}

/// One test's place on a server. See the [crate's docs](crate).
///
/// # Cancel safety
/// Dropping the future of any method leaves nothing behind that the fixture's own drop would not end.
#[derive(Debug)]
pub struct Fixture {
    server: Server,
    /// Also set where the server is in fact its own, so that a mistake shows without Apache.
    may_be_shared: bool,
    chroot: String,
    next_seed: AtomicU64,
    /// Kept, so that a test may ignore the proxy that it was given.
    proxies: Mutex<Vec<FaultProxy>>,
}

impl Fixture {
    /// A fresh chroot, on a bundled server of its own or on the Apache that all tests of this binary share.
    pub async fn start() -> Self {
        static APACHE: OnceCell<AnyServer> = OnceCell::const_new();
        static TESTS: AtomicU64 = AtomicU64::new(0);
        let server = match Self::backend() {
            Backend::Apache => Server::Shared(APACHE.get_or_init(|| start_server(&[])).await),
            Backend::Bundled(_) => Server::Own(start_server(&[]).await),
        };
        let chroot = format!("/test-{}", TESTS.fetch_add(1, Ordering::Relaxed));
        Self { may_be_shared: true, ..Self::on(server, chroot).await }
    }

    /// A server of its own, which the test may [`stop`](Self::stop), restart or wipe.
    pub async fn dedicated() -> Self {
        Self::with_settings(&[]).await
    }

    /// Like [`dedicated`](Self::dedicated), with settings that production servers have. On Apache, those that
    /// need an ensemble cost three JVMs, and clients connect to a follower.
    pub async fn with_settings(settings: &[Setting]) -> Self {
        Self::on(Server::Own(start_server(settings).await), "/test".into()).await
    }

    /// A bundled server with no sockets, for `#[tokio::test(start_paused = true)]`. Clients are seeded, so a
    /// run repeats exactly. It acts as 3.8 unless `ZK_TEST_SERVER` asks for the default server.
    pub async fn in_memory() -> Self {
        Self::in_memory_cluster(1).await
    }

    /// Like [`in_memory`](Self::in_memory), with several members; see [`cluster`](Self::cluster).
    pub async fn in_memory_cluster(members: usize) -> Self {
        Self::in_memory_with(members, &[]).await
    }

    /// Like [`in_memory_cluster`](Self::in_memory_cluster), with settings that production servers have.
    pub async fn in_memory_with(members: usize, settings: &[Setting]) -> Self {
        let version = if let Backend::Bundled(version) = Self::backend() { version } else { Version::V3_8 };
        let builder = TestCluster::builder(members).in_memory().version(version);
        let builder = builder.container_sweep_interval(AnyServer::SWEEP_INTERVAL);
        let cluster = settings.iter().copied().fold(builder, Builder::setting).start().await;
        Self::on(Server::InMemory(cluster.expect("cannot start the cluster")), "/test".into()).await
    }

    /// The kind of server that `ZK_TEST_SERVER` names.
    pub fn backend() -> Backend {
        Backend::from_env().unwrap_or_else(|error| panic!("{error}"))
    }

    async fn on(server: Server, chroot: String) -> Self {
        let fixture = Self {
            server,
            may_be_shared: false,
            chroot,
            next_seed: AtomicU64::new(0),
            proxies: Mutex::default(),
        };
        fixture.create_root().await;
        fixture
    }

    /// The namespace is made too, so that a test's first create is not a failed one followed by its parents.
    async fn create_root(&self) {
        let admin = self.client_at_root().await;
        for node in [self.chroot.clone(), self.server_path("/")] {
            admin.create().for_path(node, "").await.expect("cannot create the fixture's root");
        }
        admin.close().await;
    }

    async fn client_at_root(&self) -> Client {
        connect(self.builder().connect_string(self.hosts()).namespace("")).await
    }

    /// Limits a client's path to `count` nodes, itself and those that exist included, as `setquota -N` does.
    /// The node must exist and have no quota yet, and the server needs [`Setting::EnforceQuotas`].
    pub async fn set_hard_quota(&self, user_path: &str, count: usize) {
        let admin = self.client_at_root().await;
        let quota = format!("/zookeeper/quota{}", self.server_path(user_path));
        let limits = format!("count=-1,bytes=-1=;byteHardLimit=-1;countHardLimit={count}");
        for (name, data) in [("zookeeper_limits", limits), ("zookeeper_stats", "count=0,bytes=0".into())] {
            let create = admin.create().creating_parents_if_needed();
            create.for_path(format!("{quota}/{name}"), data).await.expect("cannot set the quota");
        }
        admin.close().await;
    }

    /// The server's addresses, without the chroot.
    pub fn hosts(&self) -> String {
        self.socket_server().map_or_else(|| self.cluster().connect_string(), AnyServer::connect_string)
    }

    /// The server's addresses and the chroot. A program given this also needs [`NAMESPACE`] to see the same
    /// paths as the fixture's clients.
    pub fn connect_string(&self) -> String {
        self.hosts() + &self.chroot
    }

    /// The chroot, such as `/test-7`.
    pub fn chroot(&self) -> &str {
        &self.chroot
    }

    /// A client's path as the server and the proxy see it: behind chroot and namespace.
    pub fn server_path(&self, user_path: &str) -> String {
        format!("{}/{NAMESPACE}{}", self.chroot, if user_path == "/" { "" } else { user_path })
    }

    /// Settings for one new client: chroot, namespace, [`SESSION_TIMEOUT`] and patient timeouts.
    /// Call it once for each client, since in memory each needs a seed of its own.
    pub fn builder(&self) -> ClientBuilder {
        let builder = Client::builder().connect_string(self.connect_string()).namespace(NAMESPACE);
        let builder = builder.session_timeout(SESSION_TIMEOUT);
        match &self.server {
            Server::InMemory(cluster) => {
                let seed = self.next_seed.fetch_add(1, Ordering::Relaxed);
                builder.dialer(cluster.dialer()).seed(seed).identity(format!("client-{seed}"))
            }
            _ => builder.connection_timeout(PATIENCE / 2).close_timeout(PATIENCE / 2),
        }
    }

    /// A connected client with a session of its own.
    pub async fn client(&self) -> Client {
        connect(self.builder()).await
    }

    /// A connected client with adjusted settings.
    pub async fn client_with(&self, adjust: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Client {
        connect(adjust(self.builder())).await
    }

    /// Settings for a client behind a new proxy, for faults that must be in force before it connects.
    pub async fn proxied_builder(&self) -> (ClientBuilder, FaultProxy) {
        let (builder, proxy) = if let Server::InMemory(cluster) = &self.server {
            let (proxy, dialer) = FaultProxy::in_memory(cluster.dialer());
            (self.builder().dialer(dialer), proxy)
        } else {
            let proxy = FaultProxy::start(self.connect_string()).await.expect("cannot start the proxy");
            (self.builder().connect_string(proxy.connect_string()), proxy)
        };
        self.proxies.lock().push(proxy.clone());
        (builder, proxy)
    }

    /// A connected client behind a proxy of its own, whose log starts empty.
    pub async fn proxied_client(&self) -> (Client, FaultProxy) {
        self.proxied_client_with(|builder| builder).await
    }

    /// Like [`proxied_client`](Self::proxied_client), with adjusted settings.
    pub async fn proxied_client_with(
        &self,
        adjust: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> (Client, FaultProxy) {
        let (builder, proxy) = self.proxied_builder().await;
        let client = connect(adjust(builder)).await;
        proxy.clear_log();
        (client, proxy)
    }

    /// The paths under the chroot that have a watch of any kind on the server: sorted, and once for each
    /// watching session. They are clients' paths, or the server's where outside the namespace.
    pub async fn watches(&self) -> Vec<String> {
        let watches = match self.socket_server() {
            Some(server) => server.watches().await.expect("cannot list watches"),
            None => WatchedPath::on(self.cluster()),
        };
        self.own_paths(watches.into_iter().map(|watch| watch.path))
    }

    /// The ephemeral nodes under the chroot, whatever their ACLs, named as in [`watches`](Self::watches).
    pub async fn ephemerals(&self) -> Vec<String> {
        self.own_paths(match self.socket_server() {
            Some(server) => server.ephemerals().await.expect("cannot list ephemeral nodes"),
            None => self.cluster().sessions().into_iter().flat_map(|session| session.ephemerals).collect(),
        })
    }

    /// Waits until no ephemeral node and no watch is left under the chroot, and names them if they stay.
    ///
    /// Keep the clients open, or the end of their sessions hides a leak. A request still on its way is not
    /// seen: after dropping a future, first await any other call of the same client.
    pub async fn assert_no_leaks(&self) {
        let mut left = Default::default();
        let is_clean = comes_true(async || {
            left = (self.ephemerals().await, self.watches().await);
            left.0.is_empty() && left.1.is_empty()
        });
        assert!(is_clean.await, "leaked: ephemeral nodes {:?}, watches {:?}", left.0, left.1);
    }

    /// Stops the server as a crash would. Not for [`Fixture::start`], whose Apache is shared.
    pub fn stop(&self) {
        self.own_server().map_or_else(|| self.cluster().stop(), AnyServer::stop);
    }

    /// Starts the server again, or restarts it, with its nodes and sessions.
    pub async fn restart(&self) {
        let restarted = match self.own_server() {
            Some(server) => server.restart().await,
            None => self.cluster().restart(),
        };
        restarted.expect("cannot restart the server");
    }

    /// Restarts the server with no sessions and no nodes, and then makes the chroot and namespace again.
    pub async fn restart_wiped(&self) {
        let restarted = match self.own_server() {
            Some(server) => server.restart_wiped().await,
            None => self.cluster().restart_wiped(),
        };
        restarted.expect("cannot restart the server");
        self.create_root().await;
    }

    /// The server of an in-memory fixture: its members, their faults, and all of [`Control`].
    #[track_caller]
    pub fn cluster(&self) -> &TestCluster {
        let Server::InMemory(cluster) = &self.server else {
            panic!("only an in-memory fixture has a cluster")
        };
        cluster
    }

    /// The bundled server's controls; `None` on Apache.
    pub fn control(&self) -> Option<&Control> {
        match &self.server {
            Server::InMemory(cluster) => Some(cluster),
            Server::Own(AnyServer::Bundled(server)) => Some(server),
            _ => None,
        }
    }

    fn socket_server(&self) -> Option<&AnyServer> {
        match &self.server {
            Server::Shared(server) => Some(server),
            Server::Own(server) => Some(server),
            Server::InMemory(_) => None,
        }
    }

    fn own_server(&self) -> Option<&AnyServer> {
        assert!(!self.may_be_shared, "on Apache, other tests share this server: use Fixture::dedicated");
        self.socket_server()
    }

    fn own_paths(&self, server_paths: impl IntoIterator<Item = String>) -> Vec<String> {
        let root = self.server_path("/");
        let ours = server_paths.into_iter().filter(|node| path::relative_to(node, &self.chroot).is_some());
        let mut paths: Vec<_> =
            ours.map(|node| path::relative_to(&node, &root).unwrap_or(&node).into()).collect();
        paths.sort_unstable();
        paths
    }
}

async fn start_server(settings: &[Setting]) -> AnyServer {
    let started = AnyServer::start_with(Fixture::backend(), settings).await;
    started.unwrap_or_else(|error| panic!("cannot start the server: {error}"))
}

async fn connect(builder: ClientBuilder) -> Client {
    builder.connect().await.unwrap_or_else(|error| panic!("{error}"))
}
