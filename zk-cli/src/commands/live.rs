//! Commands that look at what others are doing.

use futures::{FutureExt, StreamExt};
use serde_json::json;
use zk_client::{ErrorCode, path};
use zk_recipes::{Cache, CacheEvent, InterProcessMutex, InterProcessSemaphore, Participant};

use super::Runner;
use crate::failure::{FAILED, Failure, Outcome};
use crate::grammar::Subtree;
use crate::output::{hex, node_json};

impl Runner {
    /// A cache makes up for what was missed in an outage, which a bare watch would not.
    pub(super) async fn watch(&mut self, Subtree { depth, path }: Subtree) -> Outcome {
        let builder = Cache::builder(&self.client, &path);
        let cache =
            depth.into_iter().fold(builder, |builder, depth| builder.max_depth(depth)).start().await?;
        let (mut events, mut is_loaded) = (cache.subscribe(), false);
        loop {
            let mut next = events.next().now_or_never();
            if next.is_none() {
                self.output.flush()?;
                next = Some(events.next().await);
            }
            let Some(event) = next.flatten() else { break };
            is_loaded |= matches!(event, CacheEvent::Loaded);
            self.print_change(&event, is_loaded)?;
        }
        self.client.wait_connected().await?;
        Err(Failure::new(FAILED, "the watch has stopped"))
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

    async fn participants(&self, lock: &str, leases: Option<usize>) -> Outcome<Vec<Participant>> {
        if let Some(limit) = leases {
            return Ok(InterProcessSemaphore::new(&self.client, lock, limit)?.participants().await?);
        }
        let found = InterProcessMutex::new(&self.client, lock)?.participants().await?;
        match self.client.get_children().for_path(path::child(lock, "leases")).await {
            Ok(leases) if found.is_empty() && !leases.is_empty() => {
                Err(Failure::misuse(format!("{lock} is a semaphore; give its size with --leases")))
            }
            Err(error) if error.code() != Some(ErrorCode::NoNode) => Err(error.into()),
            _ => Ok(found),
        }
    }

    pub(super) async fn locks(&mut self, lock: &str, leases: Option<usize>) -> Outcome {
        let participants = self.participants(lock, leases).await?;
        let rows: Vec<_> = participants
            .iter()
            .map(|who| {
                let state = if who.is_holder { "holder" } else { "waiter" };
                let kind = if who.is_shared { "shared" } else { "exclusive" };
                (state, kind, hex(who.session_id), &who.node_path, &who.id)
            })
            .collect();
        let value = || {
            let rows = rows.iter().map(|(state, kind, session, node, id)| {
                json!({ "state": state, "kind": kind, "session": session, "node": node, "id": id })
            });
            json!({ "path": lock, "participants": rows.collect::<Vec<_>>() })
        };
        let lines =
            rows.iter().map(|(state, kind, session, _, id)| format!("{state} {kind:9} {session} {id}"));
        Ok(self.output.result(value, lines, None)?)
    }
}
