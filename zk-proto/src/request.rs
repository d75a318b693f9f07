//! Requests, from client to server.

use bytes::{Bytes, BytesMut};

use crate::jute::{
    Counter, DecodeError, Reader, Record, Secret, Sink, read_nullable_vec, struct_record, write_all,
};
use crate::multi::{read_entries, write_entries};
use crate::{Acl, AddWatchMode, CreateRequest, MultiOp, OpCode, SetWatches, WatcherType, frame};

/// The version that matches every node.
pub const ANY_VERSION: i32 = -1;

/// A change to the ensemble's members. Each list is separated by commas.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reconfig {
    /// Server lines to add.
    pub joining: Option<String>,
    /// Server ids to remove.
    pub leaving: Option<String>,
    /// The complete new list of server lines, which overrides the other two.
    pub new_members: Option<String>,
    /// The version that the configuration must have, or -1 for any.
    pub from_config: i64,
}

struct_record!(Reconfig { joining, leaving, new_members, from_config });

/// A request without its header. A bare `check` is left out, since it can corrupt older ensembles.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    /// Creates a node.
    Create(CreateRequest),
    /// Deletes a node.
    Delete {
        /// The node.
        path: String,
        /// The version that it must have, or [`ANY_VERSION`].
        version: i32,
    },
    /// Reads a node's stat.
    Exists {
        /// The node.
        path: String,
        /// Whether to set a one-shot watch.
        watch: bool,
    },
    /// Reads a node's data.
    GetData {
        /// The node.
        path: String,
        /// Whether to set a one-shot watch.
        watch: bool,
    },
    /// Writes a node's data.
    SetData {
        /// The node.
        path: String,
        /// The new data.
        data: Option<Bytes>,
        /// The version that it must have, or [`ANY_VERSION`].
        version: i32,
    },
    /// Reads a node's ACL.
    GetAcl {
        /// The node.
        path: String,
    },
    /// Writes a node's ACL.
    SetAcl {
        /// The node.
        path: String,
        /// The new ACL.
        acl: Vec<Acl>,
        /// The `aversion` that it must have, or [`ANY_VERSION`].
        version: i32,
    },
    /// Lists a node's children.
    GetChildren {
        /// The node.
        path: String,
        /// Whether to set a one-shot watch.
        watch: bool,
    },
    /// Lists a node's children, with its stat.
    GetChildren2 {
        /// The node.
        path: String,
        /// Whether to set a one-shot watch.
        watch: bool,
    },
    /// Waits for the server to catch up with its leader.
    Sync {
        /// Echoed, and otherwise unused.
        path: String,
    },
    /// Asks whether a watch is set.
    CheckWatches {
        /// The node.
        path: String,
        /// Which watches.
        kind: WatcherType,
    },
    /// Removes watches.
    RemoveWatches {
        /// The node.
        path: String,
        /// Which watches.
        kind: WatcherType,
    },
    /// Sets a persistent watch.
    AddWatch {
        /// The node.
        path: String,
        /// Its reach.
        mode: AddWatchMode,
    },
    /// Adds credentials to the connection.
    Auth {
        /// Such as `digest`.
        scheme: String,
        /// Such as `user:password`.
        credentials: Secret,
    },
    /// One step of a SASL exchange.
    Sasl {
        /// The client's token.
        token: Secret,
    },
    /// Lists the session's ephemeral nodes.
    GetEphemerals {
        /// A plain text prefix of their paths.
        prefix: String,
    },
    /// Counts a node's descendants.
    GetAllChildrenNumber {
        /// The node.
        path: String,
    },
    /// Applies several writes, all or none.
    Multi(Vec<MultiOp>),
    /// Runs several reads that fail one by one.
    MultiRead(Vec<MultiOp>),
    /// Changes the ensemble's members.
    Reconfig(Reconfig),
    /// Restores watches on a new connection.
    SetWatches(Box<SetWatches>),
    /// Keeps the session alive.
    Ping,
    /// Lists the connection's identities.
    WhoAmI,
    /// Ends the session.
    CloseSession,
}

impl Request {
    /// The opcode for the header.
    pub fn opcode(&self) -> OpCode {
        match self {
            Self::Create(create) => create.kind.opcode(),
            Self::Delete { .. } => OpCode::Delete,
            Self::Exists { .. } => OpCode::Exists,
            Self::GetData { .. } => OpCode::GetData,
            Self::SetData { .. } => OpCode::SetData,
            Self::GetAcl { .. } => OpCode::GetAcl,
            Self::SetAcl { .. } => OpCode::SetAcl,
            Self::GetChildren { .. } => OpCode::GetChildren,
            Self::GetChildren2 { .. } => OpCode::GetChildren2,
            Self::Sync { .. } => OpCode::Sync,
            Self::CheckWatches { .. } => OpCode::CheckWatches,
            Self::RemoveWatches { .. } => OpCode::RemoveWatches,
            Self::AddWatch { .. } => OpCode::AddWatch,
            Self::Auth { .. } => OpCode::Auth,
            Self::Sasl { .. } => OpCode::Sasl,
            Self::GetEphemerals { .. } => OpCode::GetEphemerals,
            Self::GetAllChildrenNumber { .. } => OpCode::GetAllChildrenNumber,
            Self::Multi(_) => OpCode::Multi,
            Self::MultiRead(_) => OpCode::MultiRead,
            Self::Reconfig(_) => OpCode::Reconfig,
            Self::SetWatches(watches) if watches.has_persistent() => OpCode::SetWatches2,
            Self::SetWatches(_) => OpCode::SetWatches,
            Self::Ping => OpCode::Ping,
            Self::WhoAmI => OpCode::WhoAmI,
            Self::CloseSession => OpCode::CloseSession,
        }
    }

    /// The node that the request is about, if it is about exactly one.
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Create(CreateRequest { path, .. })
            | Self::Delete { path, .. }
            | Self::Exists { path, .. }
            | Self::GetData { path, .. }
            | Self::SetData { path, .. }
            | Self::GetAcl { path }
            | Self::SetAcl { path, .. }
            | Self::GetChildren { path, .. }
            | Self::GetChildren2 { path, .. }
            | Self::Sync { path }
            | Self::CheckWatches { path, .. }
            | Self::RemoveWatches { path, .. }
            | Self::AddWatch { path, .. }
            | Self::GetAllChildrenNumber { path } => Some(path),
            _ => None,
        }
    }

    /// Whether the request is a transaction, which goes through the leader and the quorum.
    pub fn is_write(&self) -> bool {
        matches!(
            self,
            Self::Create(_)
                | Self::Delete { .. }
                | Self::SetData { .. }
                | Self::SetAcl { .. }
                | Self::Multi(_)
                | Self::Reconfig(_)
        )
    }

    /// Appends the whole frame, and returns its length without the prefix.
    pub fn write_frame(&self, xid: i32, out: &mut BytesMut) -> usize {
        frame::write(out, |out| {
            write_all!(out; &xid, &self.opcode());
            self.write_body(out);
        })
    }

    /// What [`write_frame`](Self::write_frame) would return: the size that a server's limit applies to.
    pub fn frame_length(&self) -> usize {
        let mut counter = Counter(2 * size_of::<i32>());
        self.write_body(&mut counter);
        counter.0
    }

    fn write_body(&self, out: &mut impl Sink) {
        match self {
            Self::Create(create) => create.write(out),
            Self::Delete { path, version } => write_all!(out; path, version),
            Self::Exists { path, watch }
            | Self::GetData { path, watch }
            | Self::GetChildren { path, watch }
            | Self::GetChildren2 { path, watch } => write_all!(out; path, watch),
            Self::SetData { path, data, version } => write_all!(out; path, data, version),
            Self::GetAcl { path } | Self::Sync { path } | Self::GetAllChildrenNumber { path } => {
                path.write(out)
            }
            Self::SetAcl { path, acl, version } => write_all!(out; path, acl, version),
            Self::CheckWatches { path, kind } | Self::RemoveWatches { path, kind } => {
                write_all!(out; path, kind)
            }
            Self::AddWatch { path, mode } => write_all!(out; path, mode),
            Self::Auth { scheme, credentials } => write_all!(out; &0_i32, scheme, credentials),
            Self::Sasl { token } => token.write(out),
            Self::GetEphemerals { prefix } => prefix.write(out),
            Self::Multi(ops) | Self::MultiRead(ops) => write_entries(ops, out),
            Self::Reconfig(reconfig) => reconfig.write(out),
            Self::SetWatches(watches) => watches.write(out),
            Self::Ping | Self::WhoAmI | Self::CloseSession => {}
        }
    }

    /// Reads the body that follows a header with this opcode. Bytes after it are left unread.
    pub fn decode(opcode: i32, input: &mut Reader) -> Result<Self, DecodeError> {
        let known = OpCode::from_code(opcode).ok_or(DecodeError::UnknownOpcode(opcode))?;
        Ok(match known {
            OpCode::Create | OpCode::Create2 | OpCode::CreateContainer | OpCode::CreateTtl => {
                Self::Create(CreateRequest::read(known, input)?)
            }
            OpCode::Delete => Self::Delete { path: input.read()?, version: input.read()? },
            OpCode::Exists => Self::Exists { path: input.read()?, watch: input.read()? },
            OpCode::GetData => Self::GetData { path: input.read()?, watch: input.read()? },
            OpCode::SetData => {
                Self::SetData { path: input.read()?, data: input.read()?, version: input.read()? }
            }
            OpCode::GetAcl => Self::GetAcl { path: input.read()? },
            OpCode::GetChildren => Self::GetChildren { path: input.read()?, watch: input.read()? },
            OpCode::GetChildren2 => Self::GetChildren2 { path: input.read()?, watch: input.read()? },
            OpCode::Sync => Self::Sync { path: input.read()? },
            OpCode::CheckWatches => Self::CheckWatches { path: input.read()?, kind: input.read()? },
            OpCode::RemoveWatches => Self::RemoveWatches { path: input.read()?, kind: input.read()? },
            OpCode::AddWatch => Self::AddWatch { path: input.read()?, mode: input.read()? },
            OpCode::Sasl => Self::Sasl { token: input.read()? },
            OpCode::GetAllChildrenNumber => Self::GetAllChildrenNumber { path: input.read()? },
            OpCode::SetAcl => {
                let (path, acl) = (input.read()?, read_nullable_vec(input)?.unwrap_or_default());
                Self::SetAcl { path, acl, version: input.read()? }
            }
            OpCode::Auth => {
                let (_type, scheme) = (i32::read(input)?, input.read_nullable_string()?);
                Self::Auth { scheme, credentials: input.read()? }
            }
            OpCode::GetEphemerals => Self::GetEphemerals { prefix: input.read_nullable_string()? },
            OpCode::Multi => Self::Multi(read_entries(input)?),
            OpCode::MultiRead => Self::MultiRead(read_entries(input)?),
            OpCode::Reconfig => Self::Reconfig(input.read()?),
            OpCode::SetWatches | OpCode::SetWatches2 => {
                Self::SetWatches(Box::new(SetWatches::read(input, known == OpCode::SetWatches2)?))
            }
            OpCode::Ping => Self::Ping,
            OpCode::WhoAmI => Self::WhoAmI,
            OpCode::CloseSession => Self::CloseSession,
            OpCode::Check | OpCode::DeleteContainer | OpCode::CreateSession | OpCode::Error => {
                return Err(DecodeError::UnknownOpcode(opcode));
            }
        })
    }
}
