//! Numbers as Curator stores them: big-endian, in two's complement.

use zk_client::{Bytes, ErrorKind, Result};

use crate::steps::failure;

/// A type that a value's node can hold. It is public only so that public types can name it in their bounds.
#[allow(unreachable_pub)]
pub trait Stored: Sized + Send + Sync + 'static {
    fn encode(self) -> Bytes;
    fn decode(path: &str, data: &Bytes) -> Result<Self>;
}

/// A type that a counter can hold.
#[allow(unreachable_pub)]
pub trait Number: Stored + Copy + PartialEq + From<i8> {
    fn checked_add(self, other: Self) -> Option<Self>;
    fn checked_sub(self, other: Self) -> Option<Self>;
}

impl Stored for Bytes {
    fn encode(self) -> Bytes {
        self
    }

    fn decode(_: &str, data: &Bytes) -> Result<Self> {
        Ok(data.clone())
    }
}

macro_rules! number {
    ($type:ty) => {
        impl Stored for $type {
            fn encode(self) -> Bytes {
                Bytes::copy_from_slice(&self.to_be_bytes())
            }

            fn decode(path: &str, data: &Bytes) -> Result<Self> {
                Ok(Self::from_be_bytes(number_bytes(path, data)?))
            }
        }

        impl Number for $type {
            fn checked_add(self, other: Self) -> Option<Self> {
                <$type>::checked_add(self, other)
            }

            fn checked_sub(self, other: Self) -> Option<Self> {
                <$type>::checked_sub(self, other)
            }
        }
    };
}

number!(i32);
number!(i64);

/// Returns the bytes of a big-endian number. Any other length means that the node holds something else.
pub(crate) fn number_bytes<const N: usize>(path: &str, data: &[u8]) -> Result<[u8; N]> {
    data.try_into().map_err(|_| {
        let problem = format!("the node holds {} bytes, not the {N} of a big-endian number", data.len());
        failure("decode", path, ErrorKind::InvalidData(problem))
    })
}
