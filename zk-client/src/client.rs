//! The client handle: its life cycle and what it knows without asking a server.

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::retry::Call;
use crate::shared::{Command, Shared};
use crate::view::View;
use crate::{ClientBuilder, ConnectionState, Error, LeaseKeeper, Result, SessionId, StateStream, Status};

/// A handle on a ZooKeeper session, and on those that follow it when it expires.
///
/// Clones are cheap and share the session. Dropping the last one closes it in the background;
/// [`close`](Self::close) waits for that. Calls go out in the order in which they are first polled; one that
/// has to be retried goes behind those made meanwhile.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<View>);

impl Client {
    /// Starts to configure a client.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// Connects with the default settings; see [`ClientBuilder::connect_string`].
    ///
    /// # Cancel safety
    /// Dropping the future closes whatever it had opened.
    pub async fn connect(connect_string: impl AsRef<str>) -> Result<Self> {
        Self::builder().connect_string(connect_string).connect().await
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// Ends the session for every handle, within [`close_timeout`](ClientBuilder::close_timeout).
    ///
    /// It ends leases first, so guards are lost before their nodes go. Then it sends the calls that it has
    /// accepted and the pending guaranteed deletes. Whatever is left fails with
    /// [`Closed`](crate::ErrorKind::Closed), and streams end. Closing again does no harm.
    ///
    /// # Cancel safety
    /// Once polled, closing goes on in the background.
    pub async fn close(&self) {
        self.shared().post(Command::Close);
        self.wait_for_status(|_| false).await;
    }

    /// The current state; `None` until the first connection.
    pub fn state(&self) -> Option<ConnectionState> {
        self.status().state
    }

    /// The current state, then each change.
    pub fn states(&self) -> StateStream {
        self.shared().status.stream()
    }

    /// The state together with the session and connection that it is about.
    pub fn status(&self) -> Status {
        self.shared().status.get()
    }

    /// The current session, while the client takes it to be alive.
    pub fn session_id(&self) -> Option<SessionId> {
        self.status().session_id
    }

    /// The session timeout that the server granted; until one has, the one asked for.
    pub fn session_timeout(&self) -> Duration {
        self.status().session_timeout.unwrap_or(self.shared().settings.session_timeout)
    }

    /// Waits, without a deadline, until `condition` holds or the client is closed. A status that is replaced
    /// at once may not be seen.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn wait_for_status(&self, condition: impl FnMut(&Status) -> bool) -> Status {
        self.shared().status.wait(condition).await
    }

    /// Waits for a connection as a call would, within its deadline and retries, and returns the session.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn wait_connected(&self) -> Result<SessionId> {
        let mut call = Call::new(self, "connect", None);
        let status = call.outlast(self.wait_for_status(Status::is_connected)).await?;
        status.session_id.ok_or_else(|| call.error(self.shared().stop_reason()))
    }

    /// Waits for `work` as a call on `path` waits for its reply: within this view's deadline, and within its
    /// retries while there is no connection. For recipes whose work goes on in the background.
    ///
    /// # Cancel safety
    /// Dropping the future drops `work`.
    pub async fn wait_for<T>(
        &self,
        operation: &'static str,
        path: &str,
        work: impl Future<Output = T>,
    ) -> Result<T> {
        let path = self.0.scope.resolve(operation, path)?;
        Call::new(self, operation, Some(&path)).outlast(work).await
    }

    /// Keeps the session's lease renewed for as long as the result lives.
    pub fn lease_keeper(&self) -> LeaseKeeper {
        LeaseKeeper::new(self.shared().clone())
    }

    /// Uses one retry of this view's policy and sleeps its delay, or gives `error` back if there is no retry or
    /// time left. For recipes that repeat a step themselves, on a view [with shared
    /// retries](Self::with_shared_retries).
    ///
    /// # Cancel safety
    /// Dropping the future has no effect but the retry that it used.
    pub async fn back_off(&self, error: Error) -> Result<()> {
        let paused = Call::new(self, error.operation(), None).pause(error.kind().clone()).await;
        paused.map_err(|stop| if stop.is_closed() && !error.is_outcome_unknown() { stop } else { error })
    }

    /// The namespace, with a slash in front; empty if there is none.
    pub fn namespace(&self) -> &str {
        self.0.scope.namespace()
    }

    /// Checks `path`, and returns it as the server knows it, behind chroot and namespace.
    pub fn server_path(&self, path: impl AsRef<str>) -> Result<String> {
        self.0.scope.resolve("path", path.as_ref()).map(String::from)
    }

    /// What recipes write into their nodes to say whose they are; see [`ClientBuilder::identity`].
    pub fn identity(&self) -> &str {
        &self.shared().settings.identity
    }

    /// The size in bytes above which a request is refused.
    pub fn max_request_size(&self) -> usize {
        self.shared().settings.max_request_size
    }

    /// A new random UUID as text; from the [seed](ClientBuilder::seed), if one was given.
    pub fn unique_id(&self) -> String {
        let uuid = match self.shared().settings.seed {
            Some(_) => uuid::Builder::from_random_bytes(self.shared().random.lock().u128(..).to_be_bytes())
                .into_uuid(),
            None => uuid::Uuid::new_v4(),
        };
        uuid.to_string()
    }

    /// A random number that is not fit for secrets; from the [seed](ClientBuilder::seed), if one was given.
    pub fn random(&self) -> u64 {
        self.shared().random.lock().u64(..)
    }

    /// The one `T` that all handles of this client share, made on first use. Recipes coordinate through it.
    /// It lives as long as the client, so it must not keep a handle for good.
    pub fn extension<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut extensions = self.shared().extensions.lock();
        let extension = extensions.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(T::default()));
        extension.clone().downcast().unwrap_or_default()
    }

    /// The runtime that the client was built on. A recipe's task that serves several callers belongs there,
    /// since the runtime of any one caller may stop or stand still.
    pub fn runtime(&self) -> &tokio::runtime::Handle {
        &self.shared().runtime
    }

    /// Whether both handles are views of one client.
    pub fn shares_session_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.shared(), other.shared())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("root", &self.0.scope.root()).field("status", &self.status()).finish()
    }
}
