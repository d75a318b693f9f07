//! From the bytes that a server sends to frames, each matched with its request.

use bytes::{Buf, BytesMut};
use zk_proto::frame::{self, FrameError};
use zk_proto::{DecodeError, ErrorCode, Reader, ReplyHeader, Response, xid};

use super::link::Purpose;
use super::{EventSink, Session};
use crate::clock::Moment;

/// What a reply adds to the largest request's data or path.
const REPLY_OVERHEAD: usize = 128;

/// Why a connection cannot be used any further.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error("the server sent a malformed frame: {0}")]
    Decode(#[from] DecodeError),
    #[error("the server answered request {0} out of turn")]
    OutOfTurn(i32),
    #[error("the server's reply to request {0} does not fit it")]
    Mismatch(i32),
    #[error("the server answered: {0}")]
    Server(ErrorCode),
}

/// The reply to the oldest request in flight.
#[derive(Debug)]
pub(super) struct Incoming {
    pub(super) header: ReplyHeader,
    /// `None` if the reply was too large, and its body was discarded.
    pub(super) result: Option<Result<Response, ErrorCode>>,
    pub(super) size: usize,
}

impl<E: EventSink> Session<E> {
    /// Consumes every whole frame in `input`. Returns how many more bytes the next one is known to need.
    pub(crate) fn handle_input(&mut self, now: Moment, input: &mut BytesMut) -> usize {
        let (Some(link), Some(live)) = (&mut self.link, &mut self.live) else { return 0 };
        live.last_contact = now;
        link.just_answered = 0;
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
                if let Some(link) = &mut self.link {
                    link.discarding = size - ReplyHeader::SIZE;
                }
                self.handle_frame(now, header, size, false)?;
            } else {
                break;
            }
        }
        Ok(0)
    }

    /// The size above which the frame that starts `input` is discarded unread.
    fn frame_limit(&self, input: &[u8]) -> usize {
        let is_notification =
            input.get(frame::PREFIX..).is_some_and(|rest| rest.starts_with(&xid::NOTIFICATION.to_be_bytes()));
        let largest_entry = self.settings.max_request_size.saturating_add(REPLY_OVERHEAD);
        let needed = match self.link.as_ref().and_then(|link| link.in_flight.front()) {
            _ if is_notification => largest_entry,
            Some(sent) if matches!(sent.purpose, Purpose::Recount) => {
                self.settings.ephemeral_budget().saturating_add(REPLY_OVERHEAD)
            }
            // A batch gets room for the largest node in each entry, and its entries are then measured one by one.
            Some(sent) => largest_entry.saturating_mul(sent.purpose.batched_entries()),
            None => 0,
        };
        self.settings.max_reply_size.max(needed)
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
                // Other servers may not require it yet. The next search finds out.
                self.was_asked_to_log_in = true;
                return Err(Fault::Server(code));
            }
            Some(ErrorCode::Unimplemented) if header.zxid == -1 => {
                return self.handle_unknown_opcode(header.xid);
            }
            _ => {}
        }
        let Some(sent) = link.in_flight.front().filter(|sent| sent.xid == header.xid) else {
            return self.handle_early_refusal(header);
        };
        let result = match header.error {
            _ if !whole => None,
            Some(code) => Some(Err(code)),
            None => Some(Ok(Response::decode(sent.opcode, &mut frame)?)),
        };
        self.handle_reply(now, Incoming { header, result, size })?;
        while let Some(header) = self.next_early_refusal() {
            self.handle_reply(
                now,
                Incoming { header, result: header.error.map(Err), size: ReplyHeader::SIZE },
            )?;
        }
        Ok(())
    }

    /// With `enableEagerACLCheck` a follower refuses a write at once, ahead of the replies to earlier requests.
    /// The refusal is kept until those have come.
    fn handle_early_refusal(&mut self, header: ReplyHeader) -> Result<(), Fault> {
        let in_flight = self.link.iter_mut().flat_map(|link| &mut link.in_flight);
        let write = in_flight.filter(|sent| sent.xid == header.xid).find_map(|sent| sent.write.as_mut());
        match (write, header.error) {
            (Some(write), Some(ErrorCode::NoAuth | ErrorCode::InvalidAcl)) => {
                write.early_refusal = Some(header);
                Ok(())
            }
            _ => Err(Fault::OutOfTurn(header.xid)),
        }
    }

    fn next_early_refusal(&self) -> Option<ReplyHeader> {
        self.link.as_ref()?.in_flight.front()?.write.as_ref()?.early_refusal
    }

    /// This reply overtakes earlier ones, and the server hangs up after it. The opcode is not sent again.
    fn handle_unknown_opcode(&mut self, xid: i32) -> Result<(), Fault> {
        let Some(link) = &self.link else { return Ok(()) };
        let sent = link.in_flight.iter().find(|sent| sent.xid == xid).ok_or(Fault::OutOfTurn(xid))?;
        let earlier = || link.in_flight.iter().take_while(|sent| sent.xid != xid);
        // Behind a shared transaction a position names no request, since its members' reads follow all its writes.
        let is_in_order = !earlier().any(|sent| matches!(sent.purpose, Purpose::Writes(_)));
        let position = earlier().map(|sent| sent.purpose.requests()).sum();
        let refused =
            (is_in_order && sent.purpose.requests() == 1).then_some((position, ErrorCode::Unimplemented));
        let cause = format!("the server does not support {:?}", sent.opcode);
        self.unsupported.insert(sent.opcode);
        self.drop_link(&cause, refused);
        Ok(())
    }
}
