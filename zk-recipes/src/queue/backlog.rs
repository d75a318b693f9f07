//! Which items are free, in order, worked out from the names of the items and of the locks.
//!
//! Most events in the lock directory tell a consumer nothing new: a lock usually comes and goes with a mark below its
//! item, and receipts do not matter. So that directory is watched only while there may be locks whose marks we have
//! not heard of. Not knowing of a lock is safe, because it only costs a try that fails.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use zk_client::{Children, Client, Error, ErrorCode, RecipeExt, Result};

use super::directory::{Directory, wait_for_recheck};
use super::layout::{Layout, Order, Position};
use crate::cache::{REQUEST_COST, RecheckBudget};
use crate::steps::is_refusal;
use crate::telemetry::warn_limited;

/// How soon a consumer that waits for a due time notices that the wall clock was set.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// An item that this consumer could not read or decode.
struct SetAside {
    error: Error,
    /// The `mzxid` of the data that could not be decoded; `None` if the item could not be read.
    mzxid: Option<i64>,
}

/// What a recheck read of each item that is set aside.
type Rechecked = Vec<(String, Result<Children>)>;

pub(super) struct Backlog {
    /// Waits out outages.
    client: Client,
    layout: Arc<Layout>,
    items: Directory,
    /// `None` while the marks show all locks.
    locks: Option<Directory>,
    /// The lock directory has to be listed, because marks may have been created while we were not watching.
    needs_locks: bool,
    /// A try has met a lock without a mark, such as Java's. The lock directory then stays watched.
    has_met_unmarked_lock: bool,
    /// The items that tries have found locked since the last [`catch_up`](Self::catch_up).
    found_locked: BTreeSet<String>,
    /// The items that have no lock and are not set aside, whether or not they are due.
    free: BTreeSet<Position>,
    /// The first position that was not due at the last [`catch_up`](Self::catch_up).
    not_due: Position,
    set_aside: BTreeMap<String, SetAside>,
    /// Finds what no event reports about the items that are set aside: a new ACL, or a write during an outage.
    recheck: Option<BoxFuture<'static, Rechecked>>,
}

impl Backlog {
    /// Watches the items. The backlog is empty until the first [`catch_up`](Self::catch_up).
    pub(super) async fn watch(client: &Client, layout: Arc<Layout>) -> Result<Self> {
        let items = Directory::watch(client, &layout.items).await?;
        Ok(Self {
            client: client.clone(),
            layout,
            items,
            locks: None,
            needs_locks: true,
            has_met_unmarked_lock: false,
            found_locked: BTreeSet::new(),
            free: BTreeSet::new(),
            not_due: Position { rank: u64::MAX, name: String::new() },
            set_aside: BTreeMap::new(),
            recheck: None,
        })
    }

    /// Returns the free items that are due, in order.
    pub(super) fn due_items(&self) -> impl DoubleEndedIterator<Item = &Position> {
        self.free.range(..&self.not_due)
    }

    /// Returns the free items that are due, from `start` on. In a priority queue they end with its priority.
    pub(super) fn due_items_from<'a>(&'a self, start: &'a Position) -> impl Iterator<Item = &'a Position> {
        let is_one_priority = self.layout.order == Order::Priority;
        let items = self.free.range((Bound::Included(start), Bound::Unbounded));
        items.take_while(move |item| **item < self.not_due && (!is_one_priority || item.rank == start.rank))
    }

    pub(super) fn is_free(&self, item: &Position) -> bool {
        self.free.contains(item)
    }

    /// Records that a try found the item locked. There is no event for a lock that this client may not read.
    pub(super) fn note_locked(&mut self, name: &str) {
        match &mut self.locks {
            Some(locks) => locks.set_present(name, true),
            None => _ = self.found_locked.insert(name.to_owned()),
        }
    }

    /// Records that a try found the item gone.
    pub(super) fn note_gone(&mut self, name: &str) {
        self.items.set_present(name, false);
    }

    /// Passes over an item until it changes. `mzxid` is that of its data, if it could be read.
    pub(super) fn set_aside(&mut self, name: &str, error: Error, mzxid: Option<i64>) {
        let path = self.layout.item_path(name);
        // A decoder's error can quote the item, which may be a secret.
        let cause =
            if mzxid.is_some() { "it cannot be decoded".to_owned() } else { error.kind().to_string() };
        warn_limited!(&self.client, "a queue keeps an item that this consumer cannot read", ?path, %cause);
        self.set_aside.insert(name.to_owned(), SetAside { error, mzxid });
        self.review(name.to_owned());
    }

    /// Returns the error of each item that is set aside and still in the queue.
    pub(super) fn set_aside_errors(&mut self) -> Vec<Error> {
        // After a close the last known names are the best answer.
        let _ = self.items.apply_waiting_events();
        let kept = self.set_aside.iter().filter(|(name, _)| self.items.contains(name));
        kept.map(|(_, item)| item.error.clone()).collect()
    }

    /// Takes in what has happened since the last call. Dropping the future loses nothing.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        loop {
            // An acknowledgement deletes the item before its lock, and this order shows them so.
            if let Some(locks) = &mut self.locks {
                locks.catch_up().await?;
            }
            self.items.catch_up().await?;
            self.review_changes();
            if !self.needs_locks || self.locks.is_some() {
                break;
            }
            self.locks = Some(Directory::watch(&self.client, &self.layout.locks).await?);
        }
        self.needs_locks = false;
        if self.are_marks_enough() {
            self.locks = None;
        }
        if let Some(rechecked) = self.recheck.as_mut().and_then(FutureExt::now_or_never) {
            self.apply_recheck(rechecked);
        }
        if self.recheck.is_none() && !self.set_aside.is_empty() {
            self.recheck = Some(self.recheck_later());
        }
        if self.layout.order == Order::DueTime {
            self.not_due.rank = self.layout.now_millis().saturating_add(1);
        }
        Ok(())
    }

    /// Waits until a [`catch_up`](Self::catch_up) may free an item. Dropping the future loses nothing.
    pub(super) async fn changed(&mut self) -> Result<()> {
        let next_due = self.free.range(&self.not_due..).next().map(|item| {
            let left = Duration::from_millis(item.rank.saturating_sub(self.layout.now_millis()));
            self.client.sleep(left.min(LONGEST_SLEEP))
        });
        tokio::select! {
            biased;
            Some(changed) = OptionFuture::from(self.locks.as_mut().map(Directory::changed)) => changed?,
            changed = self.items.changed() => changed?,
            Some(rechecked) = OptionFuture::from(self.recheck.as_mut()) => self.apply_recheck(rechecked),
            Some(()) = OptionFuture::from(next_due) => {}
        }
        Ok(())
    }

    /// Reviews each item that has changed, and notes whether the lock directory has to be watched.
    fn review_changes(&mut self) {
        let changes = self.items.take_changes();
        self.needs_locks |= changes.has_gap;
        for name in changes.children {
            // Somebody may have repaired the item.
            self.set_aside.remove(&name);
            self.found_locked.remove(&name);
            self.review(name);
        }
        for name in changes.marks {
            self.found_locked.remove(&name);
            self.review(name);
        }
        // A mark's event arrives before the reply to a try that its lock has made fail.
        if !std::mem::take(&mut self.found_locked).is_empty() {
            self.has_met_unmarked_lock |= !changes.has_gap;
            self.needs_locks = true;
        }
        for name in self.locks.as_mut().map(Directory::take_changes).unwrap_or_default().children {
            self.review(name);
        }
    }

    /// Whether the marks show every item that is locked, and are likely to go on doing so.
    fn are_marks_enough(&self) -> bool {
        let is_shown = |name: &String| self.items.is_marked(name) || !self.items.contains(name);
        !self.has_met_unmarked_lock && self.locks.as_ref().is_none_or(|locks| locks.names().all(is_shown))
    }

    /// Decides again whether the item is free.
    fn review(&mut self, name: String) {
        let is_free = self.items.contains(&name)
            && self.layout.is_item(&name)
            && !self.items.is_marked(&name)
            && !self.locks.as_ref().is_some_and(|locks| locks.contains(&name))
            && !self.set_aside.contains_key(&name);
        let position = Position { rank: self.layout.order.rank(&name), name };
        if is_free {
            self.free.insert(position);
        } else {
            self.free.remove(&position);
        }
    }

    fn recheck_later(&self) -> BoxFuture<'static, Rechecked> {
        let client = self.client.clone();
        let budget = RecheckBudget::of(&client);
        let names: Vec<_> = self.set_aside.keys().cloned().collect();
        let paths: Vec<_> = names.iter().map(|name| self.layout.item_path(name)).collect();
        Box::pin(async move {
            wait_for_recheck(&client, &budget, paths.iter().map(|path| REQUEST_COST + path.len()).sum())
                .await;
            // A listing brings no data, and unlike `check_exists` it needs the permission to read on every server.
            let results = client.get_children().with_stat().for_paths(paths).await;
            names.into_iter().zip(results.unwrap_or_default()).collect()
        })
    }

    fn apply_recheck(&mut self, rechecked: Rechecked) {
        self.recheck = None;
        for (name, result) in rechecked {
            let Some(item) = self.set_aside.get(&name) else { continue };
            let has_changed = match (result, item.mzxid) {
                (Ok(children), Some(mzxid)) => children.stat.mzxid != mzxid,
                (Ok(_), None) => is_refusal(&item.error, ErrorCode::NoAuth),
                (Err(error), _) => is_refusal(&error, ErrorCode::NoNode),
            };
            if has_changed {
                self.set_aside.remove(&name);
                self.review(name);
            }
        }
    }
}
