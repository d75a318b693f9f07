//! Every watch of a client, by path.
//!
//! Before 3.9 a server keeps one mode per path and connection, and the last one set wins. So only the strongest
//! mode goes to the server, weaker subscribers are served from it, and it is removed with the last subscriber.

use std::collections::{BTreeMap, VecDeque};

use zk_proto::{AddWatchMode, ErrorCode, EventType, Request, SetWatches, WatcherEvent, WatcherType, path};

use super::WatchEvent;
use super::mailbox::{Mailbox, Subscription, Unsubscribe};

/// How many bytes of paths one `setWatches` holds.
const RESTORE_BATCH: usize = 128 << 10;

/// The bytes of a `setWatches2` that are not paths.
const RESTORE_OVERHEAD: usize = 36;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Data,
    /// On a node that does not exist.
    Exist,
    Children,
    Lasting(AddWatchMode),
}

const PERSISTENT: Kind = Kind::Lasting(AddWatchMode::Persistent);
const RECURSIVE: Kind = Kind::Lasting(AddWatchMode::PersistentRecursive);

/// A watch that is on its way to the server.
#[derive(Debug)]
pub(crate) struct Interest {
    path: String,
    kind: Kind,
    /// The request is an `exists`, which watches a missing node too.
    or_missing: bool,
    /// What the request sets on the server; `None` where a lasting watch covers it.
    sets: Option<Kind>,
}

#[derive(Debug, Default)]
struct Entry {
    subscribers: BTreeMap<u64, (Kind, Mailbox)>,
    /// Unanswered requests that will add a subscriber.
    pending: usize,
    /// Those of them that set a lasting watch, and those that set none because a lasting one covers them.
    pending_lasting: usize,
    pending_covered: usize,
    /// The lasting mode on the server once all that was sent has run.
    requested: Option<AddWatchMode>,
    /// The lasting mode on the server, as of the frame being read.
    lasting: Option<AddWatchMode>,
    data_armed: bool,
    children_armed: bool,
}

impl Entry {
    fn has(&self, wanted: Kind) -> bool {
        self.subscribers.values().any(|(kind, _)| *kind == wanted)
    }

    fn is_recursive(&self) -> bool {
        self.lasting == Some(AddWatchMode::PersistentRecursive)
    }

    fn announce(&mut self, event: &WatchEvent) {
        self.tell(event, |kind| matches!(kind, Kind::Lasting(_)));
    }

    /// Gives the event to the kinds that `hears` picks; one-shot subscribers leave with it.
    fn tell(&mut self, event: &WatchEvent, hears: impl Fn(Kind) -> bool) {
        self.subscribers.retain(|_, (kind, mailbox)| {
            if hears(*kind) {
                mailbox.deliver(event.clone());
            }
            !hears(*kind) || matches!(kind, Kind::Lasting(_))
        });
    }
}

#[derive(Debug, Default)]
pub(crate) struct Registry {
    entries: BTreeMap<String, Entry>,
    next_id: u64,
    /// Requests of the registry's own. They go out before any caller's, which orders them against new watches.
    pub(crate) internal_requests: VecDeque<Request>,
}

impl Registry {
    /// Notes the watch that `request` asks for, and changes the request so that it weakens no other watch.
    pub(crate) fn on_send(&mut self, request: &mut Request) -> Option<Interest> {
        let or_missing = matches!(request, Request::Exists { .. });
        let (path, kind, flag) = match request {
            Request::Exists { path, watch: flag @ true } | Request::GetData { path, watch: flag @ true } => {
                (path, Kind::Data, flag)
            }
            Request::GetChildren { path, watch: flag @ true }
            | Request::GetChildren2 { path, watch: flag @ true } => (path, Kind::Children, flag),
            Request::AddWatch { path, mode } => {
                let (entry, kind) = (self.entries.entry(path.clone()).or_default(), Kind::Lasting(*mode));
                entry.pending += 1;
                entry.pending_lasting += 1;
                *mode = entry.requested.map_or(*mode, |requested| requested.max(*mode));
                entry.requested = Some(*mode);
                return Some(Interest {
                    path: path.clone(),
                    kind,
                    or_missing,
                    sets: Some(Kind::Lasting(*mode)),
                });
            }
            _ => return None,
        };
        let entry = self.entries.entry(path.clone()).or_default();
        entry.pending += 1;
        // A recursive watch lives in the server's data table, so a child watch can stand beside it.
        *flag = entry
            .requested
            .is_none_or(|mode| kind == Kind::Children && mode == AddWatchMode::PersistentRecursive);
        entry.pending_covered += usize::from(!*flag);
        Some(Interest { path: path.clone(), kind, or_missing, sets: flag.then_some(kind) })
    }

    /// Whether others were sent relying on this watch, so that its refusal would leave them deaf.
    pub(crate) fn is_relied_on(&self, interest: &Interest) -> bool {
        matches!(interest.kind, Kind::Lasting(_))
            && self.entries.get(&interest.path).is_some_and(|entry| entry.pending_covered > 0)
    }

    /// Adds the subscriber, if the reply means that the server set the watch.
    pub(crate) fn on_reply(
        &mut self,
        unsubscribe: &Unsubscribe,
        interest: Interest,
        error: Option<ErrorCode>,
        zxid: i64,
    ) -> Option<Subscription> {
        let Interest { path, kind, or_missing, sets } = interest;
        let entry = self.entries.get_mut(&path)?;
        entry.pending = entry.pending.saturating_sub(1);
        match sets {
            Some(Kind::Lasting(_)) => entry.pending_lasting = entry.pending_lasting.saturating_sub(1),
            None => entry.pending_covered = entry.pending_covered.saturating_sub(1),
            Some(_) => {}
        }
        let kind = match error {
            None => kind,
            Some(ErrorCode::NoNode) if or_missing => Kind::Exist,
            Some(_) => {
                if matches!(kind, Kind::Lasting(_)) && entry.pending_lasting == 0 {
                    entry.requested = entry.lasting;
                }
                self.tidy(&path);
                return None;
            }
        };
        match sets {
            Some(Kind::Lasting(mode)) => entry.lasting = Some(mode),
            Some(Kind::Children) => entry.children_armed = true,
            Some(_) => entry.data_armed = true,
            None => {}
        }
        if sets == Some(RECURSIVE) && entry.has(Kind::Children) {
            self.internal_requests.push_back(rearm_children(&path, zxid));
        }
        self.next_id += 1;
        let mailbox = Mailbox::default();
        let subscription = mailbox.subscription(unsubscribe.clone(), path, self.next_id);
        entry.subscribers.insert(self.next_id, (kind, mailbox));
        Some(subscription)
    }

    pub(crate) fn unsubscribe(&mut self, path: &str, id: u64) {
        if let Some(entry) = self.entries.get_mut(path) {
            entry.subscribers.remove(&id);
            self.tidy(path);
        }
    }

    /// Forgets a path that nobody watches, and has the server do the same.
    fn tidy(&mut self, path: &str) {
        if self.entries.get(path).is_some_and(|entry| entry.subscribers.is_empty() && entry.pending == 0)
            && let Some((path, entry)) = self.entries.remove_entry(path)
            && (entry.lasting.is_some() || entry.data_armed || entry.children_armed)
        {
            self.internal_requests.push_back(Request::RemoveWatches { path, kind: WatcherType::Any });
        }
    }

    pub(crate) fn on_event(&mut self, WatcherEvent { kind: change, path, .. }: WatcherEvent) {
        let event = match change {
            EventType::None => return,
            EventType::NodeChildrenChanged => return self.on_children_changed(path),
            EventType::NodeCreated => WatchEvent::Created(path),
            EventType::NodeDeleted => WatchEvent::Deleted(path),
            EventType::NodeDataChanged => WatchEvent::DataChanged(path),
        };
        let path = event.path().unwrap_or_default();
        let deleted = change == EventType::NodeDeleted;
        if let Some(entry) = self.entries.get_mut(path) {
            entry.data_armed = false;
            entry.children_armed &= !deleted;
            entry.tell(&event, |kind| kind != Kind::Children || deleted);
            self.tidy(path);
        }
        for (distance, ancestor) in path::ancestors(path).enumerate() {
            let Some(entry) = self.entries.get_mut(ancestor).filter(|entry| entry.is_recursive()) else {
                continue;
            };
            entry.tell(&event, |kind| kind == RECURSIVE);
            // A recursive watch never reports a changed list, so the child's own event stands in for that.
            let hears_lists = |kind| matches!(kind, Kind::Children | PERSISTENT);
            if distance == 0
                && change != EventType::NodeDataChanged
                && (entry.has(Kind::Children) || entry.has(PERSISTENT))
            {
                entry.tell(&WatchEvent::ChildrenChanged(ancestor.to_owned()), hears_lists);
                self.tidy(ancestor);
            }
        }
    }

    fn on_children_changed(&mut self, path: String) {
        let Some(entry) = self.entries.get_mut(&path) else { return };
        entry.children_armed = false;
        let stood_in_for = entry.is_recursive();
        let event = WatchEvent::ChildrenChanged(path);
        entry.tell(&event, |kind| kind == Kind::Children || (kind == PERSISTENT && !stood_in_for));
        self.tidy(event.path().unwrap_or_default());
    }

    /// Tells the streams.
    pub(crate) fn announce(&mut self, event: &WatchEvent) {
        self.entries.values_mut().for_each(|entry| entry.announce(event));
    }

    /// Watches belong to the connection, so the server has none now.
    pub(crate) fn on_disconnect(&mut self) {
        self.internal_requests.clear();
        self.entries.retain(|_, entry| {
            *entry = Entry { subscribers: std::mem::take(&mut entry.subscribers), ..Entry::default() };
            !entry.subscribers.is_empty()
        });
        self.announce(&WatchEvent::Disconnected);
    }

    pub(crate) fn on_session_lost(&mut self) {
        self.entries.retain(|_, entry| {
            entry.tell(&WatchEvent::SessionLost, |_| true);
            !entry.subscribers.is_empty()
        });
    }

    pub(crate) fn close(&mut self) {
        std::mem::take(&mut self.entries)
            .values_mut()
            .for_each(|entry| entry.tell(&WatchEvent::Closed, |_| true));
    }

    /// Queues the requests that set every watch on a new connection, and returns how many they are.
    pub(crate) fn restore(&mut self, relative_zxid: i64, max_request_size: usize) -> usize {
        let limit = RESTORE_BATCH.min(max_request_size - RESTORE_OVERHEAD);
        let mut batches: Vec<SetWatches> = Vec::new();
        let (mut used, mut kinds) = (usize::MAX, Vec::new());
        for (path, entry) in &mut self.entries {
            kinds.clear();
            kinds.extend(entry.subscribers.values().map(|(kind, _)| *kind));
            // Weakest first, as the last mode set wins; a child watch can only stand beside a recursive one after it.
            let order = match kinds.contains(&RECURSIVE) {
                true => [Kind::Data, Kind::Exist, RECURSIVE, Kind::Children],
                false => [Kind::Data, Kind::Exist, Kind::Children, PERSISTENT],
            };
            for kind in order.into_iter().filter(|kind| kinds.contains(kind)) {
                let size = path.len() + size_of::<i32>();
                if used.saturating_add(size) > limit || (kind == Kind::Children && entry.is_recursive()) {
                    batches.push(SetWatches { relative_zxid, ..SetWatches::default() });
                    used = 0;
                }
                used += size;
                let Some(batch) = batches.last_mut() else { continue };
                match kind {
                    Kind::Data => &mut batch.data,
                    Kind::Exist => &mut batch.exist,
                    Kind::Children => &mut batch.child,
                    PERSISTENT => &mut batch.persistent,
                    RECURSIVE => &mut batch.recursive,
                }
                .push(path.clone());
                match kind {
                    Kind::Data | Kind::Exist => entry.data_armed = true,
                    Kind::Children => entry.children_armed = true,
                    Kind::Lasting(mode) => (entry.requested, entry.lasting) = (Some(mode), Some(mode)),
                }
            }
            if entry.lasting.is_some() {
                entry.announce(&WatchEvent::Gap);
            }
        }
        self.internal_requests.extend(batches.into_iter().map(|batch| Request::SetWatches(Box::new(batch))));
        self.internal_requests.len()
    }
}

/// Sets a child watch again that a recursive one replaced. Only the real one hears of unreadable children.
fn rearm_children(path: &str, relative_zxid: i64) -> Request {
    Request::SetWatches(Box::new(SetWatches {
        relative_zxid,
        child: vec![path.to_owned()],
        ..SetWatches::default()
    }))
}
