//! Values and counters that live in one persistent node.

mod atomic_number;
mod shared;

pub use atomic_number::{AtomicChange, DistributedAtomicLong};
pub use shared::{Shared, SharedCount, SharedValue, VersionedValue};
use zk_client::{ErrorKind, Result};

use crate::steps::failure;

/// The bytes of a big-endian number. Any other length means that the node holds something else.
pub(crate) fn number_bytes<const N: usize>(path: &str, data: &[u8]) -> Result<[u8; N]> {
    data.try_into().map_err(|_| {
        let problem = format!("the node holds {} bytes, not the {N} of a big-endian number", data.len());
        failure("decode", path, ErrorKind::InvalidData(problem))
    })
}
