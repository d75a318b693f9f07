//! What the session sends, and in which order: the heartbeat, the watch registry's requests, callers' requests.

use bytes::BytesMut;
use zk_proto::{ANY_VERSION, ErrorCode, MultiOp, OpCode, Request, xid};

use super::ephemerals::Admission;
use super::group::{Batching, Failure, RequestGroup, plain_answer};
use super::heartbeat::Beat;
use super::link::{Link, Purpose, Sent, SentWrite};
use super::read_batch::{self, ReadBatch};
use super::write_batch::WriteBatchBuilder;
use super::{Credentials, EventSink, Session};
use crate::clock::Moment;
use crate::wire::SETUP_XID;

/// No further request is encoded while this many bytes wait for the socket.
const MAX_BUFFERED: usize = 256 << 10;

/// With this many frames of reads, or of shared writes, in flight to a near server, the next waits for a reply
/// unless it is full. That is how batches form with no timer, and why a lone request is never delayed.
const FRAMES_BEFORE_GATHERING: usize = 4;

/// A write that changes nothing. Any result but a session error has been through the quorum.
fn barrier() -> Request {
    Request::Multi(vec![MultiOp::Check { path: "/zookeeper/config".to_owned(), version: ANY_VERSION }])
}

/// Past the largest xid come the reserved negative ones.
fn next_xid(last: i32) -> i32 {
    last.checked_add(1).unwrap_or(SETUP_XID + 1)
}

/// Whether all that waits could join one batch of `limit` and still leave room, given whether each of them can.
fn would_leave_room(can_join: impl Iterator<Item = bool>, limit: usize) -> bool {
    let mut count = 0;
    for can_join in can_join {
        count += 1;
        if !can_join || count >= limit {
            return false;
        }
    }
    true
}

impl<E: EventSink> Session<E> {
    /// Whether callers that are about to run will likely add to what waits to be sent.
    pub(crate) fn expects_more_calls(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.just_answered > 1 || !link.in_flight.is_empty())
            && self.queue.has_unsent()
    }

    /// Appends what can be sent now. Returns whether more is held back only because `out` is full.
    pub(crate) fn transmit(&mut self, now: Moment, out: &mut BytesMut) -> bool {
        let Some(link) = self.link.as_mut().filter(|link| !link.close_sent) else { return false };
        if let Some(request) = link.heartbeat.start(now).and_then(|beat| self.heartbeat(now, beat)) {
            self.send(now, request, Purpose::Heartbeat, out);
        }
        while self.link.as_ref().is_some_and(Link::has_room) {
            if out.len() >= MAX_BUFFERED {
                return true;
            }
            if let Some(request) = self.registry.internal_requests.pop_front() {
                self.send(now, request, Purpose::Internal, out);
            } else if self.send_for_callers(now, out).is_none() {
                break;
            }
        }
        if self.is_flushed(now) {
            self.send(now, Request::CloseSession, Purpose::Close, out);
        }
        false
    }

    fn heartbeat(&self, now: Moment, beat: Beat) -> Option<Request> {
        let link = self.link.as_ref()?;
        let was_kept_lately = self.lease_last_kept.is_some_and(|last| now < last + link.grant.timeout);
        Some(if link.grant.read_only {
            Request::Ping
        } else if self.needs_barrier
            || beat == Beat::Second
            || (self.demand.keeps_lease && link.lease_tracker.is_fresh(now))
        {
            barrier()
        } else if self.demand.keeps_lease || was_kept_lately {
            // Also between locks, so that the write that takes the next one earns its lease by itself.
            Request::Sync { path: "/".to_owned() }
        } else {
            Request::Ping
        })
    }

    fn send(&mut self, now: Moment, request: Request, purpose: Purpose, out: &mut BytesMut) {
        let Some(link) = &mut self.link else { return };
        let xid = match request {
            Request::Ping => xid::PING,
            Request::Auth { .. } => xid::AUTH,
            Request::SetWatches(_) => xid::SET_WATCHES,
            _ => {
                self.last_xid = next_xid(self.last_xid);
                self.last_xid
            }
        };
        let size = request.write_frame(xid, out);
        let opcode = request.opcode();
        let lease_end = link.lease_tracker.lease_end();
        let write =
            request.is_write().then(|| Box::new(SentWrite { request, lease_end, early_refusal: None }));
        let transferred_before = link.window.on_send(size);
        link.close_sent |= matches!(purpose, Purpose::Close);
        link.push(Sent { xid, opcode, size, at: now, transferred_before, write, purpose });
    }

    /// Takes one step with the callers' requests. Returns `None` if there are none, or they must wait.
    fn send_for_callers(&mut self, now: Moment, out: &mut BytesMut) -> Option<()> {
        if self.link.as_ref()?.barrier_throttled {
            return None;
        }
        let is_started = self.queue.partly_sent().is_some();
        let group = self.next_group(now, out)?;
        let (request, batching) = (group.unsent().first()?, group.options.batching);
        if !is_started && group.share.is_some() {
            return self.send_shared_writes(now, out);
        }
        if read_batch::cost(request, batching).is_some() {
            return self.send_reads(now, batching, out);
        }
        // An auth packet jumps the server's queue, so it waits here until there is none to jump.
        if matches!(request, Request::Auth { .. }) && !self.link.as_ref()?.in_flight.is_empty() {
            return None;
        }
        if let Some(request) = self.queue.take_request() {
            self.send_single(now, request, out);
        }
        Some(())
    }

    fn send_single(&mut self, now: Moment, mut request: Request, out: &mut BytesMut) {
        self.ephemerals.on_send(&request);
        let purpose = match (self.registry.on_send(&mut request), &request) {
            (Some(interest), _) => Purpose::Watching(Box::new(interest)),
            (None, Request::Auth { scheme, credentials }) => {
                Purpose::Auth(Box::new(Credentials { scheme: scheme.clone(), secret: credentials.clone() }))
            }
            (None, _) => Purpose::Single,
        };
        // A deposed leader answers a sync from its old view. A write in front makes it prove its quorum.
        if matches!(request, Request::Sync { .. })
            && let Some(link) = self.link.as_mut().filter(|link| !link.barrier_covers_waiting)
        {
            link.barrier_covers_waiting = true;
            self.send(now, barrier(), Purpose::SyncBarrier, out);
        }
        self.send(now, request, purpose, out);
    }

    /// The group whose request goes next.
    fn next_group(&mut self, now: Moment, out: &mut BytesMut) -> Option<&RequestGroup> {
        if self.queue.partly_sent().is_some() {
            return self.queue.partly_sent().map(|group| &*group);
        }
        self.first_admitted(now, out)
    }

    /// The first waiting group that may be sent. Those in front of it that may not are answered here.
    fn first_admitted(&mut self, now: Moment, out: &mut BytesMut) -> Option<&RequestGroup> {
        loop {
            let bytes = self.queue.first_waiting()?.ephemeral_bytes;
            let refusal = self.queue.waiting().next().and_then(|group| self.refusal(group));
            if let Some(code) = refusal {
                self.queue.reject_first_waiting(|| plain_answer(Err(code)));
                continue;
            }
            match self.ephemerals.admit(now, bytes, self.settings.ephemeral_budget()) {
                Admission::Fits => return self.queue.waiting().next(),
                Admission::Refused => self.queue.reject_first_waiting(|| Err(Failure::TooManyEphemerals)),
                Admission::Wait => return None,
                Admission::Recount => {
                    self.send(now, Request::GetEphemerals { prefix: "/".to_owned() }, Purpose::Recount, out);
                    return None;
                }
            }
        }
    }

    /// The first waiting group, if it may be sent as it is. Any other ends the batch that is being filled.
    fn next_for_batch(&mut self) -> Option<&RequestGroup> {
        let bytes = self.queue.first_waiting()?.ephemeral_bytes;
        let fits = self.ephemerals.fits(bytes, self.settings.ephemeral_budget());
        self.queue.waiting().next().filter(|group| fits && self.refusal(group).is_none())
    }

    /// The error that the client gives a group in the server's place, because the server would answer it out of
    /// order, or hang up on everybody.
    fn refusal(&self, group: &RequestGroup) -> Option<ErrorCode> {
        let read_only = self.link.as_ref()?.grant.read_only;
        group.unsent().iter().find_map(|request| {
            let needs_leader =
                group.options.needs_quorum || request.is_write() || matches!(request, Request::Sync { .. });
            if read_only && needs_leader {
                Some(ErrorCode::NotReadOnly)
            } else {
                self.unsupported.contains(&request.opcode()).then_some(ErrorCode::Unimplemented)
            }
        })
    }

    /// Sends the next read, and with it those that wait right behind it.
    fn send_reads(&mut self, now: Moment, batching: Batching, out: &mut BytesMut) -> Option<()> {
        let limit = self.read_batch_limit(batching)?;
        let is_small = batching == Batching::SmallReplies;
        let mut reads = Vec::new();
        let mut bytes = read_batch::BATCH_OVERHEAD;
        while reads.len() < limit
            && let Some(cost) = self.next_read_cost(is_small)
            && (reads.is_empty() || bytes + cost <= self.settings.max_request_size)
        {
            bytes += cost;
            reads.extend(self.queue.take_request());
        }
        if reads.len() > 1 {
            let (request, batch) = ReadBatch::join(reads, is_small);
            self.send(now, request, Purpose::Reads(Box::new(batch)), out);
        } else if let Some(read) = reads.pop() {
            self.send(now, read, Purpose::LoneRead, out);
        }
        Some(())
    }

    /// What the next request would add to a batch of reads, if it can join one.
    fn next_read_cost(&mut self, is_small: bool) -> Option<usize> {
        let group = match self.queue.partly_sent() {
            Some(group) => &*group,
            None => self.next_for_batch()?,
        };
        let batching = group.options.batching;
        read_batch::cost(group.unsent().first()?, batching)
            .filter(|_| is_small == (batching == Batching::SmallReplies))
    }

    /// How many reads the next frame may hold; `None` if they should wait for a reply first.
    fn read_batch_limit(&mut self, batching: Batching) -> Option<usize> {
        let link = self.link.as_ref()?;
        if !self.settings.read_batching || self.unsupported.contains(&OpCode::MultiRead) {
            return Some(1);
        }
        if batching == Batching::SmallReplies {
            return Some(read_batch::MAX_SMALL_BATCH);
        }
        let limit = self.read_limits.next_batch();
        if limit == 1 {
            return Some(1);
        }
        let entries_left = self.read_limits.entries_in_flight().saturating_sub(link.batches.read_entries);
        if !link.window.is_near() {
            // A round trip costs more than the plain reads that fill the link meanwhile.
            return Some(limit.min(entries_left).max(1));
        }
        let is_gathering = link.batches.read_frames >= FRAMES_BEFORE_GATHERING
            && self.queue.partly_sent().is_none()
            && would_leave_room(self.queue.waiting().flat_map(joins_read_batch), limit);
        (limit <= entries_left && !is_gathering).then_some(limit)
    }

    /// Sends the writes of the first waiting group, and with them those of the groups right behind it.
    fn send_shared_writes(&mut self, now: Moment, out: &mut BytesMut) -> Option<()> {
        let link = self.link.as_ref()?;
        let limit = self.member_limit.get();
        if link.window.is_near()
            && link.batches.write_frames >= FRAMES_BEFORE_GATHERING
            && would_leave_room(self.queue.waiting().map(|group| group.share.is_some()), limit)
        {
            return None;
        }
        let mut batch = WriteBatchBuilder::new(self.settings.max_request_size);
        while batch.members() < limit
            && let Some(group) = self.next_for_batch()
            && let Some(share) = group.share.filter(|share| batch.has_room_for(*share, group.unsent()))
        {
            let Some(group) = self.queue.start_first_waiting() else { continue };
            let writes = std::iter::from_fn(|| group.take_request()).take(share.requests);
            for request in batch.add(share, writes) {
                self.ephemerals.on_send(request);
            }
        }
        if batch.is_worth_joining() {
            let (request, batch) = batch.join();
            self.send(now, request, Purpose::Writes(Box::new(batch)), out);
        } else {
            for request in batch.into_requests() {
                self.send(now, request, Purpose::LoneWrite, out);
            }
        }
        Some(())
    }
}

fn joins_read_batch(group: &RequestGroup) -> impl Iterator<Item = bool> {
    group.unsent().iter().map(|request| read_batch::cost(request, group.options.batching).is_some())
}
