//! Typed config: nodes that are decoded as they change, on top of a [`Cache`](crate::Cache).
//!
//! A subscription keeps the last good value through bad writes and outages, and says when it may be behind.
//!
//! | The settings are stored as | Use |
//! |---|---|
//! | one node | [`Config::subscribe`] |
//! | several nodes that override each other | `Config::subscribe_layers` (features `json`, `toml`, `yaml`, `properties`) |
//! | one node for each key, as Spring Cloud does | `Config::subscribe_tree` (feature `serde`) |
//! | children of one type, such as a limit for each customer | [`ConfigFolder::subscribe`] |
//!
//! The [`format`](mod@format) module has the formats, and a [`ConfigWriter`] writes typed values.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = zk_testserver::TestServer::start().await?;
//! # let client = zk_client::Client::connect(server.connect_string()).await?;
//! use zk_recipes::{Config, format::Text};
//!
//! client.create().for_path("/rate-limit", "100").await?;
//! let limit = Config::<u32>::subscribe(&client, "/rate-limit", Text).await?;
//!
//! client.set_data().for_path("/rate-limit", "2OO").await?;
//! limit.sync().await?;
//! assert!(limit.state().error().is_some());
//! assert_eq!(limit.current().as_deref(), Some(&100));
//! # Ok(()) }
//! ```

mod decoding;
mod entry;
mod folder;
pub mod format;
#[cfg(feature = "serde")]
mod layers;
mod node;
#[cfg(feature = "serde")]
mod node_tree;
mod status_log;
mod subscription;
mod writer;

pub use entry::{ConfigEntry, ConfigStatus};
pub use folder::{ConfigFolder, FolderState};
pub use node::{Config, ConfigState};
pub use subscription::ConfigStream;
pub use writer::ConfigWriter;
