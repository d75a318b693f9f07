//! A live view of one service, which picks an instance without asking a server.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use parking_lot::{Mutex, MutexGuard};
use zk_client::{Client, RecipeExt, ZkPath};

use super::health::EjectionRule;
use super::instance::ServiceInstance;
use super::json::warn_unreadable;
use super::pool::{InstancePool, Policy, ProviderStrategy};
use crate::cache::{Cache, CachedNode};
use crate::error::{Error, Result};
use crate::group::{self, GroupEvent};
use crate::telemetry::warn_limited;

/// The settings of a [`ServiceProvider`]; from [`ServiceDiscovery::provider`](super::ServiceDiscovery::provider).
#[must_use = "call start to run it"]
pub struct ServiceProviderBuilder {
    client: Client,
    /// An invalid name is reported by `start`.
    path: Result<ZkPath>,
    policy: Policy,
}

impl ServiceProviderBuilder {
    pub(super) fn new(client: Client, path: Result<ZkPath>, service: String) -> Self {
        let strategy = ProviderStrategy::default();
        Self {
            client,
            path,
            policy: Policy { service, strategy, filter: None, ejection: EjectionRule::ErrorShare },
        }
    }

    /// How to pick. Default: round robin.
    pub fn strategy(mut self, strategy: ProviderStrategy) -> Self {
        self.policy.strategy = strategy;
        self
    }

    /// Offers only the instances that `keep` accepts. It must not call the provider.
    ///
    /// It runs once for each change of an instance, on the thread that next uses the provider or polls its stream.
    pub fn filter(mut self, keep: impl Fn(&ServiceInstance) -> bool + Send + Sync + 'static) -> Self {
        self.policy.filter = Some(Arc::new(keep));
        self
    }

    /// Uses Curator's rule for [noted errors](ServiceProvider::note_error) in place of the default: an instance is
    /// ejected for `period` after this many errors, at least 1, each within `period` of the one before.
    ///
    /// This rule ignores how many calls succeed, so on a busy service it ejects healthy instances, and it can eject
    /// all of them.
    #[doc(alias = "downInstancePolicy")]
    pub fn down_after(mut self, errors: u32, period: Duration) -> Self {
        self.policy.ejection = EjectionRule::ErrorCount { errors: errors.max(1), period };
        self
    }

    /// Loads the service's instances. There need not be any yet. Fails if the name is invalid, or as
    /// [`CacheBuilder::start`](crate::CacheBuilder::start) does.
    ///
    /// # Cancel safety
    /// Dropping the future removes its watch.
    pub async fn start(self) -> Result<ServiceProvider> {
        let cache = Cache::builder(&self.client, self.path?).direct_children().start().await?;
        let pool = Arc::new(Mutex::new(InstancePool::new(self.policy, self.client.random())));
        let provider = ServiceProvider { client: self.client, cache, pool };
        drop(provider.current_pool());
        Ok(provider)
    }
}

/// Picks among a service's instances from memory. Through an outage it goes on with those that it knew.
///
/// Clones share the view, the rotation and the noted errors. Dropping the last clone and stream removes the watch.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// use zk_recipes::{ServiceDiscovery, ServiceInstance};
///
/// let discovery = ServiceDiscovery::new(&client, "/services")?;
/// # let _registration = discovery.register(ServiceInstance::new("web", "10.0.0.7", 8080)).await?;
/// let provider = discovery.provider("web").start().await?;
/// let instance = provider.wait_for_instance().await?;
/// assert_eq!(instance.port, Some(8080));
/// provider.note_error(&instance); // if the call to it fails
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[doc(alias = "ServiceCache")]
pub struct ServiceProvider {
    client: Client,
    cache: Cache,
    pool: Arc<Mutex<InstancePool>>,
}

impl ServiceProvider {
    /// Locks the pool, and brings it up to date with the cache. So the user's filter runs on the user's thread.
    fn current_pool(&self) -> MutexGuard<'_, InstancePool> {
        let mut pool = self.pool.lock();
        for error in pool.follow(&self.cache) {
            warn_unreadable(&self.client, error);
        }
        pool
    }

    /// Picks an instance that is enabled and not [ejected](Self::note_error). Ask again for each call.
    #[doc(alias = "getInstance")]
    pub fn instance(&self) -> Option<Arc<ServiceInstance>> {
        self.current_pool().choose(self.client.now())
    }

    /// Like [`instance`](Self::instance), but waits without a deadline until there is one. Fails if the client closes.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn wait_for_instance(&self) -> Result<Arc<ServiceInstance>> {
        let mut changes = self.cache.snapshots();
        loop {
            let recovery = {
                let now = self.client.now();
                let mut pool = self.current_pool();
                match pool.choose(now) {
                    Some(instance) => return Ok(instance),
                    None => pool.next_recovery(now),
                }
            };
            let change = match recovery {
                Some(recovery) => self.client.timeout(recovery, changes.next()).await,
                None => Ok(changes.next().await),
            };
            if let Ok(None) = change {
                // The cache has stopped, and this returns the reason.
                self.cache.wait_until(|_| false).await?;
            }
        }
    }

    /// All that [`instance`](Self::instance) picks from, sorted by their nodes' names.
    #[doc(alias = "getAllInstances")]
    pub fn instances(&self) -> Vec<Arc<ServiceInstance>> {
        self.current_pool().available(self.client.now())
    }

    /// Reports that a call to an instance failed. Successful calls need no report.
    ///
    /// By default an instance is ejected once it has had three errors, and errors for at least half of its recent
    /// picks by [`instance`](Self::instance). That is logged as a warning. The first ejection lasts 30 s. If the
    /// instance fails again at once, each further one lasts twice as long, up to 5 minutes. While every instance is
    /// ejected, all of them are offered. For Curator's rule, see [`down_after`](ServiceProviderBuilder::down_after).
    #[doc(alias = "noteError")]
    pub fn note_error(&self, instance: &ServiceInstance) {
        let ejected_for = self.current_pool().note_error(instance, self.client.now());
        if let Some(duration) = ejected_for {
            let path = self.cache.root().to_owned();
            let id = instance.id.clone();
            warn_limited!(&self.client, "an instance is ejected for its errors", ?path, ?id, ?duration);
        }
    }

    /// An error, with the path and the cause, for each node that cannot be read as an instance.
    pub fn unreadable(&self) -> Vec<Error> {
        self.current_pool().unreadable().cloned().map(Error::from).collect()
    }

    /// The instances on offer now, and then each change. One that is disabled leaves; noted errors play no part.
    ///
    /// The stream keeps the provider's cache alive, and ends when the client closes.
    pub fn subscribe(&self) -> BoxStream<'static, GroupEvent<Arc<ServiceInstance>>> {
        self.events(|_, instance| instance)
    }

    /// Like [`subscribe`](Self::subscribe), with each node's name. Sequential instances can share an id.
    #[cfg(feature = "tower")]
    pub(super) fn named_events(&self) -> BoxStream<'static, GroupEvent<(String, Arc<ServiceInstance>)>> {
        self.events(|node, instance| (node.name().to_owned(), instance))
    }

    fn events<T: Send + 'static>(
        &self,
        view: fn(&CachedNode, Arc<ServiceInstance>) -> T,
    ) -> BoxStream<'static, GroupEvent<T>> {
        let policy = self.pool.lock().policy.clone();
        let cache = self.cache.clone();
        group::events(&self.cache, move |node| {
            let _keeps_alive = &cache;
            let instance = policy.admit(&node).ok()??;
            Some(view(&node, instance))
        })
    }

    /// Whether changes may be going unnoticed; see [`Cache::is_stale`].
    pub fn is_stale(&self) -> bool {
        self.cache.is_stale()
    }

    /// Waits until the provider shows every change that had finished before the call. Fails as [`Cache::sync`] does.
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
        f.debug_struct("ServiceProviderBuilder").field("name", &self.policy.service).finish_non_exhaustive()
    }
}
