//! A live view of one service, which picks an instance without asking a server.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use zk_client::RecipeExt;

use futures::stream::{BoxStream, StreamExt};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::timeout;

use super::pool::{Policy, Roster};
use super::{ServiceDiscovery, ServiceInstance};
use crate::{Cache, Error, GroupEvent, Result, group};

/// How a [`ServiceProvider`] picks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProviderStrategy {
    /// Each in turn.
    #[default]
    RoundRobin,
    /// Any, with equal chances.
    Random,
    /// One at random, and then that one for as long as it is available.
    Sticky,
}

/// The settings of a [`ServiceProvider`]; from [`ServiceDiscovery::provider`].
#[must_use = "call start to run it"]
pub struct ServiceProviderBuilder {
    discovery: ServiceDiscovery,
    name: String,
    policy: Policy,
}

impl ServiceProviderBuilder {
    pub(super) fn new(discovery: ServiceDiscovery, name: String) -> Self {
        let (strategy, down_for) = (ProviderStrategy::default(), Duration::from_secs(30));
        Self { discovery, name, policy: Policy { strategy, filter: None, errors_until_down: 2, down_for } }
    }

    /// How to pick. Default: round robin.
    pub fn strategy(mut self, strategy: ProviderStrategy) -> Self {
        self.policy.strategy = strategy;
        self
    }

    /// Offers only the instances that `keep` accepts. It runs when an instance changes, and must not call the
    /// provider.
    pub fn filter(mut self, keep: impl Fn(&ServiceInstance) -> bool + Send + Sync + 'static) -> Self {
        self.policy.filter = Some(Arc::new(keep));
        self
    }

    /// Passes over an instance for `period` after this many [errors](ServiceProvider::note_error), at least 1, each
    /// within `period` of the one before. Default: 2 errors, 30 s.
    #[doc(alias = "downInstancePolicy")]
    pub fn down_after(mut self, errors: u32, period: Duration) -> Self {
        (self.policy.errors_until_down, self.policy.down_for) = (errors.max(1), period);
        self
    }

    /// Loads the service's instances. There need not be any yet.
    ///
    /// # Cancel safety
    /// Dropping the future removes its watch.
    pub async fn start(self) -> Result<ServiceProvider> {
        let (client, path) = (&self.discovery.client, self.discovery.service_path(&self.name)?);
        let cache = Cache::builder(client, path).direct_children().start().await?;
        let mut roster = Roster::new(self.policy, client.random());
        roster.follow(&cache);
        Ok(ServiceProvider { cache, roster: Arc::new(Mutex::new(roster)) })
    }
}

/// Picks among a service's instances from memory. Through an outage it goes on with those that it knew.
///
/// Clones share the view, the rotation and the noted errors. Dropping the last one removes the watch.
#[derive(Clone)]
#[doc(alias = "ServiceCache")]
pub struct ServiceProvider {
    cache: Cache,
    roster: Arc<Mutex<Roster>>,
}

impl ServiceProvider {
    fn roster(&self) -> MutexGuard<'_, Roster> {
        let mut roster = self.roster.lock();
        roster.follow(&self.cache);
        roster
    }

    /// Picks an instance that is enabled and not down. Ask again for each use.
    #[doc(alias = "getInstance")]
    pub fn instance(&self) -> Option<Arc<ServiceInstance>> {
        self.roster().choose()
    }

    /// Like [`instance`](Self::instance), but waits without a deadline until there is one. Fails if the client closes.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn wait_for_instance(&self) -> Result<Arc<ServiceInstance>> {
        let mut changes = self.cache.snapshots();
        loop {
            let recovery = {
                let mut roster = self.roster();
                match roster.choose() {
                    Some(instance) => return Ok(instance),
                    None => roster.next_recovery(),
                }
            };
            if let Ok(None) = timeout(recovery.unwrap_or(Duration::MAX), changes.next()).await {
                self.cache.wait_until(|_| false).await?;
            }
        }
    }

    /// All that [`instance`](Self::instance) picks from, sorted by their nodes' names.
    #[doc(alias = "getAllInstances")]
    pub fn instances(&self) -> Vec<Arc<ServiceInstance>> {
        self.roster().available()
    }

    /// Reports that a call to an instance failed; see [`down_after`](ServiceProviderBuilder::down_after).
    pub fn note_error(&self, instance: &ServiceInstance) {
        self.roster().note_error(instance);
    }

    /// An error, with the path and the cause, for each node that cannot be read as an instance.
    pub fn unreadable(&self) -> Vec<Error> {
        self.roster().unreadable().cloned().map(Error::from).collect()
    }

    /// The instances on offer now, and then each change. One that is disabled leaves; noted errors play no part.
    pub fn subscribe(&self) -> BoxStream<'static, GroupEvent<Arc<ServiceInstance>>> {
        let policy = self.roster.lock().policy.clone();
        group::events(&self.cache, move |node| policy.admit(&node).ok()?)
    }

    /// See [`Cache::is_stale`].
    pub fn is_stale(&self) -> bool {
        self.cache.is_stale()
    }

    /// See [`Cache::sync`].
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn sync(&self) -> Result<()> {
        self.cache.sync().await
    }
}

impl fmt::Debug for ServiceProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceProvider").field("cache", &self.cache).finish_non_exhaustive()
    }
}

impl fmt::Debug for ServiceProviderBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceProviderBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
