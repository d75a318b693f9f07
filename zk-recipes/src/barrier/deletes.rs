//! A client's deletes at a barrier that have not finished.
//!
//! Such a delete goes on in the background, and pauses between its tries, so a later call of the same client can
//! overtake it. That call would then rely on a node that is about to go, and the barrier would open too early.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::watch;
use zk_client::{Client, RecipeExt, Result};

/// How many deletes are unfinished, by the barrier's path on the server.
#[derive(Default)]
struct Counts(watch::Sender<HashMap<String, usize>>);

/// Counts one delete as unfinished until it is dropped.
pub(super) struct UnfinishedDelete {
    counts: Arc<Counts>,
    server_path: String,
}

impl UnfinishedDelete {
    pub(super) fn new(client: &Client, barrier: &str) -> Result<Self> {
        let server_path = client.server_path(barrier)?;
        let counts = client.extension::<Counts>();
        counts.0.send_modify(|counts| *counts.entry(server_path.clone()).or_default() += 1);
        Ok(Self { counts, server_path })
    }
}

impl Drop for UnfinishedDelete {
    fn drop(&mut self) {
        self.counts.0.send_modify(|counts| match counts.get_mut(&self.server_path) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = counts.remove(&self.server_path),
        });
    }
}

/// Waits, within the deadline of `client`, until it has no unfinished delete at this barrier.
pub(super) async fn wait_for_deletes(client: &Client, operation: &'static str, barrier: &str) -> Result<()> {
    let server_path = client.server_path(barrier)?;
    let counts = client.extension::<Counts>();
    let mut changes = counts.0.subscribe();
    let finished = async {
        // The sender is held above, so this cannot fail.
        let _ = changes.wait_for(|counts| !counts.contains_key(&server_path)).await;
    };
    client.wait_for(operation, barrier, finished).await
}
