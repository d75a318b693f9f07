//! Jute, ZooKeeper's record encoding: big-endian, with no padding and no field tags.

use std::fmt;

use bytes::{Buf, Bytes, BytesMut};

/// Why bytes are not the record that was expected.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The input ended inside a record.
    #[error("the record is cut short")]
    Truncated,
    /// A length or count is negative, and not the -1 of an optional field.
    #[error("invalid length {0}")]
    Length(i32),
    /// The opcode is unknown, or is not a request of its own.
    #[error("unknown opcode {0}")]
    UnknownOpcode(i32),
    /// A `createTTL` request has flags other than 5 or 6.
    #[error("createTTL with flags {0}")]
    TtlFlags(i32),
    /// A field holds a number that its enumeration lacks.
    #[error("invalid {field} {value}")]
    Value {
        /// What the field is.
        field: &'static str,
        /// The number found.
        value: i32,
    },
}

/// Where records are written.
pub trait Sink {
    /// Adds `bytes` at the end.
    fn append(&mut self, bytes: &[u8]);
}

impl Sink for BytesMut {
    #[inline]
    fn append(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// Measures a record without copying it.
pub(crate) struct Counter(pub(crate) usize);

impl Sink for Counter {
    #[inline]
    fn append(&mut self, bytes: &[u8]) {
        self.0 = self.0.saturating_add(bytes.len());
    }
}

/// A value with a jute encoding.
pub trait Record: Sized {
    /// Appends the value to `out`.
    fn write(&self, out: &mut impl Sink);

    /// Reads one value from the front of `input`.
    fn read(input: &mut Reader) -> Result<Self, DecodeError>;
}

/// A cursor over one frame. Buffers that it returns are slices of the frame, not copies.
#[derive(Clone)]
pub struct Reader(Bytes);

impl Reader {
    /// Starts at the first byte of `frame`.
    pub fn new(frame: Bytes) -> Self {
        Self(frame)
    }

    /// Reads the next record.
    pub fn read<T: Record>(&mut self) -> Result<T, DecodeError> {
        T::read(self)
    }

    /// The number of unread bytes.
    pub fn remaining(&self) -> usize {
        self.0.len()
    }

    /// Reads a string that may be null, as empty.
    pub(crate) fn read_nullable_string(&mut self) -> Result<String, DecodeError> {
        Ok(self.read::<Option<String>>()?.unwrap_or_default())
    }

    /// Reads a byte or element count. Every element takes a byte at least, which bounds both kinds.
    fn read_length(&mut self) -> Result<Option<usize>, DecodeError> {
        match self.read::<i32>()? {
            -1 => Ok(None),
            length => match usize::try_from(length) {
                Ok(length) if length <= self.remaining() => Ok(Some(length)),
                Ok(_) => Err(DecodeError::Truncated),
                Err(_) => Err(DecodeError::Length(length)),
            },
        }
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("remaining", &self.remaining()).finish()
    }
}

/// Bytes that `Debug` never shows: passwords, credentials and SASL tokens.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(pub Bytes);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// A length too large for the wire saturates; the frame is then beyond every size limit.
pub(crate) fn wire_length(length: usize) -> i32 {
    i32::try_from(length).unwrap_or(i32::MAX)
}

fn write_buffer(bytes: Option<&[u8]>, out: &mut impl Sink) {
    bytes.map_or(-1, |bytes| wire_length(bytes.len())).write(out);
    out.append(bytes.unwrap_or_default());
}

macro_rules! integer_record {
    ($type:ty, $get:ident) => {
        impl Record for $type {
            #[inline]
            fn write(&self, out: &mut impl Sink) {
                out.append(&self.to_be_bytes());
            }

            #[inline]
            fn read(input: &mut Reader) -> Result<Self, DecodeError> {
                input.0.$get().map_err(|_| DecodeError::Truncated)
            }
        }
    };
}

integer_record!(i32, try_get_i32);
integer_record!(i64, try_get_i64);

impl Record for bool {
    fn write(&self, out: &mut impl Sink) {
        out.append(&[u8::from(*self)]);
    }

    fn read(input: &mut Reader) -> Result<Self, DecodeError> {
        Ok(input.0.try_get_u8().map_err(|_| DecodeError::Truncated)? != 0)
    }
}

impl Record for Option<Bytes> {
    fn write(&self, out: &mut impl Sink) {
        write_buffer(self.as_deref(), out);
    }

    fn read(input: &mut Reader) -> Result<Self, DecodeError> {
        Ok(input.read_length()?.map(|length| input.0.split_to(length)))
    }
}

impl Record for Option<Secret> {
    fn write(&self, out: &mut impl Sink) {
        write_buffer(self.as_ref().map(|secret| &*secret.0), out);
    }

    fn read(input: &mut Reader) -> Result<Self, DecodeError> {
        Ok(input.read::<Option<Bytes>>()?.map(Secret))
    }
}

impl Record for Secret {
    fn write(&self, out: &mut impl Sink) {
        write_buffer(Some(&self.0), out);
    }

    fn read(input: &mut Reader) -> Result<Self, DecodeError> {
        Ok(input.read::<Option<Secret>>()?.unwrap_or_default())
    }
}

impl Record for Option<String> {
    fn write(&self, out: &mut impl Sink) {
        write_buffer(self.as_deref().map(str::as_bytes), out);
    }

    /// Invalid UTF-8 becomes U+FFFD, as in Java; no valid path holds that character.
    fn read(input: &mut Reader) -> Result<Self, DecodeError> {
        Ok(input.read_length()?.map(|length| {
            let text = String::from_utf8_lossy(&input.0[..length]).into_owned();
            input.0.advance(length);
            text
        }))
    }
}

impl Record for String {
    fn write(&self, out: &mut impl Sink) {
        write_buffer(Some(self.as_bytes()), out);
    }

    fn read(input: &mut Reader) -> Result<Self, DecodeError> {
        input.read::<Option<String>>()?.ok_or(DecodeError::Length(-1))
    }
}

impl<T: Record> Record for Vec<T> {
    fn write(&self, out: &mut impl Sink) {
        wire_length(self.len()).write(out);
        self.iter().for_each(|element| element.write(out));
    }

    fn read(input: &mut Reader) -> Result<Self, DecodeError> {
        read_nullable_vec(input)?.ok_or(DecodeError::Length(-1))
    }
}

/// The vector grows with the elements that are really there, not with the count that is claimed.
pub(crate) fn read_nullable_vec<T: Record>(input: &mut Reader) -> Result<Option<Vec<T>>, DecodeError> {
    input.read_length()?.map(|count| (0..count).map(|_| input.read()).collect()).transpose()
}

/// Writes each value in turn.
macro_rules! write_all {
    ($out:expr; $($value:expr),+) => {{ $($crate::jute::Record::write($value, $out);)+ }};
}

/// Implements [`Record`] for a struct whose fields are listed in wire order.
macro_rules! struct_record {
    ($type:ty { $($field:ident),+ }) => {
        impl $crate::jute::Record for $type {
            fn write(&self, out: &mut impl $crate::jute::Sink) {
                $crate::jute::write_all!(out; $(&self.$field),+);
            }

            fn read(input: &mut $crate::jute::Reader) -> Result<Self, $crate::jute::DecodeError> {
                Ok(Self { $($field: input.read()?),+ })
            }
        }
    };
}

/// Declares an enumeration that travels as an `int`.
macro_rules! wire_enum {
    ($(#[$meta:meta])* $name:ident, $what:literal { $($(#[$doc:meta])* $variant:ident = $code:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$doc])* $variant = $code,)+ }

        impl $name {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The number on the wire.
            pub const fn code(self) -> i32 {
                self as i32
            }

            /// The value with this number, if there is one.
            pub const fn from_code(code: i32) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }

        impl $crate::jute::Record for $name {
            fn write(&self, out: &mut impl $crate::jute::Sink) {
                $crate::jute::Record::write(&self.code(), out);
            }

            fn read(input: &mut $crate::jute::Reader) -> Result<Self, $crate::jute::DecodeError> {
                let value = input.read()?;
                Self::from_code(value).ok_or($crate::jute::DecodeError::Value { field: $what, value })
            }
        }
    };
}

pub(crate) use {struct_record, wire_enum, write_all};
