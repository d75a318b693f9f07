//! The nodes of a double barrier, and the reads and writes that entering and leaving share.
//!
//! Members are ephemeral children of the barrier's directory, and the persistent child `ready` says that there were
//! enough of them. A crash can leave `ready` behind, so it counts only while some member is older than its last
//! write. Those members are *admitted*: they do not wait to enter, so it is safe to wait for them to leave. A late
//! member is admitted by another write of `ready`, whose version also keeps the round from ending unaware of it.

use std::collections::BTreeSet;

use zk_client::{Client, ErrorCode, ErrorKind, Op, Result, Stat, ZkPath, path};

use crate::steps::{patient, tolerate};
use crate::value::is_helper_name;

const READY: &str = "ready";

/// The directory in which a double barrier's rounds take place.
#[derive(Debug, Clone)]
pub(super) struct Round {
    /// Waits out outages, and does not keep the session open.
    pub(super) client: Client,
    pub(super) path: ZkPath,
}

/// What one read of the directory showed. `ready` is read first, so `members` has all whom that version admitted.
pub(super) struct Listing {
    pub(super) ready: Option<Stat>,
    pub(super) members: BTreeSet<String>,
}

/// Whether the member joined before the last write of `ready`.
pub(super) fn is_admitted(member: &Stat, ready: &Stat) -> bool {
    member.czxid < ready.mzxid
}

/// Returns the members among a directory's children. A missing directory has none.
pub(super) fn members_of(children: Result<Vec<String>>) -> Result<BTreeSet<String>> {
    let children = tolerate(children, ErrorCode::NoNode)?.unwrap_or_default();
    Ok(children.into_iter().filter(|name| name != READY && !is_helper_name(name)).collect())
}

impl Round {
    pub(super) fn new(client: &Client, path: ZkPath) -> Self {
        Self { client: patient(client), path }
    }

    pub(super) fn child(&self, name: &str) -> String {
        path::child(&self.path, name)
    }

    pub(super) fn ready_path(&self) -> String {
        self.child(READY)
    }

    /// Reads `ready` and the members in one round trip.
    pub(super) async fn list(&self) -> Result<Listing> {
        let mut pipeline = self.client.pipeline();
        let ready = pipeline.read(self.client.check_exists(), self.ready_path());
        let children = pipeline.read(self.client.get_children(), &self.path);
        let mut replies = pipeline.send().await?;
        Ok(Listing { ready: replies.take(ready)?, members: members_of(replies.take(children))? })
    }

    /// Returns the lowest name among the members that `ready` has admitted.
    ///
    /// In an open round nearly every member is admitted, so this reads one member first and more only if it must.
    pub(super) async fn first_admitted(
        &self,
        ready: &Stat,
        members: &BTreeSet<String>,
    ) -> Result<Option<String>> {
        let mut unread = members.iter();
        let mut batch_size = 1_usize;
        loop {
            let names: Vec<_> = unread.by_ref().take(batch_size).collect();
            if names.is_empty() {
                return Ok(None);
            }
            // Reads of data share a request, which reads of a stat do not.
            let paths: Vec<_> = names.iter().map(|name| self.child(name)).collect();
            for (name, node) in names.into_iter().zip(self.client.get_data().for_paths(paths).await?) {
                if tolerate(node, ErrorCode::NoNode)?.is_some_and(|node| is_admitted(&node.stat, ready)) {
                    return Ok(Some(name.clone()));
                }
            }
            batch_size = batch_size.saturating_mul(16);
        }
    }

    /// Admits all who have joined, provided that `own` is still one of them. Returns as
    /// [`try_commit`](Self::try_commit) does.
    pub(super) async fn admit_all(&self, own: &str, ready: Option<Stat>) -> Result<bool> {
        let data = self.client.identity();
        let write = match ready {
            Some(_) => Op::set_data(self.ready_path(), data),
            None => Op::create(self.ready_path(), data),
        };
        self.try_commit(own, vec![write]).await
    }

    /// Commits `ops` while the member at `own` exists. After `false` the caller must read the directory again,
    /// because it has changed or the reply was lost.
    pub(super) async fn try_commit(&self, own: &str, ops: Vec<Op>) -> Result<bool> {
        use ErrorCode::{BadVersion, NoNode, NodeExists};
        let Err(error) = self.client.transaction().requiring(own).ops(ops).commit().await else {
            return Ok(true);
        };
        match error.kind() {
            ErrorKind::Refused(BadVersion | NoNode | NodeExists)
            | ErrorKind::RequiredNodeGone
            | ErrorKind::ConnectionLoss => Ok(false),
            _ => Err(error),
        }
    }

    /// Removes `ready` if no member is left, so that Java members of the next round do not pass it.
    pub(super) async fn remove_ready_if_deserted(&self) -> Result<()> {
        let listing = self.list().await?;
        if let Some(ready) = listing.ready
            && listing.members.is_empty()
        {
            self.remove_ready(&ready).await?;
        }
        Ok(())
    }

    /// Removes `ready` unless it has been written since it was `seen`. Returns whether this call may have been the
    /// one that removed it.
    pub(super) async fn remove_ready(&self, seen: &Stat) -> Result<bool> {
        // This is not `quietly`, which would repeat the delete after a lost reply and hit the next round's `ready`.
        // The client repeats this one only while the same node is there, so an unknown outcome means that it is gone.
        let delete = self.client.delete().with_version(seen.version).for_path(self.ready_path());
        let Err(error) = delete.await else { return Ok(true) };
        match error.kind() {
            ErrorKind::ConnectionLoss => Ok(true),
            ErrorKind::Refused(ErrorCode::NoNode | ErrorCode::BadVersion) => Ok(false),
            _ => Err(error),
        }
    }
}
