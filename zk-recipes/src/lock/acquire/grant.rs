//! The result of a successful acquire: the nodes that it holds, and what a guard knows about them.

use std::sync::Arc;

use zk_client::{Client, RecipeExt, SessionLease, Transaction, path};

use super::part::Part;
use super::place::Place;
use crate::error::{Error, Result};
use crate::lock::queue::{Contender, Directory, GrantState, NodeState};
use crate::lock_lost::LockLost;
use crate::telemetry::{Holding, LockKind};

/// One of the locks in a grant. Its paths are in the namespace of the grant's client.
#[derive(Debug)]
pub(crate) struct GrantedLock {
    pub(crate) path: String,
    /// `None` for a shared lock.
    pub(crate) fencing_token: Option<i64>,
    pub(crate) nodes: Vec<(String, NodeState)>,
}

/// What a guard and its leases know about their lock. It holds no node, and does not keep the client open.
#[derive(Debug)]
pub(crate) struct Grant {
    pub(crate) client: Client,
    pub(crate) state: Arc<GrantState>,
    pub(crate) first: GrantedLock,
    /// The further members of a multi-lock.
    pub(crate) rest: Vec<GrantedLock>,
}

impl Grant {
    pub(crate) fn locks(&self) -> impl Iterator<Item = &GrantedLock> {
        std::iter::once(&self.first).chain(&self.rest)
    }

    pub(crate) fn node_states(&self) -> impl Iterator<Item = &NodeState> {
        self.locks().flat_map(|lock| &lock.nodes).map(|(_, state)| state)
    }

    /// The error that says that this lock was lost.
    pub(crate) fn lost(&self, reason: LockLost) -> Error {
        Error::lost(self.first.path.clone(), reason)
    }

    /// Fails unless the lock is held.
    pub(crate) fn check(&self) -> Result<()> {
        self.state.remaining().map(drop).map_err(|reason| self.lost(reason))
    }

    /// Starts a transaction that requires the grant's nodes. `client` must have the namespace of the grant's own.
    pub(crate) fn transaction_on(&self, client: &Client) -> Transaction {
        let is_open = self.state.begin_transaction();
        let mut transaction = client.transaction();
        for (node, _) in self.locks().flat_map(|lock| &lock.nodes) {
            // The delete of a released node may still be on its way. An ephemeral node never has a child, so
            // requiring one makes the transaction fail.
            let required = if is_open { node.clone() } else { path::child(node, "released") };
            transaction = transaction.requiring(required);
        }
        transaction
    }
}

/// A part, with the nodes that hold it.
#[derive(Debug)]
pub(crate) struct HeldPart {
    pub(crate) part: Part,
    pub(crate) contenders: Vec<Contender>,
}

impl HeldPart {
    fn fencing_token(&self) -> Option<i64> {
        self.contenders.first().filter(|_| self.part.is_exclusive()).map(|contender| contender.czxid)
    }

    fn granted(&self) -> GrantedLock {
        let node = |contender: &Contender| (contender.path().to_owned(), contender.state.clone());
        GrantedLock {
            path: self.part.home().path.clone(),
            fencing_token: self.fencing_token(),
            nodes: self.contenders.iter().map(node).collect(),
        }
    }
}

/// The nodes of one grant. They are deleted with the last guard that shares it.
#[derive(Debug)]
pub(crate) struct Hold {
    pub(crate) grant: Arc<Grant>,
    pub(crate) parts: Vec<HeldPart>,
}

impl Hold {
    /// `taken` has the nodes of each of `parts`. Returns `None` if there are none.
    pub(super) fn new(
        parts: &[Part],
        taken: Vec<Vec<Contender>>,
        lease: SessionLease,
        kind: LockKind,
    ) -> Option<Self> {
        let parts: Vec<_> = parts
            .iter()
            .zip(taken)
            .map(|(part, contenders)| HeldPart { part: part.clone(), contenders })
            .collect();
        let (first, rest) = parts.split_first()?;
        let home = first.part.home();
        let state = GrantState::new(lease, home.path.clone(), Holding::start(&home.client, kind));
        for contender in parts.iter().flat_map(|held| &held.contenders) {
            contender.state.attach_grant(&state);
        }
        let rest = rest.iter().map(HeldPart::granted).collect();
        let grant = Grant { client: home.client.for_background(), state, first: first.granted(), rest };
        Some(Self { grant: Arc::new(grant), parts })
    }

    /// The part that this hold has in the queue of `directory`, which may be another handle's.
    pub(crate) fn part_in(&self, directory: &Directory) -> Option<&HeldPart> {
        let id = directory.id();
        self.parts.iter().find(|held| matches!(&held.part, Part::Place(place) if place.directory.id() == id))
    }

    /// The grant for a guard that re-enters through `place`. It has only that lock, with the client and the paths of
    /// that handle, whose namespace may differ from that of the handle that took the lock.
    pub(crate) fn grant_through(&self, place: &Place) -> Option<Arc<Grant>> {
        let directory = &place.directory;
        let held = self.part_in(directory)?;
        let node = |contender: &Contender| (directory.child(contender.name()), contender.state.clone());
        let first = GrantedLock {
            path: directory.path.clone(),
            fencing_token: held.fencing_token(),
            nodes: held.contenders.iter().map(node).collect(),
        };
        let client = directory.client.for_background();
        Some(Arc::new(Grant { client, state: self.grant.state.clone(), first, rest: Vec::new() }))
    }

    /// Its nodes, in the order in which they were taken.
    pub(crate) fn into_contenders(self) -> Vec<Contender> {
        self.parts.into_iter().flat_map(|held| held.contenders).collect()
    }
}
