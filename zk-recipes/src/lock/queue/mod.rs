//! The contender queue under every lock and election.
//!
//! The caller's own future creates its node and lists the directory, in one round trip. If nobody is ahead, that
//! is all. Everything later is the work of one task for each client and directory, which keeps one view of the
//! queue for all of that client's contenders. So a future that is not polled holds up nothing but its own place,
//! and a guard learns of its loss without being awaited.
//!
//! Each file uses only those below it in this table.
//!
//! | File | Job |
//! |---|---|
//! | `enqueue` | creates contenders' nodes, with any missing parents, and reads the directory |
//! | `contender` | owns one node from before its creation until its deletion |
//! | `local_queue` | what a client's contenders in one directory share: the watcher, and the bound on waiters |
//! | `inbox` | how contenders reach the watcher, which starts only when it has something to do |
//! | `watcher` | the task that owns the watches and the clock, and feeds `state` |
//! | `waiter_slots` | the bound on waiters with nodes, and the queue in memory behind it |
//! | `cleanup` | removes the directories of locks that are no longer used |
//! | `planner` | every choice that affects only cost, never who gets the lock |
//! | `state` | decides who gets the lock: events in, actions out |
//! | `node_state` | what the watcher tells a contender and its guard |
//! | `directory`, `departures` | a directory's paths, and the nodes that this client has given up |
//! | `names` | Curator's and kazoo's node names |

mod cleanup;
mod contender;
mod departures;
mod directory;
mod enqueue;
mod inbox;
mod local_queue;
mod names;
mod node_state;
mod planner;
mod state;
#[cfg(test)]
mod tests;
mod waiter_slots;
mod watcher;

pub(super) use contender::Contender;
pub(super) use departures::EarlierDeletes;
pub(super) use directory::{Directory, DirectoryId};
pub(super) use enqueue::{Enqueue, Listing, enqueue};
pub(super) use local_queue::LocalQueue;
pub(crate) use names::Role;
pub(super) use names::{
    LEASE_MARKER, SequenceNode, is_removal_marker, lease_limit, lease_marker, leases_wanted, revoke_request,
    split_revoke_request, split_sequence, with_lease_count,
};
pub(super) use node_state::{GrantState, NodeState};
pub(super) use waiter_slots::WaiterSlot;
