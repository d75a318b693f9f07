//! Whether and when to try again: policies, their schedule, and retries that several calls share.

mod budget;
mod policy;
mod schedule;

pub(crate) use budget::RetryBudget;
pub use policy::RetryPolicy;
pub(crate) use schedule::exponential;
