//! The requests that a proxy has seen.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use zk_proto::{OpCode, Request};

use crate::Traffic;
use crate::engine::is_transaction;

const MAX_ENTRIES: usize = 100_000;
const MAX_BYTES: usize = 32 << 20;

/// A request that reached the proxy, whether or not it was passed on.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SeenRequest {
    /// The request, with paths as the server sees them.
    pub request: Arc<Request>,
    /// Its id on the wire.
    pub xid: i32,
    /// The length of its frame in bytes, without the prefix.
    pub size: usize,
    /// Its connection; the proxy numbers them from 0.
    pub connection: u64,
    /// The server that it was meant for.
    pub upstream: Arc<str>,
    /// Whether all earlier requests on its connection had been answered, so that it began a round trip.
    pub starts_round_trip: bool,
}

#[derive(Default)]
pub(super) struct Log {
    pub(super) entries: VecDeque<SeenRequest>,
    pub(super) totals: BTreeMap<OpCode, u64>,
    pub(super) traffic: Traffic,
    bytes: usize,
}

impl Log {
    pub(super) fn record(&mut self, seen: SeenRequest) {
        let opcode = seen.request.opcode();
        *self.totals.entry(opcode).or_default() += 1;
        self.traffic.count_request(opcode);
        self.traffic.transactions += u64::from(is_transaction(opcode));
        while self.entries.len() >= MAX_ENTRIES || self.bytes + seen.size > MAX_BYTES {
            let Some(oldest) = self.entries.pop_front() else { break };
            self.bytes -= oldest.size;
        }
        self.bytes += seen.size;
        self.entries.push_back(seen);
    }
}
