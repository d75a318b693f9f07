//! Replies, from server to client.

use bytes::{Bytes, BytesMut};

use crate::jute::{DecodeError, Reader, Record, Secret, Sink, write_all};
use crate::multi::{read_entries, write_entries};
use crate::{Acl, Identity, MultiResult, OpCode, ReplyHeader, Stat, frame};

/// The body of a successful reply. Its shape follows from the request's opcode.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Response {
    /// No body. Also what follows the header of a failed request.
    Empty,
    /// For `create` and `sync`.
    Path(String),
    /// For `create2`, `createContainer` and `createTTL`.
    Created(String, Stat),
    /// For `exists`, `setData` and `setACL`.
    Stat(Stat),
    /// For `getData` and `reconfig`.
    Data(Option<Bytes>, Stat),
    /// For `getACL`.
    Acl(Vec<Acl>, Stat),
    /// For `getChildren`, which gives names, and `getEphemerals`, which gives paths.
    Names(Vec<String>),
    /// For `getChildren2`.
    Children(Vec<String>, Stat),
    /// For `multi` and `multiRead`.
    Multi(Vec<MultiResult>),
    /// For `sasl`. A server with no SASL setup sends no token.
    Sasl(Option<Secret>),
    /// For `getAllChildrenNumber`, and for `addWatch`, where it is 0.
    Count(i32),
    /// For `whoAmI`.
    Identities(Vec<Identity>),
}

impl Response {
    /// Appends the whole frame.
    pub fn write_frame(&self, header: &ReplyHeader, out: &mut BytesMut) {
        frame::write(out, |out| {
            header.write(out);
            self.write_body(out);
        });
    }

    fn write_body(&self, out: &mut impl Sink) {
        match self {
            Self::Empty => {}
            Self::Path(path) => path.write(out),
            Self::Created(path, stat) => write_all!(out; path, stat),
            Self::Stat(stat) => stat.write(out),
            Self::Data(data, stat) => write_all!(out; data, stat),
            Self::Acl(acl, stat) => write_all!(out; acl, stat),
            Self::Names(names) => names.write(out),
            Self::Children(names, stat) => write_all!(out; names, stat),
            Self::Multi(results) => write_entries(results, out),
            Self::Sasl(token) => token.write(out),
            Self::Count(count) => count.write(out),
            Self::Identities(identities) => identities.write(out),
        }
    }

    /// Reads the body of a successful reply to a request with this opcode.
    pub fn decode(opcode: OpCode, input: &mut Reader) -> Result<Self, DecodeError> {
        use OpCode as Op;
        Ok(match opcode {
            Op::Create | Op::Sync => Self::Path(input.read()?),
            Op::Create2 | Op::CreateContainer | Op::CreateTtl => Self::Created(input.read()?, input.read()?),
            Op::Exists | Op::SetData | Op::SetAcl => Self::Stat(input.read()?),
            Op::GetData | Op::Reconfig => Self::Data(input.read()?, input.read()?),
            Op::GetAcl => Self::Acl(input.read()?, input.read()?),
            Op::GetChildren | Op::GetEphemerals => Self::Names(input.read()?),
            Op::GetChildren2 => Self::Children(input.read()?, input.read()?),
            Op::Multi | Op::MultiRead => Self::Multi(read_entries(input)?),
            Op::Sasl => Self::Sasl(input.read()?),
            Op::GetAllChildrenNumber | Op::AddWatch => Self::Count(input.read()?),
            Op::WhoAmI => Self::Identities(input.read()?),
            Op::Delete
            | Op::Ping
            | Op::Check
            | Op::CheckWatches
            | Op::RemoveWatches
            | Op::DeleteContainer
            | Op::Auth
            | Op::SetWatches
            | Op::SetWatches2
            | Op::Error
            | Op::CreateSession
            | Op::CloseSession => Self::Empty,
        })
    }
}
