//! Re-entry, through a token that stands where Java has a thread.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use zk_client::ErrorKind;

use super::acquire::{self, Hold, Part, WaitMode, read_beside};
use super::queue::{Directory, DirectoryId, Role};
use crate::Result;
use crate::steps::failure;

/// What an owner holds in one directory.
#[derive(Debug, Default)]
struct Holds {
    exclusive: Weak<Hold>,
    read: Weak<Hold>,
}

impl Holds {
    fn slot(&mut self, part: &Part) -> &mut Weak<Hold> {
        if part.is_exclusive() { &mut self.exclusive } else { &mut self.read }
    }

    fn is_empty(&self) -> bool {
        self.exclusive.strong_count() + self.read.strong_count() == 0
    }
}

#[derive(Debug, Default)]
struct Entry {
    holds: Mutex<Holds>,
    /// Locked while a node is taken, so that an owner's calls share it and never queue behind each other.
    taking: tokio::sync::Mutex<()>,
}

impl Entry {
    /// What re-entry gives, if the owner has this part already.
    fn held(&self, part: &Part) -> Option<Result<Arc<Hold>>> {
        let hold = self.holds.lock().slot(part).upgrade()?;
        Some(hold.grant.check().map(|()| hold))
    }

    fn note(&self, hold: &Arc<Hold>) {
        *self.holds.lock().slot(&hold.part) = Arc::downgrade(hold);
    }
}

/// The identity under which locks are re-entered; see [`Lock::acquire_as`](crate::Lock::acquire_as).
///
/// Clones are the same owner, and all who have one are inside its locks together. It holds no lock by itself.
#[derive(Clone, Default)]
pub struct Owner(Arc<Mutex<HashMap<DirectoryId, Arc<Entry>>>>);

impl Owner {
    /// An owner that holds nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn holding(hold: &Arc<Hold>) -> Self {
        let owner = Self::new();
        if matches!(hold.part, Part::Place(_)) && hold.grant.rest.is_empty() {
            owner.entry(hold.part.home()).note(hold);
        }
        owner
    }

    fn entry(&self, directory: &Directory) -> Arc<Entry> {
        let mut entries = self.0.lock();
        if entries.len() == entries.capacity() {
            entries
                .retain(|_, entry| Arc::get_mut(entry).is_none_or(|entry| !entry.holds.get_mut().is_empty()));
            let kept = entries.len();
            entries.reserve(kept);
        }
        entries.entry(directory.identity()).or_default().clone()
    }

    pub(super) async fn acquire(
        &self,
        home: &Directory,
        parts: &[Part],
        mode: WaitMode,
    ) -> Result<Option<Arc<Hold>>> {
        let refuse =
            |why: &str| Err(failure("acquire", &home.path, ErrorKind::InvalidArgument(why.into())).into());
        let [part @ Part::Place(place)] = parts else {
            return refuse("semaphores and multi-locks are not re-entrant, so they take no owner");
        };
        let entry = self.entry(home);
        if let Some(held) = entry.held(part) {
            return held.map(Some);
        }
        let _taking = match entry.taking.try_lock() {
            Ok(taking) => taking,
            Err(_) if mode == WaitMode::Wait => entry.taking.lock().await,
            Err(_) => return Ok(None),
        };
        if let Some(held) = entry.held(part) {
            return held.map(Some);
        }
        let exclusive = entry.holds.lock().exclusive.upgrade();
        let hold = match exclusive {
            Some(write) if matches!(&write.part, Part::Place(held) if held.role == Role::Writer) => {
                Some(read_beside(&write, place).await?)
            }
            Some(_) => return refuse("the owner holds a mutex at this path, and would wait for itself"),
            None if entry.holds.lock().read.strong_count() > 0 => {
                return refuse("a read lock cannot be upgraded; release it, and then take the write lock");
            }
            None => acquire::acquire(home, parts, mode).await?,
        };
        Ok(hold.map(Arc::new).inspect(|hold| entry.note(hold)))
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").finish_non_exhaustive()
    }
}
