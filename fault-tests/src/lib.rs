//! Checks the guarantees of `docs/guarantees.md` under random faults.
//!
//! Both runs play the same *round*. Workers, each with one client, run workloads while faults strike. Then all
//! is healed, and every workload has to get through once more. What the workers recorded is judged against the
//! tree that they left, and nothing else may be left.
//!
//! | Run | Servers | Workers | Clock |
//! |---|---|---|---|
//! | [`simulation`] | a `TestCluster` in memory | tasks | paused, so that a seed replays exactly |
//! | [`chaos`] | three Apache ZooKeeper servers | processes | the machine's monotonic one |

pub mod chaos;
mod judge;
mod link;
mod record;
mod round;
mod schedule;
pub mod simulation;
mod tally;
mod tree;
mod worker;
mod workload;

pub use record::{Check, Violation};
pub use round::Verdict;
pub use tally::{Count, Tally};
