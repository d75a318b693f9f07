//! Re-entry, through a token that takes the place of Java's thread.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use zk_client::ErrorKind;

use super::acquire::{self, Grant, Hold, Part, Place, WaitMode, read_beside};
use super::queue::{Directory, DirectoryId, Role};
use crate::error::Result;
use crate::steps::failure;
use crate::telemetry::LockKind;

/// What a guard is made of.
pub(super) struct Acquired {
    /// The nodes, which other guards of the same owner may share.
    pub(super) hold: Arc<Hold>,
    /// The lock as the handle that was called sees it.
    pub(super) grant: Arc<Grant>,
}

impl Acquired {
    pub(super) fn new(hold: Hold) -> Self {
        Self { grant: hold.grant.clone(), hold: Arc::new(hold) }
    }
}

/// What an owner holds in one directory.
#[derive(Debug, Default)]
struct Holds {
    exclusive: Weak<Hold>,
    read: Weak<Hold>,
}

impl Holds {
    fn slot(&mut self, role: Role) -> &mut Weak<Hold> {
        if role.is_exclusive() { &mut self.exclusive } else { &mut self.read }
    }

    fn is_empty(&self) -> bool {
        self.exclusive.strong_count() + self.read.strong_count() == 0
    }
}

#[derive(Debug, Default)]
struct Entry {
    holds: Mutex<Holds>,
    /// Locked while a node is taken, so that an owner's calls share that node and never queue behind each other.
    taking: tokio::sync::Mutex<()>,
}

impl Entry {
    /// Re-enters the lock at `place`, if the owner has it. Fails if it has been lost.
    fn reenter(&self, place: &Place) -> Result<Option<Acquired>> {
        let Some(hold) = self.holds.lock().slot(place.role).upgrade() else { return Ok(None) };
        let Some(grant) = hold.grant_through(place) else { return Ok(None) };
        grant.check()?;
        Ok(Some(Acquired { hold, grant }))
    }

    fn record(&self, role: Role, hold: &Arc<Hold>) {
        *self.holds.lock().slot(role) = Arc::downgrade(hold);
    }
}

/// The identity under which locks are re-entered; see [`Lock::acquire_as`](crate::Lock::acquire_as).
///
/// Async code has no thread to own a lock, so this token takes its place. Clones are the same owner, and all who
/// have one are inside its locks together. It holds no lock by itself.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// use zk_recipes::{InterProcessMutex, Owner};
///
/// let mutex = InterProcessMutex::new(&client, "/locks/invoice-42")?;
/// let owner = Owner::new();
/// let outer = mutex.acquire_as(&owner).await?;
/// let inner = mutex.acquire_as(&owner).await?;
/// outer.release().await?;
/// assert!(inner.is_held()); // The lock goes with the owner's last guard.
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Owner(Arc<Mutex<HashMap<DirectoryId, Arc<Entry>>>>);

impl Owner {
    /// Returns an owner that holds nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns a new owner of every re-entrant lock in `hold`.
    pub(super) fn holding(hold: &Arc<Hold>) -> Self {
        let owner = Self::new();
        for held in &hold.parts {
            if let Part::Place(place) = &held.part {
                owner.entry(&place.directory).record(place.role, hold);
            }
        }
        owner
    }

    fn entry(&self, directory: &Directory) -> Arc<Entry> {
        let mut entries = self.0.lock();
        // Unused entries are dropped when the map would have to grow, which keeps the cost per call constant.
        if entries.len() == entries.capacity() {
            entries
                .retain(|_, entry| Arc::get_mut(entry).is_none_or(|entry| !entry.holds.get_mut().is_empty()));
            let kept = entries.len();
            entries.reserve(kept);
        }
        entries.entry(directory.id()).or_default().clone()
    }

    pub(super) async fn acquire(
        &self,
        home: &Directory,
        parts: &[Part],
        mode: WaitMode,
        kind: LockKind,
    ) -> Result<Option<Acquired>> {
        let refuse =
            |why: &str| Err(failure("acquire", &home.path, ErrorKind::InvalidArgument(why.into())).into());
        let [Part::Place(place)] = parts else {
            return refuse("semaphores and multi-locks are not re-entrant, so they take no owner");
        };
        let entry = self.entry(home);
        if let Some(reentered) = entry.reenter(place)? {
            return Ok(Some(reentered));
        }
        let _taking = match entry.taking.try_lock() {
            Ok(taking) => taking,
            Err(_) if mode == WaitMode::Wait => entry.taking.lock().await,
            Err(_) => return Ok(None),
        };
        if let Some(reentered) = entry.reenter(place)? {
            return Ok(Some(reentered));
        }

        let exclusive = entry.holds.lock().exclusive.upgrade();
        let hold = match exclusive {
            Some(write) if is_writer(&write, home) => Some(read_beside(&write, place).await?),
            Some(_) => return refuse("the owner holds a mutex at this path, and would wait for itself"),
            None if entry.holds.lock().read.strong_count() > 0 => {
                return refuse("a read lock cannot be upgraded; release it, and then take the write lock");
            }
            None => acquire::acquire(home, parts, mode, kind).await?,
        };
        let Some(acquired) = hold.map(Acquired::new) else { return Ok(None) };
        entry.record(place.role, &acquired.hold);
        Ok(Some(acquired))
    }
}

fn is_writer(hold: &Hold, directory: &Directory) -> bool {
    hold.part_in(directory)
        .is_some_and(|held| matches!(&held.part, Part::Place(place) if place.role == Role::Writer))
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").finish_non_exhaustive()
    }
}
