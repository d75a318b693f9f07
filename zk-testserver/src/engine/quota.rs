//! Quotas, which live in the tree: the limits and the usage of `/a` are nodes under `/zookeeper/quota/a`.

use bytes::Bytes;
use zk_proto::{ErrorCode, path};

use super::tree::{QUOTA_PATH, Tree, Znode};

const LIMITS: &str = "zookeeper_limits";
const STATS: &str = "zookeeper_stats";

/// A number of nodes and the size of their data, or a change in them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    count: i64,
    bytes: i64,
}

impl Usage {
    /// The change from one state of a node to another, each given as the size of its data if it exists.
    pub(crate) fn change(before: Option<usize>, after: Option<usize>) -> Self {
        let bytes = |size: Option<usize>| i64::try_from(size.unwrap_or(0)).unwrap_or(i64::MAX);
        Self {
            count: i64::from(after.is_some()) - i64::from(before.is_some()),
            bytes: bytes(after) - bytes(before),
        }
    }

    fn stored_in(stats: &Znode) -> Self {
        Self { count: field(stats, "count"), bytes: field(stats, "bytes") }
    }

    fn plus(self, other: Self) -> Self {
        Self { count: self.count.saturating_add(other.count), bytes: self.bytes.saturating_add(other.bytes) }
    }

    pub(crate) fn store_in(self, stats: &mut Znode) {
        stats.data = Some(Bytes::from(format!("count={},bytes={}", self.count, self.bytes)));
    }

    pub(crate) fn add_to(self, stats: &mut Znode) {
        Self::stored_in(stats).plus(self).store_in(stats);
    }

    /// Fails if this change would pass a hard limit.
    pub(crate) fn check(self, limits: &Znode, stats: &Znode) -> Result<(), ErrorCode> {
        let total = Self::stored_in(stats).plus(self);
        let passes = |change: i64, total, key| change != 0 && (0..total).contains(&field(limits, key));
        match passes(self.count, total.count, "countHardLimit")
            || passes(self.bytes, total.bytes, "byteHardLimit")
        {
            true => Err(ErrorCode::QuotaExceeded),
            false => Ok(()),
        }
    }
}

/// One number of a text such as `count=-1,bytes=-1=;countHardLimit=2`; -1 if it is not there.
fn field(node: &Znode, key: &str) -> i64 {
    let text = String::from_utf8_lossy(node.data.as_deref().unwrap_or_default());
    let value = text.split([',', ';']).find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
    value.and_then(|value| value.trim_end_matches('=').parse().ok()).unwrap_or(-1)
}

/// The paths of the limits and the usage of the innermost quota that covers `path`.
pub(crate) fn covering(tree: &Tree, path: &str) -> Option<(String, String)> {
    let mut folder = tree.get(QUOTA_PATH).filter(|quotas| quotas.has_children())?;
    let mut innermost = None;
    for name in path.split('/').skip(1) {
        let Some(deeper) = tree.get(&path::child(&folder.path, name)) else { break };
        folder = deeper;
        let limits = path::child(&folder.path, LIMITS);
        if tree.get(&limits).is_some() {
            innermost = Some((limits, path::child(&folder.path, STATS)));
        }
    }
    innermost
}

/// What a new node starts with if it is one that holds usage.
pub(crate) fn first_usage(tree: &Tree, created: &str) -> Option<Usage> {
    let governed = created.strip_prefix(QUOTA_PATH)?.strip_suffix(STATS)?.strip_suffix('/')?;
    let nodes = tree.get(governed).into_iter().flat_map(|top| tree.subtree(top));
    Some(nodes.map(|entry| Usage::change(None, Some(entry.node.size()))).fold(Usage::default(), Usage::plus))
}
