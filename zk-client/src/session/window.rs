//! How much a connection may have in flight. This affects only cost and latency, never a result.

use std::time::Duration;

/// Servers stop reading at 1,000 outstanding requests, and heartbeats wait behind all that was sent.
const MAX_REQUESTS: usize = 512;
const MIN_REQUESTS: usize = 2;

/// The bounds on the bytes in flight in each direction. The server holds awaited replies in memory.
const MAX_BYTES: usize = 8 << 20;
const MIN_BYTES: usize = 256 << 10;

/// With a shorter round trip than this, the server limits the rate and the link does not.
const NEAR: Duration = Duration::from_millis(5);

/// An exchange of at most this many bytes takes a round trip and no time for the transfer.
const SMALL_EXCHANGE: usize = 4 << 10;

/// A request and its reply.
#[derive(Debug)]
pub(super) struct Exchange {
    pub(super) request_size: usize,
    pub(super) reply_size: usize,
    pub(super) latency: Duration,
    /// What [`Window::on_send`] returned.
    pub(super) transferred_before: u64,
    pub(super) by_leader: bool,
}

#[derive(Debug)]
pub(super) struct Window {
    /// How long a heartbeat may wait behind other requests or replies.
    queueing_target: Duration,
    /// The bytes that the link carries in that time.
    bytes: usize,
    /// The moving average of the replies' sizes.
    reply_size: usize,
    unanswered_bytes: usize,
    /// The bytes of all finished exchanges.
    transferred: u64,
    /// The estimate of a round trip in which nothing has to queue, and the latest sample of one.
    round_trip: Duration,
    last_unloaded: Duration,
}

impl Window {
    pub(super) fn new(session_timeout: Duration) -> Self {
        Self {
            queueing_target: session_timeout / 30,
            bytes: MIN_BYTES,
            reply_size: 0,
            unanswered_bytes: 0,
            transferred: 0,
            round_trip: Duration::ZERO,
            last_unloaded: Duration::MAX,
        }
    }

    /// Notes a request, and returns the bytes transferred so far.
    pub(super) fn on_send(&mut self, size: usize) -> u64 {
        self.unanswered_bytes += size;
        self.transferred
    }

    pub(super) fn on_reply(&mut self, exchange: &Exchange) {
        let size = exchange.request_size + exchange.reply_size;
        // Only small reads that were first in line can show that the link has become slower. It takes two,
        // since one may have met a pause of either process.
        if !exchange.by_leader && size <= SMALL_EXCHANGE && exchange.transferred_before == self.transferred {
            self.round_trip = exchange.latency.min(self.last_unloaded);
            self.last_unloaded = exchange.latency;
        }
        self.round_trip = self.round_trip.min(exchange.latency);
        self.unanswered_bytes = self.unanswered_bytes.saturating_sub(exchange.request_size);
        self.transferred += size as u64;
        self.reply_size = self.reply_size - self.reply_size / 4 + exchange.reply_size / 4;
        let rate = (self.transferred - exchange.transferred_before) as f64 / exchange.latency.as_secs_f64();
        self.bytes = ((rate * self.queueing_target.as_secs_f64()) as usize).clamp(MIN_BYTES, MAX_BYTES);
    }

    /// Whether another request may join those in flight.
    pub(super) fn has_room(&self, in_flight: usize) -> bool {
        let max_requests = (self.bytes / self.reply_size.max(1)).min(MAX_REQUESTS);
        in_flight < MIN_REQUESTS || (in_flight < max_requests && self.unanswered_bytes < self.bytes)
    }

    /// Whether the server is so near that waiting for a reply, to send a fuller batch, pays.
    pub(super) fn is_near(&self) -> bool {
        self.round_trip < NEAR
    }
}
