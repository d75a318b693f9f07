//! One node as a cache keeps it.

use std::fmt;

use bytes::Bytes;
use compact_str::CompactString;
use zk_client::{Stat, path};

use super::tree::HasPath;

/// A node as it was last read. `Debug` shows the size of its data, never the data.
#[derive(Clone, PartialEq, Eq)]
pub struct CachedNode {
    /// Up to 24 bytes are stored inline, which spares an allocation, and a pointer in each comparison.
    pub(super) path: CompactString,
    /// The data; empty in a [names-only](crate::CacheBuilder::names_only) cache.
    pub data: Bytes,
    /// The metadata. The fields about children are kept up to date too, but cause no event.
    pub stat: Stat,
}

impl CachedNode {
    /// Returns the whole path, without chroot and namespace.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Returns the last segment of the path.
    pub fn name(&self) -> &str {
        path::split(&self.path).1
    }

    /// Returns the size of the data on the server, which a names-only cache does not hold.
    pub(super) fn data_length(&self) -> usize {
        data_length(&self.stat)
    }

    /// Whether `stat` is this node's, and not that of another that took its path.
    /// Zxids alone repeat after an ensemble was wiped.
    pub(super) fn is_same_node(&self, stat: &Stat) -> bool {
        let birth = |stat: &Stat| (stat.czxid, stat.ctime, stat.ephemeral_owner);
        birth(&self.stat) == birth(stat)
    }

    /// Whether `stat` shows no write but the last one known.
    pub(super) fn is_same_write(&self, stat: &Stat) -> bool {
        let write = |stat: &Stat| (stat.mzxid, stat.mtime, stat.version, stat.data_length);
        self.is_same_node(stat) && write(&self.stat) == write(stat)
    }
}

pub(super) fn data_length(stat: &Stat) -> usize {
    usize::try_from(stat.data_length).unwrap_or(0)
}

impl HasPath for CachedNode {
    fn path(&self) -> &str {
        &self.path
    }
}

impl fmt::Debug for CachedNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedNode")
            .field("path", &self.path)
            .field("data", &format_args!("{} bytes", self.data.len()))
            .field("stat", &self.stat)
            .finish()
    }
}
