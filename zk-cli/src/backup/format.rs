//! The export format, version 1: JSON Lines with a header, one line for each node, and a last line.
//!
//! ```text
//! {"format":"zk-export","version":1}
//! {"path":"/","acl":["world:anyone:cdrwa"],"data":""}
//! {"path":"/logo","acl":["world:anyone:r"],"dataBase64":"/wA="}
//! {"end":"complete"}
//! ```
//!
//! It has no times, zxids, counts or checksums. So equal subtrees give equal files, and people can edit them.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use zk_client::{Acl, path};

use super::archive::{Archive, Builder};
use super::record::Record;
use crate::acl;
use crate::failure::{Failure, Outcome};
use crate::input::{Lines, MAX_LINE, is_blank};
use crate::output::escape_json;
use crate::progress::Progress;

const NAME: &str = "zk-export";
const VERSION: u64 = 1;

/// The most bytes that JSON needs for one byte of data, as in `\u001b`.
const MAX_ESCAPE: usize = 6;

/// After this many lines, reading lets the shell look for a Ctrl-C.
const LINES_BETWEEN_YIELDS: usize = 4096;

/// Any line after the header. An unknown key is refused, since a misspelt one would lose data.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a JSON object")]
struct Line {
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    acl: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    end: Option<String>,
}

pub(super) fn header() -> String {
    format!("{{\"format\":\"{NAME}\",\"version\":{VERSION}}}\n")
}

pub(super) fn node_line(record: &Record) -> Outcome<String> {
    let mut line = Line {
        path: Some(record.path.clone()),
        acl: Some(record.acl.iter().map(acl::format).collect()),
        ..Line::default()
    };
    match str::from_utf8(&record.data) {
        Ok(text) => line.data = Some(text.to_owned()),
        Err(_) => line.data_base64 = Some(STANDARD.encode(&record.data)),
    }
    Ok(escape_json(serde_json::to_string(&line).map_err(Failure::failed)?) + "\n")
}

pub(super) fn last_line(is_complete: bool) -> String {
    format!("{{\"end\":\"{}\"}}\n", if is_complete { "complete" } else { "incomplete" })
}

fn check_header(text: &str) -> Result<(), String> {
    let header: Value = serde_json::from_str(text).unwrap_or_default();
    match header["version"].as_u64() {
        Some(VERSION) if header["format"] == NAME => Ok(()),
        Some(other) if header["format"] == NAME => {
            Err(format!("the export has version {other}, and this zk reads version {VERSION}; upgrade zk"))
        }
        _ => Err(format!("an export starts with the line {}", self::header().trim_end())),
    }
}

fn parse_line(text: &str) -> Result<Line, String> {
    serde_json::from_str(text).map_err(|error| {
        if error.is_eof() {
            return "the line is cut short; the file is truncated, or an editor has wrapped the line"
                .to_owned();
        }
        let message = error.to_string();
        let cause = match message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause) {
            // The rest of this message would quote the value, which can be a secret.
            cause if cause.starts_with("invalid type") => {
                "path and data are strings, and acl is a list of strings"
            }
            cause => cause,
        };
        format!("not valid at column {}: {cause}", error.column())
    })
}

/// Refuses what no server accepts, and what would lock people out. A password in place of its hash is kept,
/// since a node can really have such an entry.
fn parse_acl_entry(text: &str) -> Result<Acl, &'static str> {
    let entry = acl::parse_entry(text)?;
    match entry.scheme.as_str() {
        _ if acl::is_masked(&entry) => Err("its digest is masked, and would lock the user out"),
        "" => Err("its scheme is missing"),
        "world" if entry.id != "anyone" => Err("the only id of the scheme world is anyone"),
        "digest" if entry.id.split(':').count() != 2 => Err("a digest id is USER:HASH"),
        _ => Ok(entry),
    }
}

fn parse_record(line: Line) -> Result<Record, String> {
    let path = line.path.ok_or("the node has no path")?;
    path::validate(&path).map_err(|cause| format!("{path:?}: {cause}"))?;
    let entries = line.acl.filter(|entries| !entries.is_empty()).ok_or("the node has no acl")?;
    let parse = |(text, position): (&String, usize)| {
        parse_acl_entry(text).map_err(|problem| format!("entry {position} of the ACL: {problem}"))
    };
    let acl = entries.iter().zip(1..).map(parse).collect::<Result<_, _>>()?;
    let data = match (line.data, line.data_base64) {
        (Some(text), None) => text.into_bytes(),
        (None, Some(encoded)) => STANDARD.decode(encoded).map_err(|_| "dataBase64 is not valid Base64")?,
        _ => return Err("a node has either data or dataBase64".to_owned()),
    };
    Ok(Record { path, acl, data: data.into() })
}

#[derive(PartialEq)]
enum Expecting {
    Header,
    Nodes,
    Nothing,
}

impl Expecting {
    /// Takes one line, and returns its record if it is a node's.
    fn take(&mut self, bytes: &[u8]) -> Result<Option<Record>, String> {
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or("it is not UTF-8 text; save the export as UTF-8")?.trim_matches(is_blank);
        if text.is_empty() {
            return Ok(None);
        }
        match self {
            Self::Header => {
                check_header(text)?;
                *self = Self::Nodes;
                Ok(None)
            }
            Self::Nodes => {
                let line = parse_line(text)?;
                match line.end.as_deref() {
                    None => return parse_record(line).map(Some),
                    Some(_) if line.path.is_some() => return Err("the end has a line of its own".to_owned()),
                    Some("complete") => *self = Self::Nothing,
                    Some("incomplete") => {
                        return Err(
                            "the export is marked incomplete: some nodes could not be read".to_owned()
                        );
                    }
                    Some(_) => return Err(format!("write the last line as {}", last_line(true).trim_end())),
                }
                Ok(None)
            }
            Self::Nothing => {
                Err("text follows the end of the export; add nodes above its last line".to_owned())
            }
        }
    }
}

/// Reads and checks a whole export. Lines may be as long as a node with `max_data` bytes needs.
pub(super) async fn read(source: impl Read, max_data: usize) -> Outcome<Archive> {
    let mut lines = Lines::new(source, MAX_LINE.max(max_data.saturating_mul(MAX_ESCAPE)));
    let progress = Progress::start_without_total("Checking");
    let mut archive = Builder::new();
    let mut expecting = Expecting::Header;
    for number in 1.. {
        let line = lines.next().map_err(|failure| failure.at_line(number))?;
        let Some(line) = line else { break };
        if let Some(record) =
            expecting.take(&line).map_err(|problem| Failure::failed(problem).at_line(number))?
        {
            archive.add(record, number)?;
        }
        if number % LINES_BETWEEN_YIELDS == 0 {
            progress.counter().set(number, number);
            tokio::task::yield_now().await;
        }
    }
    match expecting {
        Expecting::Header => Err(Failure::failed("it is empty")),
        Expecting::Nodes => Err(Failure::failed(format!(
            "it is truncated: its last line is not {}",
            last_line(true).trim_end()
        ))),
        Expecting::Nothing => archive.finish(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &[u8] = include_bytes!("../../tests/zk/export-v1.jsonl");

    #[tokio::test]
    async fn an_export_that_is_cut_at_any_byte_is_refused() {
        let whole = VERSION_1.trim_ascii_end();
        assert!(read(whole, 0).await.is_ok());
        for length in 0..whole.len() {
            assert!(read(&whole[..length], 0).await.is_err(), "cut at {length}");
        }
    }
}
