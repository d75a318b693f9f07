//! How contenders reach their watcher, which starts only when it has something to do.
//!
//! Most locks are free, and are released before their nodes are to be watched. A task for each would cost more than
//! the rest of the acquire, and wake the session's thread twice. So a lone holder's message waits in the inbox until
//! another contender joins, or until its watch is nearly due. If the holder leaves first, no watcher ever runs.
//!
//! A watch is a request of its own, so thousands that are due together would hold up the session's other calls, and
//! the last would come too late. Watchers therefore start at a bounded rate. Until its watcher starts, a holder's
//! node is probed with reads that share requests. A probe decides nothing: it only makes the watcher start at once.
//! A holder whose probes could not share requests gets its watch when that is due, since a probe would cost as much.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use zk_client::{Client, RecipeExt, RetryPolicy, SessionId, path};

use super::directory::Directory;
use super::planner::{MAX_PROBED_DATA, MAX_PROBES, MAX_WATCHER_STARTS, PROBE_INTERVAL, WATCH_DELAY};
use super::watcher::{Message, QueueWatcher};

/// How often a client looks for watchers to start. It takes those whose watches are due before the next check.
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
    Deferred(LoneHolder),
    Started(UnboundedSender<Message>),
}

/// A holder that is its watcher's only contender.
#[derive(Debug)]
struct LoneHolder {
    directory: Arc<Directory>,
    name: Arc<str>,
    message: Message,
    watch_at: Instant,
    /// When to read the node if it has no watch by then.
    probe_at: Instant,
    /// Whether those reads can share requests. If not, the watch never waits.
    can_be_probed: bool,
}

/// What a check has done with an inbox.
enum Checked {
    /// It has no deferred holder.
    Settled,
    Started,
    Waits,
    /// It waits, and the node with this path on the server is to be read.
    Probe(String),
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
            (Stage::Empty, &Message::Hold { ref node, watch_at, data_size, .. }) => {
                *stage = Stage::Deferred(LoneHolder {
                    directory: directory.clone(),
                    name: node.name.clone(),
                    message,
                    watch_at,
                    probe_at: watch_at + (PROBE_INTERVAL - WATCH_DELAY),
                    can_be_probed: data_size <= MAX_PROBED_DATA && directory.client.batches_reads(),
                });
                drop(stage);
                DeferredInboxes::add(&directory.client, self);
            }
            // With nobody waiting, a watcher keeps nothing of a node that has left.
            (Stage::Empty | Stage::Deferred(_), Message::Leave { .. }) => *stage = Stage::Empty,
            (Stage::Started(sender), _) => drop(sender.send(message)),
            _ => drop(self.start(&mut stage, directory).send(message)),
        }
    }

    /// Starts the watcher, and gives it the message that was deferred.
    fn start(&self, stage: &mut Stage, directory: &Directory) -> UnboundedSender<Message> {
        let sender = QueueWatcher::spawn(directory, self.session);
        if let Stage::Deferred(holder) = std::mem::replace(stage, Stage::Started(sender.clone())) {
            let _ = sender.send(holder.message);
        }
        sender
    }

    fn start_if_deferred(&self) {
        let mut stage = self.stage.lock();
        if let Stage::Deferred(holder) = &*stage {
            let directory = holder.directory.clone();
            self.start(&mut stage, &directory);
        }
    }

    /// Does what is due before the next check. Without `may_start`, a watch has to wait if it can. Without
    /// `may_probe`, a probe stays due.
    fn check(&self, now: Instant, may_start: bool, may_probe: bool) -> Checked {
        let mut stage = self.stage.lock();
        let Stage::Deferred(holder) = &mut *stage else { return Checked::Settled };
        let next_check = now + CHECK_INTERVAL;
        if (may_start || !holder.can_be_probed) && holder.watch_at <= next_check {
            drop(stage);
            self.start_if_deferred();
            Checked::Started
        } else if may_probe && holder.probe_at <= next_check {
            holder.probe_at = now + PROBE_INTERVAL;
            Checked::Probe(path::child(&holder.directory.server_path, &holder.name))
        } else {
            Checked::Waits
        }
    }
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
            client.spawn_watcher(start_watchers(client.detached(), deferred));
        }
    }

    /// Empties the list. If it was empty already, the task must end.
    fn take_or_give_up(&self) -> Option<Vec<Weak<Inbox>>> {
        let mut list = self.0.lock();
        let inboxes = list.take().filter(|inboxes| !inboxes.is_empty())?;
        *list = Some(Vec::new());
        Some(inboxes)
    }

    /// Puts these in front of the inboxes that were added meanwhile, so that the oldest start first.
    fn put_back(&self, mut inboxes: Vec<Weak<Inbox>>) {
        let mut list = self.0.lock();
        inboxes.extend(list.take().into_iter().flatten());
        *list = Some(inboxes);
    }
}

/// The task that starts a client's deferred watchers. It runs on the session's thread, as they do. If that runtime
/// shuts down, the session ends with it, which tells the holders.
async fn start_watchers(client: Client, deferred: Arc<DeferredInboxes>) {
    let mut probing: Option<JoinHandle<()>> = None;
    loop {
        client.sleep(CHECK_INTERVAL).await;
        let Some(inboxes) = deferred.take_or_give_up() else { return };
        // On a slow link, further probes would pile up in front of the watchers' reads.
        let may_probe = probing.as_ref().is_none_or(JoinHandle::is_finished);
        let (waiting, probes) = check_all(client.now(), inboxes, may_probe);
        deferred.put_back(waiting);
        if !probes.is_empty() {
            probing = Some(client.spawn_background(probe_all(client.clone(), probes)));
        }
    }
}

/// A holder's node that is to be read.
struct Probe {
    server_path: String,
    inbox: Weak<Inbox>,
}

/// Starts some of the watchers that are due. Returns the inboxes that still wait, and the probes that are due.
fn check_all(now: Instant, inboxes: Vec<Weak<Inbox>>, may_probe: bool) -> (Vec<Weak<Inbox>>, Vec<Probe>) {
    let mut started = 0;
    let mut waiting = Vec::new();
    let mut probes = Vec::new();
    for weak in inboxes {
        let Some(inbox) = weak.upgrade() else { continue };
        match inbox.check(now, started < MAX_WATCHER_STARTS, may_probe) {
            Checked::Settled => {}
            Checked::Started => started += 1,
            Checked::Waits => waiting.push(weak),
            Checked::Probe(server_path) => {
                probes.push(Probe { server_path, inbox: weak.clone() });
                waiting.push(weak);
            }
        }
    }
    (waiting, probes)
}

/// Sends all the requests side by side, and acts on each reply as it arrives.
async fn probe_all(client: Client, probes: Vec<Probe>) {
    let client = client.for_background().unscoped().fail_fast().with_retry_policy(RetryPolicy::none());
    join_all(probes.chunks(MAX_PROBES).map(|chunk| probe(&client, chunk))).await;
}

/// Reads the nodes, and starts the watcher of each that is not shown to be as it was created. That includes all of
/// them in an outage, which the watchers then wait out.
///
/// It reads their data, because a listing would not show a request to let go. The replies are small all the same: the
/// nodes were created with little data, and one that is found written is not probed again.
async fn probe(client: &Client, probes: &[Probe]) {
    let mut pipeline = client.pipeline().with_small_replies();
    let reads: Vec<_> =
        probes.iter().map(|probe| pipeline.read(client.get_data(), &probe.server_path)).collect();
    let mut replies = pipeline.send().await.ok();
    for (probe, read) in probes.iter().zip(reads) {
        let node = replies.as_mut().and_then(|replies| replies.take(read).ok());
        let is_untouched = node.is_some_and(|node| node.stat.version == 0);
        if !is_untouched && let Some(inbox) = probe.inbox.upgrade() {
            inbox.start_if_deferred();
        }
    }
}
