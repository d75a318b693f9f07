//! What the session sends, and in which order: heartbeat, the registry's internal_requests, callers' groups.

use bytes::BytesMut;
use zk_proto::{ANY_VERSION, ErrorCode, MultiOp, OpCode, Request, xid};

use super::heartbeat::Beat;
use super::link::{Link, Purpose, Sent};
use super::{Batching, RequestGroup, Session};
use crate::clock::Moment;
use crate::connect::{Credentials, SETUP_XID};

/// No further request is encoded while this many bytes wait for the socket.
const MAX_BUFFERED: usize = 256 << 10;

/// A batch's reply is one frame, which the server builds whole; these two keep it small.
const MAX_BATCH: usize = 32;
const BATCH_REPLY_TARGET: usize = 128 << 10;

/// Reads that one caller asked for together are more alike in size than those that merely met in the queue.
const MAX_REQUESTED_BATCH: usize = 64;

/// The size assumed for a read's reply until one has come.
pub(super) const FIRST_READ_SIZE: usize = BATCH_REPLY_TARGET / 16;

/// The bytes of a `multiRead` that are no entry's, and those of an entry that are not its path.
const BATCH_OVERHEAD: usize = 17;
const ENTRY_OVERHEAD: usize = 14;

/// A write that changes nothing. Any result but a session error has been through the quorum.
fn barrier() -> Request {
    Request::Multi(vec![MultiOp::Check { path: "/zookeeper/config".to_owned(), version: ANY_VERSION }])
}

/// Past the largest xid come the reserved negative ones.
fn next_xid(last: i32) -> i32 {
    last.checked_add(1).unwrap_or(SETUP_XID + 1)
}

/// The bytes that the request would add to a batch, if it can join one.
fn batch_cost(request: &Request, batching: Batching) -> Option<usize> {
    match (request, batching) {
        (Request::GetData { path, watch: false }, Batching::Data | Batching::DataAndListings)
        | (Request::GetChildren { path, watch: false }, Batching::DataAndListings) => {
            Some(path.len() + ENTRY_OVERHEAD)
        }
        _ => None,
    }
}

impl Session {
    /// Whether callers that are about to run will likely add to what waits to be sent.
    pub(crate) fn expects_more_calls(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.just_answered > 1 || !link.in_flight.is_empty())
            && self.groups.has_unsent()
    }

    /// Appends what can be sent now. Returns whether more is held back only because `out` is full.
    pub(crate) fn transmit(&mut self, now: Moment, out: &mut BytesMut) -> bool {
        let Some(link) = self.link.as_mut().filter(|link| !link.close_sent) else { return false };
        if let Some(request) = link.heartbeat.start(now).and_then(|beat| self.heartbeat(now, beat)) {
            self.send(now, &request, Purpose::Heartbeat, out);
        }
        while self.link.as_ref().is_some_and(Link::has_room) {
            if out.len() >= MAX_BUFFERED {
                return true;
            }
            let chore = self.registry.internal_requests.pop_front().map(|chore| (chore, Purpose::Internal));
            let Some((request, purpose)) = chore.or_else(|| self.next_of_groups()) else { break };
            // A deposed leader answers a sync from its old view. A write in front makes it prove its quorum.
            if matches!(request, Request::Sync { .. }) {
                self.send(now, &barrier(), Purpose::Internal, out);
            }
            self.send(now, &request, purpose, out);
        }
        if self.is_flushed(now) {
            self.send(now, &Request::CloseSession, Purpose::Close, out);
        }
        false
    }

    fn heartbeat(&self, now: Moment, beat: Beat) -> Option<Request> {
        let (link, lease) = (self.link.as_ref()?, &self.shared.lease);
        Some(if link.grant.read_only {
            Request::Ping
        } else if self.needs_barrier
            || beat == Beat::Second
            || (lease.is_kept() && link.lease_tracker.is_fresh(now))
        {
            barrier()
        } else if lease.was_ever_kept() {
            // Also between locks, so that the write that takes the next one earns its lease by itself.
            Request::Sync { path: "/".to_owned() }
        } else {
            Request::Ping
        })
    }

    fn send(&mut self, now: Moment, request: &Request, purpose: Purpose, out: &mut BytesMut) {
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
        request.write_frame(xid, out);
        link.close_sent |= matches!(purpose, Purpose::Close);
        link.in_flight.push_back(Sent {
            xid,
            opcode: request.opcode(),
            earns: request.is_write().then(|| link.lease_tracker.lease_end()),
            at: now,
            purpose,
        });
    }

    fn peek(&mut self) -> Option<(&Request, Batching)> {
        let read_only = self.link.as_ref()?.grant.read_only;
        let unsupported = &self.unsupported;
        // The server would answer these out of order, or hang up on everybody.
        self.groups.peek(|group: &RequestGroup| {
            group.unsent().iter().find_map(|request| {
                let needs_leader = group.options.needs_quorum
                    || request.is_write()
                    || matches!(request, Request::Sync { .. });
                if read_only && needs_leader {
                    Some(ErrorCode::NotReadOnly)
                } else {
                    unsupported.contains(&request.opcode()).then_some(ErrorCode::Unimplemented)
                }
            })
        })
    }

    fn next_of_groups(&mut self) -> Option<(Request, Purpose)> {
        let is_idle = self.link.as_ref()?.in_flight.is_empty();
        let (request, batching) = self.peek()?;
        // An auth packet jumps the server's queue, so it waits here until there is none to jump.
        if matches!(request, Request::Auth { .. }) && !is_idle {
            return None;
        }
        let cost = batch_cost(request, batching);
        let mut request = self.groups.take()?;
        if let Some(cost) = cost {
            return Some(self.gather_reads(request, cost, batching));
        }
        let purpose = match (self.registry.on_send(&mut request), &request) {
            (Some(interest), _) => Purpose::Watching(Box::new(interest)),
            (None, Request::Auth { scheme, credentials }) => {
                Purpose::Auth(Box::new(Credentials { scheme: scheme.clone(), secret: credentials.clone() }))
            }
            (None, _) => Purpose::Single,
        };
        Some((request, purpose))
    }

    /// Joins the reads that wait right behind `first` to it.
    fn gather_reads(&mut self, first: Request, cost: usize, batching: Batching) -> (Request, Purpose) {
        let settings = &self.shared.settings;
        let enabled = settings.read_batching && !self.unsupported.contains(&OpCode::MultiRead);
        let most = if batching == Batching::DataAndListings { MAX_REQUESTED_BATCH } else { MAX_BATCH };
        let limit = if enabled { (BATCH_REPLY_TARGET / self.read_size.max(1)).min(most) } else { 0 };
        let mut room = settings.max_request_size.saturating_sub(BATCH_OVERHEAD + cost);
        let mut others = Vec::new();
        while others.len() + 1 < limit
            && let Some(cost) = self.peek().and_then(|(request, batching)| batch_cost(request, batching))
            && cost <= room
        {
            room -= cost;
            others.reserve(limit - others.len());
            others.extend(self.groups.take());
        }
        if others.is_empty() {
            return (first, Purpose::Single);
        }
        let entry = |request| match request {
            Request::GetData { path, .. } => Some(MultiOp::GetData { path }),
            Request::GetChildren { path, .. } => Some(MultiOp::GetChildren { path }),
            _ => None,
        };
        let mut entries = Vec::with_capacity(others.len() + 1);
        entries.extend(std::iter::once(first).chain(others).filter_map(entry));
        let purpose = Purpose::Batch(entries.len());
        (Request::MultiRead(entries), purpose)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_costs_what_its_entries_add_up_to() {
        let read = Request::GetData { path: "/abc".into(), watch: false };
        let batch = Request::MultiRead(vec![MultiOp::GetData { path: "/abc".into() }; 3]);
        assert_eq!(
            Some(batch.frame_length()),
            batch_cost(&read, Batching::Data).map(|cost| BATCH_OVERHEAD + 3 * cost)
        );
    }
}
