//! The nodes that a client has given up lately. Their deletes may still be on their way, but the client's own
//! contenders need not wait for that: the guard had ended before the node was recorded here.

use std::collections::{HashSet, VecDeque};

use parking_lot::Mutex;

/// The length of `_c_<uuid>-`, which tells our nodes apart even before they have a sequence number.
const PROTECTION_LENGTH: usize = 40;

/// How many nodes are remembered. Forgetting one only means waiting for its delete.
const CAPACITY: usize = 256;

type Protection = [u8; PROTECTION_LENGTH];

/// There is one for each client.
#[derive(Debug, Default)]
pub(super) struct Departures(Mutex<Recent>);

#[derive(Debug, Default)]
struct Recent {
    known: HashSet<Protection>,
    oldest_first: VecDeque<Protection>,
}

fn protection(name: &str) -> Option<&Protection> {
    name.as_bytes().first_chunk()
}

impl Departures {
    pub(super) fn contains(&self, name: &str) -> bool {
        protection(name).is_some_and(|protection| self.0.lock().known.contains(protection))
    }

    pub(super) fn record(&self, name: &str) {
        let Some(protection) = protection(name) else { return };
        let mut recent = self.0.lock();
        if recent.oldest_first.len() == CAPACITY
            && let Some(oldest) = recent.oldest_first.pop_front()
        {
            recent.known.remove(&oldest);
        }
        recent.known.insert(*protection);
        recent.oldest_first.push_back(*protection);
    }
}
