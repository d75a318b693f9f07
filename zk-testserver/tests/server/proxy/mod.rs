//! The fault proxy.

mod chosen;
mod lasting;
mod load;
mod tcp;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::io::DuplexStream;
use tokio::time::{sleep, timeout};
use zk_testserver::{FaultProxy, TestCluster};

use crate::wire::{Wire, hello};

/// Outlasts any test, since these clients never ping.
const LONG_SESSION: i32 = 600_000;

type Dialer = Box<dyn Fn(String) -> BoxFuture<'static, io::Result<DuplexStream>>>;

/// A proxy in front of an in-memory cluster, for a paused clock.
struct Setup {
    cluster: TestCluster,
    proxy: FaultProxy,
    dialer: Dialer,
}

impl Setup {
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

    async fn peer(&self) -> Wire {
        self.peer_of(0).await
    }

    async fn peer_of(&self, member: usize) -> Wire {
        Wire::over(self.dial(member).await.unwrap()).opened(&hello(LONG_SESSION)).await
    }
}

/// Whether the future is still waiting once everything else has come to rest.
async fn stalls(future: impl Future) -> bool {
    timeout(Duration::from_secs(1), future).await.is_err()
}

pub(crate) async fn session_at(address: SocketAddr) -> Wire {
    Wire::tcp(&address.to_string()).await.opened(&hello(LONG_SESSION)).await
}

pub(crate) async fn until(mut condition: impl FnMut() -> bool) {
    let wait = async {
        while !condition() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(Duration::from_secs(60), wait).await.expect("the condition never held");
}
