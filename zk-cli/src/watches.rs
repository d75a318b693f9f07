//! The watches that `-w` and `addWatch` have set, kept so that `removewatches` can find them.

use futures::stream::{self, AbortHandle, Abortable, BoxStream, SelectAll};
use futures::{Stream, StreamExt};
use zk_client::{Watch, WatchEvent, WatchStream};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WatchKind {
    Data,
    Children,
    Persistent,
    Recursive,
}

pub(crate) type Events = SelectAll<Abortable<BoxStream<'static, WatchEvent>>>;

struct Registration {
    path: String,
    kind: WatchKind,
    /// Aborted once the watch has fired or been removed.
    handle: AbortHandle,
}

#[derive(Default)]
pub(crate) struct Watches {
    events: Events,
    registrations: Vec<Registration>,
}

impl Watches {
    fn add<S>(&mut self, path: &str, kind: WatchKind, events: impl FnOnce(AbortHandle) -> S)
    where
        S: Stream<Item = WatchEvent> + Send + 'static,
    {
        // Pruning only when the list would grow keeps `ls -R -w` linear.
        if self.registrations.len() == self.registrations.capacity() {
            self.registrations.retain(|watch| !watch.handle.is_aborted());
        }
        let (handle, abort) = AbortHandle::new_pair();
        self.events.push(Abortable::new(events(handle.clone()).boxed(), abort));
        self.registrations.push(Registration { path: path.to_owned(), kind, handle });
    }

    pub(crate) fn add_one_shot(&mut self, path: &str, kind: WatchKind, watch: Watch) {
        self.add(path, kind, |handle| {
            stream::once(async move {
                let event = watch.await;
                handle.abort();
                event
            })
        });
    }

    /// Replaces an equal watch, so that no event is printed twice.
    pub(crate) fn add_persistent(&mut self, path: &str, kind: WatchKind, events: WatchStream) {
        self.remove(path, |other| other == kind);
        self.add(path, kind, |_| events.take_while(|event| std::future::ready(*event != WatchEvent::Closed)));
    }

    /// Removes the chosen kinds of watch on `path`, and returns how many there were.
    pub(crate) fn remove(&mut self, path: &str, is_chosen: impl Fn(WatchKind) -> bool) -> usize {
        let mut removed = 0;
        for watch in &self.registrations {
            if watch.path == path && is_chosen(watch.kind) && !watch.handle.is_aborted() {
                watch.handle.abort();
                removed += 1;
            }
        }
        removed
    }

    pub(crate) fn remove_all(&mut self) {
        for watch in self.registrations.drain(..) {
            watch.handle.abort();
        }
    }

    /// The next event; `None` at once if no watch is set.
    pub(crate) async fn next(&mut self) -> Option<WatchEvent> {
        self.events.next().await
    }

    /// Hands over the events of the watches set so far. Those watches can still be removed.
    pub(crate) fn take_events(&mut self) -> Events {
        std::mem::take(&mut self.events)
    }
}
