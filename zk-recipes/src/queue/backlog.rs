//! Which items a consumer may try next, worked out from its caches of the items and the locks.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{OptionFuture, try_join};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use zk_client::{Error, path};

use super::format;
use super::item_lock::Notice;
use super::layout::{Layout, Order};
use crate::steps::REST;
use crate::{Cache, CacheEvent, Result, Snapshot, Snapshots};

/// How soon a consumer that waits for a due time notices that the wall clock was set.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

struct Directory {
    cache: Cache,
    wakes: Snapshots,
    seen: Snapshot,
}

impl Directory {
    async fn start(folder: &Layout, root: &str) -> Result<Self> {
        let is_item = |path: &str| path::split(path).1.starts_with(format::PREFIX);
        let cache = Cache::builder(&folder.client, root).direct_children().names_only().filter(is_item);
        let cache = cache.start().await?;
        Ok(Self { wakes: cache.snapshots(), seen: Snapshot::default(), cache })
    }

    /// The names that came or went, and whether each went.
    fn advance(&mut self) -> Vec<(String, bool)> {
        let older = std::mem::replace(&mut self.seen, self.cache.snapshot());
        let changes = self.seen.changes_since(&older).into_iter();
        let below_root = changes.filter(|event| event.path() != Some(self.cache.root()));
        let named = below_root.filter_map(|event| match event {
            CacheEvent::Created(node) | CacheEvent::Changed { new: node, .. } => {
                Some((node.name().to_owned(), false))
            }
            CacheEvent::Deleted(node) => Some((node.name().to_owned(), true)),
            _ => None,
        });
        named.collect()
    }

    /// Fails once the cache has stopped.
    async fn changed(&mut self) -> Result<()> {
        match self.wakes.next().await {
            Some(_) => Ok(()),
            None => self.cache.wait_until(|_| false).await.map(drop),
        }
    }
}

/// An item's due time and name, by which items are ordered.
pub(super) type Key = (u64, String);

fn is_due((due, _): &Key) -> bool {
    *due == 0 || *due <= format::now()
}

pub(super) struct Backlog {
    folder: Arc<Layout>,
    items: Directory,
    locks: Directory,
    notices: mpsc::UnboundedReceiver<Notice>,
    free: BTreeSet<Key>,
    /// Items that were tried, and when to look at them again. A lock that comes and goes between two reads of the
    /// cache causes no event.
    resting: VecDeque<(Instant, String)>,
    /// Items that are known to be gone, though the cache still has them.
    gone: HashSet<String>,
    undecodable: BTreeMap<String, Error>,
}

impl Backlog {
    pub(super) async fn start(folder: Arc<Layout>, notices: mpsc::UnboundedReceiver<Notice>) -> Result<Self> {
        let (items, locks) =
            try_join(Directory::start(&folder, &folder.items), Directory::start(&folder, &folder.locks))
                .await?;
        let (free, resting, gone, undecodable) = Default::default();
        Ok(Self { folder, items, locks, notices, free, resting, gone, undecodable })
    }

    pub(super) async fn sync(&mut self) -> Result<()> {
        try_join(self.items.cache.sync(), self.locks.cache.sync()).await?;
        // The caches now know what came of each earlier try.
        let now = Instant::now();
        self.resting.iter_mut().for_each(|(until, _)| *until = now);
        Ok(())
    }

    pub(super) fn has_due_item(&self) -> bool {
        self.free.first().is_some_and(is_due)
    }

    /// The start of one of the first `batches` batches, among the items that are due and have the best priority.
    pub(super) fn draw(&self, batches: usize, batch_size: usize, random: u64) -> Option<Key> {
        let priority = |key| (self.folder.order == Order::Priority).then(|| format::without_counter(key));
        let best = priority(&self.free.first()?.1);
        let starts = self.free.iter().step_by(batch_size).take(batches);
        let starts: Vec<_> = starts.take_while(|key| is_due(key) && priority(&key.1) == best).collect();
        let drawn = random.checked_rem(u64::try_from(starts.len()).ok()?)?;
        starts.get(usize::try_from(drawn).ok()?).map(|key| (*key).clone())
    }

    /// The first item, from `start` on, that is due and seems free. Unless it is locked or gone by then, it is
    /// offered again shortly.
    pub(super) fn pop(&mut self, start: Option<&Key>) -> Option<(String, i64)> {
        let start = start.map_or(Bound::Unbounded, Bound::Included);
        let key = self.free.range((start, Bound::Unbounded)).next().filter(|key| is_due(key))?.clone();
        let (_, name) = self.free.take(&key)?;
        self.resting.push_back((Instant::now() + REST, name.clone()));
        self.created_at(&name).map(|czxid| (name, czxid))
    }

    pub(super) fn set_aside(&mut self, name: &str, error: Error) {
        tracing::warn!(%error, "a queue keeps an item that this consumer cannot read");
        self.undecodable.insert(name.to_owned(), error);
    }

    pub(super) fn undecodable(&self) -> Vec<Error> {
        let snapshot = self.items.cache.snapshot();
        let kept =
            self.undecodable.iter().filter(|(name, _)| snapshot.get(self.folder.item_path(name)).is_some());
        kept.map(|(_, error)| error).chain(snapshot.unreadable().map(|(_, error)| error)).cloned().collect()
    }

    /// Takes in what has happened since the last time.
    pub(super) fn update(&mut self) {
        let (items, locks) = (self.items.advance(), self.locks.advance());
        for (name, went) in items {
            if went {
                self.gone.remove(&name);
            }
            // Somebody may have repaired it.
            self.undecodable.remove(&name);
            self.review(name, false);
        }
        for (name, _) in locks {
            self.review(name, false);
        }
        let now = Instant::now();
        while self.resting.front().is_some_and(|(until, _)| *until <= now) {
            if let Some((_, name)) = self.resting.pop_front() {
                self.review(name, false);
            }
        }
        while let Ok(notice) = self.notices.try_recv() {
            self.note(notice);
        }
    }

    /// Waits until an [`update`](Self::update) may free an item. Dropping the future loses nothing.
    pub(super) async fn changed(&mut self) -> Result<()> {
        let until_due = |(due, _): &Key| Duration::from_millis(due.saturating_sub(format::now()));
        let due = self.free.first().map(|first| Instant::now() + until_due(first).min(LONGEST_SLEEP));
        let wake = due.into_iter().chain(self.resting.front().map(|(until, _)| *until)).min();
        let timer = OptionFuture::from(wake.map(sleep_until));
        tokio::select! {
            biased;
            changed = self.items.changed() => changed?,
            changed = self.locks.changed() => changed?,
            Some(notice) = self.notices.recv() => self.note(notice),
            Some(()) = timer => {}
        }
        Ok(())
    }

    fn note(&mut self, notice: Notice) {
        match notice {
            // The cache may still show our lock, and the item must keep its place.
            Notice::Unlocked(name) => self.review(name, true),
            Notice::Gone { name, czxid } if self.created_at(&name) == Some(czxid) => {
                self.gone.insert(name.clone());
                self.review(name, false);
            }
            Notice::Gone { .. } => {}
        }
    }

    fn created_at(&self, name: &str) -> Option<i64> {
        self.items.seen.get(self.folder.item_path(name)).map(|node| node.stat.czxid)
    }

    fn review(&mut self, name: String, is_unlocked: bool) {
        let is_free = self.created_at(&name).is_some()
            && !self.gone.contains(&name)
            && !self.undecodable.contains_key(&name)
            && (is_unlocked || self.locks.seen.get(self.folder.lock_path(&name)).is_none());
        let key = (if self.folder.order == Order::DueTime { format::due(&name) } else { 0 }, name);
        if is_free {
            self.free.insert(key);
        } else {
            self.free.remove(&key);
        }
    }
}
