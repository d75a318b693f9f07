//! Who holds a lock and who waits, and asking them to let go.

use zk_client::{Client, ErrorCode, NodeData, RecipeExt, SessionId, path};

use super::acquire::Part;
use super::acquire::{Layout, taken_together};
use super::queue::{Directory, REVOKE, SequenceNode, split_sequence};
use crate::steps::tolerate;
use crate::{Lock, Result};

/// A holder or waiter of a lock, or a candidate in an election.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Participant {
    /// The text in its node: a client's [identity](zk_client::ClientBuilder::identity), or a candidate's id.
    /// A request to revoke replaces it with `__REVOKE__`.
    pub id: String,
    /// The path of its node.
    pub node_path: String,
    /// The session that the node belongs to.
    pub session_id: SessionId,
    /// Whether nobody is in its way, which makes it a holder or the leader.
    pub is_holder: bool,
    /// Whether it is a reader, or a lease of a semaphore.
    pub is_shared: bool,
}

impl Participant {
    pub(crate) fn holder(node_path: String, node: &NodeData) -> Self {
        let id = String::from_utf8_lossy(&node.data).into_owned();
        Self { id, node_path, session_id: node.stat.ephemeral_owner, is_holder: true, is_shared: false }
    }
}

/// The name of the first contender among a directory's children.
pub(crate) fn first_in_queue(names: &[String]) -> Option<impl AsRef<str> + use<>> {
    names.iter().filter_map(|name| SequenceNode::parse(name)).min().map(|rank| rank.name)
}

/// The children for which `place` has a key, in its order. Those that go meanwhile are left out.
async fn read<T: Ord>(
    client: &Client,
    directory: &Directory,
    place: impl Fn(&str) -> Option<T>,
) -> Result<Vec<(T, Participant)>> {
    let names = tolerate(client.get_children().for_path(&directory.path).await, ErrorCode::NoNode)?;
    let placed = |name: &String| Some((place(name)?, path::child(&directory.path, name)));
    let mut children: Vec<_> = names.iter().flatten().filter_map(placed).collect();
    children.sort_unstable();
    let paths: Vec<_> = children.iter().map(|(_, path)| path.as_str()).collect();
    let nodes = client.get_data().for_paths(paths).await?;
    let mut found = Vec::with_capacity(children.len());
    for ((key, path), node) in children.into_iter().zip(nodes) {
        found.extend(tolerate(node, ErrorCode::NoNode)?.map(|node| (key, Participant::holder(path, &node))));
    }
    Ok(found)
}

async fn queue(client: &Client, directory: &Directory) -> Result<Vec<Participant>> {
    let found = read(client, directory, SequenceNode::parse).await?;
    let first = found.first().map(|(rank, _)| rank.sequence);
    let first_exclusive =
        found.iter().find(|(rank, _)| rank.role.is_exclusive()).map(|(rank, _)| rank.sequence);
    let judge = |(rank, participant): (SequenceNode, Participant)| {
        let is_shared = !rank.role.is_exclusive();
        let barrier = if is_shared { first_exclusive } else { first };
        let is_holder = barrier.is_none_or(|barrier| rank.sequence <= barrier);
        Participant { is_holder, is_shared, ..participant }
    };
    Ok(found.into_iter().map(judge).collect())
}

/// If there are too many leases, the newest are those of the waiter at the gate, which is listed once, as a waiter.
async fn semaphore(client: &Client, layout: &Layout, is_shared: bool) -> Result<Vec<Participant>> {
    let leases = read(client, &layout.leases, |name| Some(split_sequence(name).map(|(_, number)| number)));
    let limit = async { Ok(layout.limit(client).await?) };
    let (mut leases, waiters, limit) =
        futures::try_join!(leases, queue(client, &layout.gate.directory), limit)?;
    if !waiters.is_empty() && leases.len() > limit {
        let asked = leases.last().map_or(0, |(_, newest)| taken_together(&newest.node_path));
        leases.truncate(leases.len().saturating_sub(asked));
    }
    let waiters = waiters.into_iter().map(|waiter| Participant { is_holder: false, ..waiter });
    let all = leases.into_iter().map(|(_, holder)| holder).chain(waiters);
    Ok(all.map(|participant| Participant { is_shared, ..participant }).collect())
}

/// # Looking on
impl<K: 'static> Lock<K> {
    /// The holders and then the waiters, in order; for a multi-lock, those of each member in turn. A semaphore
    /// has one holder for each lease. It is no proof of anything: the lock may change hands at once.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    #[doc(alias = "getParticipantNodes")]
    pub async fn participants(&self) -> Result<Vec<Participant>> {
        let mut all = Vec::new();
        for part in self.parts.iter() {
            let client = part.home().client.as_one_call();
            all.extend(match part {
                Part::Place(place) => queue(&client, &place.directory).await?,
                Part::Permits(permits) => semaphore(&client, &permits.layout, !permits.is_exclusive).await?,
            });
        }
        Ok(all)
    }

    /// The first holder, if there is one; see [`participants`](Self::participants).
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn holder(&self) -> Result<Option<Participant>> {
        Ok(self.participants().await?.into_iter().find(|participant| participant.is_holder))
    }

    /// Asks one of this lock's [participants](Self::participants) to let go, as Curator's `Revoker` does. It
    /// takes nothing away: see [`Lease::revoke_requested`](crate::Lease::revoke_requested). One that has gone
    /// already is no error.
    ///
    /// # Cancel safety
    /// A request that was already sent may still arrive.
    #[doc(alias = "attemptRevoke")]
    pub async fn request_revoke(&self, participant: &Participant) -> Result<()> {
        let node = &participant.node_path;
        let mut homes = self.parts.iter().map(Part::home);
        let home = homes.find(|home| path::relative_to(node, &home.path).is_some()).ok_or_else(|| {
            let problem = zk_client::ErrorKind::InvalidArgument("it is no participant of this lock".into());
            crate::steps::failure("revoke", node, problem)
        })?;
        tolerate(home.client.set_data().idempotent().for_path(node, REVOKE).await, ErrorCode::NoNode)?;
        Ok(())
    }
}
