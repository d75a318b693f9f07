//! Barriers: one that holds everybody back, and one that a group enters and leaves together.

mod double;
mod single;

pub use double::{BarrierMember, DistributedDoubleBarrier};
pub use single::DistributedBarrier;
