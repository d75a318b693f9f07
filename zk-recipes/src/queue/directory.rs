//! The names of one directory's children, kept current by one listing and a recursive watch.
//!
//! A [`Cache`](crate::Cache) reads each node that it hears of. A consumer needs only the names, which the events
//! carry, so here a change costs no request and the start costs one listing.
//!
//! An event reaches the watch before any reply that shows its change. So after a write or a sync of this client,
//! [`catch_up`](Directory::catch_up) shows every change that came before it.

use std::collections::BTreeSet;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use zk_client::{
    Client, ErrorCode, ErrorKind, Pending, RecipeExt, Result, WatchEvent, WatchStream, ZkPath, path,
};

use super::format::MARK_PREFIX;
use crate::cache::{REQUEST_COST, RecheckBudget};
use crate::steps::{failure, tolerate};

/// The next step of the periodic recheck. Servers send no event about a node that this client may not read, so the
/// recheck compares the number of children with ours, and lists them again if the two differ.
enum Recheck {
    /// The server's number of children; `None` if it could not be read.
    Counted(Option<usize>),
    /// The budget now allows a listing.
    List,
}

/// What has happened in a directory. A name can appear more than once.
#[derive(Default)]
pub(super) struct Changes {
    /// The children that were created, written or deleted.
    pub(super) children: Vec<String>,
    /// The children whose mark came or went.
    pub(super) marks: Vec<String>,
    /// Events were missed, so there may be marks that we have not heard of.
    pub(super) has_gap: bool,
}

pub(super) struct Directory {
    /// Waits out outages.
    client: Client,
    path: ZkPath,
    events: WatchStream,
    names: BTreeSet<String>,
    /// The children that an event has shown to have a mark.
    marked: BTreeSet<String>,
    changes: Changes,
    needs_listing: bool,
    /// The listing under way. It is kept here so that a take with a short timeout does not start it over.
    listing: Option<Pending<Vec<String>>>,
    budget: RecheckBudget,
    recheck: BoxFuture<'static, Recheck>,
}

/// Waits until a recheck of this size is due, and the client's recheck budget allows it.
pub(super) async fn wait_for_recheck(client: &Client, budget: &RecheckBudget, bytes: usize) {
    client.sleep(client.session_timeout() / 2).await;
    budget.spend(bytes).await;
}

fn count_later(client: &Client, budget: &RecheckBudget, path: &ZkPath) -> BoxFuture<'static, Recheck> {
    let client = client.clone();
    let budget = budget.clone();
    let path = path.clone();
    Box::pin(async move {
        wait_for_recheck(&client, &budget, REQUEST_COST + path.len()).await;
        let Ok(stat) = client.check_exists().for_path(&path).await else { return Recheck::Counted(None) };
        Recheck::Counted(usize::try_from(stat.map_or(0, |stat| stat.num_children)).ok())
    })
}

impl Directory {
    /// Sets the watch. The first [`catch_up`](Self::catch_up) lists the children.
    pub(super) async fn watch(client: &Client, path: &ZkPath) -> Result<Self> {
        let budget = RecheckBudget::of(client);
        Ok(Self {
            events: client.watch().recursive().for_path(path).await?,
            client: client.clone(),
            path: path.clone(),
            names: BTreeSet::new(),
            marked: BTreeSet::new(),
            changes: Changes::default(),
            needs_listing: true,
            listing: None,
            recheck: count_later(client, &budget, path),
            budget,
        })
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.names.iter()
    }

    /// Whether the child is known to have a mark. One from before the watch, or from a gap, is not known.
    pub(super) fn is_marked(&self, name: &str) -> bool {
        self.marked.contains(name)
    }

    /// Returns what has happened since the last call.
    pub(super) fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    /// Records that a child exists or does not.
    ///
    /// A caller that knows this from a reply must say so before the next [`catch_up`](Self::catch_up), so that
    /// the events that have arrived meanwhile have the last word.
    pub(super) fn set_present(&mut self, name: &str, is_present: bool) {
        if is_present {
            self.names.insert(name.to_owned());
        } else {
            self.names.remove(name);
        }
        self.changes.children.push(name.to_owned());
    }

    /// Applies the events that have arrived, and lists the children if some may have been missed. Dropping the
    /// future loses nothing.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        loop {
            if let Some(listing) = &mut self.listing {
                let listed = tolerate(listing.await, ErrorCode::NoNode);
                self.listing = None;
                self.needs_listing = listed.is_err();
                self.replace_names(listed?.unwrap_or_default());
            }
            self.apply_waiting_events()?;
            if let Some(step) = (&mut self.recheck).now_or_never() {
                self.advance_recheck(step);
            }
            if !self.needs_listing {
                return Ok(());
            }
            self.listing = Some(self.client.get_children().for_path(&self.path));
        }
    }

    /// Applies the events that have arrived, unless a listing is under way. Those wait for it, and are then applied
    /// on top of it, which is right whether or not it already shows them.
    pub(super) fn apply_waiting_events(&mut self) -> Result<()> {
        while self.listing.is_none()
            && let Some(event) = self.events.next_ready()
        {
            self.apply(event)?;
        }
        Ok(())
    }

    /// Waits until there is something to catch up with. Call it only after [`catch_up`](Self::catch_up) has
    /// finished. Dropping the future loses nothing.
    pub(super) async fn changed(&mut self) -> Result<()> {
        if self.needs_listing {
            return Ok(());
        }
        tokio::select! {
            biased;
            event = self.events.next() => self.apply(event.unwrap_or(WatchEvent::Closed))?,
            step = &mut self.recheck => self.advance_recheck(step),
        }
        Ok(())
    }

    fn apply(&mut self, event: WatchEvent) -> Result<()> {
        match &event {
            WatchEvent::Gap => {
                self.needs_listing = true;
                self.changes.has_gap = true;
                self.changes.marks.extend(std::mem::take(&mut self.marked));
            }
            WatchEvent::Closed => return Err(failure("take", &self.path, ErrorKind::Closed)),
            WatchEvent::Created(node) | WatchEvent::DataChanged(node) | WatchEvent::Deleted(node)
                if path::parent(node) == Some(self.path.as_str()) =>
            {
                self.set_present(path::split(node).1, !matches!(event, WatchEvent::Deleted(_)));
            }
            WatchEvent::Created(node) => self.note_descendant(node, true),
            WatchEvent::Deleted(node) => self.note_descendant(node, false),
            _ => {}
        }
        Ok(())
    }

    /// Records a node below a child, if it is that child's mark.
    fn note_descendant(&mut self, node: &str, is_present: bool) {
        let (parent, name) = path::split(node);
        if !name.starts_with(MARK_PREFIX) || path::parent(parent) != Some(self.path.as_str()) {
            return;
        }
        let child = path::split(parent).1;
        if is_present {
            self.marked.insert(child.to_owned());
        } else {
            self.marked.remove(child);
        }
        self.changes.marks.push(child.to_owned());
    }

    fn replace_names(&mut self, names: Vec<String>) {
        let names = BTreeSet::from_iter(names);
        self.changes.children.extend(self.names.symmetric_difference(&names).cloned());
        self.names = names;
    }

    fn advance_recheck(&mut self, step: Recheck) {
        match step {
            Recheck::Counted(Some(count)) if count != self.names.len() => {
                let name_bytes = self.names.first().map_or(32, String::len) + size_of::<i32>();
                let bytes = REQUEST_COST + count.saturating_mul(name_bytes);
                self.recheck = self.budget.spend(bytes).map(|()| Recheck::List).boxed();
            }
            Recheck::Counted(_) => self.recheck = count_later(&self.client, &self.budget, &self.path),
            Recheck::List => {
                self.needs_listing = true;
                self.recheck = count_later(&self.client, &self.budget, &self.path);
            }
        }
    }
}
