//! What a persistent node's handle and its task share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;
use zk_client::{Bytes, Client, CreateMode, Result};

use crate::steps::DeleteGuard;

/// The builder's settings.
#[derive(Debug)]
pub(super) struct Settings {
    pub(super) path: String,
    pub(super) mode: CreateMode,
    pub(super) is_protected: bool,
    pub(super) keep_on_drop: bool,
}

/// The data that the node should have. Each call of `set_data` makes a new revision.
#[derive(Clone)]
pub(super) struct DesiredData {
    pub(super) revision: u64,
    pub(super) data: Bytes,
}

/// What came of the task's last pass.
#[derive(Default)]
pub(super) struct Report {
    /// The revision that the pass tried to write.
    pub(super) revision: u64,
    /// The node's path, or why the node is not as desired. `None` while that is being found out.
    pub(super) outcome: Option<Result<String>>,
}

/// What the handle asks of the task, and the node that is to be deleted when the handle goes.
pub(super) struct DesiredState {
    pub(super) data: watch::Sender<DesiredData>,
    owned: Mutex<Option<OwnedNode>>,
    keep_on_drop: Arc<AtomicBool>,
}

impl DesiredState {
    pub(super) fn new(data: Bytes, keep_on_drop: bool) -> Self {
        Self {
            data: watch::Sender::new(DesiredData { revision: 0, data }),
            owned: Mutex::default(),
            keep_on_drop: Arc::new(keep_on_drop.into()),
        }
    }

    /// Replaces the desired data, and returns its revision.
    pub(super) fn set_data(&self, data: Bytes) -> u64 {
        let mut revision = 0;
        self.data.send_modify(|desired| {
            revision = desired.revision + 1;
            *desired = DesiredData { revision, data };
        });
        revision
    }

    pub(super) fn delete_on_drop(&self) {
        self.keep_on_drop.store(false, Ordering::Relaxed);
    }

    /// Makes `guard` obey this node's `keep_on_drop`.
    pub(super) fn own(&self, guard: DeleteGuard) -> OwnedNode {
        OwnedNode { keeping_child: None, guard: Some(guard), keep_on_drop: self.keep_on_drop.clone() }
    }

    /// Says which node is to be deleted with the handle, if any. The one named before is left alone.
    pub(super) fn set_owned(&self, guard: Option<DeleteGuard>) {
        let old = std::mem::replace(&mut *self.owned.lock(), guard.map(|guard| self.own(guard)));
        if let Some(mut old) = old {
            old.forget();
        }
    }

    /// Has the child that keeps a container deleted with the owned node, which cannot be deleted while it is there.
    pub(super) fn own_keeping_child(&self, guard: DeleteGuard) {
        match self.owned.lock().as_mut() {
            Some(owned) if owned.keeping_child.is_none() => owned.keeping_child = Some(guard),
            _ => guard.forget(),
        }
    }

    pub(super) fn take_owned(&self) -> Option<OwnedNode> {
        self.owned.lock().take()
    }
}

/// A [`DeleteGuard`] that does nothing on drop while the node is to be kept.
pub(super) struct OwnedNode {
    /// Comes first, so that its delete is sent before its parent's.
    keeping_child: Option<DeleteGuard>,
    guard: Option<DeleteGuard>,
    keep_on_drop: Arc<AtomicBool>,
}

impl OwnedNode {
    pub(super) fn forget(&mut self) {
        for guard in [self.keeping_child.take(), self.guard.take()].into_iter().flatten() {
            guard.forget();
        }
    }

    pub(super) async fn delete(mut self, client: &Client) -> Result<()> {
        if let Some(child) = self.keeping_child.take() {
            child.delete(client).await?;
        }
        let Some(guard) = self.guard.take() else { return Ok(()) };
        guard.delete(client).await
    }
}

impl Drop for OwnedNode {
    fn drop(&mut self) {
        if self.keep_on_drop.load(Ordering::Relaxed) {
            self.forget();
        }
    }
}
