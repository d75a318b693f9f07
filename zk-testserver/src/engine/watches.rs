//! One member's watches: a table for data and one for children, each by path and connection.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use zk_proto::{AddWatchMode, ErrorCode, EventType, WatcherType, path};

use super::ConnId;
use crate::config::Version;

/// What a watch reports, and for how long.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WatchKind {
    /// One event about a node's data or existence.
    Data,
    /// One event about a node's list of children.
    Children,
    /// Every event about a node and its list of children.
    Persistent,
    /// Every event about a node and its descendants.
    Recursive,
}

impl From<AddWatchMode> for WatchKind {
    fn from(mode: AddWatchMode) -> Self {
        match mode {
            AddWatchMode::Persistent => Self::Persistent,
            AddWatchMode::PersistentRecursive => Self::Recursive,
        }
    }
}

/// A set of the three bits below.
type Modes = u8;
const ONE_SHOT: Modes = 1;
const PERSISTENT: Modes = 2;
const RECURSIVE: Modes = 4;
const ANY: Modes = ONE_SHOT | PERSISTENT | RECURSIVE;

#[derive(Default)]
struct Table {
    by_path: HashMap<Arc<str>, BTreeMap<ConnId, Modes>>,
    by_connection: BTreeMap<ConnId, BTreeSet<Arc<str>>>,
    /// While there are none, an event need not look at its ancestors.
    recursive: usize,
}

impl Table {
    fn modes(&self, path: &str, conn: ConnId) -> Modes {
        self.by_path.get(path).and_then(|watchers| watchers.get(&conn)).copied().unwrap_or(0)
    }

    /// Clears some modes and sets others. Returns whether any of those to clear was set.
    fn update(&mut self, path: &str, conn: ConnId, clear: Modes, set: Modes) -> bool {
        let old = self.modes(path, conn);
        let new = old & !clear | set;
        self.recursive =
            self.recursive + usize::from(new & RECURSIVE != 0) - usize::from(old & RECURSIVE != 0);
        if new == 0 {
            self.forget(path, conn);
        } else if new != old {
            let path = self.by_path.get_key_value(path).map_or_else(|| path.into(), |(key, _)| key.clone());
            self.by_connection.entry(conn).or_default().insert(path.clone());
            self.by_path.entry(path).or_default().insert(conn, new);
        }
        old & clear != 0
    }

    fn forget(&mut self, path: &str, conn: ConnId) {
        if let Some(watchers) = self.by_path.get_mut(path) {
            watchers.remove(&conn);
            if watchers.is_empty() {
                self.by_path.remove(path);
            }
        }
        if let Some(paths) = self.by_connection.get_mut(&conn) {
            paths.remove(path);
        }
    }

    fn watchers(&self, path: &str, modes: Modes) -> impl Iterator<Item = ConnId> + use<'_> {
        let all = self.by_path.get(path).into_iter().flatten();
        all.filter(move |(_, set)| **set & modes != 0).map(|(conn, _)| *conn)
    }

    /// Adds those who hear of this event to `audience`, and uses up their one-shot watches.
    fn trigger(&mut self, kind: EventType, path: &str, audience: &mut Vec<ConnId>) {
        let first = audience.len();
        audience.extend(self.watchers(path, ONE_SHOT | PERSISTENT));
        for conn in &audience[first..] {
            self.update(path, *conn, ONE_SHOT, 0);
        }
        if self.recursive > 0 && kind != EventType::NodeChildrenChanged {
            for watched in std::iter::once(path).chain(path::ancestors(path)) {
                audience.extend(self.watchers(watched, RECURSIVE));
            }
        }
    }

    fn entries(&self) -> impl Iterator<Item = (ConnId, &Arc<str>)> {
        self.by_connection.iter().flat_map(|(conn, paths)| paths.iter().map(|path| (*conn, path)))
    }
}

pub(crate) struct Watches {
    data: Table,
    children: Table,
    /// Before 3.9 a new mode replaces the old one.
    single_mode: bool,
}

impl Watches {
    pub(crate) fn new(version: Version) -> Self {
        Self { data: Table::default(), children: Table::default(), single_mode: version < Version::V3_9 }
    }

    pub(crate) fn add(&mut self, path: &str, conn: ConnId, kind: WatchKind) {
        let (data, children) = match kind {
            WatchKind::Data => (ONE_SHOT, 0),
            WatchKind::Children => (0, ONE_SHOT),
            WatchKind::Persistent => (PERSISTENT, PERSISTENT),
            WatchKind::Recursive => (RECURSIVE, if self.single_mode { RECURSIVE } else { 0 }),
        };
        for (table, mode) in [(&mut self.data, data), (&mut self.children, children)] {
            if mode != 0 {
                table.update(path, conn, if self.single_mode { ANY } else { 0 }, mode);
            }
        }
    }

    /// The modes that a request names, in the data table and in the child table.
    fn named_by(&self, kind: WatcherType) -> Result<(Modes, Modes), ErrorCode> {
        let plain = if self.single_mode { ANY } else { ONE_SHOT };
        match kind {
            WatcherType::Data => Ok((plain, 0)),
            WatcherType::Children => Ok((0, plain)),
            WatcherType::Any => Ok((ANY, ANY)),
            _ if self.single_mode => Err(ErrorCode::MarshallingError),
            WatcherType::Persistent => Ok((PERSISTENT, PERSISTENT)),
            WatcherType::PersistentRecursive => Ok((RECURSIVE, 0)),
        }
    }

    pub(crate) fn check(&self, path: &str, conn: ConnId, kind: WatcherType) -> Result<(), ErrorCode> {
        let (data, children) = self.named_by(kind)?;
        // 3.8.0 takes any connection's watch for the asker's own.
        let has = |table: &Table, modes| match self.single_mode {
            true => table.watchers(path, modes).next().is_some(),
            false => table.modes(path, conn) & modes != 0,
        };
        found(has(&self.data, data) || has(&self.children, children))
    }

    pub(crate) fn remove(&mut self, path: &str, conn: ConnId, kind: WatcherType) -> Result<(), ErrorCode> {
        let (data, children) = self.named_by(kind)?;
        found(self.data.update(path, conn, data, 0) | self.children.update(path, conn, children, 0))
    }

    pub(crate) fn remove_connection(&mut self, conn: ConnId) {
        for table in [&mut self.data, &mut self.children] {
            for path in table.by_connection.remove(&conn).unwrap_or_default() {
                table.update(&path, conn, ANY, 0);
            }
        }
    }

    /// The connections that hear of this event, each once.
    pub(crate) fn trigger(&mut self, kind: EventType, path: &str) -> Vec<ConnId> {
        let mut audience = Vec::new();
        if kind != EventType::NodeChildrenChanged {
            self.data.trigger(kind, path, &mut audience);
        }
        if matches!(kind, EventType::NodeChildrenChanged | EventType::NodeDeleted) {
            self.children.trigger(kind, path, &mut audience);
        }
        audience.sort_unstable();
        audience.dedup();
        audience
    }

    /// As Apache ZooKeeper counts them: a watch that is in both tables counts twice.
    pub(crate) fn count(&self) -> usize {
        self.data.entries().count() + self.children.entries().count()
    }

    /// The answer to `wchs`, which covers only the data table.
    pub(crate) fn summary(&self) -> String {
        let connections = self.data.by_connection.len();
        let paths = self.data.by_path.len();
        format!(
            "{connections} connections watching {paths} paths\nTotal watches:{}\n",
            self.data.entries().count()
        )
    }

    pub(crate) fn list(&self) -> BTreeSet<(ConnId, Arc<str>, WatchKind)> {
        let mut all = BTreeSet::new();
        for (table, one_shot) in [(&self.data, WatchKind::Data), (&self.children, WatchKind::Children)] {
            let kinds = [
                (ONE_SHOT, one_shot),
                (PERSISTENT, WatchKind::Persistent),
                (RECURSIVE, WatchKind::Recursive),
            ];
            for (conn, path) in table.entries() {
                let set = kinds.iter().filter(|(mode, _)| table.modes(path, conn) & mode != 0);
                all.extend(set.map(|(_, kind)| (conn, path.clone(), *kind)));
            }
        }
        all
    }
}

fn found(found: bool) -> Result<(), ErrorCode> {
    if found { Ok(()) } else { Err(ErrorCode::NoWatcher) }
}
