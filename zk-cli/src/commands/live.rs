//! Commands that report changes as they happen.

use futures::{FutureExt, StreamExt};
use serde_json::json;
use zk_recipes::{Cache, CacheEvent};

use super::Runner;
use crate::failure::{Failure, Outcome};
use crate::grammar::{RemoveWatches, Subtree, WatchMode};
use crate::output::node_json;
use crate::pipe;
use crate::watches::WatchKind;

impl Runner {
    /// A cache makes up for what was missed in an outage, which a bare watch would not.
    pub(super) async fn watch(&mut self, Subtree { depth, path }: Subtree) -> Outcome {
        let mut builder = Cache::builder(&self.client, &path);
        if let Some(depth) = depth {
            builder = builder.max_depth(depth);
        }
        let cache = builder.start().await?;
        let mut events = cache.subscribe();
        let mut is_loaded = false;
        loop {
            let mut next = events.next().now_or_never();
            if next.is_none() {
                self.output.flush()?;
                tokio::select! {
                    event = events.next() => next = Some(event),
                    failure = pipe::reader_gone() => return Err(failure),
                }
            }
            let Some(event) = next.flatten() else { break };
            is_loaded |= matches!(event, CacheEvent::Loaded);
            self.print_change(&event, is_loaded)?;
        }
        self.client.wait_connected().await?;
        Err(Failure::failed("the watch has stopped"))
    }

    fn print_change(&mut self, event: &CacheEvent, is_loaded: bool) -> Outcome {
        let (kind, node) = match event {
            CacheEvent::Created(node) => (if is_loaded { "created" } else { "exists" }, Some(node)),
            CacheEvent::Changed { new, .. } => ("changed", Some(new)),
            CacheEvent::Deleted(_) => ("deleted", None),
            CacheEvent::Unreadable { .. } => ("unreadable", None),
            CacheEvent::Loaded => ("loaded", None),
            CacheEvent::Stale => ("stale", None),
            CacheEvent::InStep => ("in-step", None),
            _ => return Ok(()),
        };
        let value = || {
            let whole = node.map(|node| node_json(node.path(), &node.data, &node.stat));
            let mut value = whole.unwrap_or_else(|| json!({ "path": event.path() }));
            value["event"] = kind.into();
            value
        };
        let data = node.map(|node| &node.data[..]).filter(|data| !data.is_empty());
        let words: Vec<_> =
            [Some(kind.as_bytes()), event.path().map(str::as_bytes), data].into_iter().flatten().collect();
        Ok(self.output.result(value, [words.join(&b' ')], None)?)
    }

    pub(super) async fn add_watch(&mut self, path: &str, mode: WatchMode) -> Outcome {
        let (kind, watch) = match mode {
            WatchMode::Persistent => (WatchKind::Persistent, self.client.watch()),
            WatchMode::PersistentRecursive => (WatchKind::Recursive, self.client.watch().recursive()),
        };
        self.watches.add_persistent(path, kind, watch.for_path(path).await?);
        Ok(self.output.summary(|| json!({ "path": path }), None)?)
    }

    pub(super) fn remove_watches(&mut self, arguments: RemoveWatches) -> Outcome {
        let RemoveWatches { children, data, persistent, recursive, any, path, .. } = arguments;
        let is_any = any || !(children || data || persistent || recursive);
        let removed = self.watches.remove(&path, |kind| match kind {
            _ if is_any => true,
            WatchKind::Children => children,
            WatchKind::Data => data,
            WatchKind::Persistent => persistent,
            WatchKind::Recursive => recursive,
        });
        if removed == 0 {
            return Err(Failure::failed(format!("this session has no such watch on {path:?}")));
        }
        Ok(self.output.summary(|| json!({ "path": path, "removed": removed }), None)?)
    }
}
