//! Leaving a double barrier.

use std::collections::BTreeSet;
use std::time::Duration;

use zk_client::{Client, ErrorCode, ErrorKind, Op, ProtectedNode, RecipeExt, path};

use super::deletes::UnfinishedDelete;
use super::round::Round;
use crate::error::Result;
use crate::steps::{failure, tolerate};

/// A member that has entered a [`DistributedDoubleBarrier`](crate::DistributedDoubleBarrier).
///
/// Dropping it leaves the barrier without waiting for the others.
#[derive(Debug)]
#[must_use = "dropping it leaves the barrier"]
pub struct BarrierMember {
    /// The caller's own handle, which keeps the session open.
    client: Client,
    round: Round,
    path: String,
    /// `None` once the member has left.
    node: Option<ProtectedNode>,
}

impl BarrierMember {
    /// Takes charge of a member's node, which need not exist yet.
    pub(super) fn new(client: Client, round: Round, mut node: ProtectedNode) -> Self {
        // The node is not sequential, so its whole name is known.
        let path = node.path().to_owned();
        node.confirm(&path);
        Self { client, round, path, node: Some(node) }
    }

    /// Waits, through outages, until every member has left, been dropped or lost its session.
    ///
    /// # Errors
    /// Fails with [`SessionLost`](ErrorKind::SessionLost) if this member's node went away before the call, because
    /// the others have then not waited for it. It also fails if the client closes or the server refuses a request.
    ///
    /// # Cancel safety
    /// Dropping the future leaves without waiting.
    pub async fn leave(mut self) -> Result<()> {
        self.wait_for_the_others().await?;
        if let Some(node) = self.node.take() {
            node.forget();
        }
        Ok(())
    }

    /// Like [`leave`](Self::leave), but stops waiting and returns `false` once `limit` has passed.
    ///
    /// # Errors
    /// As for [`leave`](Self::leave).
    ///
    /// # Cancel safety
    /// Dropping the future leaves without waiting.
    pub async fn leave_timeout(self, limit: Duration) -> Result<bool> {
        let client = self.client.clone();
        Ok(client.timeout(limit, self.leave()).await.ok().transpose()?.is_some())
    }

    /// Leaves in Curator's order. The member with the lowest name keeps its node until it is alone, and watches the
    /// highest. Every other member deletes its node, and watches the lowest.
    async fn wait_for_the_others(&self) -> zk_client::Result<()> {
        let round = &self.round;
        let own = self.path.as_str();
        let name = path::split(own).1;
        let mut listing = round.list().await?;
        if !listing.members.contains(name) {
            return Err(failure("leave", &round.path, ErrorKind::SessionLost));
        }
        // The members that are known to be of this round, and the `czxid` of its `ready`.
        let mut remaining = BTreeSet::from([name.to_owned()]);
        let mut ready_czxid = None;
        loop {
            remaining.retain(|member| listing.members.contains(member));
            if remaining.contains(name) {
                ready_czxid = listing.ready.map(|ready| ready.czxid);
                // Nobody can finish while our node exists, so all who are there belong to this round.
                if remaining != listing.members {
                    if round.admit_all(own, listing.ready).await? {
                        remaining = listing.members;
                    }
                    listing = round.list().await?;
                    continue;
                }
            } else if remaining.is_empty()
                && let Some(ready) = &listing.ready
                && Some(ready.czxid) == ready_czxid
            {
                // A late member may have been admitted since our node went.
                remaining.extend(round.first_admitted(ready, &listing.members).await?);
            }

            let Some((lowest, highest)) = remaining.first().zip(remaining.last()) else {
                if let Some(ready) = &listing.ready
                    && listing.members.is_empty()
                {
                    round.remove_ready(ready).await?;
                }
                return Ok(());
            };
            if lowest == name && highest == name {
                // Our node and `ready` go at once, so that the next round finds neither.
                let mut deletes = vec![Op::delete(own)];
                if let Some(ready) = &listing.ready {
                    deletes.insert(0, Op::delete(round.ready_path()).with_version(ready.version));
                }
                if round.try_commit(own, deletes).await? {
                    return Ok(());
                }
            } else {
                let awaited = if lowest == name { highest } else { lowest };
                let read = round.client.get_data().watched().for_path(round.child(awaited)).await;
                if lowest != name && remaining.contains(name) {
                    round.client.delete().quietly().for_path(own).await?;
                }
                if let Some((_, watch)) = tolerate(read, ErrorCode::NoNode)? {
                    watch.await;
                }
            }
            listing = round.list().await?;
        }
    }
}

impl Drop for BarrierMember {
    /// Deletes the node in the background, and then `ready` in case this member was the last.
    fn drop(&mut self) {
        let Some(node) = self.node.take() else { return };
        let round = self.round.clone();
        let unfinished = UnfinishedDelete::new(&round.client, &round.path);
        let deleted = node.delete(&round.client);
        self.client.spawn_background(async move {
            let cleaned = async {
                deleted.await?;
                drop(unfinished);
                round.remove_ready_if_deserted().await
            };
            if let Err(error) = cleaned.await {
                round
                    .client
                    .report(move || tracing::debug!(%error, "cannot clean up after a barrier's member"));
            }
        });
    }
}
