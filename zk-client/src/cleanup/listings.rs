//! Listings that clean-up jobs share, so that many abandoned creates in one directory do not each list it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::Result;

/// The sorted names of a directory's children; `None` if the client may not list them.
pub(super) type Listing = Option<Arc<[String]>>;

/// The last listing of a directory, and the turn at which it was asked for. It is locked while one is taken.
type Latest = tokio::sync::Mutex<Option<(u64, Listing)>>;

#[derive(Default)]
pub(super) struct Listings {
    turns: AtomicU64,
    directories: Mutex<HashMap<String, Weak<Latest>>>,
}

impl Listings {
    /// A listing that was asked for after this call began: another caller's, or else the result of `list`.
    /// Callers wait for each other, so each must go on being polled.
    pub(super) async fn fresh(
        &self,
        directory: &str,
        list: impl Future<Output = Result<Listing>>,
    ) -> Result<Listing> {
        let (began, latest) = (self.next_turn(), self.latest(directory));
        let mut latest = latest.lock().await;
        if let Some((_, listing)) = latest.as_ref().filter(|(asked, _)| *asked > began) {
            return Ok(listing.clone());
        }
        let asked = self.next_turn();
        Ok(latest.insert((asked, list.await?)).1.clone())
    }

    fn next_turn(&self) -> u64 {
        self.turns.fetch_add(1, Ordering::Relaxed)
    }

    fn latest(&self, directory: &str) -> Arc<Latest> {
        let mut directories = self.directories.lock();
        if directories.len() == directories.capacity() {
            directories.retain(|_, latest| latest.strong_count() > 0);
            let kept = directories.len();
            directories.reserve(kept);
        }
        let known = directories.entry(directory.to_owned()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let latest = Arc::default();
            *known = Arc::downgrade(&latest);
            latest
        })
    }
}
