//! Typed config: nodes decoded as they change, on top of a [`Cache`](crate::Cache).

mod entry;
mod folder;
pub mod format;
mod node;
mod subscription;
mod writer;

pub use entry::{ConfigEntry, ConfigStatus};
pub use folder::{ConfigFolder, FolderState};
pub use node::{Config, ConfigState};
pub use subscription::ConfigStream;
pub use writer::ConfigWriter;
