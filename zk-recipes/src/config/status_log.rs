//! The warnings and the metric for config nodes that become invalid, empty or missing.

use std::collections::BTreeMap;

use zk_client::{Client, RecipeExt};

use crate::telemetry::{self, Counted, warn_limited};

/// What may be logged about a config node. The cause of an error is not part of it, since it can quote the value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Condition {
    Valid,
    Missing,
    Empty,
    Invalid {
        version: Option<i32>,
        line: Option<usize>,
    },
    /// The cache has logged this.
    Unreadable,
}

/// Reports the changes in the condition of one subscription's nodes.
pub(super) struct StatusLog {
    client: Client,
    /// Counts each of these paths as invalid.
    invalid: BTreeMap<String, Counted>,
}

impl StatusLog {
    pub(super) fn new(client: &Client) -> Self {
        Self { client: client.for_background(), invalid: BTreeMap::new() }
    }

    /// Reports that the node at `path` has gone from `before` to `now`. A node starts as missing.
    pub(super) fn report(&mut self, path: &str, before: Condition, now: Condition) {
        if before == now {
            return;
        }
        let path = path.to_owned();
        if let Condition::Invalid { version, line } = now {
            self.invalid.entry(path.clone()).or_insert_with(telemetry::config_invalid);
            warn_limited!(&self.client, "config is invalid", ?path, version, line);
            return;
        }
        self.invalid.remove(&path);
        if now == Condition::Missing {
            warn_limited!(&self.client, "config was deleted", ?path);
        } else if now == Condition::Empty && before != Condition::Missing {
            warn_limited!(&self.client, "config was emptied", ?path);
        }
    }
}
