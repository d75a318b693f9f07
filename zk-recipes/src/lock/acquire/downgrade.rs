//! Taking the read lock while holding the write lock.

use zk_client::{CreateMode, ErrorKind, Op, RecipeExt};

use super::grant::Hold;
use super::part::Part;
use super::place::Place;
use crate::error::Result;
use crate::lock::queue::{Contender, LocalQueue, Role};
use crate::lock_lost::LockLost;
use crate::telemetry::LockKind;

/// Creates a read node with the sequence number of the write node that `write` has at `place`, as Curator does.
///
/// The create goes through the writer's transaction. So the node cannot appear once the write node is gone, and this
/// client's own waiters wait for the write node's real deletion and then list the queue again, as all others do.
pub(crate) async fn read_beside(write: &Hold, place: &Place) -> Result<Hold> {
    let directory = &place.directory;
    let writer = write.part_in(directory).and_then(|held| held.contenders.first());
    let (Some(writer), Some(grant)) = (writer, write.grant_through(place)) else {
        return Err(write.grant.lost(LockLost::Released));
    };
    let client = directory.client.as_one_call().in_session(writer.session);
    let name = format!("{}{:010}", Role::Reader.marker(), writer.sequence_node().sequence);
    let mut reader =
        Contender::new(directory, &LocalQueue::of(directory), &name, place.data.len(), writer.session)?;
    let path = reader.path().to_owned();
    let asked_at = client.now();
    while !reader.is_confirmed() {
        grant.check()?;
        // A pipeline, unlike `commit`, leaves a lost reply to be resolved here.
        let mut pipeline = client.pipeline();
        let create = Op::create(&path, place.data.clone()).with_mode(CreateMode::Ephemeral);
        let created = pipeline.transaction(grant.transaction_on(&client).op(create));
        match pipeline.send().await.and_then(|mut replies| replies.take(created)) {
            Ok(_) => reader.confirm(&path, writer.czxid),
            Err(error) if *error.kind() == ErrorKind::RequiredNodeGone => {
                return Err(grant.lost(LockLost::NodeDeleted));
            }
            Err(error) if error.is_transient() => {
                client.back_off(error).await?;
                reader.find(&client).await?;
            }
            Err(error) => {
                grant.check()?;
                return Err(error.into());
            }
        }
    }
    reader.join_beside(writer, asked_at);
    let hold = Hold::new(
        &[Part::Place(place.clone())],
        vec![vec![reader]],
        grant.state.lease.clone(),
        LockKind::Read,
    );
    let hold = hold.ok_or_else(|| grant.lost(LockLost::Released))?;
    hold.grant.check()?;
    Ok(hold)
}
