//! How a node's data is stored, where that is not as the caller sees it.

use std::io;

use bytes::Bytes;

use crate::{Client, ErrorKind};

/// What a write does to its data first; nothing by default.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Encoding(pub(super) Option<Encoder>);

type Encoder = fn(&[u8]) -> io::Result<Bytes>;

impl Encoding {
    pub(super) fn apply(self, data: Bytes) -> Result<Bytes, ErrorKind> {
        let Some(encode) = self.0 else { return Ok(data) };
        encode(&data).map_err(|cause| ErrorKind::InvalidData(cause.to_string()))
    }
}

/// Returns the data that a read through this view gives its caller. It is a copy, because a slice would keep
/// the whole read buffer alive, with any large values that arrived beside it.
pub(super) fn restore(client: &Client, stored: Option<Bytes>) -> Result<Bytes, ErrorKind> {
    let data = stored.unwrap_or_default();
    match client.0.inflate_up_to {
        #[cfg(feature = "gzip")]
        Some(limit) => super::gzip::decompress(data, limit),
        _ => Ok(Bytes::copy_from_slice(&data)),
    }
}
