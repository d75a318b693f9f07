//! Stated behaviour of ZooKeeper. Each check runs on this server as 3.8 and as 3.9, and on Apache ZooKeeper.

use std::net::SocketAddr;

use tokio::sync::OnceCell;
use zk_proto::{ConnectRequest, Request};
use zk_testserver::{ApacheServer, TestServer, Version, four_letter_word};

use crate::wire::{Wire, create, hello, ms};

/// Makes three tests of each function.
macro_rules! on_every_server {
    ($($check:ident),+ $(,)?) => {$(
        mod $check {
            use zk_testserver::Version;

            use crate::fidelity::Target;

            #[tokio::test]
            async fn as_3_8() {
                super::$check(&Target::ours(Version::V3_8).await).await;
            }

            #[tokio::test]
            async fn as_3_9() {
                super::$check(&Target::ours(Version::V3_9).await).await;
            }

            #[tokio::test]
            #[ignore = "needs Java and Apache ZooKeeper"]
            async fn on_apache() {
                super::$check(&Target::apache(stringify!($check)).await).await;
            }
        }
    )+};
}

mod access;
mod connections;
mod nodes;
mod watches;

/// The release that a server reports.
pub(crate) async fn release_of(address: SocketAddr) -> Version {
    let report = four_letter_word(address, "srvr").await.unwrap();
    match report.strip_prefix("Zookeeper version: ").and_then(|version| version.get(..4)) {
        Some("3.8.") => Version::V3_8,
        Some("3.9.") => Version::V3_9,
        _ => panic!("the test server acts only as 3.8 and 3.9, but Apache ZooKeeper says {report:?}"),
    }
}

/// A server with session timeouts from 200 ms to 10 minutes, and the SASL user `bob` with password `pw`.
struct Target {
    address: SocketAddr,
    version: Version,
    /// A node that this check has to itself.
    root: String,
    _ours: Option<TestServer>,
}

impl Target {
    async fn ours(version: Version) -> Self {
        let builder = TestServer::builder().version(version).max_session_timeout(ms(600_000));
        let server = builder.sasl_user("bob", "pw").start().await.unwrap();
        Self { address: server.address(), version, root: "/test".into(), _ours: Some(server) }
            .with_root()
            .await
    }

    async fn apache(name: &str) -> Self {
        const JAAS: &str =
            r#"Server { org.apache.zookeeper.server.auth.DigestLoginModule required user_bob="pw"; };"#;
        static SHARED: OnceCell<ApacheServer> = OnceCell::const_new();
        let address =
            SHARED.get_or_try_init(|| ApacheServer::builder().jaas(JAAS).start()).await.unwrap().address();
        let version = release_of(address).await;
        Self { address, version, root: format!("/{name}"), _ours: None }.with_root().await
    }

    async fn with_root(self) -> Self {
        let mut wire = self.session().await;
        wire.ok(create(&self.root)).await;
        wire.ok(Request::CloseSession).await;
        self
    }

    fn path(&self, below_root: &str) -> String {
        format!("{}/{below_root}", self.root)
    }

    fn by_version<T>(&self, on_3_8: T, on_3_9: T) -> T {
        if self.version == Version::V3_8 { on_3_8 } else { on_3_9 }
    }

    async fn connect(&self) -> Wire {
        Wire::tcp(&self.address.to_string()).await
    }

    async fn open(&self, request: &ConnectRequest) -> Wire {
        self.connect().await.opened(request).await
    }

    async fn session(&self) -> Wire {
        self.open(&hello(600_000)).await
    }
}
