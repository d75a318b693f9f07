//! The standalone server.

use std::io;
use std::net::SocketAddr;
use std::ops::Deref;

use crate::{Builder, Control, TestCluster};

/// A ZooKeeper server in this process, with its data in memory. Dropping it stops it.
///
/// It dereferences to [`Control`], which has the connect string, the faults and the inspection.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> std::io::Result<()> {
/// let server = zk_testserver::TestServer::start().await?;
/// println!("connect to {}", server.connect_string());
/// server.assert_no_leaks();
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct TestServer(pub(crate) TestCluster);

impl TestServer {
    /// Starts a server with the default settings, on a free loopback port.
    ///
    /// # Errors
    /// Outside a tokio runtime, or if no port can be opened.
    ///
    /// # Cancel safety
    /// It finishes at its first poll.
    pub async fn start() -> io::Result<Self> {
        Self::builder().start().await
    }

    /// Settings for a server.
    pub fn builder() -> Builder<Self> {
        Builder::new(1)
    }

    /// Where it listens. An in-memory server listens nowhere, and has port 0.
    pub fn address(&self) -> SocketAddr {
        self.0.members[0].address()
    }
}

impl Deref for TestServer {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.0
    }
}
