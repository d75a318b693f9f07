//! How config values are read from a node's bytes and written to them.
//!
//! Text formats read values as editors save them: a byte-order mark (UTF-8 or UTF-16), CRLF and newlines at the
//! end change nothing, and a value of only white space is empty.

use std::fmt::{self, Display};
use std::str::FromStr;

/// Why a value cannot be decoded or encoded.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Reads a `T` from a node's data.
pub trait Decode<T>: Send + Sync + 'static {
    /// Gives `None` for data that holds no value. It is never called with no bytes at all.
    fn decode(&self, data: &[u8]) -> Result<Option<T>, Cause>;

    /// Also treats a value as bad if `check` rejects it.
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
    /// The bytes to store.
    fn encode(&self, value: &T) -> Result<Vec<u8>, Cause>;
}

fn parse_text<T, E: Into<Cause>>(
    data: &[u8],
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, Cause> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(data);
    if malformed || text.contains('\0') {
        return Err("the value is not UTF-8 text; save it as UTF-8".into());
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    (!text.trim().is_empty()).then(|| parse(text.trim_end_matches('\n')).map_err(Into::into)).transpose()
}

/// Serde's messages quote a value that does not fit, and that may be a secret.
#[cfg(any(feature = "json", feature = "toml"))]
fn without_value(message: &str) -> String {
    let quotes = ["invalid type: ", "invalid value: ", "unknown variant "];
    match message.rsplit_once(", expected ") {
        Some((found, expected)) if quotes.iter().any(|start| found.starts_with(start)) => {
            let kind = found.split(['"', '`']).next().unwrap_or_default();
            format!("{}, expected {expected}", kind.trim_end())
        }
        _ => message.to_owned(),
    }
}

/// Plain text, such as `8080` or `true`, through [`FromStr`] and [`Display`]. White space around it is dropped.
#[derive(Debug, Clone, Copy, Default)]
pub struct Text;

impl<T: FromStr<Err: Into<Cause>>> Decode<T> for Text {
    fn decode(&self, data: &[u8]) -> Result<Option<T>, Cause> {
        parse_text(data, |text| text.trim().parse())
    }
}

impl<T: Display> Encode<T> for Text {
    fn encode(&self, value: &T) -> Result<Vec<u8>, Cause> {
        Ok(value.to_string().into_bytes())
    }
}

/// JSON, through serde. Needs the feature `json`.
#[cfg(feature = "json")]
#[derive(Debug, Clone, Copy, Default)]
pub struct Json;

#[cfg(feature = "json")]
impl<T: serde::de::DeserializeOwned> Decode<T> for Json {
    fn decode(&self, data: &[u8]) -> Result<Option<T>, Cause> {
        parse_text(data, |text| {
            serde_json::from_str(text).map_err(|error| {
                let line = text.lines().nth(error.line().saturating_sub(1));
                match line.and_then(|line| line.as_bytes().get(error.column().saturating_sub(1))) {
                    Some(b'/' | b'#') if error.is_syntax() => format!("{error}; JSON has no comments"),
                    _ if error.is_syntax() => format!("{error}; this is not valid JSON"),
                    _ => without_value(&error.to_string()),
                }
            })
        })
    }
}

#[cfg(feature = "json")]
impl<T: serde::Serialize> Encode<T> for Json {
    fn encode(&self, value: &T) -> Result<Vec<u8>, Cause> {
        Ok(serde_json::to_vec(value)?)
    }
}

/// TOML, through serde. Needs the feature `toml`.
#[cfg(feature = "toml")]
#[derive(Debug, Clone, Copy, Default)]
pub struct Toml;

#[cfg(feature = "toml")]
impl<T: serde::de::DeserializeOwned> Decode<T> for Toml {
    fn decode(&self, data: &[u8]) -> Result<Option<T>, Cause> {
        parse_text(data, |text| {
            // The error's own text quotes the whole line, which may hold a secret.
            toml::from_str(text).map_err(|error| match error.span().and_then(|span| text.get(..span.start)) {
                Some(before) => {
                    format!("{} at line {}", without_value(error.message()), before.matches('\n').count() + 1)
                }
                None => without_value(error.message()),
            })
        })
    }
}

#[cfg(feature = "toml")]
impl<T: serde::Serialize> Encode<T> for Toml {
    fn encode(&self, value: &T) -> Result<Vec<u8>, Cause> {
        // A table without entries is a value, which an empty node is not.
        let text = toml::to_string(value)?;
        Ok(if text.is_empty() { "# no entries\n".into() } else { text.into_bytes() })
    }
}

struct FromFn<F>(F);

impl<T, F: Fn(&[u8]) -> Result<Option<T>, Cause> + Send + Sync + 'static> Decode<T> for FromFn<F> {
    fn decode(&self, data: &[u8]) -> Result<Option<T>, Cause> {
        (self.0)(data)
    }
}

/// A text format of your own. `parse` gets text with `\n` between its lines and none at the end.
pub fn from_text<T, E: Into<Cause>>(
    parse: impl Fn(&str) -> Result<T, E> + Send + Sync + 'static,
) -> impl Decode<T> {
    FromFn(move |data: &[u8]| parse_text(data, &parse))
}

/// A binary format of your own. `parse` gets the node's bytes as they are.
pub fn from_bytes<T, E: Into<Cause>>(
    parse: impl Fn(&[u8]) -> Result<T, E> + Send + Sync + 'static,
) -> impl Decode<T> {
    FromFn(move |data: &[u8]| parse(data).map(Some).map_err(Into::into))
}

/// A format with a check of its values; from [`Decode::validated`].
#[derive(Clone, Copy)]
pub struct Validated<F, C> {
    format: F,
    check: C,
}

impl<T, F, C, E> Decode<T> for Validated<F, C>
where
    F: Decode<T>,
    C: Fn(&T) -> Result<(), E> + Send + Sync + 'static,
    E: Into<Cause>,
{
    fn decode(&self, data: &[u8]) -> Result<Option<T>, Cause> {
        let value = self.format.decode(data)?;
        value.iter().try_for_each(&self.check).map_err(Into::into)?;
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
