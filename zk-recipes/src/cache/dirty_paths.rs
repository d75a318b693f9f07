//! From a watch's events to the paths that have to be read again.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use zk_client::{Error, ErrorKind, Result, WatchEvent, WatchStream, path};

use super::reader::{Job, Reason};
use super::selection::Selection;

/// How many changed paths may wait to be read. Beyond that they are forgotten, and the cache is reloaded.
const MAX_PATHS: usize = 1_000_000;

/// The paths that have changed since they were last taken. The filter has not seen them yet.
///
/// An error from any method means that changes may have been missed.
pub(super) struct DirtyPaths {
    events: WatchStream,
    selection: Arc<Selection>,
    is_connected: bool,
    /// Sorted, so that parents are read before their children.
    paths: BTreeMap<String, Reason>,
}

impl DirtyPaths {
    pub(super) fn new(events: WatchStream, selection: Arc<Selection>) -> Self {
        Self { events, selection, is_connected: true, paths: BTreeMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    pub(super) fn take(&mut self) -> Vec<Job> {
        std::mem::take(&mut self.paths).into_iter().collect()
    }

    fn error(&self, kind: ErrorKind) -> Error {
        Error::new("cache", Some(&self.selection.root), kind)
    }

    fn note_children_changed(&mut self, parent: &str) {
        if !self.paths.contains_key(parent) && self.selection.follows_children_of(parent) {
            self.paths.insert(parent.to_owned(), Reason::ChildrenChanged);
        }
    }

    fn note(&mut self, event: WatchEvent) -> Result<()> {
        if let WatchEvent::Created(path) | WatchEvent::Deleted(path) = &event {
            self.note_children_changed(path::split(path).0);
        }
        match event {
            WatchEvent::Created(path) | WatchEvent::Deleted(path) | WatchEvent::DataChanged(path) => {
                if self.selection.is_within_depth(&path) {
                    self.paths.insert(path, Reason::Changed);
                }
            }
            WatchEvent::ChildrenChanged(path) => self.note_children_changed(&path),
            WatchEvent::Closed => return Err(self.error(ErrorKind::Closed)),
            interruption => {
                self.is_connected =
                    !matches!(interruption, WatchEvent::Disconnected | WatchEvent::SessionLost);
                return Err(self.error(ErrorKind::NotConnected("changes may have been missed".into())));
            }
        }
        if self.paths.len() > MAX_PATHS {
            return Err(self.error(ErrorKind::QueueFull { limit: MAX_PATHS }));
        }
        Ok(())
    }

    /// Takes in the events that have arrived.
    pub(super) fn drain(&mut self) -> Result<()> {
        while let Some(event) = self.events.next_ready() {
            self.note(event)?;
        }
        Ok(())
    }

    /// Waits for an event, and takes in all that have arrived. Dropping the future loses none.
    pub(super) async fn receive(&mut self) -> Result<()> {
        let event = self.events.next().await.unwrap_or(WatchEvent::Closed);
        self.note(event)?;
        self.drain()
    }

    /// Runs `work` and takes in events meanwhile, so that they merge instead of piling up.
    pub(super) async fn during<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                received = self.receive() => received?,
                outcome = &mut work => return outcome,
            }
        }
    }

    /// Forgets all paths, and waits until changes are reported again. Fails only if the client has stopped.
    pub(super) async fn restart(&mut self) -> Result<()> {
        loop {
            let outcome = if self.is_connected { self.drain() } else { self.receive().await };
            self.paths.clear();
            match outcome {
                Ok(()) if self.is_connected => return Ok(()),
                Err(error) if error.is_closed() => return Err(error),
                _ => {}
            }
        }
    }
}
