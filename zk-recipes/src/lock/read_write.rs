//! The read-write lock.

use tokio::time::Instant;
use zk_client::{Client, CreateMode, ErrorKind, Op};

use super::Role;
use super::attempt::{Part, Place};
use super::guard::Hold;
use super::queue::Contender;
use crate::lock_kind::{Shared, Write};
use crate::{Acquire, Lock, LockGuard, LockLost, Result};

/// A fair lock for many readers or one writer, shared with Java's `InterProcessReadWriteLock` on the same path.
///
/// A reader waits for the writers that came before it. A writer can [downgrade](LockGuard::downgrade); a reader
/// cannot upgrade, since two that tried would wait for each other.
#[derive(Debug, Clone)]
pub struct InterProcessReadWriteLock {
    read: Lock<Shared>,
    write: Lock<Write>,
}

impl InterProcessReadWriteLock {
    /// A handle on the lock at `path`. Nothing is sent; the path and its parents are made when needed.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self {
            read: Lock::queue(client, path.as_ref(), Role::Reader, client.identity())?,
            write: Lock::queue(client, path.as_ref(), Role::Writer, client.identity())?,
        })
    }

    /// The shared side.
    pub fn read_lock(&self) -> &Lock<Shared> {
        &self.read
    }

    /// The exclusive side.
    pub fn write_lock(&self) -> &Lock<Write> {
        &self.write
    }
}

impl LockGuard<Write> {
    /// Turns the write lock into a read lock in the same place in the queue, so that no writer comes between.
    /// Readers that wait right behind are let in. After an error, neither lock is held by this guard.
    ///
    /// # Cancel safety
    /// Dropping the future releases both.
    pub fn downgrade(self) -> Acquire<LockGuard<Shared>> {
        Box::pin(async move {
            let Part::Place(place) = &self.hold.part else { return Err(self.grant.lost(LockLost::Released)) };
            let read = Lock::<Shared>::single(Part::Place(Place { role: Role::Reader, ..place.clone() }));
            read.acquire_as(&self.owner()).await
        })
    }
}

/// Makes a read node with the counter of a held write node, as Curator does.
///
/// It goes through the writer's transaction. So it cannot appear once the write node is gone, and this client's
/// own waiters wait for the write node's real deletion and then look again, as all others do.
pub(super) async fn read_beside(write: &Hold, place: &Place) -> Result<Hold> {
    let Some(writer) = write.contenders.first() else { return Err(write.grant.lost(LockLost::Released)) };
    let client = place.directory.client.as_one_call().in_session(writer.session);
    let name = format!("{}{:010}", Role::Reader.marker(), writer.rank().sequence);
    let mut reader = Contender::new(&place.directory, &name, writer.session)?;
    let asked = Instant::now();
    while !reader.is_confirmed() {
        write.grant.check()?;
        let mut pipeline = client.pipeline();
        let create = Op::create(reader.path(), place.data.clone()).with_mode(CreateMode::Ephemeral);
        let created = pipeline.transaction(write.grant.transaction_on(&client).op(create));
        match pipeline.send().await.and_then(|mut replies| replies.take(created)) {
            Ok(_) => reader.confirm_as_named(writer.czxid),
            Err(error) if *error.kind() == ErrorKind::RequiredNodeGone => {
                return Err(write.grant.lost(LockLost::NodeDeleted));
            }
            Err(error) if error.is_transient() => {
                client.back_off(error).await?;
                reader.find(&client).await?;
            }
            Err(error) => return Err(write.grant.check().err().unwrap_or(error.into())),
        }
    }
    reader.succeed(writer, asked);
    let lease = write.grant.state.lease.clone();
    let hold = Hold::new((&Part::Place(place.clone()), vec![reader]), std::iter::empty(), lease);
    hold.grant.check().map(|()| hold)
}
