//! The task behind a persistent node: it looks, repairs, and waits for the next change.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use zk_client::{
    Bytes, Client, CreateMode, ErrorCode, ErrorKind, Result, SessionId, Status, Watch, WatchEvent,
};

use crate::steps::{DeleteGuard, PAUSE_AFTER_FAILURE, failure, tolerate};

/// The pause after a refusal, which only an operator can end.
const REST_AFTER_REFUSAL: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) path: String,
    pub(super) mode: CreateMode,
    pub(super) is_protected: bool,
    pub(super) keep_on_drop: bool,
}

#[derive(Clone)]
pub(super) struct Wanted {
    revision: u64,
    pub(super) data: Bytes,
}

/// What came of the last look: the node's path, or why it is not as wanted. `None` while that is open.
#[derive(Default)]
pub(super) struct Report {
    pub(super) revision: u64,
    pub(super) outcome: Option<Result<String>>,
}

/// What the handle and the task share.
pub(super) struct Board {
    pub(super) wanted: watch::Sender<Wanted>,
    claim: Mutex<Option<Claim>>,
    keep_on_drop: Arc<AtomicBool>,
}

impl Board {
    pub(super) fn want(&self, data: Bytes) -> u64 {
        let mut revision = 0;
        self.wanted.send_modify(|wanted| {
            revision = wanted.revision + 1;
            *wanted = Wanted { revision, data };
        });
        revision
    }

    pub(super) fn delete_on_drop(&self) {
        self.keep_on_drop.store(false, Ordering::Relaxed);
    }

    pub(super) fn take_claim(&self) -> Option<Claim> {
        self.claim.lock().take()
    }

    fn replace_claim(&self, claim: Option<Claim>) {
        if let Some(mut old) = std::mem::replace(&mut *self.claim.lock(), claim) {
            old.forget();
        }
    }
}

/// A node that is ours or may be about to be. Dropping it deletes the node, unless that is to be kept.
pub(super) struct Claim {
    guard: Option<DeleteGuard>,
    keep_on_drop: Arc<AtomicBool>,
}

impl Claim {
    fn forget(&mut self) {
        if let Some(guard) = self.guard.take() {
            guard.forget();
        }
    }

    pub(super) async fn delete(mut self, client: &Client) -> Result<()> {
        let Some(guard) = self.guard.take() else { return Ok(()) };
        guard.delete(client).await
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.keep_on_drop.load(Ordering::Relaxed) {
            self.forget();
        }
    }
}

pub(super) struct Keeper {
    client: Client,
    plan: Plan,
    board: Arc<Board>,
    reports: watch::Sender<Report>,
    /// The node's path, once its prefix and counter are settled.
    name: Option<String>,
    /// The `czxid` of the node that was last given our data, and that data's revision.
    written: Option<(i64, u64)>,
}

impl Keeper {
    pub(super) fn new(
        client: Client,
        plan: Plan,
        data: Bytes,
    ) -> (Self, Arc<Board>, watch::Receiver<Report>) {
        let board = Arc::new(Board {
            wanted: watch::Sender::new(Wanted { revision: 0, data }),
            claim: Mutex::default(),
            keep_on_drop: Arc::new(plan.keep_on_drop.into()),
        });
        let name = (!plan.is_protected && !plan.mode.is_sequential()).then(|| plan.path.clone());
        let (reports, reader) = watch::channel(Report::default());
        (Self { client, plan, board: board.clone(), reports, name, written: None }, board, reader)
    }

    pub(super) async fn run(mut self) {
        let mut changes = self.board.wanted.subscribe();
        loop {
            let wanted = changes.borrow_and_update().clone();
            let (outcome, watch) = match self.repair(&wanted).await {
                Err(error) if *error.kind() == ErrorKind::SessionLost => continue,
                Err(error) => (Err(error), None),
                Ok((outcome, watch)) => (outcome, Some(watch)),
            };
            let error = outcome.as_ref().err().cloned();
            self.reports.send_replace(Report { revision: wanted.revision, outcome: Some(outcome) });
            match &error {
                Some(error) if error.is_closed() => return,
                Some(error) => tracing::warn!(%error, "a persistent node is not in place; trying on"),
                None => {}
            }
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = self.next_occasion(watch, error.is_some_and(|error| error.is_transient())) => {}
            }
        }
    }

    async fn next_occasion(&self, watch: Option<Watch>, was_outage: bool) {
        match watch {
            Some(watch) => {
                if !matches!(watch.await, WatchEvent::DataChanged(_)) {
                    self.reports.send_modify(|report| report.outcome = None);
                }
            }
            None => {
                tokio::time::sleep(if was_outage { PAUSE_AFTER_FAILURE } else { REST_AFTER_REFUSAL }).await
            }
        }
        self.client.wait_for_status(Status::is_connected).await;
    }

    /// Goes on until the node is as wanted, or somebody else's is in the way, and returns a watch on it.
    async fn repair(&mut self, wanted: &Wanted) -> Result<(Result<String>, Watch)> {
        let session = self.client.wait_connected().await?;
        let client = self.client.in_session(session);
        let owner = self.plan.mode.is_ephemeral().then_some(session);
        loop {
            let Some(path) = self.name.clone() else {
                let create = client.create().creating_parent_containers_if_needed().with_protection();
                let node =
                    create.with_mode(self.plan.mode).for_path(&self.plan.path, wanted.data.clone()).await?;
                self.board.replace_claim(Some(self.claim(&node.path, owner)));
                (self.name, self.written) = (Some(node.path), Some((node.stat.czxid, wanted.revision)));
                continue;
            };
            let read = client.get_data().watched().for_path(&path).await;
            let Some((node, watch)) = tolerate(read, ErrorCode::NoNode)? else {
                self.create(&client, &path, owner, wanted).await?;
                continue;
            };
            if node.stat.ephemeral_owner != owner.unwrap_or(0) {
                self.board.replace_claim(None);
                return Ok((Err(failure("create", &path, ErrorKind::Refused(ErrorCode::NodeExists))), watch));
            }
            let state = Some((node.stat.czxid, wanted.revision));
            if self.written == state || node.data == wanted.data {
                // Only now: a node that we could not take over is not ours to delete.
                self.board.replace_claim(Some(self.claim(&path, owner)));
                self.written = state;
                return Ok((Ok(path), watch));
            }
            drop(watch);
            let write =
                client.set_data().with_version(node.stat.version).for_path(&path, wanted.data.clone());
            match write.await {
                Ok(_) => self.written = state,
                Err(error) if calls_for_another_look(&error) => {}
                Err(error) => return Err(error),
            }
        }
    }

    async fn create(
        &mut self,
        client: &Client,
        path: &str,
        owner: Option<SessionId>,
        wanted: &Wanted,
    ) -> Result<()> {
        let mode = match self.plan.mode {
            CreateMode::EphemeralSequential => CreateMode::Ephemeral,
            CreateMode::PersistentSequential => CreateMode::Persistent,
            CreateMode::PersistentSequentialWithTtl(ttl) => CreateMode::PersistentWithTtl(ttl),
            mode => mode,
        };
        // The handle can delete before the create is sent, so the task holds a claim of its own meanwhile.
        self.board.replace_claim(Some(self.claim(path, owner)));
        let mut under_way = self.claim(path, owner);
        let create = client.create().creating_parent_containers_if_needed().with_mode(mode);
        let result = create.for_path(path, wanted.data.clone()).await;
        under_way.forget();
        let may_exist = result.as_ref().err().is_none_or(zk_client::Error::is_outcome_unknown);
        self.board.replace_claim(may_exist.then(|| self.claim(path, owner)));
        match result {
            Ok(node) => self.written = Some((node.stat.czxid, wanted.revision)),
            Err(error) if calls_for_another_look(&error) && error.code() != Some(ErrorCode::NoNode) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn claim(&self, path: &str, owner: Option<SessionId>) -> Claim {
        let guard = Some(DeleteGuard::new(&self.client, path, owner));
        Claim { guard, keep_on_drop: self.board.keep_on_drop.clone() }
    }
}

/// A rival was faster, or the reply was lost.
fn calls_for_another_look(error: &zk_client::Error) -> bool {
    use ErrorCode::{BadVersion, NoNode, NodeExists};
    matches!(error.kind(), ErrorKind::Refused(NoNode | NodeExists | BadVersion) | ErrorKind::ConnectionLoss)
}
