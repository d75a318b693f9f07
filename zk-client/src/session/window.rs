//! How much a connection may have in flight. This affects only cost and latency, never a result.

use std::time::Duration;

/// Servers stop reading at 1,000 outstanding requests, and heartbeats wait behind all that was sent.
const MAX_REQUESTS: usize = 512;
const MIN_REQUESTS: usize = 2;

/// The bounds on the expected size of all awaited replies, which the server holds in memory meanwhile.
const MAX_BYTES: usize = 8 << 20;
const MIN_BYTES: usize = 256 << 10;

/// With a shorter round trip than this, the server limits the rate and the link does not.
const NEAR: Duration = Duration::from_millis(5);

const SMALL_REPLY: usize = 4 << 10;

#[derive(Debug)]
pub(super) struct Window {
    /// How long a heartbeat's answer may wait behind other replies.
    queueing_target: Duration,
    /// The bytes that the link delivers in that time.
    bytes: usize,
    /// The moving average of the replies' sizes.
    reply_size: usize,
    received: u64,
    /// The latest measure of a round trip in which nothing had to queue.
    round_trip: Duration,
}

impl Window {
    pub(super) fn new(session_timeout: Duration) -> Self {
        Self {
            queueing_target: session_timeout / 30,
            bytes: MIN_BYTES,
            reply_size: 0,
            received: 0,
            round_trip: Duration::ZERO,
        }
    }

    /// The bytes of all replies so far.
    pub(super) fn received(&self) -> u64 {
        self.received
    }

    /// Notes a reply, whose request was sent `latency` ago when [`received`](Self::received) was `received_before`.
    pub(super) fn record(&mut self, size: usize, latency: Duration, received_before: u64, by_leader: bool) {
        // Only a small read that was first in line can show that the link has become slower.
        let is_unloaded = !by_leader && size <= SMALL_REPLY && received_before == self.received;
        if is_unloaded || latency < self.round_trip {
            self.round_trip = latency;
        }
        self.received += size as u64;
        self.reply_size = self.reply_size - self.reply_size / 4 + size / 4;
        let rate = (self.received - received_before) as f64 / latency.as_secs_f64();
        self.bytes = ((rate * self.queueing_target.as_secs_f64()) as usize).clamp(MIN_BYTES, MAX_BYTES);
    }

    /// How many requests may await their replies.
    pub(super) fn max_requests(&self) -> usize {
        (self.bytes / self.reply_size.max(1)).clamp(MIN_REQUESTS, MAX_REQUESTS)
    }

    /// Whether the server is so near that waiting for a reply, to send a fuller batch, pays.
    pub(super) fn is_near(&self) -> bool {
        self.round_trip < NEAR
    }
}
