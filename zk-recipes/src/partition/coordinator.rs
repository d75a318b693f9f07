//! The member that is elected to write everybody's share.

use std::convert::Infallible;

use futures::StreamExt;
use zk_client::{ErrorCode, ErrorKind, Op, RecipeExt};

use super::assignment::rebalance;
use super::layout::{Layout, MemberName, encode_share};
use crate::cache::{Cache, Snapshot};
use crate::error::{Error, Result};
use crate::lock::{Lease, LockLost};
use crate::steps::{PAUSE_AFTER_FAILURE, failure, patient};

/// Runs for election as the coordinator, and keeps the shares balanced whenever it is elected.
pub(super) async fn coordinate(layout: &Layout) -> Result<Infallible> {
    let lock = layout.coordinator_lock()?;
    loop {
        let guard = lock.acquire_patiently().await?;
        let Err(error) = guard.run(|lease| keep_balanced(layout, lease)).await.flatten();
        // A node that may not be read would end every later term too.
        if error.lock_lost().is_none_or(|reason| reason == LockLost::Unwatched) {
            return Err(error);
        }
    }
}

async fn keep_balanced(layout: &Layout, lease: Lease) -> Result<Infallible> {
    let members =
        Cache::builder(&patient(&layout.client), layout.members()).direct_children().start().await?;
    loop {
        // A cache that showed only a part of the last rebalance would lead to needless moves.
        members.sync().await?;
        let mut snapshots = members.snapshots();
        let writes = loop {
            let stopped = || failure("partition", &layout.path, ErrorKind::Closed);
            let writes = writes_to_balance(layout, &snapshots.next().await.ok_or_else(stopped)?);
            if !writes.is_empty() {
                break writes;
            }
        };
        match lease.transaction().ops(writes).commit().await {
            Ok(_) => {}
            // A member has left meanwhile, or an earlier coordinator's write has arrived.
            Err(error)
                if matches!(error.kind(), ErrorKind::Refused(ErrorCode::NoNode | ErrorCode::BadVersion)) => {}
            Err(error) if *error.kind() == ErrorKind::RequiredNodeGone => {
                return Err(Error::lost(lease.path().to_owned(), LockLost::NodeDeleted));
            }
            // Whatever became of the write, the next round starts from what is stored.
            Err(error) if error.is_transient() || error.is_outcome_unknown() => {
                layout.client.sleep(PAUSE_AFTER_FAILURE).await
            }
            Err(error) => return Err(error.into()),
        }
    }
}

/// One write for each member whose share must change.
fn writes_to_balance(layout: &Layout, snapshot: &Snapshot) -> Vec<Op> {
    let mut members = Vec::new();
    for node in snapshot.children(layout.members()) {
        if let Some(name) = MemberName::parse(node.name()).filter(|name| layout.agrees_with(name)) {
            members.push((name.sequence, node));
        }
    }
    members.sort_by_key(|(sequence, _)| *sequence);
    let current: Vec<_> = members.iter().map(|(_, node)| layout.decode_share(&node.data)).collect();
    let balanced = rebalance(layout.partitions.len(), &current);
    let mut writes = Vec::new();
    for (((_, node), old), new) in members.iter().zip(current).zip(balanced) {
        if new != old {
            writes.push(Op::set_data(node.path(), encode_share(&new)).with_version(node.stat.version));
        }
    }
    writes
}
