//! The bound on how many waiters of one client have nodes in one queue.
//!
//! The transaction that ends a session lists all its ephemeral nodes, and a server cannot load one that is too
//! large. Every contender also downloads the whole queue. So further waiters wait here, in memory.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Semaphore;

use super::planner::{MAX_WAITERS_WITH_NODES, WAITERS_PER_REFILL};

#[derive(Debug)]
pub(crate) struct WaiterSlots {
    /// It serves its waiters in order, and works on any executor.
    free: Semaphore,
    /// Slots that were given back, and are kept until there are enough for a refill. While none is free, at least
    /// `MAX_WAITERS_WITH_NODES - WAITERS_PER_REFILL` are therefore in use.
    returned: AtomicUsize,
}

/// The right of one waiter to have a node. It is given back when the waiter gets the lock or leaves.
#[derive(Debug)]
pub(crate) struct WaiterSlot<'a> {
    slots: &'a WaiterSlots,
    /// Whether its waiter has waited in memory, and so gets its node as one of a refill.
    pub(crate) is_refill: bool,
}

impl WaiterSlots {
    pub(super) fn new() -> Self {
        Self { free: Semaphore::new(MAX_WAITERS_WITH_NODES), returned: AtomicUsize::new(0) }
    }

    /// Takes a slot, if one is free and nobody waits for it.
    pub(crate) fn try_take(&self) -> Option<WaiterSlot<'_>> {
        self.free.try_acquire().ok()?.forget();
        Some(WaiterSlot { slots: self, is_refill: false })
    }

    /// Waits for a slot, first come first served.
    pub(crate) async fn take(&self) -> WaiterSlot<'_> {
        // Only a closed semaphore fails, and nothing closes this one.
        if let Ok(permit) = self.free.acquire().await {
            permit.forget();
        }
        WaiterSlot { slots: self, is_refill: true }
    }
}

impl Drop for WaiterSlot<'_> {
    fn drop(&mut self) {
        let WaiterSlots { free, returned } = self.slots;
        let count = returned.fetch_add(1, Ordering::AcqRel) + 1;
        if count >= WAITERS_PER_REFILL || free.available_permits() > 0 {
            free.add_permits(returned.swap(0, Ordering::AcqRel));
        }
    }
}
