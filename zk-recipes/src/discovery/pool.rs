//! A provider's decoded instances, their health, and the choice among them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use zk_client::Error;

use super::{ProviderStrategy, ServiceInstance, warn_unreadable};
use crate::{Cache, CacheEvent, CachedNode, Snapshot};

type Filter = dyn Fn(&ServiceInstance) -> bool + Send + Sync;

#[derive(Clone)]
pub(super) struct Policy {
    pub(super) strategy: ProviderStrategy,
    pub(super) filter: Option<Arc<Filter>>,
    pub(super) errors_until_down: u32,
    pub(super) down_for: Duration,
}

impl Policy {
    /// `None` for an instance that is not on offer.
    pub(super) fn admit(&self, node: &CachedNode) -> Result<Option<Arc<ServiceInstance>>, Error> {
        let instance = ServiceInstance::decode(node.path(), &node.data)?;
        let is_offered = instance.enabled && self.filter.as_ref().is_none_or(|keep| keep(&instance));
        Ok(is_offered.then(|| Arc::new(instance)))
    }
}

/// An error at an address that an instance has left says nothing about it.
fn is_same_endpoint(a: &ServiceInstance, b: &ServiceInstance) -> bool {
    (&a.id, &a.address, a.port, a.ssl_port) == (&b.id, &b.address, b.port, b.ssl_port)
}

struct Entry {
    name: String,
    instance: Arc<ServiceInstance>,
    /// How many errors there were in close succession, and when the last one was.
    errors: Option<(u32, Instant)>,
}

impl Entry {
    fn recent_errors(&self, policy: &Policy) -> u32 {
        self.errors.filter(|(_, last)| last.elapsed() < policy.down_for).map_or(0, |(count, _)| count)
    }

    fn is_up(&self, policy: &Policy) -> bool {
        self.recent_errors(policy) < policy.errors_until_down
    }
}

pub(super) struct Roster {
    pub(super) policy: Policy,
    seen: Snapshot,
    /// Sorted by name.
    entries: Vec<Entry>,
    undecodable: BTreeMap<String, Error>,
    /// The position of the last choice, while that instance is there.
    last: Option<usize>,
    /// Where a round robin goes on.
    next: usize,
    random: fastrand::Rng,
}

impl Roster {
    pub(super) fn new(policy: Policy, seed: u64) -> Self {
        let (seen, entries, undecodable) = Default::default();
        let mut random = fastrand::Rng::with_seed(seed);
        // Clients that start together must not all begin with the same instance.
        Self { policy, seen, entries, undecodable, last: None, next: random.u16(..).into(), random }
    }

    /// Decodes what has changed since the last time.
    pub(super) fn follow(&mut self, cache: &Cache) {
        let snapshot = cache.snapshot();
        for event in snapshot.changes_since(&self.seen) {
            match &event {
                _ if event.path() == Some(cache.root()) => {}
                CacheEvent::Created(node) | CacheEvent::Changed { new: node, .. } => {
                    self.undecodable.remove(node.name());
                    let admitted = self.policy.admit(node).unwrap_or_else(|error| {
                        warn_unreadable(&error);
                        self.undecodable.insert(node.name().to_owned(), error);
                        None
                    });
                    self.replace(node.name(), admitted);
                }
                CacheEvent::Deleted(node) => {
                    self.undecodable.remove(node.name());
                    self.replace(node.name(), None);
                }
                _ => {}
            }
        }
        self.seen = snapshot;
    }

    fn replace(&mut self, name: &str, instance: Option<Arc<ServiceInstance>>) {
        match (self.entries.binary_search_by(|entry| entry.name.as_str().cmp(name)), instance) {
            (Ok(at), Some(instance)) => {
                let entry = &mut self.entries[at];
                entry.errors = entry.errors.filter(|_| is_same_endpoint(&entry.instance, &instance));
                entry.instance = instance;
            }
            (Ok(at), None) => {
                self.entries.remove(at);
                self.last = self.last.filter(|last| *last != at).map(|last| last - usize::from(last > at));
                self.next -= usize::from(self.next > at);
            }
            (Err(at), Some(instance)) => {
                self.entries.insert(at, Entry { name: name.to_owned(), instance, errors: None });
                self.last = self.last.map(|last| last + usize::from(last >= at));
                self.next += usize::from(self.next > at);
            }
            (Err(_), None) => {}
        }
    }

    pub(super) fn choose(&mut self) -> Option<Arc<ServiceInstance>> {
        let count = self.entries.len();
        self.last = match self.policy.strategy {
            _ if count == 0 => None,
            ProviderStrategy::RoundRobin => {
                (0..count).map(|step| (self.next + step) % count).find(|at| self.is_up(*at))
            }
            ProviderStrategy::Random => self.draw(),
            ProviderStrategy::Sticky => self.last.filter(|at| self.is_up(*at)).or_else(|| self.draw()),
        };
        let at = self.last?;
        self.next = at + 1;
        self.entries.get(at).map(|entry| entry.instance.clone())
    }

    /// Taking the neighbour of an instance that is down would give that neighbour twice the load.
    fn draw(&mut self) -> Option<usize> {
        let first = self.random.usize(..self.entries.len());
        if self.is_up(first) {
            return Some(first);
        }
        let up: Vec<_> = (0..self.entries.len()).filter(|at| self.is_up(*at)).collect();
        self.random.choice(up)
    }

    fn is_up(&self, at: usize) -> bool {
        self.entries.get(at).is_some_and(|entry| entry.is_up(&self.policy))
    }

    pub(super) fn available(&self) -> Vec<Arc<ServiceInstance>> {
        self.entries
            .iter()
            .filter(|entry| entry.is_up(&self.policy))
            .map(|entry| entry.instance.clone())
            .collect()
    }

    /// How long until an instance that is down gets another chance.
    pub(super) fn next_recovery(&self) -> Option<Duration> {
        let down = self.entries.iter().filter_map(|entry| entry.errors);
        down.map(|(_, last)| self.policy.down_for.saturating_sub(last.elapsed())).min()
    }

    pub(super) fn note_error(&mut self, failed: &ServiceInstance) {
        for entry in self.entries.iter_mut().filter(|entry| is_same_endpoint(&entry.instance, failed)) {
            entry.errors = Some((entry.recent_errors(&self.policy).saturating_add(1), Instant::now()));
        }
    }

    pub(super) fn unreadable(&self) -> impl Iterator<Item = &Error> {
        self.undecodable.values().chain(self.seen.unreadable().map(|(_, error)| error))
    }
}
