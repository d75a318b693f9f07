//! Getting a call through failures: when to try again, and how to tell what became of a write.

mod budget;
mod call;
mod claims;
mod policy;
mod schedule;
mod settle;

pub(crate) use budget::Budget;
pub(crate) use call::{Call, failure_kind};
pub(crate) use claims::Claims;
pub use policy::RetryPolicy;
pub(crate) use schedule::exponential;
