//! Why documents do not fit a type.

use std::fmt::Display;

use serde::de::{self, Expected, Unexpected};

use crate::config::format::error::FormatError;

/// Where a setting was written.
#[derive(Debug, Clone, Copy)]
pub(super) struct Origin {
    pub(super) layer: usize,
    pub(super) line: Option<usize>,
}

/// Names the key and where it was written. Only the message of a user's own `Deserialize` can quote a value.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub(crate) struct BindError {
    problem: String,
    /// The parts of the key, the last one first.
    key: Vec<String>,
    origin: Option<Origin>,
    /// Whether the fault is that something was not written, so that no line has it.
    is_omission: bool,
}

impl BindError {
    /// Notes that the error arose in the entry or item of this name, which was written at `origin`.
    pub(super) fn within(mut self, name: &str, origin: Option<Origin>) -> Self {
        self = self.at(origin);
        self.key.push(name.to_owned());
        self
    }

    /// Notes where the faulty setting was written, unless that is known.
    pub(super) fn at(mut self, origin: Option<Origin>) -> Self {
        if self.origin.is_none() && !self.is_omission {
            self.origin = origin;
        }
        self
    }

    /// Returns the index of the layer that holds the faulty setting, if one does.
    pub(crate) fn layer(&self) -> Option<usize> {
        self.origin.map(|origin| origin.layer)
    }
}

impl From<BindError> for FormatError {
    fn from(mut error: BindError) -> Self {
        let line = error.origin.and_then(|origin| origin.line);
        if error.key.is_empty() {
            return Self::new(&error.problem, line);
        }
        error.key.reverse();
        Self::new(&format!("{} in `{}`", error.problem, error.key.join(".")), line)
    }
}

/// Says what kind of thing was found, without its value.
fn kind(found: Unexpected<'_>) -> &str {
    match found {
        Unexpected::Bool(_) => "boolean",
        Unexpected::Unsigned(_) | Unexpected::Signed(_) => "integer",
        Unexpected::Float(_) => "floating point number",
        Unexpected::Str(text) if text.starts_with(['"', '\'']) => "text with quotes around it",
        Unexpected::Str(_) | Unexpected::Char(_) => "text",
        Unexpected::Seq => "list",
        Unexpected::Map => "table",
        Unexpected::Unit | Unexpected::Option => "no value",
        _ => "another kind of value",
    }
}

impl de::Error for BindError {
    fn custom<T: Display>(problem: T) -> Self {
        Self { problem: problem.to_string(), key: Vec::new(), origin: None, is_omission: false }
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("invalid type: {}, expected {expected}", kind(found)))
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("invalid value: {}, expected {expected}", kind(found)))
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(format_args!("unknown variant, expected one of `{}`", expected.join("`, `")))
    }

    fn missing_field(field: &'static str) -> Self {
        Self { is_omission: true, ..Self::custom(format_args!("missing field `{field}`")) }
    }
}
