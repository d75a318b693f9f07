//! Counts that any thread can change, and that the driver reads at each turn. A message for each change would
//! wake the driver twice more for every lock.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::session::Demand;

#[derive(Debug, Default)]
pub(crate) struct DemandCell {
    lease_keepers: AtomicUsize,
    kept_lease: AtomicBool,
    cleanups: AtomicUsize,
}

impl DemandCell {
    /// Returns whether this keeper is the only one.
    pub(crate) fn add_lease_keeper(&self) -> bool {
        self.lease_keepers.fetch_add(1, SeqCst) == 0
    }

    pub(crate) fn remove_lease_keeper(&self) {
        if self.lease_keepers.fetch_sub(1, SeqCst) == 1 {
            self.kept_lease.store(true, SeqCst);
        }
    }

    pub(crate) fn add_cleanup(&self) {
        self.cleanups.fetch_add(1, SeqCst);
    }

    /// Returns whether that was the last.
    pub(crate) fn remove_cleanup(&self) -> bool {
        self.cleanups.fetch_sub(1, SeqCst) == 1
    }

    pub(crate) fn cleanups(&self) -> usize {
        self.cleanups.load(SeqCst)
    }

    pub(super) fn read(&self) -> Demand {
        Demand {
            keeps_lease: self.lease_keepers.load(SeqCst) > 0,
            kept_lease: self.kept_lease.load(SeqCst) && self.kept_lease.swap(false, SeqCst),
            cleans_up: self.cleanups() > 0,
        }
    }
}
