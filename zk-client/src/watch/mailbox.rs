//! The bounded queue between the driver and one subscriber.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use super::WatchEvent;

const MAX_BACKLOG: usize = 65_536;

/// The capacity that an empty queue keeps after a burst.
const IDLE_CAPACITY: usize = 256;

/// Tells the session, from any thread, the path and id of a subscription that was dropped.
#[derive(Clone)]
pub(crate) struct Unsubscribe(pub(crate) Arc<dyn Fn(String, u64) + Send + Sync>);

impl fmt::Debug for Unsubscribe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Unsubscribe")
    }
}

#[derive(Debug, Default)]
struct Queue {
    events: VecDeque<WatchEvent>,
    waker: Option<Waker>,
    ended: bool,
}

/// The driver's end. Dropping it ends the subscription.
#[derive(Debug, Default)]
pub(super) struct Mailbox(Arc<Mutex<Queue>>);

impl Mailbox {
    pub(super) fn subscription(&self, unsubscribe: Unsubscribe, path: String, id: u64) -> Subscription {
        Subscription { queue: self.0.clone(), unsubscribe, path, id }
    }

    pub(super) fn deliver(&self, event: WatchEvent) {
        self.update(|queue| {
            if queue.events.len() >= MAX_BACKLOG {
                // A gap says that changes are reported again, so an outage that is still on must follow it.
                let outage = queue
                    .events
                    .pop_back()
                    .filter(|last| matches!(last, WatchEvent::Disconnected | WatchEvent::SessionLost));
                queue.events.clear();
                queue.events.push_back(WatchEvent::Gap);
                queue.events.extend(outage);
            }
            queue.events.push_back(event);
        });
    }

    fn update(&self, change: impl FnOnce(&mut Queue)) {
        let mut queue = self.0.lock();
        change(&mut queue);
        let waker = queue.waker.take();
        drop(queue);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.update(|queue| queue.ended = true);
    }
}

/// The subscriber's end. Dropping it unsubscribes, also when the caller left before the reply that carried it.
#[derive(Debug)]
pub(crate) struct Subscription {
    queue: Arc<Mutex<Queue>>,
    unsubscribe: Unsubscribe,
    path: String,
    id: u64,
}

impl Subscription {
    pub(super) fn take(&self, waker: Option<&Waker>) -> Poll<Option<WatchEvent>> {
        let mut queue = self.queue.lock();
        let event = queue.events.pop_front();
        if event.is_some() || queue.ended {
            return Poll::Ready(event);
        }
        queue.events.shrink_to(IDLE_CAPACITY);
        if let Some(waker) = waker {
            queue.waker = Some(waker.clone());
        }
        Poll::Pending
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if !self.queue.lock().ended {
            (self.unsubscribe.0)(std::mem::take(&mut self.path), self.id);
        }
    }
}
