//! The registry: registering instances, and reading them from the server.

use std::time::{SystemTime, UNIX_EPOCH};

use zk_client::{Client, CreateMode, ErrorCode, RecipeExt, ZkPath, path};

use super::instance::{ServiceInstance, ServiceType};
use super::json;
use super::provider::ServiceProviderBuilder;
use crate::error::Result;
use crate::node::PersistentNode;
use crate::steps::{checked_child, checked_path, tolerate};
use crate::value::is_helper_name;

/// A registry of services, which Java Curator can share.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// use zk_recipes::{ServiceDiscovery, ServiceInstance};
///
/// let discovery = ServiceDiscovery::new(&client, "/services")?;
/// let registration = discovery.register(ServiceInstance::new("web", "10.0.0.7", 8080)).await?;
/// assert_eq!(discovery.query_for_instances("web").await?, [registration.instance().clone()]);
/// registration.withdraw().await?;
/// # Ok(()) }
/// ```
///
/// # Errors
/// Calls fail with `InvalidPath` if a name or id cannot be part of a path, and otherwise as the client's reads and
/// writes do. A service's name can have slashes in it, as Spring's do; an id cannot.
#[derive(Debug, Clone)]
pub struct ServiceDiscovery {
    client: Client,
    base: ZkPath,
}

/// Keeps an instance registered through expiry and deletion.
///
/// Dropping it withdraws a dynamic instance. A static or permanent one stays until it is withdrawn.
#[derive(Debug)]
#[must_use = "dropping it withdraws a dynamic instance"]
pub struct Registration {
    node: PersistentNode,
    instance: ServiceInstance,
}

impl ServiceDiscovery {
    /// The registry below `base_path`. Nothing is sent. Fails if the path is invalid.
    pub fn new(client: &Client, base_path: impl AsRef<str>) -> Result<Self> {
        Ok(Self { client: client.clone(), base: checked_path("discovery", base_path.as_ref())? })
    }

    /// Registers an instance. If another session has its id, this waits as
    /// [`PersistentNodeBuilder::start`](crate::PersistentNodeBuilder::start) does.
    ///
    /// # Errors
    /// Fails if a name or id is not valid, if the server refuses the write, or [as any call
    /// can](zk_client#how-calls-fail).
    ///
    /// # Cancel safety
    /// Dropping the future is like dropping the registration.
    #[doc(alias = "registerService")]
    pub async fn register(&self, mut instance: ServiceInstance) -> Result<Registration> {
        if instance.id.is_empty() {
            instance.id = self.client.unique_id();
        }
        if instance.registration_time_utc == 0 {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            instance.registration_time_utc = i64::try_from(now.as_millis()).unwrap_or(i64::MAX);
        }
        let path = self.instance_path(&instance.name, &instance.id)?;
        let node = PersistentNode::builder(&self.client, path, instance.encode()?);
        let node = match instance.service_type {
            ServiceType::Dynamic => node,
            ServiceType::DynamicSequential => node.with_mode(CreateMode::EphemeralSequential),
            ServiceType::Static | ServiceType::Permanent => {
                node.with_mode(CreateMode::Persistent).keep_on_drop()
            }
        };
        Ok(Registration { node: node.start().await?, instance })
    }

    /// Removes a static or permanent instance, if it is there. A [`Registration`] that still lives puts it back.
    ///
    /// # Errors
    /// Fails if a name or id is not valid, if the server refuses the write, or [as any call
    /// can](zk_client#how-calls-fail).
    ///
    /// # Cancel safety
    /// Once polled, the removal goes on in the background.
    pub async fn withdraw(&self, name: &str, id: &str) -> Result<()> {
        Ok(self.client.delete().guaranteed().for_path(self.instance_path(name, id)?).await?)
    }

    /// Starts to configure a live view of one service.
    pub fn provider(&self, name: impl Into<String>) -> ServiceProviderBuilder {
        let name = name.into();
        ServiceProviderBuilder::new(self.client.clone(), self.service_path(&name), name)
    }

    /// The names of the services, sorted. One whose last instance has gone stays until the server sweeps.
    /// As in Curator, a nested name such as `billing/invoices` shows as `billing`.
    ///
    /// # Errors
    /// Fails with `NoAuth`, or [as any call can](zk_client#how-calls-fail).
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn query_for_names(&self) -> Result<Vec<String>> {
        sorted_children(&self.client, &self.base).await
    }

    /// A service's instances, disabled ones too, read from the server. One that cannot be read is logged and
    /// left out.
    ///
    /// # Errors
    /// Fails with `NoAuth`, or [as any call can](zk_client#how-calls-fail).
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn query_for_instances(&self, name: &str) -> Result<Vec<ServiceInstance>> {
        let client = self.client.as_one_call();
        let service = self.service_path(name)?;
        let ids = sorted_children(&client, &service).await?;
        let paths: Vec<_> = ids.iter().map(|id| path::child(&service, id)).collect();
        let mut instances = Vec::new();
        for (path, node) in paths.iter().zip(client.get_data().for_paths(&paths).await?) {
            let decoded = node.and_then(|node| json::decode(name, path, &node.data, &node.stat));
            match tolerate(decoded, ErrorCode::NoNode) {
                Ok(instance) => instances.extend(instance.flatten()),
                Err(error) => json::warn_unreadable(&client, error),
            }
        }
        Ok(instances)
    }

    /// One instance, read from the server. Fails with `InvalidData` if its node does not hold an instance.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn query_for_instance(&self, name: &str, id: &str) -> Result<Option<ServiceInstance>> {
        let path = self.instance_path(name, id)?;
        let node = tolerate(self.client.get_data().for_path(&path).await, ErrorCode::NoNode)?;
        let Some(node) = node else { return Ok(None) };
        Ok(json::decode(name, &path, &node.data, &node.stat)?)
    }

    fn service_path(&self, name: &str) -> Result<ZkPath> {
        // Java ignores a slash at either end.
        let mut path = self.base.clone();
        for segment in name.trim_matches('/').split('/') {
            path = checked_child("service name", &path, segment)?;
        }
        Ok(path)
    }

    fn instance_path(&self, name: &str, id: &str) -> Result<ZkPath> {
        Ok(checked_child("instance id", &self.service_path(name)?, id)?)
    }
}

async fn sorted_children(client: &Client, path: &str) -> Result<Vec<String>> {
    let mut names =
        tolerate(client.get_children().for_path(path).await, ErrorCode::NoNode)?.unwrap_or_default();
    names.retain(|name| !is_helper_name(name));
    names.sort_unstable();
    Ok(names)
}

impl Registration {
    /// The instance, with its id and registration time.
    pub fn instance(&self) -> &ServiceInstance {
        &self.instance
    }

    /// Whether the instance's node is there, as far as this client has heard.
    pub fn is_registered(&self) -> bool {
        self.node.path().is_some()
    }

    /// Changes the instance in place, as in `update(|instance| instance.enabled = false)`. Its name, id and type
    /// must stay, or the call fails with `InvalidArgument`. Otherwise it fails as [`PersistentNode::set_data`] does.
    ///
    /// # Cancel safety
    /// Once polled, the write goes on in the background, also after an error whose outcome is unknown.
    #[doc(alias = "updateService")]
    pub async fn update(&mut self, change: impl FnOnce(&mut ServiceInstance)) -> Result<()> {
        let mut new = self.instance.clone();
        change(&mut new);
        let old = &self.instance;
        if (&new.name, &new.id, new.service_type) != (&old.name, &old.id, old.service_type) {
            return Err(old.invalid("an update cannot change the name, id or type; register another").into());
        }
        let revision = self.node.start_write(new.encode()?.into())?;
        self.instance = new;
        self.node.wait_written(revision).await
    }

    /// Removes the instance, whatever its type, and waits for that. Fails as [`PersistentNode::close`] does.
    ///
    /// # Errors
    /// Fails if a name or id is not valid, if the server refuses the write, or [as any call
    /// can](zk_client#how-calls-fail).
    ///
    /// # Cancel safety
    /// Once polled, the removal goes on in the background.
    #[doc(alias = "unregisterService")]
    pub async fn withdraw(self) -> Result<()> {
        self.node.close().await
    }
}
