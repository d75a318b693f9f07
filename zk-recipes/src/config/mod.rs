//! Typed config: nodes that are decoded as they change.
//!
//! Start at [`Config`], and choose a [`format`](mod@format).
#![cfg_attr(all(doc, not(doctest)), doc = include_str!("../manual_links.md"), doc = include_str!("../../docs/config.md"))]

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
