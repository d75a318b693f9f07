//! The state that belongs to one connection.

use std::collections::VecDeque;
use std::time::Duration;

use zk_proto::{OpCode, ReplyHeader, Request};

use super::grant::{Credentials, Grant};
use super::heartbeat::Heartbeat;
use super::lease_tracker::LeaseTracker;
use super::read_batch::ReadBatch;
use super::window::Window;
use super::write_batch::WriteBatch;
use crate::clock::Moment;
use crate::watch::Interest;

/// The slowest upload that is waited for, in bytes a second. Buffers on the way can take a whole request at once,
/// so its progress cannot always be seen.
const SLOWEST_UPLOAD: f64 = 16_000.0;

/// Why a frame was sent, which says what to do with its reply.
#[derive(Debug)]
pub(super) enum Purpose {
    Heartbeat,
    /// A request of the watch registry's.
    Internal,
    /// The write in front of a sync.
    SyncBarrier,
    /// The listing of the session's ephemeral nodes.
    Recount,
    Close,
    /// One request of a group.
    Single,
    Watching(Box<Interest>),
    Auth(Box<Credentials>),
    /// A read that could have been batched, and found no other.
    LoneRead,
    Reads(Box<ReadBatch>),
    /// A write that could have shared a transaction, and found no other.
    LoneWrite,
    Writes(Box<WriteBatch>),
}

impl Purpose {
    /// How many of the callers' requests the frame holds.
    pub(super) fn requests(&self) -> usize {
        match self {
            Self::Heartbeat | Self::Internal | Self::SyncBarrier | Self::Recount | Self::Close => 0,
            Self::Single | Self::Watching(_) | Self::Auth(_) | Self::LoneRead | Self::LoneWrite => 1,
            Self::Reads(batch) => batch.reads(),
            Self::Writes(batch) => batch.requests(),
        }
    }

    /// How many entries the frame has, if the session made it a multi.
    pub(super) fn batched_entries(&self) -> usize {
        match self {
            Self::Reads(batch) if batch.entries > 1 => batch.entries,
            Self::Writes(batch) => batch.writes,
            _ => 0,
        }
    }
}

/// A write that awaits its reply.
#[derive(Debug)]
pub(super) struct SentWrite {
    pub(super) request: Request,
    /// The end of the lease that its success proves.
    pub(super) lease_end: Moment,
    /// A refusal that came ahead of earlier requests' replies, and waits here for its turn.
    pub(super) early_refusal: Option<ReplyHeader>,
}

/// A frame that awaits its reply.
#[derive(Debug)]
pub(super) struct Sent {
    pub(super) xid: i32,
    pub(super) opcode: OpCode,
    pub(super) size: usize,
    pub(super) at: Moment,
    /// See [`Window::on_send`].
    pub(super) transferred_before: u64,
    pub(super) write: Option<Box<SentWrite>>,
    pub(super) purpose: Purpose,
}

/// How many frames of the kinds that can be batched are in flight.
#[derive(Debug, Default)]
pub(super) struct BatchCounts {
    pub(super) read_frames: usize,
    pub(super) read_entries: usize,
    pub(super) write_frames: usize,
}

impl BatchCounts {
    fn apply(&mut self, purpose: &Purpose, change: fn(usize, usize) -> usize) {
        match purpose {
            Purpose::Reads(batch) if batch.is_small => {}
            Purpose::LoneRead | Purpose::Reads(_) => {
                self.read_frames = change(self.read_frames, 1);
                self.read_entries = change(self.read_entries, purpose.batched_entries());
            }
            Purpose::LoneWrite | Purpose::Writes(_) => self.write_frames = change(self.write_frames, 1),
            _ => {}
        }
    }
}

#[derive(Debug)]
pub(super) struct Link {
    pub(super) grant: Grant,
    /// Servers answer in this order.
    pub(super) in_flight: VecDeque<Sent>,
    pub(super) batches: BatchCounts,
    pub(super) lease_tracker: LeaseTracker,
    pub(super) heartbeat: Heartbeat,
    pub(super) window: Window,
    /// Unanswered requests that restore watches. The zxid that they refer to holds still meanwhile.
    pub(super) restoring: usize,
    /// Bytes of an oversized reply that are still to be discarded.
    pub(super) discarding: usize,
    /// How many callers' requests the last read from the socket answered.
    pub(super) just_answered: usize,
    /// When a socket that had been full last took bytes.
    pub(super) last_upload_progress: Moment,
    /// The server throttled the write that decides all lost ones, so no read proves anything until one succeeds.
    pub(super) barrier_throttled: bool,
    /// The write in front of the next sync did not go through the quorum.
    pub(super) sync_unproven: bool,
    /// Such a write has been sent since the last group was accepted, so it serves every sync that waits.
    pub(super) barrier_covers_waiting: bool,
    pub(super) close_sent: bool,
}

impl Link {
    pub(super) fn new(grant: Grant, now: Moment) -> Self {
        Self {
            in_flight: VecDeque::new(),
            batches: BatchCounts::default(),
            lease_tracker: LeaseTracker::new(grant.timeout, grant.handshake_sent),
            heartbeat: Heartbeat::new(grant.timeout, now),
            window: Window::new(grant.timeout),
            restoring: 0,
            discarding: 0,
            just_answered: 0,
            last_upload_progress: Moment::ZERO,
            barrier_throttled: false,
            sync_unproven: false,
            barrier_covers_waiting: false,
            close_sent: false,
            grant,
        }
    }

    pub(super) fn push(&mut self, sent: Sent) {
        self.batches.apply(&sent.purpose, usize::saturating_add);
        self.in_flight.push_back(sent);
    }

    pub(super) fn pop(&mut self) -> Option<Sent> {
        let sent = self.in_flight.pop_front()?;
        self.batches.apply(&sent.purpose, usize::saturating_sub);
        Some(sent)
    }

    /// Whether another request can be sent.
    pub(super) fn has_room(&self) -> bool {
        self.window.has_room(self.in_flight.len())
    }

    /// When to give up on a server that leaves a heartbeat unanswered. With T the session timeout, that is:
    ///
    /// - after T/5 if a lease is kept, which is in time to renew it elsewhere;
    /// - otherwise after 2T/3 of silence, which is in time to keep the session. A fleet that leaves its servers
    ///   whenever they are slow makes them slower;
    /// - not while a large request may still be on its way, even if that costs the lease.
    pub(super) fn gives_up_at(&self, last_contact: Moment, lease_is_kept: bool) -> Option<Moment> {
        let timeout = self.grant.timeout;
        let longest_silence = timeout * 2 / 3;
        let silent_since = last_contact.max(self.last_upload_progress);
        let mut at = silent_since.max(self.heartbeat.waiting_since()?) + timeout / 5;
        if !lease_is_kept {
            at = at.max(silent_since + longest_silence);
        }
        let oldest = self.in_flight.front()?;
        let upload = Duration::from_secs_f64(oldest.size as f64 / SLOWEST_UPLOAD).min(longest_silence);
        Some(at.max(silent_since.max(oldest.at) + upload))
    }
}
