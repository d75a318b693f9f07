//! Barriers, which make processes wait for a signal or for each other.
//!
//! - A [`DistributedBarrier`] holds back everybody who waits on it until somebody removes it. Use it to keep
//!   services from starting while a migration runs.
//! - A [`DistributedDoubleBarrier`] lets a group begin a phase once enough members have arrived, and end it once all
//!   of them are done. Entering returns a [`BarrierMember`], which is what leaves.
//!
//! Waiting lasts through outages and new sessions, and each wait has a `_timeout` form. Both barriers use Apache
//! Curator's nodes, so Java processes can take part.

mod deletes;
mod double;
mod member;
mod round;
mod single;

pub use double::DistributedDoubleBarrier;
pub use member::BarrierMember;
pub use single::DistributedBarrier;
