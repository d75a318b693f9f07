//! The JSON format.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::document::Document;
use super::error::{FormatError, without_value};
use super::mergeable::sealed::Layer;
use super::text::parse_text;
use super::traits::{Cause, Decode, Encode};

/// JSON, through serde. Needs the feature `json`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Json;

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, FormatError> {
    serde_json::from_str(text).map_err(|error| {
        let line = text.lines().nth(error.line().saturating_sub(1));
        let message = match line.and_then(|line| line.as_bytes().get(error.column().saturating_sub(1))) {
            Some(b'/' | b'#') if error.is_syntax() => format!("{error}; JSON has no comments"),
            _ if error.is_syntax() => format!("{error}; this is not valid JSON"),
            _ => without_value(&error.to_string()),
        };
        FormatError { message, line: Some(error.line()).filter(|line| *line > 0) }
    })
}

impl<T: DeserializeOwned> Decode<T> for Json {
    fn decode(&self, data: &[u8]) -> Result<Option<T>, Cause> {
        parse_text(data, parse)
    }
}

impl<T: Serialize> Encode<T> for Json {
    fn encode(&self, value: &T) -> Result<Vec<u8>, Cause> {
        Ok(serde_json::to_vec(value)?)
    }
}

impl<T> Layer<T> for Json {
    fn parse(&self, data: &[u8]) -> Result<Option<Document>, Cause> {
        parse_text(data, |text| parse(text).map(Document::nested))
    }
}
