//! Getting a call through failures: when to try again, and how to tell what became of a write.

mod budget;
mod call;
mod in_flight_creates;
mod lost_write;
mod policy;
mod schedule;

pub(crate) use budget::RetryBudget;
pub(crate) use call::{Call, failure_kind};
pub(crate) use in_flight_creates::InFlightCreates;
pub use policy::RetryPolicy;
pub(crate) use schedule::exponential;
