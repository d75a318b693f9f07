//! What the session tells the rest of the client.

use std::time::Duration;

use super::Credentials;
use crate::clock::Moment;
use crate::lease::LeaseEnd;
use crate::status::{ConnectionState, SessionId};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Event {
    Connected {
        server: String,
        session_id: SessionId,
        timeout: Duration,
        state: ConnectionState,
    },
    Disconnected {
        server: String,
        cause: String,
    },
    /// The session has ended. That is `expected` while the client closes.
    SessionLost {
        session_id: SessionId,
        expected: bool,
    },
    /// A new session found the ensemble at this zxid, which is behind what the client had seen.
    HistoryReset {
        zxid: i64,
    },
    ZxidSeen(i64),
    CredentialsAccepted(Credentials),
    /// The ensemble cannot expire the session before `until`. A lease that runs is extended; a new one begins
    /// only if `may_begin`.
    LeaseProven {
        session_id: SessionId,
        until: Moment,
        may_begin: bool,
    },
    /// The lease must end by this time, because a server has granted a shorter timeout.
    LeaseShortened(Moment),
    LeaseEnded(LeaseEnd),
    /// The server has answered, so the client counts as in contact with it before `until`.
    ContactMade {
        session_id: SessionId,
        until: Moment,
    },
    ContactEnded(LeaseEnd),
    AuthFailed(String),
    /// No new call is accepted.
    Closing,
    /// Nothing follows.
    Stopped,
}

/// Takes each event at the moment when it happens. A list that is drained afterwards would be too late: a caller
/// on another thread must see the new status and lease before the reply or watch event that follows from them.
pub(crate) trait EventSink {
    fn emit(&mut self, event: Event);
}
