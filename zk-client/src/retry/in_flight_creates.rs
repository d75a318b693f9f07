//! Which calls are creating which ephemeral node. An owner tells sessions apart, but not two calls in one.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use zk_proto::{CreateRequest, MultiOp, Request};

#[derive(Debug, Default)]
struct Creators {
    count: usize,
    contested: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct InFlightCreates(Arc<Mutex<HashMap<String, Creators>>>);

/// One call's claims, given up on drop.
#[derive(Debug)]
pub(super) struct RegisteredCreates {
    claims: InFlightCreates,
    paths: Vec<String>,
}

fn creates(request: &Request) -> impl Iterator<Item = &CreateRequest> {
    let (single, ops) = match request {
        Request::Create(create) => (Some(create), &[][..]),
        Request::Multi(ops) => (None, &ops[..]),
        _ => (None, &[][..]),
    };
    single
        .into_iter()
        .chain(ops.iter().filter_map(|op| if let MultiOp::Create(create) = op { Some(create) } else { None }))
}

impl InFlightCreates {
    /// InFlightCreates the ephemeral nodes that `requests` create under fixed names, if there are any.
    pub(super) fn register(&self, requests: &[Request]) -> Option<RegisteredCreates> {
        let named = requests
            .iter()
            .flat_map(creates)
            .filter(|create| create.kind.is_ephemeral() && !create.kind.is_sequential());
        let paths: Vec<_> = named.map(|create| create.path.clone()).collect();
        if paths.is_empty() {
            return None;
        }
        let mut all = self.0.lock();
        for path in &paths {
            let creators = all.entry(path.clone()).or_default();
            creators.count += 1;
            creators.contested |= creators.count > 1;
        }
        Some(RegisteredCreates { claims: self.clone(), paths })
    }

    /// Whether another call has tried to create this node during the one that asks.
    pub(crate) fn is_contested(&self, path: &str) -> bool {
        self.0.lock().get(path).is_none_or(|creators| creators.contested)
    }
}

impl Drop for RegisteredCreates {
    fn drop(&mut self) {
        let mut all = self.claims.0.lock();
        for path in &self.paths {
            match all.get_mut(path) {
                Some(creators) if creators.count > 1 => creators.count -= 1,
                _ => drop(all.remove(path)),
            }
        }
    }
}
