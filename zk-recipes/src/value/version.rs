//! What a conditional write needs to know about the node that was read.

use std::fmt;

use zk_client::Stat;

/// One version of one node, for a write that must fail if the node has changed since it was read.
///
/// ZooKeeper's version numbers start again at 0 when a node is deleted and created again. So this also holds the
/// node's `czxid`, which tells the two nodes apart. Get one from
/// [`ConfigEntry::version`](crate::ConfigEntry::version), or convert a [`Stat`].
///
/// A bare `i32` converts too, but matches any node that has this version number.
///
/// ```
/// use zk_recipes::NodeVersion;
///
/// // To send a version to a browser and back, as an ETag for example, send both parts.
/// let version = NodeVersion::new(0x1_0000_002a, 3);
/// assert_eq!((version.czxid(), version.number()), (Some(0x1_0000_002a), 3));
/// assert_eq!(version, 3);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct NodeVersion {
    czxid: Option<i64>,
    number: i32,
}

impl NodeVersion {
    /// The version `number` of the node that was created at `czxid`.
    pub fn new(czxid: i64, number: i32) -> Self {
        Self { czxid: Some(czxid), number }
    }

    /// ZooKeeper's version number: how often the node's data has been written since it was created.
    pub fn number(self) -> i32 {
        self.number
    }

    /// The transaction that created the node; `None` if this was made from a bare number.
    pub fn czxid(self) -> Option<i64> {
        self.czxid
    }

    /// Whether `stat` is of this node, at this version.
    pub(crate) fn matches(self, stat: &Stat) -> bool {
        self.number == stat.version && self.czxid.is_none_or(|czxid| czxid == stat.czxid)
    }
}

impl From<&Stat> for NodeVersion {
    fn from(stat: &Stat) -> Self {
        Self::new(stat.czxid, stat.version)
    }
}

impl From<Stat> for NodeVersion {
    fn from(stat: Stat) -> Self {
        Self::from(&stat)
    }
}

impl From<i32> for NodeVersion {
    fn from(number: i32) -> Self {
        Self { czxid: None, number }
    }
}

/// Compares the version number only.
impl PartialEq<i32> for NodeVersion {
    fn eq(&self, number: &i32) -> bool {
        self.number == *number
    }
}

/// Shows the version number only.
impl fmt::Display for NodeVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}
