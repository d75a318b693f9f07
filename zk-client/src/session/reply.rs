//! What a reply means: for the connection, for the lease, and for whoever sent the request.

use std::time::Duration;

use zk_proto::{ErrorCode, MultiOp, MultiResult, OpCode, Request, Response, xid};

use super::group::{Answer, Failure, Reply, plain_answer};
use super::inbound::{Fault, Incoming};
use super::link::{Link, Purpose, Sent};
use super::window::Exchange;
use super::{Event, EventSink, Session};
use crate::clock::Moment;
use crate::lease::least_left;
use crate::watch::WatchEvent;

/// How long closing waits for the members of a failed shared transaction to be sent again.
const RESEND_TIME: Duration = Duration::from_millis(100);

/// Whether the code says nothing about the request, only that this connection no longer serves the session.
fn is_about_the_session(code: ErrorCode) -> bool {
    use ErrorCode::*;
    matches!(
        code,
        SessionExpired | SessionMoved | UnknownSession | ConnectionLoss | OperationTimeout | RequestTimeout
    )
}

impl Incoming {
    /// The error of the request, or of the entry that failed a multi.
    fn error(&self) -> Option<ErrorCode> {
        let Some(Ok(Response::Multi(entries))) = &self.result else { return self.header.error };
        entries.iter().find_map(|entry| match entry {
            MultiResult::Failed(code) => *code,
            _ => None,
        })
    }

    /// Whether a write with this reply became a transaction that the quorum accepted.
    fn proves_quorum(&self) -> bool {
        use ErrorCode::*;
        // A server that checks ACLs eagerly refuses without asking the leader, and gives no zxid then.
        let refused_locally = self.header.error.is_some() && self.header.zxid <= 0;
        self.result.is_some()
            && !refused_locally
            && matches!(self.error(), None | Some(NoNode | NoAuth | NodeExists | BadVersion | NotEmpty))
    }

    fn into_answer(self) -> Answer {
        let result = self.result.ok_or(Failure::TooLarge(self.size))?;
        Ok(Reply { result, watch: None, zxid: self.header.zxid })
    }
}

impl<E: EventSink> Session<E> {
    /// Takes in the reply to the oldest request in flight. After a fault that request counts as lost.
    pub(super) fn handle_reply(&mut self, now: Moment, mut reply: Incoming) -> Result<(), Fault> {
        self.name_local_session(&mut reply);
        let Some(link) = &self.link else { return Ok(()) };
        let Some(sent) = link.in_flight.front() else { return Ok(()) };
        let proven_lease = sent.write.as_ref().filter(|_| reply.proves_quorum()).map(|write| write.lease_end);
        let by_leader = proven_lease.is_some() || (sent.opcode == OpCode::Sync && reply.error().is_none());
        if let Some(code) = reply.error().filter(|code| self.is_fatal(now, link, sent, *code, by_leader)) {
            return Err(Fault::Server(code));
        }
        if let (Purpose::Writes(batch), Some(Ok(Response::Multi(entries)))) = (&sent.purpose, &reply.result)
            && entries.len() != batch.writes
        {
            return Err(Fault::Mismatch(sent.xid));
        }

        let Some(link) = &mut self.link else { return Ok(()) };
        let Some(sent) = link.pop() else { return Ok(()) };
        let latency = now.saturating_sub(sent.at);
        link.just_answered += sent.purpose.requests();
        link.window.on_reply(&Exchange {
            request_size: sent.size,
            reply_size: reply.size,
            latency,
            transferred_before: sent.transferred_before,
            by_leader,
        });
        // Auth packets do not touch the session.
        if sent.xid != xid::AUTH {
            link.lease_tracker.record(sent.at, now, by_leader);
        }
        if let Some(until) = proven_lease {
            self.renew_lease(now, until, latency);
        }
        if let Some(write) = &sent.write {
            self.ephemerals.on_reply(&write.request, reply.result.as_ref());
        }
        self.renew_contact(now, sent.at);
        self.note_zxid(&sent, reply.header.zxid);
        self.conclude(now, sent, reply, by_leader);
        Ok(())
    }

    /// Where local sessions cannot be upgraded, a follower's multi fails at an ephemeral create with
    /// `SessionExpired`. This gives that entry the code that a single create gets. A real expiry fails a multi at its
    /// first entry, so there the code is taken at its word once.
    fn name_local_session(&mut self, reply: &mut Incoming) {
        let write = self.link.as_ref().and_then(|link| link.in_flight.front()?.write.as_ref());
        let (Some(Request::Multi(ops)), Some(Ok(Response::Multi(entries)))) =
            (write.map(|write| &write.request), &mut reply.result)
        else {
            return;
        };
        for (index, (op, entry)) in ops.iter().zip(entries).enumerate() {
            if !matches!(op, MultiOp::Create(create) if create.kind.is_ephemeral()) {
                continue;
            }
            match entry {
                MultiResult::Failed(Some(code @ ErrorCode::SessionExpired)) => {
                    let is_local = index > 0 || std::mem::replace(&mut self.suspects_local_session, true);
                    if is_local {
                        *code = ErrorCode::EphemeralOnLocalSession;
                    }
                }
                MultiResult::Created(..) => self.suspects_local_session = false,
                _ => {}
            }
        }
    }

    /// Whether this error makes the client leave its server.
    fn is_fatal(&self, now: Moment, link: &Link, sent: &Sent, code: ErrorCode, by_leader: bool) -> bool {
        match &sent.purpose {
            Purpose::Close => false,
            // A reconnect only adds to an overloaded ensemble's work. So it is left until a lease is about to
            // run out, and each server gets the time of one heartbeat first.
            Purpose::Heartbeat if code == ErrorCode::Throttled => {
                let is_running_out = |until| until < now + least_left(link.grant.timeout);
                self.demand.keeps_lease
                    && self.lease_until.is_some_and(is_running_out)
                    && link.grant.handshake_sent + link.heartbeat.interval() <= now
            }
            Purpose::Heartbeat => !by_leader,
            Purpose::Internal if sent.xid == xid::SET_WATCHES => true,
            Purpose::Watching(interest) if self.registry.is_relied_on(interest) => true,
            _ => is_about_the_session(code),
        }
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
                self.events.emit(Event::ZxidSeen(zxid));
            }
        }
    }

    /// Hands a reply to whoever it is for.
    fn conclude(&mut self, now: Moment, sent: Sent, reply: Incoming, by_leader: bool) {
        let Some(link) = &mut self.link else { return };
        // A read behind a write that should have gone through the quorum, and did not, may show an old tree.
        let is_unproven = sent.write.is_none()
            && (link.barrier_throttled || (sent.opcode == OpCode::Sync && link.sync_unproven));
        let checked = |answer| if is_unproven { plain_answer(Err(ErrorCode::Throttled)) } else { answer };
        // Replies that were known to be tiny say nothing about the size of values.
        let tells_sizes = match &sent.purpose {
            Purpose::Reads(batch) => !batch.is_small,
            _ => sent.opcode == OpCode::GetData,
        };
        if tells_sizes {
            self.read_limits.record(reply.size, sent.purpose.batched_entries().max(1));
        }
        match sent.purpose {
            Purpose::Internal => {}
            Purpose::Close => self.finish(),
            Purpose::Heartbeat => self.conclude_heartbeat(now, sent.opcode, &reply),
            Purpose::SyncBarrier => link.sync_unproven = !by_leader,
            Purpose::Recount if is_unproven || reply.error() == Some(ErrorCode::Throttled) => {
                // The creates that wait for the count may well fit, so their caller is told to retry.
                self.ephemerals.cancel_recount();
                if self.queue.first_waiting().is_some_and(|group| group.ephemeral_bytes > 0) {
                    self.queue.reject_first_waiting(|| plain_answer(Err(ErrorCode::Throttled)));
                }
            }
            Purpose::Recount => match reply.result {
                Some(Ok(Response::Names(paths))) => self.ephemerals.on_recount(now, Some(paths)),
                _ => self.ephemerals.on_recount(now, None),
            },
            Purpose::Single | Purpose::LoneRead => self.queue.answer(checked(reply.into_answer())),
            Purpose::Reads(batch) => {
                batch.split(reply.result, self.settings.max_reply_size, |answer| {
                    self.queue.answer(checked(answer))
                });
            }
            Purpose::Watching(interest) => {
                let watch = self.registry.on_reply(
                    &self.unsubscribe,
                    *interest,
                    reply.header.error,
                    reply.header.zxid,
                );
                self.queue.answer(checked(reply.into_answer().map(|reply| Reply { watch, ..reply })));
            }
            Purpose::Auth(credentials) => {
                if reply.header.error.is_none() {
                    self.events.emit(Event::CredentialsAccepted(*credentials));
                    // Servers hold back events about nodes that the connection could not read.
                    self.registry.announce(&WatchEvent::Gap);
                }
                self.queue.answer(reply.into_answer());
            }
            Purpose::LoneWrite => {
                self.record_members(1, &reply);
                self.queue.answer(reply.into_answer());
            }
            Purpose::Writes(batch) => {
                self.record_members(batch.members(), &reply);
                if reply.error().is_some() {
                    self.resends_until = now + RESEND_TIME;
                }
                let entries = match reply.result {
                    Some(Ok(Response::Multi(entries))) => Ok(Ok(entries)),
                    Some(Err(code)) => Ok(Err(code)),
                    _ => Err(Failure::TooLarge(reply.size)),
                };
                self.queue.answer_shared(batch.split(entries, reply.header.zxid));
            }
        }
    }

    /// A throttled transaction says nothing about its members, and smaller ones would add to the server's load.
    fn record_members(&mut self, members: usize, reply: &Incoming) {
        if reply.error() != Some(ErrorCode::Throttled) {
            self.member_limit.record(members, reply.error().is_none());
        }
    }

    fn conclude_heartbeat(&mut self, now: Moment, opcode: OpCode, reply: &Incoming) {
        let has_kept_lease = self.has_kept_lease();
        let Some(link) = &mut self.link else { return };
        if reply.error() == Some(ErrorCode::Throttled) {
            link.heartbeat.answered(false);
            link.barrier_throttled = self.needs_barrier;
            if self.needs_barrier || has_kept_lease {
                link.heartbeat.repeat_soon(now);
            }
            return;
        }
        link.heartbeat.answered(opcode == OpCode::Sync && self.demand.keeps_lease);
        if opcode != OpCode::Multi {
            return;
        }
        self.needs_barrier = false;
        link.barrier_throttled = false;
        if reply.header.zxid < std::mem::take(&mut self.history) {
            self.events.emit(Event::HistoryReset { zxid: reply.header.zxid });
        }
    }
}
