//! The fault proxy.

mod chosen;
mod lasting;
pub(crate) mod peer;
mod tcp;

use std::io;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::io::DuplexStream;
use tokio::time::timeout;
use zk_testserver::{FaultProxy, TestCluster};

use peer::Peer;

type Dialer = Box<dyn Fn(String) -> BoxFuture<'static, io::Result<DuplexStream>>>;

/// A proxy in front of an in-memory cluster, for a paused clock.
struct Rig {
    cluster: TestCluster,
    proxy: FaultProxy,
    dialer: Dialer,
}

impl Rig {
    async fn start() -> Self {
        let cluster = TestCluster::builder(3).in_memory().start().await.unwrap();
        let (proxy, dialer) = FaultProxy::in_memory(cluster.dialer());
        Self { cluster, proxy, dialer: Box::new(dialer) }
    }

    fn address(&self, member: usize) -> String {
        self.cluster.members()[member].connect_string()
    }

    async fn dial(&self, member: usize) -> io::Result<DuplexStream> {
        (self.dialer)(self.address(member)).await
    }

    async fn peer(&self) -> Peer<DuplexStream> {
        Peer::open(self.dial(0).await.unwrap()).await
    }
}

/// Whether the future is still waiting once everything else has come to rest.
async fn stalls(future: impl Future) -> bool {
    timeout(Duration::from_secs(1), future).await.is_err()
}
