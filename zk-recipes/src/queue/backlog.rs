//! Which items are free, in order, worked out from the names of the items and of the locks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture, try_join};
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
    locks: Directory,
    /// The items that have no lock and are not set aside, whether or not they are due.
    free: BTreeSet<Position>,
    /// The first position that was not due at the last [`catch_up`](Self::catch_up).
    not_due: Position,
    set_aside: BTreeMap<String, SetAside>,
    /// Finds what no event reports about the items that are set aside: a new ACL, or a write during an outage.
    recheck: Option<BoxFuture<'static, Rechecked>>,
}

impl Backlog {
    /// Watches both directories. The backlog is empty until the first [`catch_up`](Self::catch_up).
    pub(super) async fn watch(client: &Client, layout: Arc<Layout>) -> Result<Self> {
        let (items, locks) =
            try_join(Directory::watch(client, &layout.items), Directory::watch(client, &layout.locks))
                .await?;
        Ok(Self {
            client: client.clone(),
            layout,
            items,
            locks,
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
        self.locks.set_present(name, true);
    }

    /// Records that a try found the item gone.
    pub(super) fn note_gone(&mut self, name: &str) {
        self.items.set_present(name, false);
    }

    /// Passes over an item until it changes. `mzxid` is that of its data, if it could be read.
    pub(super) fn set_aside(&mut self, name: &str, error: Error, mzxid: Option<i64>) {
        let cause = error.clone();
        warn_limited!(&self.client, "a queue keeps an item that this consumer cannot read", error = %cause);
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
        // An acknowledgement deletes the item before its lock. In this order we never see the item without the lock.
        self.locks.catch_up().await?;
        self.items.catch_up().await?;
        if let Some(rechecked) = self.recheck.as_mut().and_then(FutureExt::now_or_never) {
            self.apply_recheck(rechecked);
        }
        for name in self.items.take_changes() {
            // Somebody may have repaired the item.
            self.set_aside.remove(&name);
            self.review(name);
        }
        for name in self.locks.take_changes() {
            self.review(name);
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
            changed = self.locks.changed() => changed?,
            changed = self.items.changed() => changed?,
            Some(rechecked) = OptionFuture::from(self.recheck.as_mut()) => self.apply_recheck(rechecked),
            Some(()) = OptionFuture::from(next_due) => {}
        }
        Ok(())
    }

    /// Decides again whether the item is free.
    fn review(&mut self, name: String) {
        let is_free = self.items.contains(&name)
            && self.layout.is_item(&name)
            && !self.locks.contains(&name)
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
