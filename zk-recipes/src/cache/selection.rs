//! Which nodes a cache holds.

use std::sync::Arc;

use zk_client::path;

type Filter = dyn Fn(&str) -> bool + Send + Sync;

/// Which nodes a cache holds, and whether it holds their data.
#[derive(Clone)]
pub(super) struct Selection {
    pub(super) root: String,
    pub(super) max_depth: usize,
    pub(super) names_only: bool,
    /// Whether a node at the greatest depth is read again when a child comes or goes, to update its stat.
    pub(super) counts_deeper_children: bool,
    /// The user's code, which may block. The methods that call it say so.
    pub(super) filter: Option<Arc<Filter>>,
}

impl Selection {
    fn depth(&self, path: &str) -> Option<usize> {
        let below = path::relative_to(path, &self.root)?;
        Some(if below == "/" { 0 } else { below.bytes().filter(|byte| *byte == b'/').count() })
    }

    /// Whether `path` is the root, or below it within the depth.
    pub(super) fn is_within_depth(&self, path: &str) -> bool {
        self.depth(path).is_some_and(|depth| depth <= self.max_depth)
    }

    /// Whether the children of `path` are within the depth.
    pub(super) fn descends_into(&self, path: &str) -> bool {
        self.depth(path).is_some_and(|depth| depth < self.max_depth)
    }

    /// Whether `parent` has to be read when one of its children comes or goes.
    pub(super) fn follows_children_of(&self, parent: &str) -> bool {
        if self.counts_deeper_children { self.is_within_depth(parent) } else { self.descends_into(parent) }
    }

    /// Calls the filter for `path` alone.
    pub(super) fn accepts(&self, path: &str) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter(path))
    }

    /// Calls the filter for `path` and for each of its ancestors below the root.
    pub(super) fn accepts_with_ancestors(&self, path: &str) -> bool {
        let lineage = std::iter::once(path).chain(path::ancestors(path));
        self.depth(path).is_some_and(|depth| lineage.take(depth).all(|path| self.accepts(path)))
    }
}
