//! Which calls are creating which ephemeral node. A node's owner tells sessions apart, but not two calls in one.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use zk_proto::Request;

use crate::handle::Core;
use crate::session::creates;

#[derive(Debug, Default)]
struct Creators {
    count: usize,
    contested: bool,
}

/// One for each client.
#[derive(Debug, Default)]
pub(crate) struct InFlightCreates(Mutex<HashMap<String, Creators>>);

/// One call's creates, which are unregistered on drop.
#[derive(Debug)]
pub(super) struct RegisteredCreates {
    all: Arc<InFlightCreates>,
    paths: Vec<String>,
}

impl InFlightCreates {
    /// Registers the ephemeral nodes that `requests` create under fixed names, if there are any.
    pub(super) fn register(core: &Core, requests: &[Request]) -> Option<RegisteredCreates> {
        let named = requests
            .iter()
            .flat_map(creates)
            .filter(|create| create.kind.is_ephemeral() && !create.kind.is_sequential());
        let paths: Vec<_> = named.map(|create| create.path.clone()).collect();
        if paths.is_empty() {
            return None;
        }
        let all = core.extensions.get::<Self>();
        for path in &paths {
            let mut by_path = all.0.lock();
            let creators = by_path.entry(path.clone()).or_default();
            creators.count += 1;
            creators.contested |= creators.count > 1;
        }
        Some(RegisteredCreates { all, paths })
    }

    /// Whether another call has tried to create this node during the one that asks.
    pub(crate) fn is_contested(core: &Core, path: &str) -> bool {
        core.extensions.get::<Self>().0.lock().get(path).is_none_or(|creators| creators.contested)
    }
}

impl Drop for RegisteredCreates {
    fn drop(&mut self) {
        let mut by_path = self.all.0.lock();
        for path in &self.paths {
            match by_path.get_mut(path) {
                Some(creators) if creators.count > 1 => creators.count -= 1,
                _ => drop(by_path.remove(path)),
            }
        }
    }
}
