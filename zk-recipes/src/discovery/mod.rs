//! Service discovery: instances at `<base>/<name>/<id>`.

mod instance;
mod provider;
mod pool;
mod uri;

use std::time::{SystemTime, UNIX_EPOCH};

pub use instance::{ServiceInstance, ServiceType};
pub use provider::{ProviderStrategy, ServiceProvider, ServiceProviderBuilder};
pub use uri::UriSpec;
use zk_client::{Client, CreateMode, ErrorCode, RecipeExt, ZkPath, path};

use crate::steps::{checked_child, checked_path, tolerate};
use crate::{PersistentNode, Result};

/// A registry of services, which Java Curator can share.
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
    /// The registry below `base_path`. Nothing is sent.
    pub fn new(client: &Client, base_path: impl AsRef<str>) -> Result<Self> {
        Ok(Self { client: client.clone(), base: checked_path("discovery", base_path.as_ref())? })
    }

    /// Registers an instance. If another session has its id, this waits as
    /// [`PersistentNodeBuilder::start`](crate::PersistentNodeBuilder::start) does.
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
    /// # Cancel safety
    /// Once polled, the removal goes on in the background.
    pub async fn withdraw(&self, name: &str, id: &str) -> Result<()> {
        Ok(self.client.delete().guaranteed().for_path(self.instance_path(name, id)?).await?)
    }

    /// Starts to configure a live view of one service.
    pub fn provider(&self, name: impl Into<String>) -> ServiceProviderBuilder {
        ServiceProviderBuilder::new(self.clone(), name.into())
    }

    /// The names of the services, sorted. One whose last instance has gone stays until the server sweeps.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn query_for_names(&self) -> Result<Vec<String>> {
        sorted_children(&self.client, &self.base).await
    }

    /// A service's instances, disabled ones too, read from the server. One that cannot be read is logged and
    /// left out.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn query_for_instances(&self, name: &str) -> Result<Vec<ServiceInstance>> {
        let (client, service) = (self.client.as_one_call(), self.service_path(name)?);
        let ids = sorted_children(&client, &service).await?;
        let paths: Vec<_> = ids.iter().map(|id| path::child(&service, id)).collect();
        let nodes = client.get_data().for_paths(&paths).await?;
        let read = |(path, node): (&String, zk_client::Result<zk_client::NodeData>)| {
            let instance = node.and_then(|node| ServiceInstance::decode(path, &node.data));
            tolerate(instance, ErrorCode::NoNode).inspect_err(warn_unreadable).ok()?
        };
        Ok(paths.iter().zip(nodes).filter_map(read).collect())
    }

    /// One instance, read from the server.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn query_for_instance(&self, name: &str, id: &str) -> Result<Option<ServiceInstance>> {
        let path = self.instance_path(name, id)?;
        let node = tolerate(self.client.get_data().for_path(&path).await, ErrorCode::NoNode)?;
        Ok(node.map(|node| ServiceInstance::decode(&path, &node.data)).transpose()?)
    }

    fn service_path(&self, name: &str) -> Result<ZkPath> {
        Ok(checked_child("service name", &self.base, name)?)
    }

    fn instance_path(&self, name: &str, id: &str) -> Result<ZkPath> {
        Ok(checked_child("instance id", &self.service_path(name)?, id)?)
    }
}

async fn sorted_children(client: &Client, path: &str) -> Result<Vec<String>> {
    let mut names =
        tolerate(client.get_children().for_path(path).await, ErrorCode::NoNode)?.unwrap_or_default();
    names.sort_unstable();
    Ok(names)
}

fn warn_unreadable(error: &zk_client::Error) {
    tracing::warn!(%error, "an instance cannot be read, and is left out");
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
    /// must stay.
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
        let revision = self.node.want(new.encode()?.into())?;
        self.instance = new;
        self.node.written(revision).await
    }

    /// Removes the instance, whatever its type, and waits for that.
    ///
    /// # Cancel safety
    /// Once polled, the removal goes on in the background.
    #[doc(alias = "unregisterService")]
    pub async fn withdraw(self) -> Result<()> {
        self.node.close().await
    }
}
