//! Counters and shared values, each stored in one persistent node.
//!
//! Start at [`DistributedAtomicLong`] or [`SharedValue`].
#![cfg_attr(all(doc, not(doctest)), doc = include_str!("../manual_links.md"), doc = include_str!("../../docs/counters.md"))]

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
