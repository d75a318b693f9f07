//! The nodes that a client has given up lately. Their deletes may still be on their way, but the client's own
//! contenders need not wait for that: the guard had ended before the node was recorded here.
//!
//! A node whose guard made a transaction is not recorded, and others are forgotten in time. Such a node blocks until
//! it is deleted, and a delete that is sent again arrives after later calls. So the unfinished deletes are tracked
//! too, and a try that one of them may have turned away waits for it.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// The length of `_c_<uuid>-`, which tells our nodes apart even before they have a sequence number.
const PROTECTION_LENGTH: usize = 40;

/// How many nodes are remembered. Forgetting one only means waiting for its delete.
const CAPACITY: usize = 256;

type Protection = [u8; PROTECTION_LENGTH];

/// There is one for each client.
#[derive(Debug, Default)]
pub(super) struct Departures {
    recent: Mutex<Recent>,
    delete_ended: Notify,
}

#[derive(Debug, Default)]
struct Recent {
    known: HashSet<Protection>,
    oldest_first: VecDeque<Protection>,
    /// How many nodes have ever been recorded.
    recorded: usize,
    /// The unfinished deletes, each with the value that `recorded` had when it began.
    deletes: BTreeMap<DeleteKey, usize>,
    next_delete_number: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct DeleteKey {
    lock_path: Arc<str>,
    blocks_until_deleted: bool,
    number: u64,
}

impl Recent {
    /// The oldest unfinished delete that has the lock and the kind of `key`, and a lower number.
    fn oldest_before(&self, key: &DeleteKey) -> Option<usize> {
        let first = DeleteKey { number: 0, ..key.clone() };
        self.deletes.range(&first..key).next().map(|(_, recorded)| *recorded)
    }
}

/// Counts a delete as unfinished for as long as it lives.
#[derive(Debug)]
pub(super) struct UnfinishedDelete {
    departures: Arc<Departures>,
    key: DeleteKey,
}

impl Drop for UnfinishedDelete {
    fn drop(&mut self) {
        self.departures.recent.lock().deletes.remove(&self.key);
        self.departures.delete_ended.notify_waiters();
    }
}

/// The deletes of one lock's nodes that were unfinished at some moment.
#[derive(Debug)]
pub(crate) struct EarlierDeletes {
    departures: Arc<Departures>,
    /// The keys that the next delete of each kind would have had.
    bounds: [DeleteKey; 2],
    has_blocking: bool,
    /// The value of `recorded` when the oldest delete of a recorded node began.
    oldest_recorded: Option<usize>,
}

impl EarlierDeletes {
    /// Whether a listing since that moment may have counted one of their nodes as a contender.
    pub(crate) fn may_have_blocked(&self) -> bool {
        let recorded = self.departures.recent.lock().recorded;
        self.has_blocking || self.oldest_recorded.is_some_and(|then| recorded.wrapping_sub(then) > CAPACITY)
    }

    /// Waits until all of them have ended.
    pub(crate) async fn ended(&self) {
        loop {
            let delete_ended = self.departures.delete_ended.notified();
            if self.bounds.iter().all(|bound| self.departures.recent.lock().oldest_before(bound).is_none()) {
                return;
            }
            delete_ended.await;
        }
    }
}

fn protection(name: &str) -> Option<&Protection> {
    name.as_bytes().first_chunk()
}

impl Departures {
    pub(super) fn contains(&self, name: &str) -> bool {
        protection(name).is_some_and(|protection| self.recent.lock().known.contains(protection))
    }

    pub(super) fn record(&self, name: &str) {
        let Some(protection) = protection(name) else { return };
        let mut recent = self.recent.lock();
        if recent.oldest_first.len() == CAPACITY
            && let Some(oldest) = recent.oldest_first.pop_front()
        {
            recent.known.remove(&oldest);
        }
        recent.known.insert(*protection);
        recent.oldest_first.push_back(*protection);
        recent.recorded = recent.recorded.wrapping_add(1);
    }

    pub(super) fn begin_delete(
        self: &Arc<Self>,
        lock_path: &Arc<str>,
        blocks_until_deleted: bool,
    ) -> UnfinishedDelete {
        let mut recent = self.recent.lock();
        let key = DeleteKey {
            lock_path: lock_path.clone(),
            blocks_until_deleted,
            number: recent.next_delete_number,
        };
        recent.next_delete_number += 1;
        let recorded = recent.recorded;
        recent.deletes.insert(key.clone(), recorded);
        UnfinishedDelete { departures: self.clone(), key }
    }

    pub(super) fn unfinished_deletes(self: &Arc<Self>, lock_path: &Arc<str>) -> EarlierDeletes {
        let recent = self.recent.lock();
        let number = recent.next_delete_number;
        let blocking = DeleteKey { lock_path: lock_path.clone(), blocks_until_deleted: true, number };
        let recorded = DeleteKey { blocks_until_deleted: false, ..blocking.clone() };
        EarlierDeletes {
            departures: self.clone(),
            has_blocking: recent.oldest_before(&blocking).is_some(),
            oldest_recorded: recent.oldest_before(&recorded),
            bounds: [blocking, recorded],
        }
    }
}
