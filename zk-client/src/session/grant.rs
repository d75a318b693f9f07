//! What the session asks of the next connection, and what a server's handshake gives it.

use std::time::Duration;

use zk_proto::Secret;

use crate::clock::Moment;
use crate::status::SessionId;

/// What an auth packet carries.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Credentials {
    pub(crate) scheme: String,
    pub(crate) secret: Secret,
}

/// What resuming a session takes.
#[derive(Debug, Clone)]
pub(crate) struct SessionKey {
    pub(crate) id: SessionId,
    pub(crate) password: Secret,
}

/// What the session wants from the next connection.
#[derive(Debug, Clone)]
pub(crate) enum Goal {
    Open,
    Resume {
        key: SessionKey,
        last_zxid: i64,
    },
    /// End a session that the client gave up on. Until then its lost writes could still commit, and its
    /// ephemeral nodes would stand in the way of the next session's.
    Retire(SessionKey),
}

/// What a server granted.
#[derive(Debug, Clone)]
pub(crate) struct Grant {
    /// The server as the connect string names it, for the log.
    pub(crate) server: String,
    pub(crate) key: SessionKey,
    pub(crate) timeout: Duration,
    pub(crate) read_only: bool,
    pub(crate) handshake_sent: Moment,
}
