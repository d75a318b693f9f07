//! One config node, decoded.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use zk_client::{ErrorCode, ErrorKind, Stat, path};

use super::format::error::FormatError;
use super::format::{Cause, Decode};
use super::status_log::Condition;
use crate::cache::tree::HasPath;
use crate::cache::{CachedNode, Snapshot};
use crate::error::{Error, Result};
use crate::value::{NodeVersion, is_helper_name};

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
    /// The line at which an invalid value is wrong, if the format tells it.
    invalid_line: Option<usize>,
}

/// A cause can quote the data, so its control characters are escaped.
pub(super) fn invalid_data(operation: &'static str, path: &str, cause: &Cause) -> Error {
    let mut text = String::new();
    for character in cause.to_string().chars() {
        if character.is_control() { text.extend(character.escape_default()) } else { text.push(character) }
    }
    zk_client::Error::new(operation, Some(path), ErrorKind::InvalidData(text)).into()
}

/// Whether the node at `path` was created by a write to its parent, and so holds no setting.
pub(super) fn is_helper(path: &str) -> bool {
    is_helper_name(path::split(path).1)
}

pub(super) fn empty(path: &str) -> Error {
    invalid_data("config", path, &"the node is empty".into())
}

/// What a decoder said when it failed.
pub(super) struct DecoderFailure {
    cause: String,
    line: Option<usize>,
}

/// Why a node's value is invalid.
pub(super) struct Invalid {
    pub(super) error: Error,
    pub(super) line: Option<usize>,
}

impl DecoderFailure {
    /// Names the node that could not be decoded.
    pub(super) fn at(self, path: &str) -> Invalid {
        Invalid { error: invalid_data("decode", path, &self.cause.into()), line: self.line }
    }
}

/// Runs a decoder, and turns its panic into a failure: one value must not end the subscription.
pub(super) fn run_decoder<T>(decoder: impl FnOnce() -> Result<T, Cause>) -> Result<T, DecoderFailure> {
    // Printing the cause is the user's code too.
    let describe = |cause: Cause| DecoderFailure {
        line: cause.downcast_ref::<FormatError>().and_then(|error| error.line),
        cause: cause.to_string(),
    };
    catch_unwind(AssertUnwindSafe(|| decoder().map_err(describe)))
        .unwrap_or_else(|_| Err(DecoderFailure { cause: "the decoder panicked".into(), line: None }))
}

fn decode_node<T: 'static>(format: &dyn Decode<T>, path: &str, data: &[u8]) -> Result<Option<T>, Invalid> {
    if data.is_empty() {
        return Ok(None);
    }
    run_decoder(|| format.decode(data)).map_err(|failure| failure.at(path))
}

/// Decodes a node's data. Returns `None` for an empty value.
pub(super) fn decode<T: 'static>(format: &dyn Decode<T>, path: &str, data: &[u8]) -> Result<Option<T>> {
    decode_node(format, path, data).map_err(|invalid| invalid.error)
}

/// The root of a single-node cache, decoded again whenever it changes.
pub(super) struct FollowedNode<T> {
    pub(super) entry: Arc<ConfigEntry<T>>,
    decoded: Snapshot,
}

impl<T: 'static> FollowedNode<T> {
    pub(super) fn new(path: &str) -> Self {
        Self { entry: Arc::new(ConfigEntry::missing(path)), decoded: Snapshot::default() }
    }

    /// Moves on to `snapshot`, and returns whether the node has changed.
    pub(super) fn update(&mut self, format: &dyn Decode<T>, snapshot: &Snapshot) -> bool {
        let has_changed = !snapshot.paths_changed_since(&self.decoded).is_empty();
        self.decoded = snapshot.clone();
        if has_changed {
            self.entry = Arc::new(ConfigEntry::read(format, snapshot, &self.entry.path, Some(&self.entry)));
        }
        has_changed
    }
}

impl<T: 'static> ConfigEntry<T> {
    /// Returns what `snapshot` holds at `path`. `before` has the last good value.
    pub(super) fn read(
        format: &dyn Decode<T>,
        snapshot: &Snapshot,
        path: &str,
        before: Option<&Self>,
    ) -> Self {
        let node = snapshot.get(path).cloned();
        let last_good = before.and_then(|before| before.value.clone());
        let mut invalid_line = None;
        let (value, status) = match (&node, snapshot.why_unreadable(path)) {
            (None, Some(error)) => (last_good, ConfigStatus::Unreadable(error.clone().into())),
            (None, None) => (None, ConfigStatus::Missing),
            (Some(node), _) => match decode_node(format, path, &node.data) {
                Ok(Some(value)) => (Some(Arc::new(value)), ConfigStatus::Valid),
                Ok(None) => (None, ConfigStatus::Empty),
                Err(Invalid { error, line }) => {
                    invalid_line = line;
                    (last_good, ConfigStatus::Invalid(error))
                }
            },
        };
        Self { path: path.to_owned(), value, status, node, invalid_line }
    }

    /// Makes an entry that stands for several nodes, and so has no stat.
    pub(super) fn merged(path: &str, value: Option<Arc<T>>, status: ConfigStatus) -> Self {
        Self { path: path.to_owned(), value, status, node: None, invalid_line: None }
    }

    pub(super) fn missing(path: &str) -> Self {
        Self::merged(path, None, ConfigStatus::Missing)
    }
}

impl<T> ConfigEntry<T> {
    /// Returns the node's path.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Returns the last segment of the path.
    pub fn name(&self) -> &str {
        path::split(&self.path).1
    }

    /// Returns the value to use: the node's, or the last good one while the node is invalid or unreadable.
    pub fn value(&self) -> Option<&Arc<T>> {
        self.value.as_ref()
    }

    /// Returns the value to use.
    ///
    /// # Errors
    /// If there is none, the error says why: the node is missing (`NoNode`), empty, invalid or unreadable.
    pub fn require(&self) -> Result<Arc<T>> {
        self.value.clone().ok_or_else(|| match &self.status {
            ConfigStatus::Invalid(error) | ConfigStatus::Unreadable(error) => error.clone(),
            ConfigStatus::Empty => empty(&self.path),
            _ => zk_client::Error::new("config", Some(&self.path), ErrorKind::Refused(ErrorCode::NoNode))
                .into(),
        })
    }

    /// Returns what the node holds.
    pub fn status(&self) -> &ConfigStatus {
        &self.status
    }

    /// Returns why the node is invalid or unreadable, if it is.
    pub fn error(&self) -> Option<&Error> {
        match &self.status {
            ConfigStatus::Invalid(error) | ConfigStatus::Unreadable(error) => Some(error),
            _ => None,
        }
    }

    /// Returns the node's stat as of its last write, also if that wrote a bad value. A config of layers or of a
    /// tree has none.
    pub fn stat(&self) -> Option<&Stat> {
        self.node.as_ref().map(|node| &node.stat)
    }

    /// Returns the node's identity and version, for [`ConfigWriter::write`](crate::ConfigWriter::write).
    pub fn version(&self) -> Option<NodeVersion> {
        self.stat().map(NodeVersion::from)
    }

    pub(super) fn why_unreadable(&self) -> Option<&Error> {
        if let ConfigStatus::Unreadable(error) = &self.status { Some(error) } else { None }
    }

    pub(super) fn condition(&self) -> Condition {
        match self.status {
            ConfigStatus::Valid => Condition::Valid,
            ConfigStatus::Missing => Condition::Missing,
            ConfigStatus::Empty => Condition::Empty,
            ConfigStatus::Invalid(_) => {
                Condition::Invalid { version: self.stat().map(|stat| stat.version), line: self.invalid_line }
            }
            ConfigStatus::Unreadable(_) => Condition::Unreadable,
        }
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
            .field("version", &self.version().map(NodeVersion::number))
            .finish_non_exhaustive()
    }
}
