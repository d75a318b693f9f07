//! The formats whose documents can be layers of one config.

use super::document::Document;
use super::traits::{Cause, Validated};

/// A format for [`Config::subscribe_layers`](crate::Config::subscribe_layers): `Json`, `Toml`, `Yaml` or
/// `Properties`, with or without a [check](super::Decode::validated). The check is given the merged value.
///
/// Needs the feature of one of those formats. The trait is sealed.
pub trait Mergeable<T>: sealed::Layer<T> {}

impl<T, F: sealed::Layer<T>> Mergeable<T> for F {}

pub(super) mod sealed {
    use super::{Cause, Document};

    pub trait Layer<T>: Send + Sync + 'static {
        /// Parses one layer. Returns `None` if it is empty.
        fn parse(&self, data: &[u8]) -> Result<Option<Document>, Cause>;

        /// Checks the merged value.
        fn check(&self, _: &T) -> Result<(), Cause> {
            Ok(())
        }
    }
}

impl<T, F, C, E> sealed::Layer<T> for Validated<F, C>
where
    F: sealed::Layer<T>,
    C: Fn(&T) -> Result<(), E> + Send + Sync + 'static,
    E: Into<Cause>,
{
    fn parse(&self, data: &[u8]) -> Result<Option<Document>, Cause> {
        self.format.parse(data)
    }

    fn check(&self, value: &T) -> Result<(), Cause> {
        self.format.check(value)?;
        (self.check)(value).map_err(Into::into)
    }
}
