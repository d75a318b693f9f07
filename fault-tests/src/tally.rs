//! What a run exercised. One that lost no lease proves nothing about leases.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Something that is counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Count {
    /// Steps of any workload, whatever came of them.
    Operations,
    /// Locks, leases and leaderships that were granted.
    Grants,
    /// Those of them that came before all was healed.
    GrantsUnderFaults,
    /// Grants that were lost while held.
    LostLeases,
    /// Writes of a former holder that were turned away because its node was gone.
    FencedOff,
    /// Holders that were told of the deletion of their node.
    Dismissals,
    /// Writes that were acknowledged.
    AcknowledgedWrites,
    /// Writes that failed for certain.
    RefusedWrites,
    /// Writes that were meant to fail among others in one call, and failed with their own error.
    RefusedInBatches,
    /// Writes whose error left the outcome open.
    UnknownOutcomes,
    /// Futures that were dropped before they had finished.
    DroppedFutures,
    /// Queue items that were delivered.
    Deliveries,
    /// Tasks that were started for a partition.
    PartitionsOwned,
    /// Runs of the scheduled job.
    JobRuns,
    /// Times that a cache was in sync again after being stale.
    Resyncs,
    /// Connections after a client's first.
    Reconnects,
    /// Sessions that ended while their client was open.
    Expiries,
    /// Faults between a client and the servers.
    LinkFaults,
    /// Faults of a server, or between servers.
    ServerFaults,
    /// Pauses of clients.
    Pauses,
}

/// What a run of any length worth reporting must have come across, or it proves too little.
const ESSENTIALS: &[Count] = {
    use Count::*;
    &[
        GrantsUnderFaults,
        LostLeases,
        FencedOff,
        Dismissals,
        AcknowledgedWrites,
        RefusedWrites,
        RefusedInBatches,
        UnknownOutcomes,
        DroppedFutures,
        Deliveries,
        PartitionsOwned,
        JobRuns,
        Resyncs,
        Expiries,
        LinkFaults,
        ServerFaults,
        Pauses,
    ]
};

/// The counts of one or more rounds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tally(BTreeMap<Count, u64>);

impl Tally {
    /// One count.
    pub fn get(&self, count: Count) -> u64 {
        self.0.get(&count).copied().unwrap_or(0)
    }

    /// The faults of all kinds.
    pub fn faults(&self) -> u64 {
        self.get(Count::LinkFaults) + self.get(Count::ServerFaults) + self.get(Count::Pauses)
    }

    pub(crate) fn add(&mut self, count: Count, times: u64) {
        *self.0.entry(count).or_default() += times;
    }

    /// Adds another tally to this one.
    pub fn merge(&mut self, other: &Self) {
        for (count, times) in &other.0 {
            self.add(*count, *times);
        }
    }

    /// What never happened, of all that the checks are about.
    pub fn missing(&self) -> Vec<Count> {
        ESSENTIALS.iter().copied().filter(|count| self.get(*count) == 0).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Vec<_> = self.0.iter().map(|(count, times)| format!("{count:?}={times}")).collect();
        f.write_str(&counts.join(" "))
    }
}
