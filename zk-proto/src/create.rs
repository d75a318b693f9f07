//! The four create requests and the kinds of node.

use std::time::Duration;

use bytes::Bytes;

use crate::jute::{DecodeError, Reader, Record, Sink, read_nullable_vec, write_all};
use crate::{Acl, OpCode};

/// The longest time to live that a server accepts, in milliseconds: about 34 years.
pub const MAX_TTL_MILLIS: i64 = (1 << 40) - 1;

const TTL_FLAGS: i32 = 5;
const SEQUENTIAL_TTL_FLAGS: i32 = 6;

/// The kind of node to create.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum CreateMode {
    /// Stays until it is deleted.
    #[default]
    Persistent,
    /// Goes away with the session.
    Ephemeral,
    /// Persistent, with a ten-digit counter appended to its name.
    PersistentSequential,
    /// Ephemeral, with a ten-digit counter appended to its name.
    EphemeralSequential,
    /// The server deletes it some time after its last child has gone.
    Container,
    /// The server deletes it once it has no children and was not written for this long.
    /// The server needs `zookeeper.extendedTypesEnabled=true`.
    PersistentWithTtl(Duration),
    /// As [`PersistentWithTtl`](Self::PersistentWithTtl), with a counter appended to its name.
    PersistentSequentialWithTtl(Duration),
}

impl CreateMode {
    /// Whether the node goes away with the session.
    pub const fn is_ephemeral(self) -> bool {
        matches!(self, Self::Ephemeral | Self::EphemeralSequential)
    }

    /// Whether the server appends a counter to the name.
    pub const fn is_sequential(self) -> bool {
        matches!(
            self,
            Self::PersistentSequential | Self::EphemeralSequential | Self::PersistentSequentialWithTtl(_)
        )
    }
}

/// The opcode of a create with its flags. `createTTL` with other than TTL flags, which ends a 3.8.0 server's
/// process, cannot be expressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CreateKind {
    /// `create` with these flags; the reply has no stat.
    Create(i32),
    /// `create2` with these flags.
    Create2(i32),
    /// `createContainer` with these flags.
    Container(i32),
    /// `createTTL`.
    Ttl {
        /// Whether the flags are 6 rather than 5.
        sequential: bool,
        /// The time to live.
        millis: i64,
    },
}

impl CreateKind {
    /// The request's opcode.
    pub const fn opcode(self) -> OpCode {
        match self {
            Self::Create(_) => OpCode::Create,
            Self::Create2(_) => OpCode::Create2,
            Self::Container(_) => OpCode::CreateContainer,
            Self::Ttl { .. } => OpCode::CreateTtl,
        }
    }

    /// The request's flags: an enumeration from 0 to 6, in the order of [`CreateMode`].
    pub const fn flags(self) -> i32 {
        match self {
            Self::Create(flags) | Self::Create2(flags) | Self::Container(flags) => flags,
            Self::Ttl { sequential: false, .. } => TTL_FLAGS,
            Self::Ttl { sequential: true, .. } => SEQUENTIAL_TTL_FLAGS,
        }
    }

    /// Whether the flags name an ephemeral node.
    pub const fn is_ephemeral(self) -> bool {
        matches!(self.flags(), 1 | 3)
    }

    /// Whether the flags ask for a counter.
    pub const fn is_sequential(self) -> bool {
        matches!(self.flags(), 2 | 3 | SEQUENTIAL_TTL_FLAGS)
    }
}

/// The request that makes such a node and returns its stat.
impl From<CreateMode> for CreateKind {
    fn from(mode: CreateMode) -> Self {
        match mode {
            CreateMode::Persistent => Self::Create2(0),
            CreateMode::Ephemeral => Self::Create2(1),
            CreateMode::PersistentSequential => Self::Create2(2),
            CreateMode::EphemeralSequential => Self::Create2(3),
            CreateMode::Container => Self::Container(4),
            CreateMode::PersistentWithTtl(ttl) | CreateMode::PersistentSequentialWithTtl(ttl) => Self::Ttl {
                sequential: mode.is_sequential(),
                millis: i64::try_from(ttl.as_millis()).unwrap_or(i64::MAX),
            },
        }
    }
}

/// The body of any create request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CreateRequest {
    /// The node's path, or for a sequential node the text before its counter.
    pub path: String,
    /// The node's data. Servers keep null apart from empty.
    pub data: Option<Bytes>,
    /// The node's ACL. A null list reads as empty; servers refuse both alike.
    pub acl: Vec<Acl>,
    /// The opcode and flags.
    pub kind: CreateKind,
}

impl CreateRequest {
    pub(crate) fn write(&self, out: &mut impl Sink) {
        write_all!(out; &self.path, &self.data, &self.acl, &self.kind.flags());
        if let CreateKind::Ttl { millis, .. } = self.kind {
            millis.write(out);
        }
    }

    pub(crate) fn read(opcode: OpCode, input: &mut Reader) -> Result<Self, DecodeError> {
        let (path, data) = (input.read()?, input.read()?);
        let acl = read_nullable_vec(input)?.unwrap_or_default();
        let flags = input.read()?;
        let kind = match opcode {
            OpCode::Create => CreateKind::Create(flags),
            OpCode::CreateContainer => CreateKind::Container(flags),
            OpCode::CreateTtl => match (flags, input.read()?) {
                (TTL_FLAGS, millis) => CreateKind::Ttl { sequential: false, millis },
                (SEQUENTIAL_TTL_FLAGS, millis) => CreateKind::Ttl { sequential: true, millis },
                _ => return Err(DecodeError::TtlFlags(flags)),
            },
            _ => CreateKind::Create2(flags),
        };
        Ok(Self { path, data, acl, kind })
    }
}
