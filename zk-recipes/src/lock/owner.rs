//! Re-entry, through a token that stands where Java has a thread.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use zk_client::ErrorKind;

use super::attempt::{self, Part, Patience};
use super::guard::Hold;
use super::queue::{Directory, DirectoryId, Role};
use super::read_write::read_beside;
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

/// Locked for the length of an acquire, so that an owner's calls share one node and never queue behind each other.
type Entry = Arc<tokio::sync::Mutex<Holds>>;

/// The identity under which locks are re-entered; see [`Lock::acquire_as`](crate::Lock::acquire_as).
///
/// Clones are the same owner, and all who have one are inside its locks together. It holds no lock by itself.
#[derive(Clone, Default)]
pub struct Owner(Arc<Mutex<HashMap<DirectoryId, Entry>>>);

impl Owner {
    /// An owner that holds nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn holding(hold: &Arc<Hold>) -> Self {
        let (owner, mut holds) = (Self::new(), Holds::default());
        if matches!(hold.part, Part::Place(_)) && hold.grant.rest.is_empty() {
            *holds.slot(&hold.part) = Arc::downgrade(hold);
            owner.0.lock().insert(hold.part.home().identity(), Arc::new(holds.into()));
        }
        owner
    }

    fn entry(&self, directory: &Directory) -> Entry {
        let mut entries = self.0.lock();
        if entries.len() == entries.capacity() {
            entries.retain(|_, entry| Arc::get_mut(entry).is_none_or(|holds| !holds.get_mut().is_empty()));
            let kept = entries.len();
            entries.reserve(kept);
        }
        entries.entry(directory.identity()).or_default().clone()
    }

    pub(super) async fn acquire(
        &self,
        home: &Directory,
        parts: &[Part],
        patience: Patience,
    ) -> Result<Option<Arc<Hold>>> {
        let refuse =
            |why: &str| Err(failure("acquire", &home.path, ErrorKind::InvalidArgument(why.into())).into());
        let [part @ Part::Place(place)] = parts else {
            return refuse("semaphores and multi-locks are not re-entrant, so they take no owner");
        };
        let entry = self.entry(home);
        let mut holds = match entry.try_lock() {
            Ok(holds) => holds,
            Err(_) if patience == Patience::Wait => entry.lock().await,
            Err(_) => return Ok(None),
        };
        if let Some(hold) = holds.slot(part).upgrade() {
            return hold.grant.check().map(|()| Some(hold));
        }
        let hold = match holds.exclusive.upgrade() {
            Some(write) if matches!(&write.part, Part::Place(held) if held.role == Role::Writer) => {
                Some(read_beside(&write, place).await?)
            }
            Some(_) => return refuse("the owner holds a mutex at this path, and would wait for itself"),
            None if holds.read.strong_count() > 0 => {
                return refuse("a read lock cannot be upgraded; release it, and then take the write lock");
            }
            None => attempt::acquire(home, parts, patience).await?,
        };
        Ok(hold.map(Arc::new).inspect(|hold| *holds.slot(part) = Arc::downgrade(hold)))
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").finish_non_exhaustive()
    }
}
