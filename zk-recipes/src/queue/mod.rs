//! Work queues that deliver each item at least once, to one consumer at a time.
//!
//! | Queue | Items come out |
//! |---|---|
//! | [`DistributedQueue`] | in the order in which they were put |
//! | [`DistributedPriorityQueue`] | by priority, the lowest number first |
//! | [`DistributedDelayQueue`] | once they are due |
//! | [`DistributedIdQueue`] | in the order in which they were put, unless they are removed by id first |
//!
//! All four are forms of [`Queue`]. A producer calls `put`. A worker starts a [`QueueConsumer`], takes a
//! [`Delivery`] from it, does the work, and acknowledges the delivery. An item that is not acknowledged is delivered
//! again, also when its consumer crashes, so the work must be safe to repeat.
//!
//! An item is a persistent sequential node, and a consumer holds an ephemeral lock node while it works on one. These
//! are Apache Curator's nodes, so Java producers and consumers can share a queue. The servers keep every item in
//! memory: put small items, such as the id of a job.

// Each file uses only those below it in this list.
//
// handle, id   the public queues
// consumer     the take loop
// delivery     acknowledging, requeueing and releasing
// acquire      the requests that lock and read one item
// item_lock    who owns a lock node, and deleting it
// contention   when and where a consumer tries, so that rivals rarely collide: cost only, never safety
// backlog      which items are free, in order
// directory    the names in one directory, from a listing and a watch
// producer     putting items
// layout       a queue's paths and order
// format       Curator's names and bytes
mod acquire;
mod backlog;
mod consumer;
mod contention;
mod delivery;
mod directory;
mod format;
mod handle;
mod id;
mod item_lock;
mod layout;
mod producer;

pub use consumer::QueueConsumer;
pub use delivery::Delivery;
pub use handle::{DistributedDelayQueue, DistributedPriorityQueue, DistributedQueue, Queue};
pub use id::DistributedIdQueue;
