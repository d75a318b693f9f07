//! The result of a successful acquire: the nodes that it holds, and what a guard knows about them.

use std::sync::Arc;

use zk_client::{Client, RecipeExt, SessionLease, Transaction, path};

use super::Part;
use crate::lock::queue::{Contender, GrantState, NodeState};
use crate::{Error, LockLost, Result};

/// One of the locks in a grant.
#[derive(Debug)]
pub(crate) struct Granted {
    pub(crate) path: String,
    pub(crate) token: Option<i64>,
    pub(crate) nodes: Vec<(String, NodeState)>,
}

#[derive(Debug)]
pub(crate) struct Grant {
    pub(crate) client: Client,
    pub(crate) state: Arc<GrantState>,
    pub(crate) first: Granted,
    pub(crate) rest: Vec<Granted>,
}

impl Grant {
    pub(crate) fn locks(&self) -> impl Iterator<Item = &Granted> {
        std::iter::once(&self.first).chain(&self.rest)
    }

    pub(crate) fn node_states(&self) -> impl Iterator<Item = &NodeState> {
        self.locks().flat_map(|lock| &lock.nodes).map(|(_, state)| state)
    }

    pub(crate) fn lost(&self, reason: LockLost) -> Error {
        Error::lost(self.first.path.clone(), reason)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.state.remaining().map(drop).map_err(|reason| self.lost(reason))
    }

    pub(crate) fn transaction_on(&self, client: &Client) -> Transaction {
        let is_open = self.state.begin_transaction();
        let mut transaction = client.transaction();
        for (node, _) in self.locks().flat_map(|lock| &lock.nodes) {
            // The delete of a released node may still be on its way. An ephemeral node never has a child.
            transaction =
                transaction.requiring(if is_open { node.clone() } else { path::child(node, "released") });
        }
        transaction
    }
}

/// The nodes of one grant. They go with the last guard that shares it.
#[derive(Debug)]
pub(crate) struct Hold {
    pub(crate) grant: Arc<Grant>,
    pub(crate) contenders: Vec<Contender>,
    /// What was taken first, which is all of it unless this is a multi-lock's.
    pub(crate) part: Part,
}

impl Hold {
    pub(crate) fn new<'a>(
        first: (&Part, Vec<Contender>),
        rest: impl Iterator<Item = (&'a Part, Vec<Contender>)>,
        lease: SessionLease,
    ) -> Self {
        let (term, part) = (GrantState::new(lease), first.0.clone());
        let mut contenders = Vec::new();
        let mut grant = |part: &Part, taken: Vec<Contender>| {
            taken.iter().for_each(|contender| contender.state.attach_grant(&term));
            let granted = Granted {
                path: part.home().path.clone(),
                token: taken.first().filter(|_| part.is_exclusive()).map(|contender| contender.czxid),
                nodes: taken.iter().map(|one| (one.path().to_owned(), one.state.clone())).collect(),
            };
            contenders.extend(taken);
            granted
        };
        let (first, rest) = (grant(first.0, first.1), rest.map(|(part, taken)| grant(part, taken)).collect());
        let client = part.home().client.for_background();
        Self { grant: Arc::new(Grant { client, state: term, first, rest }), contenders, part }
    }
}
