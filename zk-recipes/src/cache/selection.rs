//! Which nodes a cache holds.

use std::sync::Arc;

use zk_client::path;

type Filter = dyn Fn(&str) -> bool + Send + Sync;

/// Which nodes a cache holds, and how.
#[derive(Clone)]
pub(super) struct Selection {
    pub(super) root: String,
    pub(super) max_depth: usize,
    pub(super) names_only: bool,
    pub(super) filter: Option<Arc<Filter>>,
}

impl Selection {
    fn depth(&self, path: &str) -> Option<usize> {
        let below = path::relative_to(path, &self.root)?;
        Some(if below == "/" { 0 } else { below.bytes().filter(|byte| *byte == b'/').count() })
    }

    pub(super) fn descends_into(&self, path: &str) -> bool {
        self.depth(path).is_some_and(|depth| depth < self.max_depth)
    }

    /// For a child of a node that the cache descends into.
    pub(super) fn accepts(&self, path: &str) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter(path))
    }

    pub(super) fn covers(&self, path: &str) -> bool {
        self.depth(path).is_some_and(|depth| {
            let lineage = std::iter::once(path).chain(path::ancestors(path));
            depth <= self.max_depth && lineage.take(depth).all(|path| self.accepts(path))
        })
    }
}
