//! A group's partitions, and the names and contents of its nodes.

use std::fmt::Display;

use zk_client::{Client, ErrorKind, RecipeExt, path};

use crate::error::Result;
use crate::lock::{Lock, Role, node_name, sha256_hex};
use crate::steps::failure;
use crate::telemetry::LockKind;

/// One member may own them all, with an ephemeral node and a watch for each.
const MAX_PARTITIONS: usize = 10_000;

/// The most that the partitions' lock nodes may take of a session's budget for ephemeral nodes. It is the default
/// budget, less some room for the member's other nodes.
const MAX_EPHEMERAL_BYTES: usize = 1_000_000;

/// What a lock node takes of that budget beyond the group's path and the partition's name.
const LOCK_NODE_OVERHEAD: usize = 67;

/// How many hex digits of the partitions' digest a member's name has.
const DIGEST_DIGITS: usize = 16;

/// The length of the prefix `_c_<uuid>-` of a protected node.
const PROTECTION_LENGTH: usize = 40;

/// What one member knows about its group before it joins.
pub(super) struct Layout {
    /// A view for background work.
    pub(super) client: Client,
    pub(super) path: String,
    pub(super) id: String,
    /// Sorted, so that an index means the same partition to every member.
    pub(super) partitions: Vec<String>,
    digest: String,
}

/// The parts of a member's node name, `_c_<uuid>-<id>-<partition count>-<digest>-<sequence number>`.
pub(super) struct MemberName<'a> {
    pub(super) id: &'a str,
    pub(super) partition_count: usize,
    digest: &'a str,
    pub(super) sequence: u32,
}

impl<'a> MemberName<'a> {
    /// `None` for a child that is no member.
    pub(super) fn parse(name: &'a str) -> Option<Self> {
        let mut parts = name.get(PROTECTION_LENGTH..)?.rsplitn(4, '-');
        let sequence = parts.next()?.parse().ok()?;
        let digest = parts.next()?;
        let partition_count = parts.next()?.parse().ok()?;
        Some(Self { id: parts.next()?, partition_count, digest, sequence })
    }
}

impl Layout {
    pub(super) fn new(
        client: &Client,
        path: &str,
        id: String,
        partitions: impl IntoIterator<Item = impl Display>,
    ) -> Result<Self> {
        let server_path = client.server_path(path)?;
        let invalid = |problem| Err(failure("partition", path, ErrorKind::InvalidArgument(problem)).into());
        let mut partitions: Vec<_> =
            partitions.into_iter().take(MAX_PARTITIONS + 1).map(|name| name.to_string()).collect();
        if !(1..=MAX_PARTITIONS).contains(&partitions.len()) {
            return invalid(format!("there must be 1 to {MAX_PARTITIONS} partitions"));
        }
        partitions.sort_unstable();
        if let Some([name, _]) = partitions.windows(2).find(|pair| pair.first() == pair.last()) {
            return invalid(format!("two partitions are named {name:?}"));
        }
        let listing: String = partitions.iter().map(|name| node_name(name) + "/").collect();
        // Refusing now is better than failing on the day when one member is left with every partition.
        let bytes = listing.len() + partitions.len() * (server_path.len() + LOCK_NODE_OVERHEAD);
        if bytes > MAX_EPHEMERAL_BYTES {
            return invalid(format!(
                "the paths of all partitions' lock nodes have {bytes} bytes, and one session may hold \
                 {MAX_EPHEMERAL_BYTES}; use fewer partitions, or shorter names or a shorter path"
            ));
        }
        let mut digest = sha256_hex(&listing);
        digest.truncate(DIGEST_DIGITS);
        Ok(Self { client: client.for_background(), path: path.to_owned(), id, partitions, digest })
    }

    /// The parent of the members' nodes.
    pub(super) fn members(&self) -> String {
        path::child(&self.path, "members")
    }

    /// The path of this member's node, without the protection prefix and the sequence number.
    pub(super) fn member_prefix(&self) -> String {
        let name = format!("{}-{}-{}-", node_name(&self.id), self.partitions.len(), self.digest);
        path::child(&self.members(), &name)
    }

    /// Whether `member` has the same partitions as this one.
    pub(super) fn agrees_with(&self, member: &MemberName<'_>) -> bool {
        member.digest == self.digest
    }

    /// The lock that the coordinator holds.
    pub(super) fn coordinator_lock(&self) -> Result<Lock> {
        let lock = Lock::queue(&self.client, &path::child(&self.path, "coordinator"), Role::Mutex, &self.id)?;
        Ok(lock.reported_as(LockKind::Leadership))
    }

    /// The lock that the owner of `partition` holds.
    pub(super) fn partition_lock(&self, partition: &str) -> Result<Lock> {
        let path = path::child(&path::child(&self.path, "locks"), &node_name(partition));
        Ok(Lock::queue(&self.client, &path, Role::Mutex, &self.id)?.reported_as(LockKind::Partition))
    }

    /// Reads a member's data: indexes into the sorted partitions, between commas. Anything else is left out,
    /// and the coordinator then assigns the partitions that are missing.
    pub(super) fn decode_share(&self, data: &[u8]) -> Vec<usize> {
        let text = String::from_utf8_lossy(data);
        let indexes = text.split(',').filter_map(|index| index.trim().parse().ok());
        let mut share: Vec<usize> = indexes.filter(|index| *index < self.partitions.len()).collect();
        share.sort_unstable();
        share.dedup();
        share
    }
}

/// The data of a member whose share is these indexes.
pub(super) fn encode_share(share: &[usize]) -> String {
    share.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}
