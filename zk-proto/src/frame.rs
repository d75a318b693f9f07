//! Length-prefixed frames.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::jute::wire_length;

/// The size of the length prefix in bytes.
pub const PREFIX: usize = 4;

/// The largest request that a stock server accepts (`jute.maxbuffer`), not counting the prefix.
pub const DEFAULT_MAX_REQUEST: usize = 0xF_FFFF;

/// A length prefix that cannot be accepted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// The length is negative.
    #[error("a frame has the negative length {0}")]
    Negative(i32),
    /// The length is above the limit.
    #[error("a frame of {size} bytes is above the limit of {limit}")]
    TooLarge {
        /// The announced length.
        size: usize,
        /// The largest length allowed.
        limit: usize,
    },
}

/// Appends what `body` writes as one frame, and returns its length without the prefix.
pub fn write(out: &mut BytesMut, body: impl FnOnce(&mut BytesMut)) -> usize {
    let start = out.len();
    out.put_i32(0);
    body(out);
    let length = out.len().saturating_sub(start + PREFIX);
    if let Some(prefix) = out.get_mut(start..start + PREFIX) {
        prefix.copy_from_slice(&wire_length(length).to_be_bytes());
    }
    length
}

/// The length of the frame that starts `input`, or `None` while its prefix is incomplete.
pub fn peek_length(input: &[u8], limit: usize) -> Result<Option<usize>, FrameError> {
    let Some(prefix) = input.first_chunk().map(|prefix| i32::from_be_bytes(*prefix)) else {
        return Ok(None);
    };
    match usize::try_from(prefix) {
        Ok(size) if size <= limit => Ok(Some(size)),
        Ok(size) => Err(FrameError::TooLarge { size, limit }),
        Err(_) => Err(FrameError::Negative(prefix)),
    }
}

/// Takes the first frame off `input`, without its prefix. A partial frame is `None`, and reserves nothing.
pub fn split(input: &mut BytesMut, limit: usize) -> Result<Option<Bytes>, FrameError> {
    Ok(peek_length(input, limit)?.filter(|length| input.len() - PREFIX >= *length).map(|length| {
        input.advance(PREFIX);
        input.split_to(length).freeze()
    }))
}
