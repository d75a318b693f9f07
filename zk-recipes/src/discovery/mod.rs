//! Service discovery: servers register their addresses, and callers pick among them.
//!
//! Start at [`ServiceDiscovery`]. Its page of the manual follows, which also covers the modules
//! [`group`](crate::group) and [`node`](crate::node).
#![cfg_attr(all(doc, not(doctest)), doc = include_str!("../manual_links.md"), doc = include_str!("../../docs/discovery.md"))]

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
