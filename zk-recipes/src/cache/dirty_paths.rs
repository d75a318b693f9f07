//! From a watch's events to the paths that have to be read again.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use zk_client::{Error, ErrorKind, Result, WatchEvent, WatchStream, path};

use super::reader::Reason;
use super::selection::Selection;

/// An error from any method means that changes may have been missed.
pub(super) struct DirtyPaths {
    events: WatchStream,
    selection: Arc<Selection>,
    connected: bool,
    /// Sorted, so that parents are read before their children.
    pub(super) dirty: BTreeMap<String, Reason>,
}

impl DirtyPaths {
    pub(super) fn new(events: WatchStream, selection: Arc<Selection>) -> Self {
        Self { events, selection, connected: true, dirty: BTreeMap::new() }
    }

    fn error(&self, kind: ErrorKind) -> Error {
        Error::new("cache", Some(&self.selection.root), kind)
    }

    fn touch(&mut self, path: &str) {
        if !self.dirty.contains_key(path) && self.selection.covers(path) {
            self.dirty.insert(path.to_owned(), Reason::Children);
        }
    }

    fn note(&mut self, event: WatchEvent) -> Result<()> {
        if let WatchEvent::Created(path) | WatchEvent::Deleted(path) = &event {
            self.touch(path::split(path).0);
        }
        match event {
            WatchEvent::Created(path) | WatchEvent::Deleted(path) | WatchEvent::DataChanged(path) => {
                if self.selection.covers(&path) {
                    self.dirty.insert(path, Reason::Changed);
                }
            }
            WatchEvent::ChildrenChanged(path) => self.touch(&path),
            WatchEvent::Disconnected | WatchEvent::SessionLost | WatchEvent::Gap => {
                self.connected = event == WatchEvent::Gap;
                return Err(self.error(ErrorKind::NotConnected("changes may have been missed".into())));
            }
            WatchEvent::Closed => return Err(self.error(ErrorKind::Closed)),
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
    pub(super) async fn advance(&mut self) -> Result<()> {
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
                advanced = self.advance() => advanced?,
                outcome = &mut work => return outcome,
            }
        }
    }

    /// Forgets the past, and waits until changes are reported again. Fails only if the client has stopped.
    pub(super) async fn restart(&mut self) -> Result<()> {
        loop {
            let outcome = if self.connected { self.drain() } else { self.advance().await };
            self.dirty.clear();
            match outcome {
                Ok(()) if self.connected => return Ok(()),
                Err(error) if error.is_closed() => return Err(error),
                _ => {}
            }
        }
    }
}
