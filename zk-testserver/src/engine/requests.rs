//! From bytes to requests, and from their answers back to bytes, in the order sent.

use bytes::Bytes;
use zk_proto::{DecodeError, ErrorCode, OpCode, Reader, Request, RequestHeader, Response, frame, xid};

use super::connection::{Answer, HangUp, MAX_UNSENT, Slot};
use super::member::{Link, Service};
use super::read::Lookup;
use super::replication::Proposal;
use super::{ConnId, Engine, sasl};
use crate::config::Version;

/// Whether the request takes a zxid and is logged, even if it fails.
pub(crate) fn is_transaction(opcode: OpCode) -> bool {
    use OpCode as Op;
    matches!(
        opcode,
        Op::Create | Op::Create2 | Op::CreateContainer | Op::CreateTtl | Op::Delete | Op::SetData
    ) || matches!(opcode, Op::SetAcl | Op::Multi | Op::Reconfig | Op::CloseSession)
}

/// Whether the leader has to answer.
fn needs_leader(opcode: OpCode) -> bool {
    is_transaction(opcode) || opcode == OpCode::Sync
}

/// Whether an overloaded server may answer `Throttled` (`zookeeper.throttled_op_wait_time`).
pub(crate) fn can_be_throttled(opcode: OpCode) -> bool {
    !matches!(opcode, OpCode::Ping | OpCode::CloseSession | OpCode::Auth | OpCode::Sasl)
}

/// Whether Apache ZooKeeper draws the zxid before it decodes the request.
fn takes_zxid_undecoded(opcode: OpCode, version: Version) -> bool {
    match version {
        Version::V3_8 => !matches!(opcode, OpCode::Sync | OpCode::Reconfig),
        Version::V3_9 => opcode == OpCode::Multi,
    }
}

impl Engine {
    /// Handles the whole frames that have arrived, as far as the member takes any.
    pub(super) fn handle_input(&mut self, id: ConnId) {
        if let Some(conn) = self.connections.get(&id)
            && conn.session.is_none()
            && !matches!(self.members[conn.member].link, Link::Stalled(_))
        {
            self.answer_word(id);
        }
        if let Some(conn) = self.connections.get_mut(&id) {
            conn.ordered_output = conn.output.len();
        }
        while let Some(conn) = self.connections.get_mut(&id) {
            let link = self.members[conn.member].link;
            if matches!(link, Link::Stalled(_)) || conn.is_throttled() {
                return;
            }
            if conn.leaving {
                conn.input.clear();
            }
            let session = conn.session;
            if session.is_none() && matches!(link, Link::CutOff(_)) && !conn.input.is_empty() {
                return;
            }
            let handled = match frame::split(&mut conn.input, self.config.max_request) {
                Ok(Some(frame)) => {
                    conn.received += 1;
                    match session {
                        Some(session) => self.handle_request(id, session, frame),
                        None => self.handle_handshake(id, frame),
                    }
                }
                Ok(None) if conn.input_ended => Err(HangUp),
                Ok(None) => return,
                Err(error) => {
                    tracing::debug!(peer = %conn.peer, %error, "closing a connection");
                    Err(HangUp)
                }
            };
            if handled.is_err() {
                self.close(id);
            }
        }
    }

    fn handle_request(&mut self, id: ConnId, session: i64, frame: Bytes) -> Result<(), HangUp> {
        let conn = self.connections.get_mut(&id).ok_or(HangUp)?;
        let mut reader = Reader::new(frame);
        let RequestHeader { xid, opcode } = reader.read().map_err(|_| HangUp)?;
        let decoded = Request::decode(opcode, &mut reader);
        let known = OpCode::from_code(opcode).filter(|_| decoded != Err(DecodeError::UnknownOpcode(opcode)));
        let Some(opcode) = known else {
            conn.reply(xid, -1, Err(ErrorCode::Unimplemented));
            return Err(HangUp);
        };
        *self.request_counts.entry(opcode).or_default() += 1;
        self.traffic.count_request(opcode);
        self.ready.insert(id);
        // Auth and SASL packets overtake the queue, and do not keep the session alive.
        match decoded {
            Ok(Request::Auth { scheme, credentials }) => {
                let verdict = conn.credentials.authenticate(&scheme, &credentials.0);
                conn.conclude_login(xid, verdict.map(|()| Response::Empty))
            }
            Ok(Request::Sasl { token }) => {
                let outcome = sasl::step(conn, &token.0, &self.config.sasl_users, &mut self.random);
                conn.conclude_login(xid, outcome)
            }
            Err(_) if matches!(opcode, OpCode::Auth | OpCode::Sasl) => Err(HangUp),
            Ok(_) if self.is_overloaded && can_be_throttled(opcode) => {
                self.enqueue(id, session, xid, opcode, Err(ErrorCode::Throttled))
            }
            Ok(Request::AddWatch { .. }) if !self.config.persistent_watches => {
                self.enqueue(id, session, xid, opcode, Err(ErrorCode::MarshallingError))
            }
            Ok(request) => self.enqueue(id, session, xid, opcode, Ok(request)),
            Err(DecodeError::TtlFlags(_)) => {
                self.enqueue(id, session, xid, opcode, Err(ErrorCode::BadArguments))
            }
            Err(_) => self.enqueue(id, session, xid, opcode, Err(ErrorCode::MarshallingError)),
        }
    }

    fn enqueue(
        &mut self,
        id: ConnId,
        session: i64,
        xid: i32,
        opcode: OpCode,
        request: Result<Request, ErrorCode>,
    ) -> Result<(), HangUp> {
        let conn = self.connections.get_mut(&id).ok_or(HangUp)?;
        let index = conn.member;
        let member = &mut self.members[index];
        let xid = if opcode == OpCode::Ping { xid::PING } else { xid };
        let is_undecodable = request == Err(ErrorCode::MarshallingError);
        let mut for_leader = needs_leader(opcode)
            && request != Err(ErrorCode::Throttled)
            && (!is_undecodable || takes_zxid_undecoded(opcode, self.config.version));
        if member.service == Service::ReadOnly {
            member.local_sessions.touch(session, self.now);
            if for_leader {
                let zxid = member.view.as_ref().unwrap_or(&self.tree).zxid;
                if opcode == OpCode::CloseSession {
                    member.local_sessions.remove(session);
                    conn.reply(xid, zxid, Ok(Response::Empty));
                    return Err(HangUp);
                }
                conn.reply(xid, zxid, Err(ErrorCode::NotReadOnly));
                return Ok(());
            }
        } else if self.leader == Some(index) {
            self.sessions.touch(session, self.now);
            // A follower cannot know that the session has moved; the leader does, and refuses reads too.
            let moved = self.sessions.get(session).is_some_and(|session| session.owner != index);
            if moved && opcode != OpCode::CloseSession {
                return Err(HangUp);
            }
        } else {
            member.touched.insert(session);
            // A sync is no quorum round, so a deposed leader answers it.
            for_leader &= !(member.leads && opcode == OpCode::Sync);
        }
        if !for_leader {
            conn.queue.push_back(match request {
                Ok(request) => Slot::Read(xid, request),
                Err(error) => Slot::Decided(i64::MIN, Answer::Reply(xid, Err(error))),
            });
            self.send_answers(id);
            return Ok(());
        }
        if self.config.eager_acl_check
            && let Ok(request) = &request
            && self.refuse_eagerly(id, xid, request)
        {
            return Ok(());
        }
        let conn = self.connections.get_mut(&id).ok_or(HangUp)?;
        let member = &mut self.members[index];
        conn.leaving = opcode == OpCode::CloseSession;
        conn.queue.push_back(Slot::Unsent);
        let proposal = Proposal { conn: id, session, credentials: conn.credentials.clone(), xid, request };
        if member.link.is_up() {
            self.decide(index, proposal);
        } else {
            member.outbox.push_back(proposal);
        }
        Ok(())
    }

    /// Answers from the front of the queue, until a request has to wait.
    pub(super) fn send_answers(&mut self, id: ConnId) {
        let Some(conn) = self.connections.get_mut(&id) else { return };
        let member = &mut self.members[conn.member];
        let view = member.view.as_ref().unwrap_or(&self.tree);
        while let Some(slot) = conn.queue.pop_front() {
            let answer = match slot {
                Slot::Read(xid, request) => {
                    let mut lookup =
                        Lookup { view, watches: &mut member.watches, conn, version: self.config.version };
                    Answer::Reply(xid, lookup.run(request))
                }
                Slot::Decided(zxid, answer) if zxid <= view.zxid => answer,
                slot => {
                    conn.queue.push_front(slot);
                    member.waiting.insert(id);
                    return;
                }
            };
            self.ready.insert(id);
            match answer {
                Answer::Reply(xid, outcome) => conn.reply(xid, view.zxid, outcome),
                Answer::Handshake(response) => conn.send(&response),
                Answer::HangUp => return self.close(id),
            }
            if conn.output.len() > MAX_UNSENT {
                return self.close(id);
            }
        }
    }
}
