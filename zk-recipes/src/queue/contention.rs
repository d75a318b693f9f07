//! When and where a consumer tries, so that rivals rarely go for the same item.
//!
//! Everything here affects only cost and latency. The lock nodes decide who gets an item.

use std::time::Duration;

/// The most slots that a consumer waits. Each has four times as many consumers as the one before, so six slots keep
/// about a thousand apart.
const SLOTS: u32 = 6;

/// A slot is two round trips, within these bounds. That is long enough to hear of a rival's lock.
const SHORTEST_SLOT: Duration = Duration::from_millis(10);
const LONGEST_SLOT: Duration = Duration::from_millis(200);

/// Among how many batches a consumer draws after it has lost twice in a row, and at the most.
const FIRST_SPREAD: usize = 16;
const WIDEST_SPREAD: usize = 1024;

/// For how many wins takes sync before they try, once one has given its item back for a better one. The win of that
/// take is the first.
const CAUTIOUS_TAKES: u32 = 16;

/// What one consumer has learnt about its rivals.
#[derive(Debug)]
pub(super) struct Contention {
    /// How many tries it has lost since it last won.
    losses: u32,
    /// Whether it had to try more than once for its last win.
    was_last_win_contested: bool,
    /// How many more takes sync before they try.
    cautious_takes: u32,
    round_trip: Duration,
}

impl Contention {
    /// A new consumer assumes many rivals, because a fleet's consumers all start knowing nothing.
    pub(super) fn new(round_trip: Duration) -> Self {
        Self { losses: SLOTS, was_last_win_contested: false, cautious_takes: 0, round_trip }
    }

    /// Records a win by a call that had lost this many tries before.
    pub(super) fn note_win(&mut self, round_trip: Duration, call_losses: u32) {
        self.losses = 0;
        self.was_last_win_contested = call_losses > 0;
        self.cautious_takes = self.cautious_takes.saturating_sub(1);
        self.round_trip = round_trip;
    }

    pub(super) fn note_loss(&mut self, round_trip: Duration) {
        self.losses = self.losses.saturating_add(1);
        self.round_trip = round_trip;
    }

    /// Records that an item was won and given back, because the reply brought news of a better one.
    pub(super) fn note_overtaken(&mut self) {
        self.cautious_takes = CAUTIOUS_TAKES;
    }

    /// Whether a better item is likely to be on its way, so that a sync before the try costs less than giving back.
    pub(super) fn expects_better_item(&self) -> bool {
        self.cautious_takes > 0
    }

    /// Whether the next try should share a transaction with other writes. One that fails costs them a round trip.
    pub(super) fn expects_to_win(&self, call_losses: u32) -> bool {
        call_losses == 0 && !self.was_last_win_contested
    }

    /// Returns how long an idle consumer leaves a new item to its rivals.
    ///
    /// All idle consumers hear of an item at the same moment. One that won its last try goes at once. The others draw
    /// a slot, and late slots are far more likely, so the first slot that has any consumer has only a few.
    pub(super) fn delay(&self, random: u64) -> Duration {
        let drawn = SLOTS - (random.trailing_zeros() / 2).min(SLOTS - 1);
        let slot = self.round_trip.saturating_mul(2).clamp(SHORTEST_SLOT, LONGEST_SLOT);
        slot * drawn.min(self.losses)
    }
}

/// Returns among how many batches a call draws its next try, after it has lost this many. `None` means the first.
///
/// Rivals that all go for the first item would win one item in each round trip between them. But one loss may only
/// mean that our names were out of date, so the order is given up after the second.
pub(super) fn spread(losses: u32) -> Option<usize> {
    let growth = 4_usize.saturating_pow(losses.checked_sub(2)?);
    Some(FIRST_SPREAD.saturating_mul(growth).min(WIDEST_SPREAD))
}
