//! Inspecting who holds a lock and who waits, and asking them to let go.

use std::time::{Duration, SystemTime};

use futures::future::try_join_all;
use zk_client::{Client, ErrorCode, ErrorKind, NodeData, RecipeExt, SessionId, path};

use super::acquire::{Layout, Part};
use super::handle::Lock;
use super::queue::{
    Directory, LEASE_MARKER, Role, SequenceNode, is_removal_marker, lease_limit, leases_wanted,
    revoke_request, split_revoke_request, split_sequence,
};
use crate::error::Result;
use crate::steps::{failure, tolerate};

/// A holder or waiter of a lock, or a candidate in an election.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let mutex = zk_recipes::InterProcessMutex::new(&client, "/locks/invoice-42")?;
/// let guard = mutex.acquire().await?;
///
/// let holder = mutex.holder().await?.expect("the lock is held");
/// assert_eq!(holder.id, client.identity());
/// mutex.request_revoke(&holder).await?;
/// guard.revoke_requested().await;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Participant {
    /// The text in its node: a client's [identity](zk_client::ClientBuilder::identity), or a candidate's id.
    /// It is empty once Curator's `Revoker` has overwritten it. [`Lock::request_revoke`] keeps it.
    pub id: String,
    /// The path of its node.
    pub node_path: String,
    /// The session that the node belongs to.
    pub session_id: SessionId,
    /// When its node was created, by the server's clock. For a holder that waited, this is when it began to wait.
    pub created: SystemTime,
    /// Whether nobody is in its way, which makes it a holder or the leader.
    pub is_holder: bool,
    /// Whether it is a reader, or a lease of a semaphore.
    pub is_shared: bool,
    /// Whether somebody has asked it to let go.
    pub revoke_requested: bool,
}

impl Participant {
    /// Describes `node` as an exclusive holder.
    pub(crate) fn holder(node_path: String, node: &NodeData) -> Self {
        let kept_id = split_revoke_request(&node.data);
        let since_epoch = Duration::from_millis(node.stat.ctime.try_into().unwrap_or(0));
        Self {
            id: String::from_utf8_lossy(kept_id.unwrap_or(&node.data)).into_owned(),
            node_path,
            session_id: node.stat.ephemeral_owner,
            created: SystemTime::UNIX_EPOCH.checked_add(since_epoch).unwrap_or(SystemTime::UNIX_EPOCH),
            is_holder: true,
            is_shared: false,
            revoke_requested: kept_id.is_some(),
        }
    }
}

/// What a node of a lock or an election is, as far as its name tells. It lets a tool find the locks in a tree.
///
/// ```
/// use zk_recipes::lock::NodeKind;
///
/// assert_eq!(NodeKind::of("_c_0a1b-__WRIT__0000000007"), Some(NodeKind::Writer));
/// assert_eq!(NodeKind::of("readme"), None);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeKind {
    /// A contender for a mutex, a candidate of a `LeaderSelector`, or a caller at a semaphore's gate.
    Mutex,
    /// A contender for the read side of a read-write lock.
    Reader,
    /// A contender for the write side of a read-write lock.
    Writer,
    /// A candidate of a `LeaderLatch`.
    Candidate,
    /// One lease of a semaphore.
    Lease {
        /// The fixed limit that it was taken under. Curator's leases, and those under a shared count, have none.
        limit: Option<usize>,
    },
}

impl NodeKind {
    /// Returns the kind of the node whose last path segment is `name`, or `None` if it is not a lock's.
    pub fn of(name: &str) -> Option<Self> {
        if split_sequence(name)?.0.ends_with(LEASE_MARKER) {
            return Some(Self::Lease { limit: lease_limit(name) });
        }
        Some(match SequenceNode::parse(name)?.role {
            Role::Mutex => Self::Mutex,
            Role::Reader => Self::Reader,
            Role::Writer => Self::Writer,
            Role::Latch => Self::Candidate,
        })
    }
}

/// The name of the first contender among a directory's children.
pub(crate) fn first_in_queue(names: &[String]) -> Option<impl AsRef<str> + use<>> {
    names.iter().filter_map(|name| SequenceNode::parse(name)).min().map(|node| node.name)
}

/// Reads the children for which `key_of` has a key, in the order of those keys. Any that go meanwhile are left out.
async fn read_children<T: Ord>(
    client: &Client,
    directory: &Directory,
    key_of: impl Fn(&str) -> Option<T>,
) -> Result<Vec<(T, Participant)>> {
    let names = tolerate(client.get_children().for_path(&directory.path).await, ErrorCode::NoNode)?;
    let keyed = |name: &String| Some((key_of(name)?, directory.child(name)));
    let mut children: Vec<_> = names.iter().flatten().filter_map(keyed).collect();
    children.sort_unstable();
    let paths: Vec<_> = children.iter().map(|(_, path)| path.as_str()).collect();
    let nodes = client.get_data().for_paths(paths).await?;
    let mut found = Vec::with_capacity(children.len());
    for ((key, path), node) in children.into_iter().zip(nodes) {
        if let Some(node) = tolerate(node, ErrorCode::NoNode)? {
            found.push((key, Participant::holder(path, &node)));
        }
    }
    Ok(found)
}

async fn read_queue(client: &Client, directory: &Directory) -> Result<Vec<Participant>> {
    let found = read_children(client, directory, SequenceNode::parse).await?;
    let first = found.first().map(|(node, _)| node.sequence);
    let first_exclusive =
        found.iter().find(|(node, _)| node.role.is_exclusive()).map(|(node, _)| node.sequence);
    let classify = |(node, participant): (SequenceNode, Participant)| {
        let is_shared = !node.role.is_exclusive();
        let last_holder = if is_shared { first_exclusive } else { first };
        let is_holder = last_holder.is_none_or(|last| node.sequence <= last);
        Participant { is_holder, is_shared, ..participant }
    };
    Ok(found.into_iter().map(classify).collect())
}

/// If there are too many leases, the newest are those of the waiter at the gate, which is listed once, as a waiter.
async fn read_semaphore(client: &Client, layout: &Layout, is_shared: bool) -> Result<Vec<Participant>> {
    let number_of = |name: &str| split_sequence(name).map(|(_, number)| number);
    let leases =
        read_children(client, &layout.leases, |name| (!is_removal_marker(name)).then(|| number_of(name)));
    let limit = async { Ok(layout.read_limit(client, false).await?.0) };
    let (mut leases, waiters, limit) = futures::try_join!(leases, read_queue(client, &layout.gate), limit)?;
    if !waiters.is_empty() && leases.len() > limit {
        let asked = leases.last().map_or(0, |(_, newest)| leases_wanted(path::split(&newest.node_path).1));
        leases.truncate(leases.len().saturating_sub(asked));
    }
    let waiters = waiters.into_iter().map(|waiter| Participant { is_holder: false, ..waiter });
    let all = leases.into_iter().map(|(_, holder)| holder).chain(waiters);
    Ok(all.map(|participant| Participant { is_shared, ..participant }).collect())
}

async fn read_part(part: &Part) -> Result<Vec<Participant>> {
    let client = part.home().client.as_one_call();
    match part {
        Part::Place(place) => read_queue(&client, &place.directory).await,
        Part::Permits(permits) => read_semaphore(&client, &permits.layout, !permits.is_exclusive).await,
    }
}

/// # Inspecting and revoking
impl<K: 'static> Lock<K> {
    /// Returns the holders and then the waiters, in order; for a multi-lock, those of each member in turn.
    ///
    /// A semaphore has one holder for each lease. Waiters that have no node yet, because their client has many
    /// waiters for this lock, are not listed. The result proves nothing, since the lock may change hands at once.
    ///
    /// # Errors
    /// It fails as any read does, such as without a connection or without permission. A missing path is an empty list.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    #[doc(alias = "getParticipantNodes")]
    pub async fn participants(&self) -> Result<Vec<Participant>> {
        let reads: Vec<_> = self.parts.iter().map(read_part).collect();
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }

    /// Returns the first holder, if there is one. It fails as [`participants`](Self::participants) does.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn holder(&self) -> Result<Option<Participant>> {
        Ok(self.participants().await?.into_iter().find(|participant| participant.is_holder))
    }

    /// Asks one of this lock's [participants](Self::participants) to let go, as Curator's `Revoker` does. It takes
    /// nothing away: the holder hears it through [`Lease::revoke_requested`](crate::Lease::revoke_requested), and
    /// decides for itself.
    ///
    /// # Errors
    /// It fails for a participant of another lock, and as any write does. One that has gone already is no error.
    ///
    /// # Cancel safety
    /// A request that was already sent may still arrive.
    #[doc(alias = "attemptRevoke")]
    pub async fn request_revoke(&self, participant: &Participant) -> Result<()> {
        let node = &participant.node_path;
        let mut homes = self.parts.iter().map(Part::home);
        let Some(home) = homes.find(|home| path::relative_to(node, &home.path).is_some()) else {
            let problem = ErrorKind::InvalidArgument("it is no participant of this lock".into());
            return Err(failure("revoke", node, problem).into());
        };
        let request = home.client.set_data().idempotent().for_path(node, revoke_request(&participant.id));
        tolerate(request.await, ErrorCode::NoNode)?;
        Ok(())
    }
}
