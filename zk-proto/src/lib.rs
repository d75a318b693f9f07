//! The Apache ZooKeeper wire protocol, for clients and servers, without sockets or a runtime.
//!
//! Decoding never panics, and never allocates from a length that it has not checked against the input.
//!
//! ```
//! use bytes::BytesMut;
//! use zk_proto::{Reader, Request, RequestHeader, frame};
//!
//! let request = Request::GetData { path: "/config".into(), watch: false };
//! let mut wire = BytesMut::new();
//! request.write_frame(7, &mut wire);
//!
//! let mut reader = Reader::new(frame::split(&mut wire, frame::DEFAULT_MAX_REQUEST)?.ok_or("partial")?);
//! let header: RequestHeader = reader.read()?;
//! assert_eq!(Request::decode(header.opcode, &mut reader)?, request);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod acl;
mod codes;
mod create;
pub mod frame;
mod handshake;
mod header;
mod jute;
mod multi;
pub mod path;
mod request;
mod response;
mod stat;
mod watch;

pub use acl::{Acl, Identity, Perms, digest_id};
pub use codes::{ErrorCode, OpCode};
pub use create::{CreateKind, CreateMode, CreateRequest, MAX_TTL_MILLIS};
pub use handshake::{ConnectRequest, ConnectResponse};
pub use header::{ReplyHeader, RequestHeader, xid};
pub use jute::{DecodeError, Reader, Record, Secret, Sink};
pub use multi::{MultiOp, MultiResult};
pub use path::{PathError, ZkPath};
pub use request::{ANY_VERSION, Reconfig, Request};
pub use response::Response;
pub use stat::Stat;
pub use watch::{AddWatchMode, EventType, SetWatches, WatcherEvent, WatcherType};
