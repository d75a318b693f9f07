//! Reaching a running server, and making things happen to it.

use std::ops::Range;
use std::sync::Arc;
use std::{fmt, io};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::io::DuplexStream;

use crate::Traffic;
use crate::engine::Znode;
use crate::host::Host;

/// Why a counter could not be preset.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PresetError {
    /// The node is not there.
    #[error("there is no node {0:?}")]
    NoNode(String),
    /// The server is past the zxid that was asked for.
    #[error("zxids cannot go back, and the server is at {0:#x}")]
    ZxidPassed(i64),
}

/// The controls of a [`TestServer`](crate::TestServer) or [`TestCluster`](crate::TestCluster), which
/// dereference to it. Every method takes effect before it returns, and works from any thread.
///
/// A clone can move into another task. It does not keep the server running.
///
/// ```
/// use zk_client::Client;
/// use zk_testserver::TestServer;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let server = TestServer::start().await?;
/// let client = Client::connect(server.connect_string()).await?;
/// client.create().for_path("/config", "v1").await?;
///
/// // A restart keeps the nodes and the sessions, and the client reconnects.
/// server.restart()?;
/// assert_eq!(client.get_data().for_path("/config").await?.data, "v1");
/// assert_eq!(server.paths(), ["/config"]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Control {
    pub(crate) host: Arc<Host>,
}

impl Control {
    /// The address of every member, separated by commas.
    pub fn connect_string(&self) -> String {
        self.host.inspect(|engine| {
            engine.members.iter().map(|member| member.address.as_str()).collect::<Vec<_>>().join(",")
        })
    }

    /// A function that opens an in-memory link to one `host:port` of the connect string.
    /// A stopped member refuses the connection.
    pub fn dialer(
        &self,
    ) -> impl Fn(String) -> BoxFuture<'static, io::Result<DuplexStream>> + Clone + Send + Sync + use<> {
        let host = Arc::downgrade(&self.host);
        move |address| {
            let host = host.clone();
            async move { host.upgrade().ok_or(io::ErrorKind::ConnectionRefused)?.dial(&address) }.boxed()
        }
    }

    /// Ends a session as its timeout would: its ephemeral nodes go, and its connection closes with no message.
    /// Returns whether it was open.
    pub fn expire_session(&self, session_id: i64) -> bool {
        self.host.control(|engine| engine.expire(session_id))
    }

    /// Closes every connection, and counts them. Sessions live on.
    pub fn drop_connections(&self) -> usize {
        self.host.control(|engine| engine.close_where(|_, _| true))
    }

    /// Closes one session's connection. Returns whether it had one.
    pub fn drop_connection(&self, session_id: i64) -> bool {
        self.host.control(|engine| engine.close_where(|_, session| session == Some(session_id)) > 0)
    }

    /// Closes every connection and refuses new ones. No session expires while the server is stopped.
    pub fn stop(&self) {
        self.host.stop(self.everyone());
    }

    /// Stops the server if it runs, and starts it on the same address with its nodes and sessions.
    /// Each session has its full timeout again.
    ///
    /// # Errors
    /// If another program has taken the port meanwhile, or the server has been dropped.
    pub fn restart(&self) -> io::Result<()> {
        self.stop();
        self.host.resume(self.everyone())
    }

    /// As [`restart`](Self::restart), but with a fresh tree, no sessions, and zxids that start over.
    /// Session ids are not used again.
    ///
    /// # Errors
    /// If another program has taken the port meanwhile, or the server has been dropped.
    pub fn restart_wiped(&self) -> io::Result<()> {
        self.stop();
        self.host.control(|engine| engine.wipe());
        self.host.resume(self.everyone())
    }

    /// Enters or leaves read-only mode, as a server does that loses or regains its quorum. The change closes
    /// every connection. Ordinary sessions can neither resume nor expire in that mode.
    pub fn set_read_only(&self, read_only: bool) {
        self.host.control(|engine| engine.set_read_only(read_only));
    }

    /// Deletes the emptied containers and expired TTL nodes, and those that this empties in turn.
    /// Returns how many went.
    pub fn reap_now(&self) -> usize {
        self.host
            .control(|engine| std::iter::repeat_with(|| engine.sweep()).take_while(|swept| *swept > 0).sum())
    }

    /// Sets the number that the next sequential child of `parent` gets.
    ///
    /// # Errors
    /// [`PresetError::NoNode`] if the node does not exist.
    pub fn preset_sequence(&self, parent: &str, next: i32) -> Result<(), PresetError> {
        self.preset(parent, |node| node.creates = next)
    }

    /// Sets a node's data version.
    ///
    /// # Errors
    /// [`PresetError::NoNode`] if the node does not exist.
    pub fn preset_version(&self, path: &str, version: i32) -> Result<(), PresetError> {
        self.preset(path, |node| node.version = version)
    }

    /// Moves the last zxid forward; the next transaction gets the one after it.
    ///
    /// # Errors
    /// [`PresetError::ZxidPassed`] if the server is past it.
    pub fn preset_zxid(&self, zxid: i64) -> Result<(), PresetError> {
        self.host.control(|engine| {
            if zxid < engine.tree.zxid {
                return Err(PresetError::ZxidPassed(engine.tree.zxid));
            }
            engine.skip_to_zxid(zxid);
            Ok(())
        })
    }

    /// Starts or ends an overload, as on a server with `zookeeper.throttled_op_wait_time` set. During it, every
    /// request but a ping, a login or a close is answered with `Throttled` and is not run.
    pub fn set_throttled(&self, throttled: bool) {
        self.host.control(|engine| engine.is_overloaded = throttled);
    }

    /// Sets every count of [`request_counts`](Self::request_counts) and [`traffic`](Self::traffic) to zero.
    pub fn reset_request_counts(&self) {
        self.host.control(|engine| {
            engine.request_counts.clear();
            engine.traffic = Traffic::default();
        });
    }

    fn preset(&self, path: &str, edit: impl FnOnce(&mut Znode)) -> Result<(), PresetError> {
        let exists = self.host.control(|engine| engine.preset(path, edit));
        if exists { Ok(()) } else { Err(PresetError::NoNode(path.to_owned())) }
    }

    fn everyone(&self) -> Range<usize> {
        0..self.host.inspect(|engine| engine.members.len())
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Control").field(&self.connect_string()).finish()
    }
}
