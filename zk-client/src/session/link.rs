//! The state that belongs to one connection.

use std::collections::VecDeque;
use std::time::Duration;

use zk_proto::OpCode;

use super::heartbeat::Heartbeat;
use super::lease_tracker::LeaseTracker;
use crate::clock::Moment;
use crate::connect::{Credentials, Grant};
use crate::watch::Interest;

/// Servers stop reading at 1,000 outstanding requests, and heartbeats wait behind all that was sent.
const MAX_IN_FLIGHT: usize = 512;
const MIN_IN_FLIGHT: usize = 4;

/// A heartbeat's answer also waits behind the replies, which the server holds in memory meanwhile.
const MAX_AWAITED_BYTES: usize = 8 << 20;

/// Why a frame was sent, which says what to do with its reply.
#[derive(Debug)]
pub(super) enum Purpose {
    Heartbeat,
    /// A request of the watch registry's, or the barrier before a sync.
    Internal,
    /// One request of a group.
    Single,
    Watching(Box<Interest>),
    Auth(Box<Credentials>),
    /// This many reads of groups.
    Batch(usize),
    Close,
}

impl Purpose {
    /// How many of the groups' requests the frame holds.
    pub(super) fn requests(&self) -> usize {
        match self {
            Self::Heartbeat | Self::Internal | Self::Close => 0,
            Self::Single | Self::Watching(_) | Self::Auth(_) => 1,
            Self::Batch(count) => *count,
        }
    }
}

/// A frame that awaits its reply.
#[derive(Debug)]
pub(super) struct Sent {
    pub(super) xid: i32,
    pub(super) opcode: OpCode,
    /// For a write: the end of the lease that its success proves.
    pub(super) earns: Option<Moment>,
    pub(super) at: Moment,
    pub(super) purpose: Purpose,
}

#[derive(Debug)]
pub(super) struct Link {
    pub(super) grant: Grant,
    /// Servers answer in this order.
    pub(super) in_flight: VecDeque<Sent>,
    pub(super) lease_tracker: LeaseTracker,
    pub(super) heartbeat: Heartbeat,
    /// Unanswered requests that restore watches. The zxid that they refer to holds still meanwhile.
    pub(super) restoring: usize,
    /// Bytes of an oversized reply that are still to be discarded.
    pub(super) discarding: usize,
    /// How many callers' requests the last read answered.
    pub(super) just_answered: usize,
    /// The moving average of the replies' sizes.
    reply_size: usize,
    /// How long the last reply took.
    pub(super) latency: Duration,
    pub(super) close_sent: bool,
}

impl Link {
    pub(super) fn new(grant: Grant, now: Moment, restoring: usize) -> Self {
        Self {
            in_flight: VecDeque::new(),
            lease_tracker: LeaseTracker::new(grant.timeout, grant.asked),
            heartbeat: Heartbeat::new(grant.timeout, now),
            restoring,
            discarding: 0,
            just_answered: 0,
            reply_size: 0,
            latency: Duration::ZERO,
            close_sent: false,
            grant,
        }
    }

    pub(super) fn note_reply_size(&mut self, size: usize) {
        self.reply_size = self.reply_size - self.reply_size / 4 + size / 4;
    }

    /// Whether another request can be sent.
    pub(super) fn has_room(&self) -> bool {
        self.in_flight.len()
            < (MAX_AWAITED_BYTES / self.reply_size.max(1)).clamp(MIN_IN_FLIGHT, MAX_IN_FLIGHT)
    }
}
