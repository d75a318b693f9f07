//! Nodes that are kept in existence.

mod reconciler;
mod ttl;

use std::fmt;
use std::sync::Arc;

use reconciler::{Board, Keeper, Plan, Report};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
pub use ttl::PersistentTtlNode;
use zk_client::{Bytes, Client, CreateMode, ErrorCode, ErrorKind, IntoData, RecipeExt};

use crate::Result;
use crate::steps::{failure, is_refusal};

/// Room in a create request for all but its path and data.
const REQUEST_OVERHEAD: usize = 512;

/// A node that comes back after its session expires or somebody deletes it. Dropping the handle deletes it.
///
/// It never takes over, writes or deletes another session's ephemeral node, but waits for that to go. A reconnect
/// within the session writes nothing, and data that others write is left alone.
#[must_use = "dropping it deletes the node"]
pub struct PersistentNode {
    client: Client,
    /// As errors name it.
    path: String,
    board: Arc<Board>,
    reports: watch::Receiver<Report>,
    keeper: AbortOnDropHandle<()>,
}

/// The settings of a [`PersistentNode`].
#[must_use = "call start to run it"]
pub struct PersistentNodeBuilder {
    client: Client,
    plan: Plan,
    data: Bytes,
}

impl PersistentNodeBuilder {
    /// The kind of node. Default: ephemeral. A sequential node keeps its first number, and is always
    /// [protected](Self::with_protection), since nothing else can find it after a lost reply.
    pub fn with_mode(mut self, mode: CreateMode) -> Self {
        self.plan.mode = mode;
        self
    }

    /// Puts `_c_<uuid>-` before the name.
    pub fn with_protection(mut self) -> Self {
        self.plan.is_protected = true;
        self
    }

    /// Leaves the node in place when the handle is dropped. [`close`](PersistentNode::close) still deletes it.
    pub fn keep_on_drop(mut self) -> Self {
        self.plan.keep_on_drop = true;
        self
    }

    /// Creates the node, with missing parents as containers. A node that is not ephemeral takes over an existing
    /// one and writes its data.
    ///
    /// If another node is in the way, as a crashed predecessor's is until its session expires, this waits for twice
    /// the session timeout and then fails with `NodeExists`.
    ///
    /// # Cancel safety
    /// Dropping the future is like dropping the handle.
    pub async fn start(self) -> Result<PersistentNode> {
        let node = self.spawn()?;
        let is_blocked = |error: &zk_client::Error| is_refusal(error, ErrorCode::NodeExists);
        match node.outcome(|_| true).await {
            Err(error) if is_blocked(&error) => {
                let patience = node.client.session_timeout().saturating_mul(2);
                let unblocked =
                    node.outcome(|report| !matches!(&report.outcome, Some(Err(e)) if is_blocked(e)));
                timeout(patience, unblocked).await.unwrap_or(Err(error))?
            }
            outcome => outcome?,
        };
        Ok(node)
    }

    /// Returns at once, and creates the node whenever that becomes possible. Call it inside a tokio runtime.
    pub fn spawn(self) -> Result<PersistentNode> {
        let Self { client, plan, data } = self;
        let path =
            if plan.mode.is_sequential() { format!("{}<counter>", plan.path) } else { plan.path.clone() };
        check_size(&client, &path, &data)?;
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|cause| failure("create", &path, ErrorKind::InvalidArgument(cause.to_string())))?;
        let (keeper, board, reports) = Keeper::new(client.for_background(), plan, data);
        let keeper = AbortOnDropHandle::new(runtime.spawn(keeper.run()));
        Ok(PersistentNode { client, path, board, reports, keeper })
    }
}

/// Data that no create can carry would keep the node from ever coming back.
fn check_size(client: &Client, path: &str, data: &[u8]) -> Result<()> {
    let (size, limit) =
        (client.server_path(path)?.len() + data.len() + REQUEST_OVERHEAD, client.max_request_size());
    if size > limit {
        return Err(failure("create", path, ErrorKind::RequestTooLarge { size, limit }).into());
    }
    Ok(())
}

impl PersistentNode {
    /// Starts to configure the node at `path`.
    pub fn builder(client: &Client, path: impl AsRef<str>, data: impl IntoData) -> PersistentNodeBuilder {
        let (path, mode) = (path.as_ref().to_owned(), CreateMode::Ephemeral);
        let plan = Plan { path, mode, is_protected: false, keep_on_drop: false };
        PersistentNodeBuilder { client: client.clone(), plan, data: data.into_data() }
    }

    /// The node's path, with any prefix and counter; `None` while it is missing or cannot be written.
    #[doc(alias = "getActualPath")]
    pub fn path(&self) -> Option<String> {
        self.reports.borrow().outcome.clone()?.ok()
    }

    /// The data that the node is created with.
    pub fn data(&self) -> Bytes {
        self.board.wanted.borrow().data.clone()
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
    /// # Cancel safety
    /// Once polled, the write goes on in the background, also after an error, unless the data is too large.
    pub async fn set_data(&self, data: impl IntoData) -> Result<()> {
        self.written(self.want(data.into_data())?).await
    }

    /// Hands the data to the task, and returns its revision.
    pub(crate) fn want(&self, data: Bytes) -> Result<u64> {
        check_size(&self.client, &self.path, &data)?;
        Ok(self.board.want(data))
    }

    pub(crate) async fn written(&self, revision: u64) -> Result<()> {
        let outcome = self.outcome(|report| report.revision >= revision);
        let outcome = self.client.wait_for("set_data", &self.path, outcome).await;
        Ok(outcome.and_then(|outcome| outcome.map(drop)).map_err(zk_client::Error::with_outcome_unknown)?)
    }

    /// Deletes the node, and waits for that.
    ///
    /// # Cancel safety
    /// The delete goes on in the background if the future is dropped or gives up.
    pub async fn close(mut self) -> Result<()> {
        self.board.delete_on_drop();
        self.keeper.abort();
        let _ = (&mut self.keeper).await;
        match self.board.take_claim() {
            Some(claim) => Ok(claim.delete(&self.client).await?),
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
        self.keeper.abort();
        // Here and not in the task, so that a close of the client straight after still sends the delete.
        drop(self.board.take_claim());
    }
}

impl fmt::Debug for PersistentNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PersistentNode").field("path", &self.path).finish_non_exhaustive()
    }
}

impl fmt::Debug for PersistentNodeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PersistentNodeBuilder").field("plan", &self.plan).finish_non_exhaustive()
    }
}
