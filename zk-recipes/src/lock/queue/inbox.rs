//! How contenders reach their watcher, which starts only when it has something to do.
//!
//! Most locks are free, and are released before their nodes are to be watched. A task for each would cost more than
//! the rest of the acquire, and wake the session's thread twice. So a lone holder's message waits in the inbox until
//! another contender joins, or until its watch is nearly due. If the holder leaves first, no watcher ever runs.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;
use zk_client::{Client, RecipeExt, SessionId};

use super::directory::Directory;
use super::watcher::{Message, QueueWatcher};

/// How often a client looks for watchers to start. Each starts ahead of its watch, so this delays none.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The way to one watcher, which ends when this is dropped. Each contender sends at most two messages, which
/// bounds the inbox.
#[derive(Debug)]
pub(super) struct Inbox {
    session: SessionId,
    stage: Mutex<Stage>,
}

#[derive(Debug)]
enum Stage {
    Empty,
    /// The only contender is a holder, which has sent `hold`.
    Deferred {
        directory: Arc<Directory>,
        hold: Message,
        watch_at: Instant,
    },
    Started(UnboundedSender<Message>),
}

impl Inbox {
    pub(super) fn new(session: SessionId) -> Arc<Self> {
        Arc::new(Self { session, stage: Mutex::new(Stage::Empty) })
    }

    /// Whether the watcher has run and ended.
    pub(super) fn is_closed(&self) -> bool {
        matches!(&*self.stage.lock(), Stage::Started(sender) if sender.is_closed())
    }

    /// If the watcher has ended, the message is dropped, and a member in it ends its node's state.
    pub(super) fn send(self: &Arc<Self>, directory: &Arc<Directory>, message: Message) {
        let mut stage = self.stage.lock();
        match (&*stage, &message) {
            (Stage::Empty, &Message::Hold { watch_at, .. }) if !is_near(watch_at, directory.client.now()) => {
                *stage = Stage::Deferred { directory: directory.clone(), hold: message, watch_at };
                drop(stage);
                DeferredInboxes::add(&directory.client, self);
            }
            // With nobody waiting, a watcher keeps nothing of a node that has left.
            (Stage::Empty | Stage::Deferred { .. }, Message::Leave { .. }) => *stage = Stage::Empty,
            (Stage::Started(sender), _) => drop(sender.send(message)),
            _ => drop(self.start(&mut stage, directory).send(message)),
        }
    }

    /// Starts the watcher, and gives it the message that was deferred.
    fn start(&self, stage: &mut Stage, directory: &Directory) -> UnboundedSender<Message> {
        let sender = QueueWatcher::spawn(directory, self.session);
        if let Stage::Deferred { hold, .. } = std::mem::replace(stage, Stage::Started(sender.clone())) {
            let _ = sender.send(hold);
        }
        sender
    }

    /// Starts the watcher if its holder's watch is nearly due. Returns whether it is still deferred.
    fn start_if_due(&self, now: Instant) -> bool {
        let mut stage = self.stage.lock();
        let Stage::Deferred { directory, watch_at, .. } = &*stage else { return false };
        if !is_near(*watch_at, now) {
            return true;
        }
        let directory = directory.clone();
        self.start(&mut stage, &directory);
        false
    }

    /// Drops a deferred message, which tells its holder that nobody watches the node.
    fn abandon(&self) {
        let mut stage = self.stage.lock();
        if matches!(*stage, Stage::Deferred { .. }) {
            *stage = Stage::Empty;
        }
    }
}

/// Whether `watch_at` may pass before the next check.
fn is_near(watch_at: Instant, now: Instant) -> bool {
    watch_at <= now + CHECK_INTERVAL
}

/// The inboxes whose watchers may have to be started. There is one list for each client, which is `None` while no
/// task checks it.
#[derive(Debug, Default)]
struct DeferredInboxes(Mutex<Option<Vec<Weak<Inbox>>>>);

impl DeferredInboxes {
    fn add(client: &Client, inbox: &Arc<Inbox>) {
        let deferred: Arc<Self> = client.extension();
        let mut list = deferred.0.lock();
        let has_task = list.is_some();
        list.get_or_insert_default().push(Arc::downgrade(inbox));
        drop(list);
        if !has_task {
            let first_check = client.now() + CHECK_INTERVAL;
            client.spawn_watcher(Starter { deferred: Some(deferred) }.run(client.detached(), first_check));
        }
    }

    /// Empties the list. If it was empty already, the task must end.
    fn take_or_give_up(&self) -> Option<Vec<Weak<Inbox>>> {
        let mut list = self.0.lock();
        let inboxes = list.take().filter(|inboxes| !inboxes.is_empty())?;
        *list = Some(Vec::new());
        Some(inboxes)
    }
}

/// The task that starts a client's deferred watchers. It runs on the session's thread, as they do.
struct Starter {
    /// `None` once the task has found the list empty, and given it up.
    deferred: Option<Arc<DeferredInboxes>>,
}

impl Starter {
    async fn run(mut self, client: Client, mut next_check: Instant) {
        while let Some(deferred) = &self.deferred {
            client.sleep_until(next_check).await;
            let now = client.now();
            next_check = now + CHECK_INTERVAL;
            let Some(mut inboxes) = deferred.take_or_give_up() else {
                self.deferred = None;
                return;
            };
            inboxes.retain(|inbox| inbox.upgrade().is_some_and(|inbox| inbox.start_if_due(now)));
            deferred.0.lock().get_or_insert_default().append(&mut inboxes);
        }
    }
}

/// If the runtime shuts down, the watchers will never start.
impl Drop for Starter {
    fn drop(&mut self) {
        let Some(deferred) = &self.deferred else { return };
        let inboxes = deferred.0.lock().take().unwrap_or_default();
        for inbox in inboxes.iter().filter_map(Weak::upgrade) {
            inbox.abandon();
        }
    }
}
