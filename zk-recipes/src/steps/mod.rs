//! Steps that several recipes take, each written once.
//!
//! | File | Job |
//! |---|---|
//! | `errors` | making errors, and telling refusals apart |
//! | `nodes` | creating a node or its parents, and watching a directory that may be missing |
//! | `outage` | waiting out an outage |
//! | `delete_guard` | deleting a node with a fixed name when its owner is dropped |
//! | `combiner` | letting calls that wait side by side share one run of the same read |

mod combiner;
mod delete_guard;
mod errors;
mod nodes;
mod outage;

pub(crate) use combiner::Combiner;
pub(crate) use delete_guard::DeleteGuard;
pub(crate) use errors::{
    checked_child, checked_path, failure, is_helper_refused, is_refusal, tolerate, without_doubt,
};
pub(crate) use nodes::{create_and_delete, ensure_node, ensure_parents, list_or_watch};
pub(crate) use outage::{PAUSE_AFTER_FAILURE, patient};
