//! Watch modes, notifications and the restoring of watches.

use bytes::BytesMut;

use crate::jute::{DecodeError, Reader, Record, Sink, struct_record, wire_enum, write_all};
use crate::{ReplyHeader, frame, xid};

wire_enum! {
    /// What happened to a watched node.
    EventType, "event type" {
        /// A change of session state, which names no node.
        None = -1,
        /// The node was created.
        NodeCreated = 1,
        /// The node was deleted.
        NodeDeleted = 2,
        /// The node's data was written.
        NodeDataChanged = 3,
        /// A child of the node was created or deleted.
        NodeChildrenChanged = 4,
    }
}

wire_enum! {
    /// The reach of a watch that outlives its first event.
    AddWatchMode, "watch mode" {
        /// One node and its list of children.
        Persistent = 0,
        /// A node and all its descendants.
        PersistentRecursive = 1,
    }
}

wire_enum! {
    /// Which watches to check or remove.
    WatcherType, "watcher type" {
        /// Watches on the list of children.
        Children = 1,
        /// Watches on data or existence.
        Data = 2,
        /// Every kind.
        Any = 3,
        /// Persistent watches; from ZooKeeper 3.9.
        Persistent = 4,
        /// Recursive watches; from ZooKeeper 3.9.
        PersistentRecursive = 5,
    }
}

/// The body of a notification.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WatcherEvent {
    /// What happened.
    pub kind: EventType,
    /// The session's state; servers send [`WatcherEvent::SYNC_CONNECTED`].
    pub state: i32,
    /// The node that it happened to.
    pub path: String,
}

impl WatcherEvent {
    /// The state in every notification that a server sends.
    pub const SYNC_CONNECTED: i32 = 3;

    /// Appends the whole notification frame.
    pub fn write_frame(&self, zxid: i64, out: &mut BytesMut) {
        let header = ReplyHeader { xid: xid::NOTIFICATION, zxid, error: None };
        frame::write(out, |out| write_all!(out; &header, self));
    }
}

struct_record!(WatcherEvent { kind, state, path });

/// The watches to restore on a new connection. It travels as `setWatches2` only if it has persistent ones.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SetWatches {
    /// One-shot watches fire at once for changes after this transaction.
    pub relative_zxid: i64,
    /// One-shot watches on nodes that existed.
    pub data: Vec<String>,
    /// One-shot watches on nodes that did not exist.
    pub exist: Vec<String>,
    /// One-shot watches on lists of children.
    pub child: Vec<String>,
    /// Persistent watches.
    pub persistent: Vec<String>,
    /// Recursive watches.
    pub recursive: Vec<String>,
}

impl SetWatches {
    pub(crate) fn has_persistent(&self) -> bool {
        !self.persistent.is_empty() || !self.recursive.is_empty()
    }

    pub(crate) fn write(&self, out: &mut impl Sink) {
        write_all!(out; &self.relative_zxid, &self.data, &self.exist, &self.child);
        if self.has_persistent() {
            write_all!(out; &self.persistent, &self.recursive);
        }
    }

    pub(crate) fn read(input: &mut Reader, has_persistent: bool) -> Result<Self, DecodeError> {
        let relative_zxid = i64::read(input)?;
        let (data, exist, child) = (input.read()?, input.read()?, input.read()?);
        let (persistent, recursive) =
            if has_persistent { (input.read()?, input.read()?) } else { Default::default() };
        Ok(Self { relative_zxid, data, exist, child, persistent, recursive })
    }
}
