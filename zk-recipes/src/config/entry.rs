//! One config node, decoded.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use zk_client::{ErrorCode, ErrorKind, Stat, path};

use super::format::{Cause, Decode};
use crate::cache::tree::HasPath;
use crate::{CachedNode, Error, Result, Snapshot};

/// What a config node holds.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum ConfigStatus {
    /// A good value.
    Valid,
    /// The node does not exist. There is no value.
    Missing,
    /// The node holds nothing, or as text only white space. There is no value.
    Empty,
    /// The data does not decode; the error names the path and the cause. The value stays what it was.
    Invalid(Error),
    /// The client may not read the node. The value stays what it was.
    Unreadable(Error),
}

/// A config node at one moment. `Debug` leaves out the value, which may hold secrets.
pub struct ConfigEntry<T> {
    path: String,
    value: Option<Arc<T>>,
    status: ConfigStatus,
    node: Option<Arc<CachedNode>>,
}

/// A cause can quote the data, so its control characters are escaped.
pub(super) fn invalid_data(operation: &'static str, path: &str, cause: &Cause) -> Error {
    let mut text = String::new();
    for character in cause.to_string().chars() {
        if character.is_control() { text.extend(character.escape_default()) } else { text.push(character) }
    }
    zk_client::Error::new(operation, Some(path), ErrorKind::InvalidData(text)).into()
}

/// `None` is an empty value.
pub(super) fn decode<T: 'static>(format: &dyn Decode<T>, path: &str, data: &[u8]) -> Result<Option<T>> {
    if data.is_empty() {
        return Ok(None);
    }
    // A decoder that panics on one value must not end the subscription.
    let invalid = |cause: Cause| invalid_data("decode", path, &cause);
    catch_unwind(AssertUnwindSafe(|| format.decode(data).map_err(invalid)))
        .unwrap_or_else(|_| Err(invalid("the decoder panicked".into())))
}

pub(super) fn empty(path: &str) -> Error {
    invalid_data("config", path, &"the node is empty".into())
}

impl<T: 'static> ConfigEntry<T> {
    /// What `snapshot` holds at `path`, after `before`.
    pub(super) fn read(
        format: &dyn Decode<T>,
        snapshot: &Snapshot,
        path: &str,
        before: Option<&Self>,
    ) -> Self {
        let node = snapshot.get(path).cloned();
        let last_good = before.and_then(|before| before.value.clone());
        let (value, status) = match (&node, snapshot.why_unreadable(path)) {
            (None, Some(error)) => (last_good, ConfigStatus::Unreadable(error.clone().into())),
            (None, None) => (None, ConfigStatus::Missing),
            (Some(node), _) => match decode(format, path, &node.data) {
                Ok(Some(value)) => (Some(Arc::new(value)), ConfigStatus::Valid),
                Ok(None) => (None, ConfigStatus::Empty),
                Err(error) => {
                    // The cause can quote the value, so it is for the subscriber alone.
                    tracing::warn!(path, version = node.stat.version, "a config value does not decode");
                    (last_good, ConfigStatus::Invalid(error))
                }
            },
        };
        Self { path: path.to_owned(), value, status, node }
    }
}

impl<T> ConfigEntry<T> {
    /// The node's path.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The last segment of the path.
    pub fn name(&self) -> &str {
        path::split(&self.path).1
    }

    /// The value to use: the node's, or the last good one while the node is invalid or unreadable.
    pub fn value(&self) -> Option<&Arc<T>> {
        self.value.as_ref()
    }

    /// The value to use, or an error that says why there is none.
    pub fn require(&self) -> Result<Arc<T>> {
        self.value.clone().ok_or_else(|| match &self.status {
            ConfigStatus::Invalid(error) | ConfigStatus::Unreadable(error) => error.clone(),
            ConfigStatus::Empty => empty(&self.path),
            _ => zk_client::Error::new("config", Some(&self.path), ErrorKind::Refused(ErrorCode::NoNode))
                .into(),
        })
    }

    /// What the node holds.
    pub fn status(&self) -> &ConfigStatus {
        &self.status
    }

    /// Why the node is invalid or unreadable, if it is.
    pub fn error(&self) -> Option<&Error> {
        match &self.status {
            ConfigStatus::Invalid(error) | ConfigStatus::Unreadable(error) => Some(error),
            _ => None,
        }
    }

    /// The node's stat as of its last write, also where that wrote a bad value.
    pub fn stat(&self) -> Option<&Stat> {
        self.node.as_ref().map(|node| &node.stat)
    }

    /// The node's version, for [`ConfigWriter::write`](crate::ConfigWriter::write).
    pub fn version(&self) -> Option<i32> {
        self.stat().map(|stat| stat.version)
    }

    pub(super) fn is_unreadable(&self) -> bool {
        matches!(self.status, ConfigStatus::Unreadable(_))
    }
}

impl<T> HasPath for ConfigEntry<T> {
    fn path(&self) -> &str {
        &self.path
    }
}

impl<T> fmt::Debug for ConfigEntry<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigEntry")
            .field("path", &self.path)
            .field("status", &self.status)
            .field("version", &self.version())
            .finish_non_exhaustive()
    }
}
