//! A directory of contenders, and what one client's contenders share about it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::mpsc;
use zk_client::{Client, RecipeExt, Result, SessionId, path};

use super::forecast::{Forecast, Missing};
use super::watcher::{Message, QueueWatcher};

/// The length of `_c_<uuid>-`, which tells our nodes apart even before they have a counter.
const PROTECTION_LENGTH: usize = 40;

/// Forgetting a node that was given up only means waiting for its delete.
const REMEMBERED_DEPARTURES: usize = 256;

type Protection = [u8; PROTECTION_LENGTH];

/// Equal for handles of one client on one directory, while either lives.
pub(crate) type DirectoryId = (usize, Arc<str>);

#[derive(Debug)]
pub(crate) struct Directory {
    pub(crate) client: Client,
    pub(crate) path: String,
    pub(crate) server_path: Arc<str>,
    pub(super) table: Arc<Table>,
    /// Whether this handle's last contender was the directory's first.
    was_new: Mutex<Option<bool>>,
}

/// One for each client.
#[derive(Debug, Default)]
pub(super) struct Table {
    sites: Mutex<HashMap<Arc<str>, Weak<Site>>>,
    departed: Mutex<(HashSet<Protection>, VecDeque<Protection>)>,
    forecast: Mutex<Forecast>,
}

/// Exists while the client has a contender in the directory; each of them holds it.
#[derive(Debug)]
pub(super) struct Site {
    table: Arc<Table>,
    server_path: Arc<str>,
    watcher: Mutex<Option<(Incarnation, mpsc::WeakUnboundedSender<Message>)>>,
}

/// Counters compare only within one life of a directory, and nodes last only as long as their session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Incarnation {
    pub(super) session: SessionId,
    pub(super) directory_czxid: i64,
}

impl Directory {
    pub(crate) fn new(client: &Client, path: &str) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            server_path: client.server_path(path)?.into(),
            client: client.clone(),
            path: path.to_owned(),
            table: client.extension(),
            was_new: Mutex::default(),
        }))
    }

    pub(crate) fn child(&self, name: &str) -> String {
        path::child(&self.path, name)
    }

    pub(crate) fn identity(&self) -> DirectoryId {
        (Arc::as_ptr(&self.table).addr(), self.server_path.clone())
    }

    /// How many contenders this client has here.
    pub(crate) fn local_contenders(&self) -> usize {
        self.table.sites.lock().get(&self.server_path).map_or(0, Weak::strong_count)
    }

    /// Whether this is a node that this client has given up, and whose delete may still be on its way.
    pub(crate) fn has_departed(&self, name: &str) -> bool {
        self.table.has_departed(name)
    }

    pub(super) fn likely_missing(&self) -> Missing {
        let was_new = *self.was_new.lock();
        // Another contender of this client is there, or is ahead of this one with its own creates.
        match self.local_contenders() {
            0 => self.table.forecast.lock().guess(&self.server_path, was_new),
            _ => Missing::NOTHING,
        }
    }

    pub(super) fn note_entry(&self, is_new: bool) {
        let is_first_use = self.was_new.lock().replace(is_new).is_none();
        self.table.forecast.lock().note(&self.server_path, is_new, is_first_use);
    }

    pub(super) fn site(&self) -> Arc<Site> {
        let mut sites = self.table.sites.lock();
        let known = sites.entry(self.server_path.clone()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let (table, server_path) = (self.table.clone(), self.server_path.clone());
            let site = Arc::new(Site { table, server_path, watcher: Mutex::default() });
            *known = Arc::downgrade(&site);
            site
        })
    }
}

fn protection(name: &str) -> Option<&Protection> {
    name.as_bytes().first_chunk()
}

impl Table {
    pub(super) fn has_departed(&self, name: &str) -> bool {
        protection(name).is_some_and(|protection| self.departed.lock().0.contains(protection))
    }

    pub(super) fn note_departure(&self, name: &str) {
        let Some(protection) = protection(name) else { return };
        let (known, by_age) = &mut *self.departed.lock();
        if by_age.len() == REMEMBERED_DEPARTURES
            && let Some(oldest) = by_age.pop_front()
        {
            known.remove(&oldest);
        }
        known.insert(*protection);
        by_age.push_back(*protection);
    }
}

impl Site {
    /// The inbox of the watcher for this incarnation, which is started if there is none. An earlier watcher
    /// carries on by itself until its contenders have left.
    pub(super) fn watcher(&self, directory: &Directory, of: Incarnation) -> mpsc::UnboundedSender<Message> {
        let mut current = self.watcher.lock();
        let running =
            current.as_ref().filter(|(known, _)| *known == of).and_then(|(_, inbox)| inbox.upgrade());
        running.filter(|inbox| !inbox.is_closed()).unwrap_or_else(|| {
            let inbox = QueueWatcher::spawn(directory, of.session);
            *current = Some((of, inbox.downgrade()));
            inbox
        })
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let mut sites = self.table.sites.lock();
        if sites.get(&self.server_path).is_some_and(|known| known.strong_count() == 0) {
            sites.remove(&self.server_path);
        }
    }
}
