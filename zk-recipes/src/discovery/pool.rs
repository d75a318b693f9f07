//! A provider's decoded instances, and the choice among them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use zk_client::Error;

use super::health::{EjectionRule, Health};
use super::instance::ServiceInstance;
use super::json;
use crate::cache::{Cache, CacheEvent, CachedNode, Snapshot};

/// How a [`ServiceProvider`](super::ServiceProvider) picks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProviderStrategy {
    /// Each instance in turn.
    #[default]
    RoundRobin,
    /// Any instance, with equal chances.
    Random,
    /// One instance at random, and then that one for as long as it is available.
    Sticky,
}

type Filter = dyn Fn(&ServiceInstance) -> bool + Send + Sync;

/// A provider's settings.
#[derive(Clone)]
pub(super) struct Policy {
    pub(super) service: String,
    pub(super) strategy: ProviderStrategy,
    pub(super) filter: Option<Arc<Filter>>,
    pub(super) ejection: EjectionRule,
}

impl Policy {
    /// Decodes a node. Returns `None` if it is no instance, is disabled, or does not pass the filter.
    pub(super) fn admit(&self, node: &CachedNode) -> Result<Option<Arc<ServiceInstance>>, Error> {
        let instance = json::decode(&self.service, node.path(), &node.data, &node.stat)?;
        let is_offered = |instance: &ServiceInstance| {
            instance.enabled && self.filter.as_ref().is_none_or(|keep| keep(instance))
        };
        Ok(instance.filter(is_offered).map(Arc::new))
    }
}

/// Whether calls to both go to the same place. An error at an address that an instance has left says nothing about it.
fn is_same_endpoint(a: &ServiceInstance, b: &ServiceInstance) -> bool {
    (&a.id, &a.address, a.port, a.ssl_port) == (&b.id, &b.address, b.port, b.ssl_port)
}

struct Entry {
    /// The name and `czxid` of the instance's node.
    name: String,
    czxid: i64,
    instance: Arc<ServiceInstance>,
    health: Health,
}

pub(super) struct InstancePool {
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

impl InstancePool {
    pub(super) fn new(policy: Policy, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            policy,
            seen: Snapshot::default(),
            entries: Vec::new(),
            undecodable: BTreeMap::new(),
            last: None,
            // Clients that start together must not all begin with the same instance.
            next: random.u16(..).into(),
            random,
        }
    }

    /// Decodes what has changed in the cache since the last time. Returns the errors of nodes that do not decode.
    pub(super) fn follow(&mut self, cache: &Cache) -> Vec<Error> {
        let snapshot = cache.snapshot();
        let mut errors = Vec::new();
        for event in snapshot.changes_since(&self.seen) {
            match &event {
                _ if event.path() == Some(cache.root()) => {}
                CacheEvent::Created(node) | CacheEvent::Changed { new: node, .. } => {
                    self.undecodable.remove(node.name());
                    match self.policy.admit(node) {
                        Ok(Some(instance)) => self.insert(node, instance),
                        Ok(None) => self.remove(node),
                        Err(error) => {
                            self.remove(node);
                            self.undecodable.insert(node.name().to_owned(), error.clone());
                            errors.push(error);
                        }
                    }
                }
                CacheEvent::Deleted(node) => {
                    self.undecodable.remove(node.name());
                    self.remove(node);
                }
                _ => {}
            }
        }
        self.seen = snapshot;
        errors
    }

    fn position(&self, node: &CachedNode) -> Result<usize, usize> {
        self.entries.binary_search_by(|entry| entry.name.as_str().cmp(node.name()))
    }

    fn insert(&mut self, node: &CachedNode, instance: Arc<ServiceInstance>) {
        let czxid = node.stat.czxid;
        match self.position(node) {
            Ok(at) => {
                let entry = &mut self.entries[at];
                if entry.czxid != czxid || !is_same_endpoint(&entry.instance, &instance) {
                    entry.health = Health::default();
                }
                entry.czxid = czxid;
                entry.instance = instance;
            }
            Err(at) => {
                let name = node.name().to_owned();
                self.entries.insert(at, Entry { name, czxid, instance, health: Health::default() });
                self.last = self.last.map(|last| last + usize::from(last >= at));
                self.next += usize::from(self.next > at);
            }
        }
    }

    fn remove(&mut self, node: &CachedNode) {
        if let Ok(at) = self.position(node) {
            self.entries.remove(at);
            self.last = self.last.filter(|last| *last != at).map(|last| last - usize::from(last > at));
            self.next -= usize::from(self.next > at);
        }
    }

    /// Returns a test of whether an entry is on offer.
    ///
    /// When every instance is ejected, the fault is more likely the caller's own. So by default all are offered then.
    fn offer(&self, now: Instant) -> impl Fn(&Entry) -> bool + use<> {
        let is_ejected = move |entry: &Entry| entry.health.ejected_for(now).is_some();
        let offers_all =
            matches!(self.policy.ejection, EjectionRule::ErrorShare) && self.entries.iter().all(is_ejected);
        move |entry| offers_all || !is_ejected(entry)
    }

    pub(super) fn choose(&mut self, now: Instant) -> Option<Arc<ServiceInstance>> {
        let count = self.entries.len();
        let offer = self.offer(now);
        let is_offered = |at: &usize| self.entries.get(*at).is_some_and(&offer);
        self.last = match self.policy.strategy {
            _ if count == 0 => None,
            ProviderStrategy::RoundRobin => {
                (0..count).map(|step| (self.next + step) % count).find(is_offered)
            }
            ProviderStrategy::Sticky if self.last.as_ref().is_some_and(is_offered) => self.last,
            // Taking the neighbour of an ejected instance would give that neighbour twice the load.
            ProviderStrategy::Random | ProviderStrategy::Sticky => {
                let first = Some(self.random.usize(..count)).filter(is_offered);
                first.or_else(|| self.random.choice((0..count).filter(is_offered).collect::<Vec<_>>()))
            }
        };
        let at = self.last?;
        self.next = at + 1;
        let entry = self.entries.get_mut(at)?;
        entry.health.note_pick(self.policy.ejection, now);
        Some(entry.instance.clone())
    }

    pub(super) fn available(&self, now: Instant) -> Vec<Arc<ServiceInstance>> {
        let offer = self.offer(now);
        self.entries.iter().filter(|entry| offer(entry)).map(|entry| entry.instance.clone()).collect()
    }

    /// How long until the next ejection ends.
    pub(super) fn next_recovery(&self, now: Instant) -> Option<Duration> {
        self.entries.iter().filter_map(|entry| entry.health.ejected_for(now)).min()
    }

    /// Counts an error. If that ejects the instance, returns for how long.
    pub(super) fn note_error(&mut self, failed: &ServiceInstance, now: Instant) -> Option<Duration> {
        let mut ejected_for = None;
        for entry in &mut self.entries {
            if is_same_endpoint(&entry.instance, failed) {
                ejected_for = entry.health.note_error(self.policy.ejection, now).or(ejected_for);
            }
        }
        ejected_for
    }

    pub(super) fn unreadable(&self) -> impl Iterator<Item = &Error> {
        self.undecodable.values().chain(self.seen.unreadable().map(|(_, error)| error))
    }
}
