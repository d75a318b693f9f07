//! Nodes that are kept in existence.
//!
//! - A [`PersistentNode`] is created again after its session expires or somebody deletes it, for as long as its
//!   handle lives. Despite the name, which is Curator's, the node is ephemeral by default. Group members and
//!   service registrations are built on it.
//! - A [`PersistentTtlNode`] does not depend on a session. It stays through a restart of its owner, and the server
//!   deletes it once the owner has been away for a time to live.

mod persistent;
mod reconciler;
mod state;
mod ttl;

pub use persistent::{PersistentNode, PersistentNodeBuilder};
pub use ttl::PersistentTtlNode;
