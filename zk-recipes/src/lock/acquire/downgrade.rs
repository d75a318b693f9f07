//! Taking the read lock while holding the write lock.

use tokio::time::Instant;
use zk_client::{CreateMode, ErrorKind, Op, RecipeExt};

use super::{Hold, Part, Place};
use crate::lock::queue::{Contender, Role};
use crate::{LockLost, Result};

/// Makes a read node with the counter of a held write node, as Curator does.
///
/// It goes through the writer's transaction. So it cannot appear once the write node is gone, and this client's
/// own waiters wait for the write node's real deletion and then look again, as all others do.
pub(crate) async fn read_beside(write: &Hold, place: &Place) -> Result<Hold> {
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
