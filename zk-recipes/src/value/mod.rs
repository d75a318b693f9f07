//! Counters and shared values, each stored in one persistent node.
//!
//! | To | Use |
//! |---|---|
//! | count from many processes | [`DistributedAtomicLong`], [`DistributedAtomicInteger`] |
//! | hand out unique ids quickly | [`CachedAtomicLong`] |
//! | change bytes by compare-and-set | [`DistributedAtomicValue`] |
//! | keep a live copy of a value in every process | [`SharedValue`], [`SharedCount`] |
//!
//! The atomic types read from the server at each call. The shared types read from memory, and follow the server
//! with a watch. All of them store the same bytes as Curator's classes of the same names.
//!
//! A change is applied exactly once, even if its reply is lost, and only to the node that it read: a node that was
//! deleted and created again is not mistaken for the old one. For that, each change briefly creates an ephemeral
//! child of the value's node. Where the server refuses that child, changes still work, but a lost reply can end in
//! an [unknown outcome](crate::Error::is_outcome_unknown).

mod atomic_number;
mod atomic_value;
mod cached;
mod container;
mod encoding;
mod marker;
mod shared;
mod update;
mod version;

pub use atomic_number::{DistributedAtomicInteger, DistributedAtomicLong, DistributedAtomicNumber};
pub use atomic_value::{AtomicChange, DistributedAtomicValue};
pub use cached::CachedAtomicLong;
pub(crate) use container::{KEEP, is_helper_name, may_be_container};
pub(crate) use encoding::number_bytes;
pub use shared::{Shared, SharedCount, SharedValue, VersionedValue};
pub(crate) use update::{Outcome, update};
pub use version::NodeVersion;
