//! Curator's URI templates.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use zk_client::ErrorKind;

use super::coerce;
use crate::error::{Error, Result};

/// A template such as `{scheme}://{address}:{port}/api`. Make one with `parse`.
///
/// The variables are `scheme`, `name`, `id`, `address`, `port`, `ssl-port`, `registration-time-utc` and
/// `service-type`; `{[}` and `{]}` stand for braces. One without a value comes out empty.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UriSpec {
    parts: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Part {
    value: String,
    #[serde(default)]
    variable: bool,
}

impl FromStr for UriSpec {
    type Err = Error;

    fn from_str(template: &str) -> Result<Self> {
        let mut parts = Vec::new();
        let mut variable = false;
        for piece in template.split_inclusive(['{', '}']) {
            let text = piece.strip_suffix(if variable { '}' } else { '{' }).unwrap_or(piece);
            if text.contains(['{', '}']) {
                return Err(unpaired(template));
            }
            if !text.is_empty() {
                parts.push(Part { value: if variable { text.trim() } else { text }.to_owned(), variable });
            }
            variable ^= text.len() < piece.len();
        }
        if variable { Err(unpaired(template)) } else { Ok(Self { parts }) }
    }
}

fn unpaired(template: &str) -> Error {
    let problem =
        format!("the braces in {template:?} do not pair up; write {{[}} and {{]}} for literal ones");
    zk_client::Error::new("uri spec", None, ErrorKind::InvalidArgument(problem)).into()
}

impl UriSpec {
    /// Joins the parts, and asks `lookup` for the value of each variable.
    pub(super) fn fill(&self, lookup: impl Fn(&str) -> Option<String>) -> String {
        let text = |part: &Part| match part.value.as_str() {
            literal if !part.variable => Some(literal.to_owned()),
            "[" => Some("{".to_owned()),
            "]" => Some("}".to_owned()),
            name => lookup(name),
        };
        self.parts.iter().filter_map(text).collect()
    }

    /// Reads the list of parts that Curator stores, or the text of a template, which Curator reads too.
    pub(super) fn from_json(mut json: Value) -> Result<Option<Self>, String> {
        let stored = match &mut json {
            Value::Null => return Ok(None),
            Value::String(template) => {
                return template.parse().map(Some).map_err(|_| "has braces that do not pair up".into());
            }
            Value::Object(members) => members.remove("parts").unwrap_or_default(),
            _ => return Err("is neither an object nor text".into()),
        };
        let mut parts = Vec::new();
        for part in stored.as_array().into_iter().flatten() {
            let value = coerce::text(part["value"].clone())?.unwrap_or_default();
            parts.push(Part { value, variable: coerce::boolean(&part["variable"])? });
        }
        Ok(Some(Self { parts }))
    }
}
