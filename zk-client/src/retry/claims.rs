//! Which calls are creating which ephemeral node. An owner tells sessions apart, but not two calls in one.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use zk_proto::{CreateRequest, MultiOp, Request};

#[derive(Debug, Default)]
struct Claimants {
    count: usize,
    contested: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Claims(Arc<Mutex<HashMap<String, Claimants>>>);

/// One call's claims, given up on drop.
#[derive(Debug)]
pub(super) struct Claim {
    claims: Claims,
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

impl Claims {
    /// Claims the ephemeral nodes that `requests` create under fixed names, if there are any.
    pub(super) fn stake(&self, requests: &[Request]) -> Option<Claim> {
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
            let claimants = all.entry(path.clone()).or_default();
            claimants.count += 1;
            claimants.contested |= claimants.count > 1;
        }
        Some(Claim { claims: self.clone(), paths })
    }

    /// Whether another call has tried to create this node during the one that asks.
    pub(crate) fn is_contested(&self, path: &str) -> bool {
        self.0.lock().get(path).is_none_or(|claimants| claimants.contested)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut all = self.claims.0.lock();
        for path in &self.paths {
            match all.get_mut(path) {
                Some(claimants) if claimants.count > 1 => claimants.count -= 1,
                _ => drop(all.remove(path)),
            }
        }
    }
}
