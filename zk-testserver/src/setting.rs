//! Server settings that production ensembles have, in a form that both kinds of server take.

use std::time::Duration;

use crate::config::millis;
use crate::{ApacheBuilder, Builder};

/// A setting that has the same effect on the bundled server and on Apache ZooKeeper.
///
/// Give it to [`AnyServer::start_with`](crate::AnyServer::start_with), [`Builder::setting`] or
/// [`ApacheBuilder::setting`].
///
/// ```
/// use zk_client::{Client, CreateMode, ErrorCode};
/// use zk_testserver::{Setting, TestServer};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let server = TestServer::builder().setting(Setting::LocalSessionsWithoutUpgrading).start().await?;
/// let client = Client::connect(server.connect_string()).await?;
/// let refused = client.create().with_mode(CreateMode::Ephemeral).for_path("/worker", "").await;
/// assert_eq!(refused.unwrap_err().code(), Some(ErrorCode::EphemeralOnLocalSession));
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Setting {
    /// `zookeeper.enforceQuota`: a write that would pass a hard quota fails with `QuotaExceeded`.
    EnforceQuotas,
    /// `zookeeper.enableEagerACLCheck`: a single write that its ACL forbids is refused at once, ahead of the
    /// replies to earlier requests. Apache ZooKeeper does so only as a member of an ensemble.
    EagerAclCheck,
    /// `localSessionsEnabled` without `localSessionsUpgradingEnabled`: creating an ephemeral node fails with
    /// `EphemeralOnLocalSession`. In a multi on a follower, the entry's error is `SessionExpired` instead.
    ///
    /// Apache ZooKeeper does so only as a member of an ensemble. Unlike its sessions, those of the bundled
    /// server can still move between members.
    LocalSessionsWithoutUpgrading,
    /// `zookeeper.watchManagerName` set to `WatchManagerOptimized`, which has no persistent watches:
    /// `addWatch` fails with `MarshallingError`.
    WatchManagerOptimized,
    /// `jute.maxbuffer`: a request of more bytes closes its connection, with no reply.
    MaxRequestSize(usize),
    /// `maxClientCnxns`: once one address has this many connections to a server, the next is closed with no
    /// reply. 0 means no limit.
    MaxClientConnections(usize),
    /// `zookeeper.extendedTypesEnabled` left off, as on a stock server: creating a TTL node fails with
    /// `Unimplemented`.
    NoTtlNodes,
    /// `znode.container.checkIntervalMs`: how often emptied containers and expired TTL nodes are deleted.
    SweepInterval(Duration),
}

impl Setting {
    /// Whether a standalone Apache ZooKeeper ignores it.
    pub(crate) fn needs_ensemble(self) -> bool {
        matches!(self, Self::EagerAclCheck | Self::LocalSessionsWithoutUpgrading)
    }
}

impl<T> Builder<T> {
    /// Applies a setting that Apache ZooKeeper has too.
    pub fn setting(self, setting: Setting) -> Self {
        self.with(|config| match setting {
            Setting::EnforceQuotas => config.enforce_quotas = true,
            Setting::EagerAclCheck => config.eager_acl_check = true,
            Setting::LocalSessionsWithoutUpgrading => config.ephemeral_nodes = false,
            Setting::WatchManagerOptimized => config.persistent_watches = false,
            Setting::MaxRequestSize(bytes) => config.max_request = bytes,
            Setting::MaxClientConnections(limit) => config.max_client_connections = limit,
            Setting::NoTtlNodes => config.ttl_nodes = false,
            Setting::SweepInterval(interval) => config.sweep_interval = millis(interval),
        })
    }
}

impl ApacheBuilder {
    /// Applies a setting that the bundled server has too.
    pub fn setting(self, setting: Setting) -> Self {
        match setting {
            Setting::EnforceQuotas => self.property("zookeeper.enforceQuota", true),
            Setting::EagerAclCheck => self.property("zookeeper.enableEagerACLCheck", true),
            Setting::LocalSessionsWithoutUpgrading => {
                self.config("localSessionsEnabled", true).config("localSessionsUpgradingEnabled", false)
            }
            Setting::WatchManagerOptimized => self.property(
                "zookeeper.watchManagerName",
                "org.apache.zookeeper.server.watch.WatchManagerOptimized",
            ),
            Setting::MaxRequestSize(bytes) => self.property("jute.maxbuffer", bytes),
            Setting::MaxClientConnections(limit) => self.config("maxClientCnxns", limit),
            Setting::NoTtlNodes => self.property("zookeeper.extendedTypesEnabled", false),
            Setting::SweepInterval(interval) => self.container_sweep_interval(interval),
        }
    }
}
