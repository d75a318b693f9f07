//! One client connection: its buffers, and the requests that wait for their turn.

use std::collections::VecDeque;
use std::net::SocketAddr;

use bytes::BytesMut;
use zk_proto::{ConnectResponse, EventType, Record, ReplyHeader, Request, Response, WatcherEvent, frame};

use super::auth::Credentials;
use super::{ConnId, Outcome};
use crate::Traffic;

/// Requests stay unread while this many wait for an answer.
const MAX_QUEUED: usize = 1_000;
/// Requests stay unread while this many bytes wait to be sent.
const BUSY_OUTPUT: usize = 256 << 10;
/// A connection that leaves this many bytes unread is closed.
pub(crate) const MAX_UNSENT: usize = 256 << 20;

/// The connection is to be closed.
pub(crate) struct HangUp;

/// What goes out when a request's turn has come.
pub(crate) enum Answer {
    Reply(i32, Outcome),
    Handshake(ConnectResponse),
    HangUp,
}

/// A request's place in the order of replies.
pub(crate) enum Slot {
    /// To be run on the member's view.
    Read(i32, Request),
    /// Has not reached the leader.
    Unsent,
    /// To be sent once the member has applied this zxid.
    Decided(i64, Answer),
}

pub(crate) struct Connection {
    pub id: ConnId,
    pub member: usize,
    pub peer: SocketAddr,
    /// Set by the handshake.
    pub session: Option<i64>,
    pub credentials: Credentials,
    /// The challenge of a SASL exchange that is under way.
    pub sasl_nonce: Option<String>,
    pub input: BytesMut,
    pub output: BytesMut,
    /// How much of `output` an eager refusal cannot overtake.
    pub ordered_output: usize,
    /// How many notifications `output` holds.
    notifications: u64,
    pub queue: VecDeque<Slot>,
    /// The peer sends no more. What it has sent still counts.
    pub input_ended: bool,
    /// The peer has asked to close its session, so what follows is ignored.
    pub leaving: bool,
    pub received: u64,
    pub sent: u64,
}

impl Connection {
    pub(crate) fn new(id: ConnId, member: usize, peer: SocketAddr) -> Self {
        Self {
            id,
            member,
            peer,
            session: None,
            credentials: Credentials::new(peer.ip()),
            sasl_nonce: None,
            input: BytesMut::new(),
            output: BytesMut::new(),
            ordered_output: 0,
            notifications: 0,
            queue: VecDeque::new(),
            input_ended: false,
            leaving: false,
            received: 0,
            sent: 0,
        }
    }

    pub(crate) fn is_throttled(&self) -> bool {
        self.queue.len() >= MAX_QUEUED || self.output.len() >= BUSY_OUTPUT
    }

    pub(crate) fn reply(&mut self, xid: i32, zxid: i64, outcome: Outcome) {
        let header = ReplyHeader { xid, zxid, error: outcome.as_ref().err().copied() };
        outcome.unwrap_or(Response::Empty).write_frame(&header, &mut self.output);
        self.sent += 1;
    }

    /// Answers an auth or SASL packet. A failure costs the connection, though not the session.
    pub(crate) fn conclude_login(&mut self, xid: i32, outcome: Outcome) -> Result<(), HangUp> {
        let verdict = if outcome.is_ok() { Ok(()) } else { Err(HangUp) };
        self.reply(xid, 0, outcome);
        self.ordered_output = self.output.len();
        verdict
    }

    /// Sends a frame that holds just this record.
    pub(crate) fn send(&mut self, record: &impl Record) {
        frame::write(&mut self.output, |out| record.write(out));
        self.ordered_output = self.output.len();
        self.sent += 1;
    }

    pub(crate) fn notify(&mut self, kind: EventType, path: &str, zxid: i64) {
        let event = WatcherEvent { kind, state: WatcherEvent::SYNC_CONNECTED, path: path.to_owned() };
        event.write_frame(zxid, &mut self.output);
        self.sent += 1;
        self.notifications += 1;
    }

    /// Adds the output to the counts, just before the transport takes it.
    pub(crate) fn count_output(&mut self, traffic: &mut Traffic) {
        traffic.bytes_to_client += self.output.len() as u64;
        traffic.notifications += std::mem::take(&mut self.notifications);
    }
}
