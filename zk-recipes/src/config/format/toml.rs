//! The TOML format.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::document::Document;
use super::error::{FormatError, last_line, without_value};
use super::mergeable::sealed::Layer;
use super::text::parse_text;
use super::traits::{Cause, Decode, Encode};

/// TOML, through serde. Needs the feature `toml`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Toml;

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, FormatError> {
    // The error's own text quotes the whole line, which may hold a secret.
    toml::from_str(text).map_err(|error| {
        let line = error.span().and_then(|span| text.get(..span.start)).map(last_line);
        FormatError::new(&without_value(error.message()), line)
    })
}

impl<T: DeserializeOwned> Decode<T> for Toml {
    fn decode(&self, data: &[u8]) -> Result<Option<T>, Cause> {
        parse_text(data, parse)
    }
}

impl<T: Serialize> Encode<T> for Toml {
    fn encode(&self, value: &T) -> Result<Vec<u8>, Cause> {
        // A table without entries is a value, which an empty node is not.
        let text = toml::to_string(value)?;
        Ok(if text.is_empty() { "# no entries\n".into() } else { text.into_bytes() })
    }
}

impl<T> Layer<T> for Toml {
    fn parse(&self, data: &[u8]) -> Result<Option<Document>, Cause> {
        parse_text(data, |text| parse(text).map(Document::nested))
    }
}
