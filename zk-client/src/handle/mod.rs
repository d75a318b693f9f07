//! The client handle: its life cycle and what it knows without asking a server.

mod core;
mod health;
mod keepers;
mod view;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use health::Health;
pub use keepers::{Contact, ContactKeeper, LeaseKeeper};
pub(crate) use view::View;

pub(crate) use self::core::{Core, Extensions};
use crate::error::Result;
use crate::session::Command;
use crate::status::{ConnectionState, SessionId, StateStream, Status};

/// A handle on a ZooKeeper session, and on those that follow it when it expires.
///
/// Clones are cheap and share the session. Dropping the last one closes it in the background;
/// [`close`](Self::close) waits for that. Calls go out in the order in which they are first polled; one that
/// has to be retried goes behind those made meanwhile.
///
/// ```
/// use zk_client::{Client, CreateMode};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// let client = Client::connect(server.connect_string()).await?;
/// let billing = client.using_namespace("billing")?;
/// billing.create().with_mode(CreateMode::Ephemeral).for_path("/worker-1", "idle").await?;
/// assert_eq!(client.get_children().for_path("/billing").await?, ["worker-1"]);
/// client.close().await;
/// # Ok(()) }
/// ```
///
/// The crate's front page says [how calls fail](crate#how-calls-fail).
#[derive(Clone)]
pub struct Client(pub(crate) Arc<View>);

impl Client {
    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.0.core
    }

    /// Whether both handles are views of one client.
    pub(crate) fn is_view_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.core(), other.core())
    }

    /// Ends the session for every handle, within [`close_timeout`](crate::ClientBuilder::close_timeout).
    ///
    /// It ends leases first, so guards are lost before their nodes go. Then it sends the calls that it has
    /// accepted and the pending guaranteed deletes. Whatever is left fails with
    /// [`Closed`](crate::ErrorKind::Closed), and streams end. Closing again does no harm.
    ///
    /// # Cancel safety
    /// Once polled, closing goes on in the background.
    pub async fn close(&self) {
        self.core().driver.post(Command::Close);
        self.wait_for_status(|_| false).await;
    }

    /// The current state; `None` until the first connection.
    pub fn state(&self) -> Option<ConnectionState> {
        self.status().state
    }

    /// The current state, then each change.
    pub fn states(&self) -> StateStream {
        self.core().driver.published.status.stream()
    }

    /// The state together with the session and connection that it is about.
    pub fn status(&self) -> Status {
        self.core().driver.published.status.get()
    }

    /// The current session, while the client takes it to be alive.
    pub fn session_id(&self) -> Option<SessionId> {
        self.status().session_id
    }

    /// The session timeout that the server granted; until one has, the one asked for.
    pub fn session_timeout(&self) -> Duration {
        self.status().session_timeout.unwrap_or(self.core().settings.session_timeout)
    }

    /// Waits, without a deadline, until `condition` holds or the client is closed. A status that is replaced
    /// at once may not be seen.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn wait_for_status(&self, condition: impl FnMut(&Status) -> bool) -> Status {
        self.core().driver.published.status.wait(condition).await
    }

    /// The namespace, with a slash in front; empty if there is none.
    pub fn namespace(&self) -> &str {
        self.0.scope.namespace()
    }

    /// Checks `path`, and returns it as the server knows it, behind chroot and namespace.
    ///
    /// # Errors
    /// Fails if the path is not valid.
    pub fn server_path(&self, path: impl AsRef<str>) -> Result<String> {
        self.0.scope.resolve("path", path.as_ref()).map(String::from)
    }

    /// What recipes write into their nodes to say whose they are; see [`ClientBuilder::identity`](crate::ClientBuilder::identity).
    pub fn identity(&self) -> &str {
        &self.core().settings.identity
    }

    /// The size in bytes above which a request is refused.
    pub fn max_request_size(&self) -> usize {
        self.core().settings.max_request_size
    }

    /// A new random UUID as text; from the [seed](crate::ClientBuilder::seed), if one was given.
    pub fn unique_id(&self) -> String {
        self.core().random.uuid().to_string()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("root", &self.0.scope.root()).field("status", &self.status()).finish()
    }
}
