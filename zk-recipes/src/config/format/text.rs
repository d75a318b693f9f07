//! From a node's bytes to text, and the formats that need no library.

use std::fmt::Display;
use std::str::FromStr;

use super::error::{FormatError, last_line};
use super::traits::{Cause, Decode, Encode};

/// The first bytes of binary data that other programs store in config nodes, and the advice for each.
const BINARY_SIGNATURES: [(&[u8], &str); 3] = [
    (b"\x1f\x8b", "the value is compressed with gzip; store it uncompressed, or inflate it in from_bytes"),
    (
        b"\x28\xb5\x2f\xfd",
        "the value is compressed with zstd; store it uncompressed, or inflate it in from_bytes",
    ),
    (b"\xac\xed\x00\x05", "the value is a serialized Java object; have its writer store text"),
];

/// Returns `data` as text, with `\n` between its lines and none at the end.
pub(crate) fn to_text(data: &[u8]) -> Result<String, FormatError> {
    let (decoded, _, is_malformed) = encoding_rs::UTF_8.decode(data);
    let mut text = decoded.replace("\r\n", "\n").replace('\r', "\n");
    if !is_malformed && !text.contains('\0') {
        text.truncate(text.trim_end_matches('\n').len());
        return Ok(text);
    }
    if let Some((_, advice)) = BINARY_SIGNATURES.iter().find(|(signature, _)| data.starts_with(signature)) {
        return Err(FormatError::new(advice, None));
    }
    if text.contains('\0') {
        let problem = "the value is not UTF-8 text: it is binary, or UTF-16 without a byte-order mark";
        return Err(FormatError::new(problem, None).with_hint("save it as UTF-8, or read it with from_bytes"));
    }
    let line = text.split(char::REPLACEMENT_CHARACTER).next().map(last_line);
    Err(FormatError::new("the value is not UTF-8 text", line).with_hint("save it as UTF-8"))
}

/// Parses `data` as text. Returns `None` if it holds only white space.
pub(super) fn parse_text<T, E: Into<Cause>>(
    data: &[u8],
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, Cause> {
    let text = to_text(data)?;
    if text.trim().is_empty() {
        return Ok(None);
    }
    parse(&text).map(Some).map_err(Into::into)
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

/// A function as a format.
pub(crate) struct FromFn<F>(pub(crate) F);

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
