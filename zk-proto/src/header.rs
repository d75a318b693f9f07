//! The headers that start every frame after the handshake.

use crate::ErrorCode;
use crate::jute::struct_record;

/// The reserved request ids. All others count up from 1.
pub mod xid {
    /// A watch notification from the server.
    pub const NOTIFICATION: i32 = -1;
    /// A ping and its reply.
    pub const PING: i32 = -2;
    /// An auth packet and its reply.
    pub const AUTH: i32 = -4;
    /// `setWatches` and its reply.
    pub const SET_WATCHES: i32 = -8;
}

/// The start of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RequestHeader {
    /// The id that the reply echoes.
    pub xid: i32,
    /// An [`OpCode`](crate::OpCode), as a number because a server must answer unknown ones too.
    pub opcode: i32,
}

struct_record!(RequestHeader { xid, opcode });

/// The start of a reply or notification.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReplyHeader {
    /// The id of the request.
    pub xid: i32,
    /// The last transaction that the server has applied.
    pub zxid: i64,
    /// Why the request failed. Any body that follows an error is to be skipped.
    pub error: Option<ErrorCode>,
}

impl ReplyHeader {
    /// The encoded size in bytes.
    pub const SIZE: usize = 16;
}

struct_record!(ReplyHeader { xid, zxid, error });
