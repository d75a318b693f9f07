//! What the contenders of one client in one directory share: their watcher, and the bound on waiters.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use zk_client::{RecipeExt, SessionId};

use super::cleanup::InUse;
use super::directory::Directory;
use super::inbox::Inbox;
use super::planner::{self, EnqueueFacts, EnqueuePlan};
use super::waiter_slots::WaiterSlots;

/// There is one for each client.
#[derive(Debug, Default)]
struct Registry {
    by_server_path: Mutex<HashMap<Arc<str>, Weak<LocalQueue>>>,
    last_directory_was_new: AtomicBool,
    recent_queues: AtomicUsize,
}

/// Exists while the client has a holder or a waiter for the directory, with a node or in memory.
#[derive(Debug)]
pub(crate) struct LocalQueue {
    registry: Arc<Registry>,
    server_path: Arc<str>,
    pub(super) in_use: InUse,
    pub(super) contenders: AtomicUsize,
    pub(crate) waiter_slots: WaiterSlots,
    watcher: Mutex<Option<(Incarnation, Arc<Inbox>)>>,
}

/// One life of a directory, within one session. Sequence numbers start again when a directory is deleted and
/// created again, and nodes last only as long as their session, so only contenders of one incarnation may share
/// a watcher.
#[derive(Debug, Clone, Copy)]
pub(super) struct Incarnation {
    pub(super) session: SessionId,
    /// The directory is known to have existed from this zxid...
    pub(super) from_zxid: i64,
    /// ...up to this one.
    pub(super) to_zxid: i64,
}

impl Incarnation {
    /// Whether both are sure to be the same. A path has one directory at a time, so they are if they overlap.
    fn is_same_as(&self, other: &Self) -> bool {
        self.session == other.session && self.from_zxid <= other.to_zxid && other.from_zxid <= self.to_zxid
    }
}

impl LocalQueue {
    pub(crate) fn of(directory: &Directory) -> Arc<Self> {
        let registry: Arc<Registry> = directory.client.extension();
        let mut queues = registry.by_server_path.lock();
        let known = queues.entry(directory.server_path.clone()).or_default();
        if let Some(queue) = known.upgrade() {
            return queue;
        }
        let queue = Arc::new(Self {
            registry: registry.clone(),
            server_path: directory.server_path.clone(),
            in_use: InUse::new(directory),
            contenders: AtomicUsize::new(0),
            waiter_slots: WaiterSlots::new(),
            watcher: Mutex::default(),
        });
        *known = Arc::downgrade(&queue);
        queue
    }

    /// How many nodes this client has in the directory, or is creating.
    pub(crate) fn contender_count(&self) -> usize {
        self.contenders.load(Ordering::Relaxed)
    }

    /// Plans the arrival of one more contender, and records that the directory is used.
    pub(super) fn plan_enqueue(&self, directory: &Directory, waits: bool) -> EnqueuePlan {
        let present = self.registry.by_server_path.lock().len();
        let local_queues =
            planner::recent_queues(self.registry.recent_queues.load(Ordering::Relaxed), present);
        self.registry.recent_queues.store(local_queues, Ordering::Relaxed);
        planner::plan_enqueue(&EnqueueFacts {
            waits,
            local_contenders: self.contender_count(),
            local_queues,
            was_used_lately: self.in_use.record_entry(directory),
            missing_levels: directory.missing_levels.load(Ordering::Relaxed),
            last_directory_was_new: self.registry.last_directory_was_new.load(Ordering::Relaxed),
        })
    }

    /// Records how many nodes, from the directory upwards, an attempt to create them found missing.
    pub(super) fn record_missing_levels(&self, directory: &Directory, levels: usize) {
        directory.missing_levels.store(levels, Ordering::Relaxed);
        self.registry.last_directory_was_new.store(levels > 0, Ordering::Relaxed);
    }

    /// Returns the inbox of the watcher for this incarnation, or a new one if there is none. An earlier watcher
    /// carries on until its contenders have left, and the two see each other's nodes as those of another client.
    pub(super) fn watcher(&self, incarnation: Incarnation) -> Arc<Inbox> {
        let mut current = self.watcher.lock();
        if let Some((known, inbox)) = &mut *current
            && known.is_same_as(&incarnation)
            && !inbox.is_closed()
        {
            known.from_zxid = known.from_zxid.min(incarnation.from_zxid);
            known.to_zxid = known.to_zxid.max(incarnation.to_zxid);
            return inbox.clone();
        }
        let inbox = Inbox::new(incarnation.session);
        *current = Some((incarnation, inbox.clone()));
        inbox
    }
}

impl Drop for LocalQueue {
    fn drop(&mut self) {
        let mut queues = self.registry.by_server_path.lock();
        // A successor may have taken the entry already.
        if queues.get(&self.server_path).is_some_and(|known| known.strong_count() == 0) {
            queues.remove(&self.server_path);
        }
    }
}
