//! Barriers, which make processes wait for a signal or for each other.
//!
//! Start at [`DistributedBarrier`] or [`DistributedDoubleBarrier`].
#![cfg_attr(all(doc, not(doctest)), doc = include_str!("../manual_links.md"), doc = include_str!("../../docs/barriers.md"))]

mod deletes;
mod double;
mod member;
mod round;
mod single;

pub use double::DistributedDoubleBarrier;
pub use member::BarrierMember;
pub use single::DistributedBarrier;
