//! The handle of a node that comes back after an expiry or a deletion.

use std::fmt;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use zk_client::{Bytes, Client, CreateMode, ErrorCode, ErrorKind, IntoData, RecipeExt};

use super::reconciler::Reconciler;
use super::state::{DesiredState, Report, Settings};
use crate::error::Result;
use crate::steps::{failure, is_refusal};

/// Room in a create request for all but its path and data.
const REQUEST_OVERHEAD: usize = 512;

/// A node that comes back after its session expires or somebody deletes it. Dropping the handle deletes it.
///
/// It never takes over, writes or deletes another session's ephemeral node, but waits for that to go. A reconnect
/// within the session writes nothing, and data that others write is left alone.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let node = zk_recipes::PersistentNode::builder(&client, "/hosts/a", "starting").start().await?;
/// node.set_data("serving").await?;
/// assert_eq!(client.get_data().for_path("/hosts/a").await?.data, "serving");
/// node.close().await?;
/// # Ok(()) }
/// ```
#[must_use = "dropping it deletes the node"]
pub struct PersistentNode {
    client: Client,
    /// The path as errors name it.
    path: String,
    state: Arc<DesiredState>,
    reports: watch::Receiver<Report>,
    task: AbortOnDropHandle<()>,
}

/// The settings of a [`PersistentNode`].
#[must_use = "call start to run it"]
pub struct PersistentNodeBuilder {
    client: Client,
    settings: Settings,
    data: Bytes,
}

impl PersistentNodeBuilder {
    /// The kind of node. Default: ephemeral. A sequential node keeps its first number, and is always
    /// [protected](Self::with_protection), since nothing else can find it after a lost reply.
    pub fn with_mode(mut self, mode: CreateMode) -> Self {
        self.settings.mode = mode;
        self
    }

    /// Puts `_c_<uuid>-` before the name.
    pub fn with_protection(mut self) -> Self {
        self.settings.is_protected = true;
        self
    }

    /// Leaves the node in place when the handle is dropped. [`close`](PersistentNode::close) still deletes it.
    pub fn keep_on_drop(mut self) -> Self {
        self.settings.keep_on_drop = true;
        self
    }

    /// Creates the node, with missing parents as containers. A node that is not ephemeral takes over an existing
    /// one and writes its data. If that one is empty and was never written, it may be a container. A persistent node
    /// without a time to live then replaces it or gives it the child `_keep`, and fails if it may do neither.
    ///
    /// If another node is in the way, as a crashed predecessor's is until its session expires, this waits for twice
    /// the session timeout and then fails with `NodeExists`. It also fails if the server refuses the node, or
    /// cannot be reached within the client's deadline for a call.
    ///
    /// # Cancel safety
    /// Dropping the future is like dropping the handle.
    pub async fn start(self) -> Result<PersistentNode> {
        let node = self.spawn()?;
        let is_blocked = |error: &zk_client::Error| is_refusal(error, ErrorCode::NodeExists);
        match node.outcome(|_| true).await {
            Err(error) if is_blocked(&error) => {
                let limit = node.client.session_timeout().saturating_mul(2);
                let unblocked =
                    node.outcome(|report| !matches!(&report.outcome, Some(Err(e)) if is_blocked(e)));
                node.client.timeout(limit, unblocked).await.unwrap_or(Err(error))?
            }
            outcome => outcome?,
        };
        Ok(node)
    }

    /// Returns at once, and creates the node whenever that becomes possible. Fails if the path is invalid or
    /// the data is too large for a request.
    pub fn spawn(self) -> Result<PersistentNode> {
        let Self { client, settings, data } = self;
        let path = if settings.mode.is_sequential() {
            format!("{}<counter>", settings.path)
        } else {
            settings.path.clone()
        };
        check_size(&client, &path, &data)?;
        let state = Arc::new(DesiredState::new(data, settings.keep_on_drop));
        let (reporter, reports) = watch::channel(Report::default());
        let reconciler = Reconciler::new(client.for_background(), settings, state.clone(), reporter);
        let task = AbortOnDropHandle::new(client.spawn_background(reconciler.run()));
        Ok(PersistentNode { client, path, state, reports, task })
    }
}

/// Refuses data that no create can carry, since it would keep the node from ever coming back.
fn check_size(client: &Client, path: &str, data: &[u8]) -> Result<()> {
    let size = client.server_path(path)?.len() + data.len() + REQUEST_OVERHEAD;
    let limit = client.max_request_size();
    if size > limit {
        return Err(failure("create", path, ErrorKind::RequestTooLarge { size, limit }).into());
    }
    Ok(())
}

impl PersistentNode {
    /// Starts to configure the node at `path`.
    pub fn builder(client: &Client, path: impl AsRef<str>, data: impl IntoData) -> PersistentNodeBuilder {
        let path = path.as_ref().to_owned();
        let mode = CreateMode::Ephemeral;
        let settings = Settings { path, mode, is_protected: false, keep_on_drop: false };
        PersistentNodeBuilder { client: client.clone(), settings, data: data.into_data() }
    }

    /// The node's path, with any prefix and sequence number; `None` while it is missing or cannot be written.
    #[doc(alias = "getActualPath")]
    pub fn path(&self) -> Option<String> {
        // The task ends early only with a runtime that the client was put on. Nothing keeps the node then.
        self.reports.has_changed().ok()?;
        self.reports.borrow().outcome.clone()?.ok()
    }

    /// The data that the node is created with.
    pub fn data(&self) -> Bytes {
        self.state.data.borrow().data.clone()
    }

    /// Waits, through any failure, until the node is there, and returns its path. Fails if the client closes.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    #[doc(alias = "waitForInitialCreate")]
    pub async fn wait_created(&self) -> Result<String> {
        Ok(self.outcome(|report| matches!(report.outcome, Some(Ok(_)))).await?)
    }

    /// Writes the data, and uses it whenever the node is created again.
    ///
    /// # Errors
    /// Data that is too large for a request is refused, and not kept. After any other error the outcome is unknown,
    /// because the node's task goes on trying.
    ///
    /// # Cancel safety
    /// Once polled, the write goes on in the background, also after an error, unless the data is too large.
    pub async fn set_data(&self, data: impl IntoData) -> Result<()> {
        self.wait_written(self.start_write(data.into_data())?).await
    }

    /// Hands the data to the task, and returns its revision.
    pub(crate) fn start_write(&self, data: Bytes) -> Result<u64> {
        check_size(&self.client, &self.path, &data)?;
        Ok(self.state.set_data(data))
    }

    /// Waits until the task has written this revision, or a later one.
    pub(crate) async fn wait_written(&self, revision: u64) -> Result<()> {
        let outcome = self.outcome(|report| report.revision >= revision);
        let outcome = self.client.wait_for("set_data", &self.path, outcome).await;
        Ok(outcome.and_then(|outcome| outcome.map(drop)).map_err(zk_client::Error::with_outcome_unknown)?)
    }

    /// Deletes the node, and waits for that. Fails if the server refuses, or cannot be reached within the client's
    /// deadline for a call.
    ///
    /// # Cancel safety
    /// The delete goes on in the background if the future is dropped or gives up.
    pub async fn close(mut self) -> Result<()> {
        self.state.delete_on_drop();
        self.task.abort();
        let _ = (&mut self.task).await;
        match self.state.take_owned() {
            Some(node) => Ok(node.delete(&self.client).await?),
            None => Ok(()),
        }
    }

    async fn outcome(&self, mut is_awaited: impl FnMut(&Report) -> bool) -> zk_client::Result<String> {
        let mut reports = self.reports.clone();
        let report = reports.wait_for(|report| report.outcome.is_some() && is_awaited(report)).await;
        let outcome = report.ok().and_then(|report| report.outcome.clone());
        outcome.unwrap_or_else(|| Err(failure("create", &self.path, ErrorKind::Closed)))
    }
}

impl Drop for PersistentNode {
    fn drop(&mut self) {
        self.task.abort();
        // Here and not in the task, so that a close of the client straight after still sends the delete.
        drop(self.state.take_owned());
    }
}

impl fmt::Debug for PersistentNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PersistentNode").field("path", &self.path).finish_non_exhaustive()
    }
}

impl fmt::Debug for PersistentNodeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PersistentNodeBuilder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
