//! What a format is, and how a check is added to one.

use std::fmt;

/// Why a value cannot be decoded or encoded.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Reads a `T` from a node's data.
pub trait Decode<T>: Send + Sync + 'static {
    /// Returns the value, or `None` for data that holds no value. It is never called with no bytes at all.
    ///
    /// # Errors
    /// An error makes the config [invalid](crate::ConfigStatus::Invalid). Its text reaches the subscriber, and
    /// is never logged.
    fn decode(&self, data: &[u8]) -> Result<Option<T>, Cause>;

    /// Returns a format that also treats a value as bad if `check` rejects it.
    fn validated<C, E>(self, check: C) -> Validated<Self, C>
    where
        Self: Sized,
        C: Fn(&T) -> Result<(), E> + Send + Sync + 'static,
        E: Into<Cause>,
    {
        Validated { format: self, check }
    }
}

/// Writes a `T` as a node's data.
pub trait Encode<T>: Send + Sync + 'static {
    /// Returns the bytes to store.
    ///
    /// # Errors
    /// Fails if the format cannot express the value.
    fn encode(&self, value: &T) -> Result<Vec<u8>, Cause>;
}

/// A format with a check of its values; from [`Decode::validated`].
#[derive(Clone, Copy)]
pub struct Validated<F, C> {
    pub(super) format: F,
    pub(super) check: C,
}

impl<T, F, C, E> Decode<T> for Validated<F, C>
where
    F: Decode<T>,
    C: Fn(&T) -> Result<(), E> + Send + Sync + 'static,
    E: Into<Cause>,
{
    fn decode(&self, data: &[u8]) -> Result<Option<T>, Cause> {
        let value = self.format.decode(data)?;
        if let Some(value) = &value {
            (self.check)(value).map_err(Into::into)?;
        }
        Ok(value)
    }
}

impl<T, F: Encode<T>, C: Send + Sync + 'static> Encode<T> for Validated<F, C> {
    fn encode(&self, value: &T) -> Result<Vec<u8>, Cause> {
        self.format.encode(value)
    }
}

impl<F: fmt::Debug, C> fmt::Debug for Validated<F, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Validated").field(&self.format).finish()
    }
}
