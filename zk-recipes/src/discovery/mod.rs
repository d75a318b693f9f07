//! Service discovery: servers register their addresses, and callers pick among them. Needs the feature `discovery`.
//!
//! - [`ServiceDiscovery`] is the registry. An instance is stored at `<base>/<name>/<id>`, in Curator's JSON, so Java
//!   services can share the registry.
//! - A server [registers](ServiceDiscovery::register) a [`ServiceInstance`], and keeps the [`Registration`] for as
//!   long as it serves.
//! - A caller keeps a [`ServiceProvider`]. It picks an instance from memory, and ejects instances whose calls fail.
//! - With the feature `tower`, a provider also feeds tower's load balancer: see `ServiceProvider::discover`.

mod coerce;
mod health;
mod instance;
mod json;
mod pool;
mod provider;
mod registry;
#[cfg(feature = "tower")]
mod tower;
mod uri;

pub use instance::{ServiceInstance, ServiceType};
pub use pool::ProviderStrategy;
pub use provider::{ServiceProvider, ServiceProviderBuilder};
pub use registry::{Registration, ServiceDiscovery};
pub use uri::UriSpec;

#[cfg(feature = "tower")]
pub use self::tower::ServiceChanges;
