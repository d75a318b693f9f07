//! The operations: one builder for each, and ways to send several together.

mod acl;
mod create;
mod decode;
mod delete;
mod encoding;
#[cfg(feature = "gzip")]
mod gzip;
mod op;
mod parents;
mod pipeline;
mod read;
mod set_data;
mod transaction;
mod write_all;

pub use acl::SetAclBuilder;
pub use create::CreateBuilder;
pub use delete::DeleteBuilder;
pub use op::{Op, OpResult};
pub use pipeline::{Pipeline, Replies, Slot};
pub use read::ReadBuilder;
pub use set_data::SetDataBuilder;
pub use transaction::Transaction;
