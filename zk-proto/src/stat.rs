//! A node's metadata.

use crate::jute::struct_record;

/// A node's metadata. A zxid is the id of a transaction; later ones are larger.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Stat {
    /// The transaction that created the node.
    pub czxid: i64,
    /// The transaction that last wrote its data.
    pub mzxid: i64,
    /// When it was created, in milliseconds since the Unix epoch.
    pub ctime: i64,
    /// When its data was last written, in milliseconds since the Unix epoch.
    pub mtime: i64,
    /// How often its data was written after creation.
    pub version: i32,
    /// How often a child was created or deleted.
    pub cversion: i32,
    /// How often its ACL was set.
    pub aversion: i32,
    /// The session that owns an ephemeral node; 0 for every other kind.
    pub ephemeral_owner: i64,
    /// The size of its data in bytes.
    pub data_length: i32,
    /// How many children it has.
    pub num_children: i32,
    /// The transaction that last created or deleted a child; `czxid` at first.
    pub pzxid: i64,
}

impl Stat {
    /// The encoded size in bytes.
    pub const SIZE: usize = 68;

    /// Whether the node goes away with a session.
    pub fn is_ephemeral(&self) -> bool {
        self.ephemeral_owner != 0
    }
}

struct_record!(Stat {
    czxid,
    mzxid,
    ctime,
    mtime,
    version,
    cversion,
    aversion,
    ephemeral_owner,
    data_length,
    num_children,
    pzxid
});
