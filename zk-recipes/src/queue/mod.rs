//! Work queues that deliver each item at least once, to one consumer at a time.
//!
//! Start at [`DistributedQueue`]. Every queue is a form of [`Queue`], whose [`QueueConsumer`] gives a [`Delivery`]
//! for each item.
#![cfg_attr(all(doc, not(doctest)), doc = include_str!("../manual_links.md"), doc = include_str!("../../docs/queues.md"))]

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
