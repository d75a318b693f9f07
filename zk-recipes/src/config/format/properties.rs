//! The format of Java's properties files.

use jprop::{Element, ParserError, ParserPosition, PropertyHandler};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::binding::bind;
use super::document::Document;
use super::error::FormatError;
use super::mergeable::sealed::Layer;
use super::text::parse_text;
use super::traits::{Cause, Decode, Encode};

/// Java's properties files, through serde. Needs the feature `properties`.
///
/// Dotted keys fill nested fields, and text fills typed ones. A list is written as `a,b` or as `key[0]` and
/// `key[1]`, and `pool-size` or `poolSize` fills `pool_size`. A key has at most 32 parts.
///
/// Values are read as UTF-8 with `\uXXXX` escapes. They are written as ASCII with such escapes, which every Java
/// program reads.
///
/// ```
/// use zk_recipes::format::{Decode, Properties};
///
/// #[derive(serde::Deserialize)]
/// struct Settings {
///     db: Database,
/// }
///
/// #[derive(serde::Deserialize)]
/// struct Database {
///     hosts: Vec<String>,
///     pool_size: u32,
/// }
///
/// let settings: Settings = Properties.decode(b"db.hosts = db1, db2\ndb.pool-size = 20").unwrap().unwrap();
/// assert_eq!((settings.db.hosts.len(), settings.db.pool_size), (2, 20));
/// ```
#[derive(Debug, Clone, Copy, Default)]
#[doc(alias = "application.properties")]
pub struct Properties;

/// Collects each key with its text and the line on which it ends.
#[derive(Default)]
struct Pairs(Vec<(String, String, Option<usize>)>);

impl PropertyHandler for Pairs {
    fn handle(&mut self, position: &ParserPosition, element: Element) -> bool {
        if let Element::Value(key, text) = element {
            self.0.push((key, text, line_of(position)));
        }
        true
    }
}

fn line_of(position: &ParserPosition) -> Option<usize> {
    usize::try_from(position.line + 1).ok()
}

fn parse(text: &str) -> Result<Document, FormatError> {
    // Java skips a line's indentation, but the parser skips only spaces.
    let characters =
        text.lines().flat_map(|line| line.trim_start_matches([' ', '\t', '\x0c']).chars().chain(['\n']));
    let mut pairs = Pairs::default();
    // The parser's own messages quote characters of the value.
    jprop::parse_chars(characters, &mut pairs).map_err(|error| match error {
        ParserError::InvalidEscapeCharacter(position, _) => {
            FormatError::new("unknown escape", line_of(&position)).with_hint(r"write a backslash as \\")
        }
        ParserError::InvalidUnicodeEscapeCharacter(position, _) => {
            FormatError::new(r"\u without four hex digits", line_of(&position))
                .with_hint(r"write a backslash as \\")
        }
        ParserError::InvalidUnicodeValue(position, _)
        | ParserError::InvalidUnicodeSurrogateValue(position, ..) => {
            FormatError::new(r"a \u escape is half of a surrogate pair", line_of(&position))
        }
        _ => FormatError::new("this is not a properties file", None),
    })?;
    Document::flat(pairs.0)
}

/// Returns the key of the entry `name` below `parent`.
fn child_key(parent: &str, name: &str, value: &Value) -> Result<String, Cause> {
    let nests = value.is_array() || value.is_object();
    if name.is_empty() || name.starts_with('[') || (nests && name.contains(['.', '['])) {
        if name.contains(']') {
            return Err(format!("the name {name:?} cannot be part of a property's key").into());
        }
        return Ok(format!("{parent}[{name}]"));
    }
    Ok(if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") })
}

/// Adds the lines for `value`. `None` is left out, and an empty list or table is a key with empty text.
fn flatten(key: &str, value: Value, lines: &mut Vec<Element>) -> Result<(), Cause> {
    let before = lines.len();
    match value {
        Value::Null => return Ok(()),
        Value::String(text) => lines.push(Element::Value(key.to_owned(), text)),
        Value::Bool(_) | Value::Number(_) => lines.push(Element::Value(key.to_owned(), value.to_string())),
        Value::Array(items) => {
            for (index, item) in items.into_iter().enumerate() {
                if item.is_null() {
                    return Err(format!("a properties file cannot hold a null in the list `{key}`").into());
                }
                flatten(&format!("{key}[{index}]"), item, lines)?;
            }
        }
        Value::Object(entries) => {
            for (name, value) in entries {
                flatten(&child_key(key, &name, &value)?, value, lines)?;
            }
        }
    }
    if lines.len() == before {
        // A table without entries is a value, which an empty node is not.
        let no_entries = Element::Comment(" no entries".into());
        lines.push(if key.is_empty() { no_entries } else { Element::Value(key.to_owned(), String::new()) });
    }
    Ok(())
}

impl<T: DeserializeOwned> Decode<T> for Properties {
    fn decode(&self, data: &[u8]) -> Result<Option<T>, Cause> {
        parse_text(data, |text| bind(&[Some(&parse(text)?)]).map_err(FormatError::from))
    }
}

impl<T: Serialize> Encode<T> for Properties {
    fn encode(&self, value: &T) -> Result<Vec<u8>, Cause> {
        let table = serde_json::to_value(value)?;
        if !table.is_object() {
            return Err("only a struct or a map can be written as a properties file".into());
        }
        let mut lines = Vec::new();
        flatten("", table, &mut lines)?;
        let mut data = Vec::new();
        jprop::write_ascii::<std::io::Error, _>(lines, &mut data, "\n")?;
        Ok(data)
    }
}

impl<T> Layer<T> for Properties {
    fn parse(&self, data: &[u8]) -> Result<Option<Document>, Cause> {
        parse_text(data, parse)
    }
}
