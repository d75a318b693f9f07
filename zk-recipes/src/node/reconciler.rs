//! The task behind a persistent node. It reads the node, creates or writes it if need be, and waits for a change.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use zk_client::{
    Client, CreateMode, Error, ErrorCode, ErrorKind, NodeData, RecipeExt, Result, SessionId, Stat, Status,
    Watch, WatchEvent,
};

use super::state::{DesiredData, DesiredState, Report, Settings};
use crate::steps::{DeleteGuard, PAUSE_AFTER_FAILURE, ensure_parents, failure, is_refusal, tolerate};
use crate::telemetry::warn_limited;
use crate::value::{KEEP, Outcome, may_be_container, update};

/// The pause after a refusal, which only an operator can end. It doubles, since each refused write is a transaction.
const FIRST_PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(5);
const LONGEST_PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(60);

pub(super) struct Reconciler {
    client: Client,
    settings: Settings,
    state: Arc<DesiredState>,
    reports: watch::Sender<Report>,
    /// The node's path, once its prefix and sequence number are settled.
    path: Option<String>,
    written: Option<Written>,
}

/// The node that was last given our data, and the revision of that data.
#[derive(Clone, Copy, PartialEq)]
struct Written {
    czxid: i64,
    revision: u64,
}

impl Reconciler {
    pub(super) fn new(
        client: Client,
        settings: Settings,
        state: Arc<DesiredState>,
        reports: watch::Sender<Report>,
    ) -> Self {
        let has_fixed_name = !settings.is_protected && !settings.mode.is_sequential();
        let path = has_fixed_name.then(|| settings.path.clone());
        Self { client, settings, state, reports, path, written: None }
    }

    /// Runs until the client closes.
    pub(super) async fn run(mut self) {
        let mut changes = self.state.data.subscribe();
        let mut pause_after_refusal = FIRST_PAUSE_AFTER_REFUSAL;
        loop {
            let desired = changes.borrow_and_update().clone();
            let (outcome, watch) = match self.reconcile(&desired).await {
                Err(error) if *error.kind() == ErrorKind::SessionLost => continue,
                Err(error) => (Err(error), None),
                Ok((outcome, watch)) => (outcome, Some(watch)),
            };
            let error = outcome.as_ref().err().cloned();
            self.reports.send_replace(Report { revision: desired.revision, outcome: Some(outcome) });
            let mut pause = PAUSE_AFTER_FAILURE;
            match error {
                Some(error) if error.is_closed() => return,
                Some(error) => {
                    if !error.is_transient() {
                        pause = pause_after_refusal;
                        pause_after_refusal = (pause * 2).min(LONGEST_PAUSE_AFTER_REFUSAL);
                    }
                    warn_limited!(&self.client, "a persistent node is not in place; retrying", %error);
                }
                None => pause_after_refusal = FIRST_PAUSE_AFTER_REFUSAL,
            }
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = self.wait_for_change(watch, pause) => {}
            }
        }
    }

    /// Waits for the watch, or for `pause` if there is none, and then for a connection.
    async fn wait_for_change(&self, watch: Option<Watch>, pause: Duration) {
        match watch {
            Some(watch) => {
                if !matches!(watch.await, WatchEvent::DataChanged(_)) {
                    self.reports.send_modify(|report| report.outcome = None);
                }
            }
            None => self.client.sleep(pause).await,
        }
        self.client.wait_for_status(Status::is_connected).await;
    }

    /// Goes on until the node is as desired, or somebody else's is in the way, and returns a watch on it.
    async fn reconcile(&mut self, desired: &DesiredData) -> Result<(Result<String>, Watch)> {
        let session = self.client.wait_connected().await?;
        let client = self.client.in_session(session);
        let owner = self.settings.mode.is_ephemeral().then_some(session);
        // A server that lags can show data that has been replaced, or a node that is now another session's. So
        // unless the node is known to have had our data, a read counts only if it follows a sync.
        let mut must_sync = self.written.is_some_and(|written| written.revision != desired.revision);
        loop {
            let Some(path) = self.path.clone() else {
                self.create_protected(&client, owner, desired).await?;
                continue;
            };
            let is_synced = std::mem::take(&mut must_sync);
            if is_synced {
                client.sync().for_path(&path).await?;
            }
            let read = client.get_data().watched().for_path(&path).await;
            let Some((node, watch)) = tolerate(read, ErrorCode::NoNode)? else {
                self.create(&client, &path, owner, desired).await?;
                continue;
            };
            let current = Written { czxid: node.stat.czxid, revision: desired.revision };
            let has_had_our_data = self.written == Some(current);
            if node.stat.ephemeral_owner != owner.unwrap_or(0) {
                self.state.set_owned(None);
                return Ok((Err(failure("create", &path, ErrorKind::Refused(ErrorCode::NodeExists))), watch));
            }
            let may_be_swept = self.may_be_swept(&node.stat);
            if has_had_our_data || (is_synced && node.data == desired.data && !may_be_swept) {
                // Only now: a node that we could not take over is not ours to delete.
                self.state.set_owned(Some(self.guard(&path, owner)));
                if self.is_permanent() && node.stat.num_children > 0 {
                    self.state.own_keeping_child(self.guard(&zk_client::path::child(&path, KEEP), None));
                }
                self.written = Some(current);
                return Ok((Ok(path), watch));
            }
            drop(watch);
            if !is_synced {
                must_sync = true;
                continue;
            }
            if may_be_swept {
                self.take_over_container(&client, &path, current, desired).await?;
                must_sync = true;
                continue;
            }
            let write =
                client.set_data().with_version(node.stat.version).for_path(&path, desired.data.clone());
            match write.await {
                Ok(stat) if stat.czxid == current.czxid => self.written = Some(current),
                Ok(_) => {
                    warn_limited!(&client, "a node was replaced just before its data was written", ?path);
                }
                Err(error) if calls_for_another_read(&error) => must_sync = true,
                Err(error) => return Err(error),
            }
        }
    }

    /// Whether the node's mode promises that the server never deletes it.
    fn is_permanent(&self) -> bool {
        matches!(self.settings.mode, CreateMode::Persistent | CreateMode::PersistentSequential)
    }

    /// Whether the node is to stay, but may be a container that somebody else created.
    fn may_be_swept(&self, stat: &Stat) -> bool {
        let is_ours = self.written.is_some_and(|written| written.czxid == stat.czxid);
        self.is_permanent() && may_be_container(stat) && !is_ours
    }

    /// Writes the node that was `read` as a counter's first write does, so that the server does not delete it. Writes
    /// nothing if the node has been deleted or replaced since.
    async fn take_over_container(
        &mut self,
        client: &Client,
        path: &str,
        read: Written,
        desired: &DesiredData,
    ) -> Result<()> {
        let decide = |node: Option<&NodeData>| {
            Ok(node.is_some_and(|node| node.stat.czxid == read.czxid).then(|| desired.data.clone()))
        };
        match update(client, "set_data", path, decide).await {
            Ok(Outcome::Written(stat)) => self.written = Some(Written { czxid: stat.czxid, ..read }),
            Ok(Outcome::Declined | Outcome::Created) => {}
            Err(error) => match error.client_error() {
                Some(error) if calls_for_another_read(error) => {}
                Some(error) => return Err(error.clone()),
                None => return Err(failure("set_data", path, ErrorKind::InvalidData(error.to_string()))),
            },
        }
        Ok(())
    }

    /// Creates the node for the first time, under a unique name, or else its missing parents.
    async fn create_protected(
        &mut self,
        client: &Client,
        owner: Option<SessionId>,
        desired: &DesiredData,
    ) -> Result<()> {
        let create = client.create().with_protection().with_mode(self.settings.mode);
        match create.for_path(&self.settings.path, desired.data.clone()).await {
            Ok(node) => {
                self.state.set_owned(Some(self.guard(&node.path, owner)));
                self.written = Some(Written { czxid: node.stat.czxid, revision: desired.revision });
                self.path = Some(node.path);
                Ok(())
            }
            Err(error) if is_refusal(&error, ErrorCode::NoNode) => {
                // A sequential node's own name may be empty.
                ensure_parents(client, &format!("{}0", self.settings.path)).await
            }
            Err(error) => Err(error),
        }
    }

    /// Creates the node at exactly `path`, and its missing parents.
    async fn create(
        &mut self,
        client: &Client,
        path: &str,
        owner: Option<SessionId>,
        desired: &DesiredData,
    ) -> Result<()> {
        let mode = match self.settings.mode {
            CreateMode::EphemeralSequential => CreateMode::Ephemeral,
            CreateMode::PersistentSequential => CreateMode::Persistent,
            CreateMode::PersistentSequentialWithTtl(ttl) => CreateMode::PersistentWithTtl(ttl),
            mode => mode,
        };
        loop {
            // The handle can delete before the create is sent, so the task holds a guard of its own meanwhile.
            self.state.set_owned(Some(self.guard(path, owner)));
            let mut under_way = self.state.own(self.guard(path, owner));
            let result = client.create().with_mode(mode).for_path(path, desired.data.clone()).await;
            under_way.forget();
            let may_exist = result.as_ref().err().is_none_or(Error::is_outcome_unknown);
            self.state.set_owned(may_exist.then(|| self.guard(path, owner)));
            match result {
                Ok(node) => {
                    self.written = Some(Written { czxid: node.stat.czxid, revision: desired.revision });
                    return Ok(());
                }
                Err(error) if is_refusal(&error, ErrorCode::NoNode) => ensure_parents(client, path).await?,
                Err(error) if calls_for_another_read(&error) => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    fn guard(&self, path: &str, owner: Option<SessionId>) -> DeleteGuard {
        DeleteGuard::new(&self.client, path, owner)
    }
}

/// Whether a rival was faster, or the reply was lost.
fn calls_for_another_read(error: &Error) -> bool {
    use ErrorCode::{BadVersion, NoNode, NodeExists};
    matches!(error.kind(), ErrorKind::Refused(NoNode | NodeExists | BadVersion) | ErrorKind::ConnectionLoss)
}
