//! The values of settings, as people write them in the environment and in config files.

use std::path::PathBuf;
use std::time::Duration;

use crate::connect::unquote;
use crate::scope::trim;
use crate::{Error, ErrorKind};

pub(super) fn invalid(problem: impl Into<String>) -> Error {
    Error::new("connect", None, ErrorKind::InvalidArgument(problem.into()))
}

/// Strips white space, and the quotes that survive in environment files. An empty value is none.
pub(super) fn plain(text: &str) -> Option<&str> {
    Some(unquote(trim(text))).filter(|text| !text.is_empty())
}

/// Strips only the line end that a secret brings along from its file. An empty secret is none.
pub(super) fn secret(text: &str) -> Option<&str> {
    Some(text.trim_end_matches(['\r', '\n'])).filter(|text| !text.is_empty())
}

pub(super) fn path(path: PathBuf) -> Option<PathBuf> {
    match path.to_str() {
        Some(text) => plain(text).map(PathBuf::from),
        None => Some(path),
    }
}

/// A number alone is refused: Java's settings count milliseconds, and most others seconds.
pub(super) fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|_| format!("{text:?} is not a time; write a number and its unit, as in 30s or 500ms"))
}

pub(super) fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("write true or false".to_owned()),
    }
}

/// The fields of a config file that are not plain text.
#[cfg(feature = "serde")]
pub(super) mod file {
    use std::time::Duration;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer};

    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum OneOrMany {
        One(String),
        Many(Vec<String>),
    }

    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a time with its unit, as in \"30s\" or \"500ms\"")]
    enum Time {
        Text(String),
    }

    pub(crate) fn list<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
        Ok(match Option::deserialize(input)? {
            Some(OneOrMany::One(text)) => vec![text],
            Some(OneOrMany::Many(texts)) => texts,
            None => Vec::new(),
        })
    }

    pub(crate) fn hosts<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
        let hosts = list(input)?;
        Ok((!hosts.is_empty()).then(|| hosts.join(",")))
    }

    pub(crate) fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
        let Some(Time::Text(text)) = Option::deserialize(input)? else { return Ok(None) };
        super::plain(&text).map(super::duration).transpose().map_err(D::Error::custom)
    }
}
