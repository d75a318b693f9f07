//! One call of `acquire`: from no nodes to a grant, starting over whenever a node or the session is lost.
//!
//! Each file uses only those below it in this table, and all of them use the queue.
//!
//! | File | Job |
//! |---|---|
//! | `attempt` | the retry loop, the order of a multi-lock's members, and the wait for the session's lease |
//! | `downgrade` | taking the read lock while holding the write lock |
//! | `grant` | the result: the nodes that are held, and what a guard knows about them |
//! | `part` | one thing that a lock takes: a place in a queue, or a semaphore's leases |
//! | `permits` | admission to a semaphore |
//! | `place` | taking a place in one queue |
//! | `round` | what the steps of one attempt share |
//! | `background` | running a step that must finish even if its caller is not polled |

mod attempt;
mod background;
mod downgrade;
mod grant;
mod part;
mod permits;
mod place;
mod round;

pub(super) use attempt::acquire;
pub(super) use downgrade::read_beside;
pub(super) use grant::{Grant, Hold};
pub(super) use part::Part;
pub(super) use permits::{Layout, Limit, Permits};
pub(super) use place::Place;
pub(super) use round::WaitMode;
