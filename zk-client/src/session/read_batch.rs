//! Reads that wait side by side, sent as one `multiRead`. A server spends far more on a request than on a node.

use std::collections::HashMap;

use zk_proto::{ErrorCode, MultiOp, MultiResult, ReplyHeader, Request, Response, Stat};

use super::group::{Answer, Batching, Failure, plain_answer};

/// The most entries of one batch. A server builds each reply in memory, values included, and past replies do not
/// predict the next. So this is chosen for the worst case, in which every value has 1 MiB.
const MAX_BATCH: usize = 32;

/// The most entries of one batch for a client that is new, or has just met a large value. A fleet that starts
/// together reads the same nodes together, so its worst case is far larger than one client's.
const FIRST_BATCH: usize = 8;

/// A batch may have one entry for each so many that have been read since the last large reply.
const READS_PER_ENTRY: usize = 32;

/// So many full batches fit in flight, so that the server builds one reply while the client reads the other.
const BATCHES_IN_FLIGHT: usize = 2;

/// Where the caller vouches for tiny replies, only the request's size matters.
pub(super) const MAX_SMALL_BATCH: usize = 256;

/// The size that a batch's reply should not exceed, if values stay as large as they have lately been.
const REPLY_TARGET: usize = 128 << 10;

/// A reply above this size shows that there are large values.
const LARGE_REPLY: usize = 2 * REPLY_TARGET;

/// The bytes of a `multiRead` that are no entry's, and those of an entry that are not its path.
pub(super) const BATCH_OVERHEAD: usize = 17;
const ENTRY_OVERHEAD: usize = 14;

/// The bytes that the request would add to a batch, if it can join one.
pub(super) fn cost(request: &Request, batching: Batching) -> Option<usize> {
    match (request, batching) {
        (
            Request::GetData { path, watch: false },
            Batching::Data | Batching::DataAndListings | Batching::SmallReplies,
        )
        | (Request::GetChildren { path, watch: false }, Batching::DataAndListings | Batching::SmallReplies) => {
            Some(path.len() + ENTRY_OVERHEAD)
        }
        _ => None,
    }
}

/// How many reads may be batched, given the replies so far. Batches shrink at once when values grow, and grow back
/// by steps.
#[derive(Debug)]
pub(super) struct ReadLimits {
    /// The recent size of one read's reply.
    entry_size: usize,
    entries_since_large_reply: usize,
}

impl Default for ReadLimits {
    fn default() -> Self {
        Self { entry_size: REPLY_TARGET / FIRST_BATCH, entries_since_large_reply: 0 }
    }
}

impl ReadLimits {
    pub(super) fn record(&mut self, reply_size: usize, entries: usize) {
        self.entry_size = (reply_size / entries).max(self.entry_size / 2);
        self.entries_since_large_reply =
            if reply_size > LARGE_REPLY { 0 } else { self.entries_since_large_reply.saturating_add(entries) };
    }

    fn largest_batch(&self) -> usize {
        (self.entries_since_large_reply / READS_PER_ENTRY).clamp(FIRST_BATCH, MAX_BATCH)
    }

    /// How many reads the next batch may hold.
    pub(super) fn next_batch(&self) -> usize {
        (REPLY_TARGET / self.entry_size.max(1)).clamp(1, self.largest_batch())
    }

    /// How many batched entries may await their replies.
    pub(super) fn entries_in_flight(&self) -> usize {
        BATCHES_IN_FLIGHT * self.largest_batch()
    }
}

/// Which entry of a request answers each of the callers' reads. Equal reads share an entry.
#[derive(Debug)]
pub(super) struct ReadBatch {
    entry_of_read: Vec<usize>,
    pub(super) entries: usize,
    /// The replies are known to be tiny, so the entries do not count towards [`ReadLimits::entries_in_flight`].
    pub(super) is_small: bool,
}

impl ReadBatch {
    /// Joins the reads. If they are all equal, the request is the plain read, which servers answer from a cache.
    pub(super) fn join(mut reads: Vec<Request>, is_small: bool) -> (Request, Self) {
        let mut known = HashMap::with_capacity(reads.len());
        let mut entry_of_read = Vec::with_capacity(reads.len());
        for read in &reads {
            let next = known.len();
            entry_of_read.push(*known.entry((read.opcode(), read.path())).or_insert(next));
        }
        let batch = Self { entries: known.len(), entry_of_read, is_small };
        if batch.entries == 1 {
            return (reads.swap_remove(0), batch);
        }
        let mut entries = Vec::with_capacity(batch.entries);
        for (read, entry) in reads.into_iter().zip(&batch.entry_of_read) {
            match read {
                _ if *entry < entries.len() => {}
                Request::GetData { path, .. } => entries.push(MultiOp::GetData { path }),
                Request::GetChildren { path, .. } => entries.push(MultiOp::GetChildren { path }),
                _ => {}
            }
        }
        (Request::MultiRead(entries), batch)
    }

    pub(super) fn reads(&self) -> usize {
        self.entry_of_read.len()
    }

    /// Gives `answer`, for each read in turn, what it would have been answered alone. `result` is `None` for a
    /// reply that was too large to read.
    pub(super) fn split(
        self,
        result: Option<Result<Response, ErrorCode>>,
        max_reply_size: usize,
        mut answer: impl FnMut(Answer),
    ) {
        let reads = self.reads();
        match result {
            Some(Ok(Response::Multi(entries))) if entries.len() == self.entries && reads == self.entries => {
                for entry in entries {
                    answer(unbatch(entry, max_reply_size));
                }
            }
            Some(Ok(Response::Multi(entries))) if entries.len() == self.entries => {
                for entry in self.entry_of_read.iter().filter_map(|entry| entries.get(*entry)) {
                    answer(unbatch(entry.clone(), max_reply_size));
                }
            }
            Some(result) if self.entries == 1 || result == Err(ErrorCode::Throttled) => {
                for _ in 0..reads {
                    answer(plain_answer(result.clone()));
                }
            }
            _ => {
                for _ in 0..reads {
                    answer(Err(Failure::ReadBatchFailed));
                }
            }
        }
    }
}

/// The answer that a read would have had alone.
fn unbatch(entry: MultiResult, limit: usize) -> Answer {
    const LENGTH: usize = size_of::<i32>();
    let (body, result) = match entry {
        MultiResult::Data(data, stat) => {
            (LENGTH + data.as_ref().map_or(0, |data| data.len()) + Stat::SIZE, Ok(Response::Data(data, stat)))
        }
        MultiResult::Children(names) => {
            (names.iter().fold(LENGTH, |sum, name| sum + LENGTH + name.len()), Ok(Response::Names(names)))
        }
        MultiResult::Failed(Some(code)) => (0, Err(code)),
        _ => return Err(Failure::ReadBatchFailed),
    };
    let size = ReplyHeader::SIZE + body;
    if size > limit { Err(Failure::TooLarge(size)) } else { plain_answer(result) }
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
            cost(&read, Batching::Data).map(|cost| BATCH_OVERHEAD + 3 * cost)
        );
    }
}
