//! The ephemeral node that keeps other consumers off an item.
//!
//! Its name is the item's, so only its session says whose it is. Within one client a reservation decides, and
//! lasts until the node is known to be gone: a late clean-up can then never delete a later lock.
//!
//! Names start over when a queue's folder is deleted and made again, and no write can ask for a `czxid`. So the lock
//! comes with a *mark*, an ephemeral child of the item, which no namesake has.

use std::collections::HashSet;
use std::sync::Arc;

use futures::StreamExt;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use zk_client::{Client, RecipeExt, Result, SessionId, path};

use super::layout::Layout;
use crate::steps::patient;

/// What a consumer knows about an item before its caches do.
pub(super) enum Notice {
    Unlocked(String),
    Gone { name: String, czxid: i64 },
}

/// The server's paths of the locks that one client's consumers hold or are trying for.
#[derive(Default)]
struct Reservations(Mutex<HashSet<String>>);

struct Reservation {
    all: Arc<Reservations>,
    server_path: String,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.server_path);
    }
}

struct Unlock {
    name: String,
    mark: Option<String>,
    session: SessionId,
    reservation: Reservation,
    done: Option<oneshot::Sender<Result<()>>>,
}

/// Where one consumer's locks come from. Its task ends after the last of them.
pub(super) struct Locker {
    pub(super) folder: Arc<Layout>,
    reservations: Arc<Reservations>,
    unlocks: mpsc::UnboundedSender<Unlock>,
    notices: mpsc::UnboundedSender<Notice>,
}

impl Locker {
    pub(super) fn start(folder: Arc<Layout>) -> (Arc<Self>, mpsc::UnboundedReceiver<Notice>) {
        let ((unlocks, mut requests), (notices, heard)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let client = patient(&folder.client);
        let (locks, announce) = (folder.locks.clone(), notices.clone());
        let requests = futures::stream::poll_fn(move |context| requests.poll_recv(context));
        tokio::spawn(requests.for_each_concurrent(
            None,
            move |Unlock { name, mark, session, reservation, done }| {
                let delete = client.delete().owned_by(session).for_path(path::child(&locks, &name));
                let unmark = OptionFuture::from(mark.map(|mark| client.delete().quietly().for_path(mark)));
                let announce = announce.clone();
                async move {
                    // The mark goes first: it would keep the next holder from deleting the item.
                    let unmarked = unmark.await.unwrap_or(Ok(()));
                    let result = delete.await.and(unmarked);
                    drop(reservation);
                    // Either listener may have gone.
                    let _ = announce.send(Notice::Unlocked(name));
                    let _ = done.map(|done| done.send(result));
                }
            },
        ));
        let reservations = folder.client.extension();
        (Arc::new(Self { folder, reservations, unlocks, notices }), heard)
    }

    /// Arms the clean-up of a lock that is about to be created. `None` if this client has it already.
    pub(super) fn reserve(
        self: &Arc<Self>,
        name: String,
        czxid: i64,
        session: SessionId,
    ) -> Option<ItemLock> {
        let server_path = self.folder.client.server_path(self.folder.lock_path(&name)).ok()?;
        let is_new = self.reservations.0.lock().insert(server_path.clone());
        is_new.then(|| {
            let reservation = Some(Reservation { all: self.reservations.clone(), server_path });
            let mark = Some(path::child(&self.folder.item_path(&name), &format!("taken-{session:x}")));
            ItemLock { locker: self.clone(), name, czxid, mark, session, reservation }
        })
    }
}

/// A lock that is ours, or may be. Dropping it deletes the node in the background.
pub(super) struct ItemLock {
    pub(super) locker: Arc<Locker>,
    pub(super) name: String,
    /// The item's, which tells it from a later one with its name.
    pub(super) czxid: i64,
    /// The mark's path, unless the item takes no children.
    pub(super) mark: Option<String>,
    pub(super) session: SessionId,
    reservation: Option<Reservation>,
}

impl ItemLock {
    /// For a lock that is known not to be ours, or not to exist.
    pub(super) fn forget(mut self) {
        self.reservation = None;
    }

    pub(super) fn note_item_gone(&self) {
        let _ = self.locker.notices.send(Notice::Gone { name: self.name.clone(), czxid: self.czxid });
    }

    pub(super) async fn unlock(mut self, client: &Client) -> Result<()> {
        let (done, result) = oneshot::channel();
        self.start_unlock(Some(done));
        // Without the task there is no runtime, and so no session to hold the lock.
        client.wait_for("release", &self.locker.folder.item_path(&self.name), result).await?.unwrap_or(Ok(()))
    }

    fn start_unlock(&mut self, done: Option<oneshot::Sender<Result<()>>>) {
        if let Some(reservation) = self.reservation.take() {
            let (name, mark) = (self.name.clone(), self.mark.take());
            let unlock = Unlock { name, mark, session: self.session, reservation, done };
            let _ = self.locker.unlocks.send(unlock);
        }
    }
}

impl Drop for ItemLock {
    fn drop(&mut self) {
        self.start_unlock(None);
    }
}
