//! The contender queue under every lock and election.
//!
//! The caller's own future creates its node and lists the directory, in one flight ([`enqueue`]). If nobody is
//! ahead, that is all. Everything later is the work of one task for each client and directory ([`watcher`]),
//! which keeps one picture of the queue for all of that client's contenders ([`state`]). So a future that is
//! not polled holds up nothing but its own place, and a guard learns of its loss without being awaited.

mod contender;
mod directory;
mod enqueue;
mod forecast;
mod names;
mod node_state;
mod state;
mod watcher;

use std::time::Duration;

pub(super) use contender::Contender;
pub(super) use directory::{Directory, DirectoryId};
pub(super) use enqueue::{Enqueue, Listing, enter};
pub(crate) use names::Role;
pub(super) use names::{REVOKE, SequenceNode, split_sequence};
pub(super) use node_state::{GrantState, NodeState};
use zk_client::{Client, RecipeExt, RetryPolicy};

/// A view whose calls outlast any outage.
pub(crate) fn patient(client: &Client) -> Client {
    let policy = RetryPolicy::bounded_exponential_backoff(FIRST_PAUSE, LONGEST_PAUSE, u32::MAX);
    client.for_background().with_timeout(Duration::MAX).with_retry_policy(policy).with_shared_retries()
}

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
