//! What the session does with the bytes that a server sends.

use std::sync::atomic::Ordering;

use bytes::{Buf, BytesMut};
use zk_proto::frame::{self, FrameError};
use zk_proto::{DecodeError, ErrorCode, MultiResult, OpCode, Reader, ReplyHeader, Response, Stat, xid};

use super::link::{Purpose, Sent};
use super::{Answer, Failure, Reply, Session};
use crate::WatchEvent;
use crate::clock::Moment;

/// What a reply adds to the largest request's data or path.
const REPLY_OVERHEAD: usize = 128;

/// Why a connection cannot be used any further.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error("the server sent a malformed frame: {0}")]
    Decode(#[from] DecodeError),
    #[error("the server answered request {0} out of turn")]
    OutOfTurn(i32),
    #[error("the server answered: {0}")]
    Server(ErrorCode),
}

/// Codes that say nothing about the request, only that this connection no longer serves the session.
fn is_about_the_session(code: ErrorCode) -> bool {
    use ErrorCode::*;
    matches!(
        code,
        SessionExpired | SessionMoved | UnknownSession | ConnectionLoss | OperationTimeout | RequestTimeout
    )
}

/// The error of a request, or of the entry that failed a multi.
fn verdict(result: &Result<Response, ErrorCode>) -> Option<ErrorCode> {
    match result {
        Err(code) => Some(*code),
        Ok(Response::Multi(entries)) => entries.iter().find_map(|entry| match entry {
            MultiResult::Failed(code) => *code,
            _ => None,
        }),
        Ok(_) => None,
    }
}

/// Whether a write with this verdict became a transaction that the quorum accepted.
fn proves_quorum(verdict: Option<ErrorCode>) -> bool {
    use ErrorCode::*;
    matches!(verdict, None | Some(NoNode | NoAuth | NodeExists | BadVersion | NotEmpty))
}

impl Session {
    /// Consumes every whole frame in `input`. Returns how many more bytes the next one is known to need.
    pub(crate) fn handle_input(&mut self, now: Moment, input: &mut BytesMut) -> usize {
        let (Some(link), Some(live)) = (&mut self.link, &mut self.live) else { return 0 };
        (live.last_contact, link.just_answered) = (now, 0);
        self.read_frames(now, input).unwrap_or_else(|fault| {
            self.handle_disconnect(&fault);
            0
        })
    }

    fn read_frames(&mut self, now: Moment, input: &mut BytesMut) -> Result<usize, Fault> {
        while let Some(link) = &mut self.link {
            let discarded = link.discarding.min(input.len());
            input.advance(discarded);
            link.discarding -= discarded;

            let Some(size) = frame::peek_length(input, usize::MAX)? else { break };
            let limit = self.frame_limit(input);
            if size <= limit {
                match frame::split(input, limit)? {
                    Some(frame) => self.handle_frame(now, Reader::new(frame), size, true)?,
                    None => return Ok(frame::PREFIX + size - input.len()),
                }
            } else if input.len() >= frame::PREFIX + ReplyHeader::SIZE {
                input.advance(frame::PREFIX);
                let header = Reader::new(input.split_to(ReplyHeader::SIZE).freeze());
                self.link.iter_mut().for_each(|link| link.discarding = size - ReplyHeader::SIZE);
                self.handle_frame(now, header, size, false)?;
            } else {
                break;
            }
        }
        Ok(0)
    }

    /// The size above which the frame that starts `input` is discarded unread.
    fn frame_limit(&self, input: &[u8]) -> usize {
        let settings = &self.shared.settings;
        let is_notification =
            input.get(frame::PREFIX..).is_some_and(|rest| rest.starts_with(&xid::NOTIFICATION.to_be_bytes()));
        // A batch gets room for the largest node in each entry, and its entries are then measured one by one.
        let largest_entries = match self.link.as_ref().and_then(|link| link.in_flight.front()) {
            _ if is_notification => 1,
            Some(Sent { purpose: Purpose::Batch(count), .. }) => *count,
            _ => 0,
        };
        let largest_entry = settings.max_request_size.saturating_add(REPLY_OVERHEAD);
        settings.max_reply_size.max(largest_entry.saturating_mul(largest_entries))
    }

    /// `frame` is only the header unless it is `whole`.
    fn handle_frame(
        &mut self,
        now: Moment,
        mut frame: Reader,
        size: usize,
        whole: bool,
    ) -> Result<(), Fault> {
        let header: ReplyHeader = frame.read()?;
        let Some(link) = &mut self.link else { return Ok(()) };
        match header.error {
            _ if header.xid == xid::NOTIFICATION => {
                self.registry.on_event(frame.read()?);
                return Ok(());
            }
            Some(code @ ErrorCode::SessionClosedRequireSaslAuth) => {
                self.handle_auth_failed(code.to_string());
                return Ok(());
            }
            Some(ErrorCode::Unimplemented) if header.zxid == -1 => {
                return self.handle_unknown_opcode(header.xid);
            }
            _ => {}
        }
        let sent = link
            .in_flight
            .front()
            .filter(|sent| sent.xid == header.xid)
            .ok_or(Fault::OutOfTurn(header.xid))?;
        let result = match header.error {
            Some(code) => Err(code),
            None if whole => Ok(Response::decode(sent.opcode, &mut frame)?),
            None => Ok(Response::Empty),
        };
        let verdict = verdict(&result);
        // A server that checks ACLs eagerly refuses without asking the leader, and gives no zxid then.
        let refused_locally = header.error.is_some() && header.zxid <= 0;
        let earned = sent.earns.filter(|_| whole && !refused_locally && proves_quorum(verdict));
        let by_leader = earned.is_some() || (sent.opcode == OpCode::Sync && verdict.is_none());
        let is_fatal = |code| match &sent.purpose {
            Purpose::Close => false,
            // An overloaded server would only be burdened by a reconnect, and no lease is at stake.
            Purpose::Heartbeat if code == ErrorCode::Throttled && sent.opcode == OpCode::Sync => {
                self.shared.lease.is_kept()
            }
            Purpose::Heartbeat => !by_leader,
            Purpose::Internal if sent.xid == xid::SET_WATCHES => true,
            Purpose::Watching(interest) if self.registry.is_relied_on(interest) => true,
            _ => is_about_the_session(code),
        };
        if let Some(code) = verdict.filter(|code| is_fatal(*code)) {
            return Err(Fault::Server(code));
        }

        let Some(sent) = link.in_flight.pop_front() else { return Ok(()) };
        link.just_answered += sent.purpose.requests();
        link.latency = now.saturating_sub(sent.at);
        link.note_reply_size(size);
        // Auth packets do not touch the session.
        if sent.xid != xid::AUTH {
            link.lease_tracker.record(sent.at, now, by_leader);
        }
        if let Some(until) = earned {
            self.renew_lease(now, until);
        }
        self.note_zxid(&sent, header.zxid);
        self.conclude(sent, header, if whole { Ok(result) } else { Err(Failure::TooLarge(size)) }, size);
        Ok(())
    }

    fn note_zxid(&mut self, sent: &Sent, zxid: i64) {
        let (Some(link), Some(live)) = (&mut self.link, &mut self.live) else { return };
        if sent.xid == xid::SET_WATCHES {
            link.restoring = link.restoring.saturating_sub(1);
        }
        if link.restoring == 0 {
            self.consecutive_failures = 0;
            if zxid > live.last_zxid {
                live.last_zxid = zxid;
                self.shared.seen_zxid.store(zxid, Ordering::Relaxed);
            }
        }
    }

    /// Hands a reply to whoever it is for.
    fn conclude(
        &mut self,
        sent: Sent,
        header: ReplyHeader,
        result: Result<Result<Response, ErrorCode>, Failure>,
        size: usize,
    ) {
        let mut watch = None;
        match sent.purpose {
            Purpose::Internal => return,
            Purpose::Close => return self.finish(),
            Purpose::Heartbeat => return self.conclude_heartbeat(sent.opcode, header.zxid),
            Purpose::Batch(count) => {
                return self.conclude_batch(count, result.ok().and_then(Result::ok), size);
            }
            Purpose::Watching(interest) => {
                watch = self.registry.on_reply(&self.shared, *interest, header.error, header.zxid)
            }
            Purpose::Auth(credentials) if header.error.is_none() => {
                self.shared.connector.remember(*credentials);
                // Servers hold back events about nodes that the connection could not read.
                self.registry.announce(&WatchEvent::Gap);
            }
            Purpose::Single if sent.opcode == OpCode::GetData => self.note_read_size(size),
            Purpose::Single | Purpose::Auth(_) => {}
        }
        self.groups.answer(result.map(|result| Reply { result, watch }));
    }

    fn conclude_heartbeat(&mut self, opcode: OpCode, zxid: i64) {
        let needs_second = opcode == OpCode::Sync && self.shared.lease.is_kept();
        self.link.iter_mut().for_each(|link| link.heartbeat.answered(needs_second));
        if opcode != OpCode::Multi {
            return;
        }
        self.needs_barrier = false;
        if zxid < std::mem::take(&mut self.history) {
            tracing::warn!(
                zxid,
                "the ensemble is behind what this client has seen; its data was wiped or restored"
            );
            self.shared.status.update(|status| status.history_resets += 1);
        }
    }

    /// Batches shrink at once when values grow, and grow back by steps.
    fn note_read_size(&mut self, size: usize) {
        self.read_size = size.max(self.read_size / 2);
    }

    fn conclude_batch(&mut self, count: usize, response: Option<Response>, size: usize) {
        self.note_read_size(size / count.max(1));
        let limit = self.shared.settings.max_reply_size;
        match response {
            Some(Response::Multi(entries)) if entries.len() == count => {
                entries.into_iter().for_each(|entry| self.groups.answer(unbatch(entry, limit)));
            }
            _ => (0..count).for_each(|_| self.groups.answer(Err(Failure::Batch))),
        }
    }

    /// This reply overtakes earlier ones, and the server hangs up after it. The opcode is not sent again.
    fn handle_unknown_opcode(&mut self, xid: i32) -> Result<(), Fault> {
        let Some(link) = &self.link else { return Ok(()) };
        let sent = link.in_flight.iter().find(|sent| sent.xid == xid).ok_or(Fault::OutOfTurn(xid))?;
        let position = link
            .in_flight
            .iter()
            .take_while(|sent| sent.xid != xid)
            .map(|sent| sent.purpose.requests())
            .sum();
        let refused = (sent.purpose.requests() == 1).then_some((position, ErrorCode::Unimplemented));
        let cause = format!("the server does not support {:?}", sent.opcode);
        self.unsupported.insert(sent.opcode);
        self.drop_link(&cause, refused);
        Ok(())
    }
}

/// The answer that a read would have had alone.
fn unbatch(entry: MultiResult, limit: usize) -> Answer {
    const LENGTH: usize = size_of::<i32>();
    let (body, result) = match entry {
        MultiResult::Data(data, stat) => {
            (LENGTH + data.as_ref().map_or(0, |data| data.len()) + Stat::SIZE, Ok(Response::Data(data, stat)))
        }
        MultiResult::Children(names) => {
            (names.iter().fold(LENGTH, |sum, name| sum + LENGTH + name.len()), Ok(Response::Names(names)))
        }
        MultiResult::Failed(Some(code)) => (0, Err(code)),
        _ => return Err(Failure::Batch),
    };
    let size = ReplyHeader::SIZE + body;
    if size > limit { Err(Failure::TooLarge(size)) } else { Ok(Reply { result, watch: None }) }
}
