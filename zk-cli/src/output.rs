//! Results as text or JSON, made safe for a terminal.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use zk_client::{Stat, WatchEvent};

/// The end of the year 9999, beyond which a time has no RFC 3339 form.
const LAST_MILLISECOND: i64 = 253_402_300_799_999;

/// Whether a terminal would act on the character, or reorder the text around it.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out control characters other than those in `keep`, and bytes that are not UTF-8.
pub(crate) fn escape(bytes: &[u8], keep: &[char]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match u8::try_from(character) {
                _ if !is_unsafe(character) || keep.contains(&character) => text.push(character),
                Ok(byte) if byte.is_ascii() => text.extend(byte.escape_ascii().map(char::from)),
                _ => text.extend(character.escape_unicode()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// Escapes what JSON leaves as it is, and a terminal would act on or an editor would drop. Such characters can
/// only be inside the strings of compact JSON.
pub(crate) fn escape_json(json: String) -> String {
    let needs_escape =
        |character| is_unsafe(character) || matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}');
    if !json.contains(needs_escape) {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if needs_escape(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn json_line(value: &Value) -> String {
    escape_json(value.to_string()) + "\n"
}

/// A number with its noun, as in `1 node` and `2 nodes`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A time of the server's, which counts milliseconds from 1970.
pub(crate) fn server_time(millis: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(millis.clamp(0, LAST_MILLISECOND).unsigned_abs())
}

pub(crate) fn rfc3339(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.clamp(UNIX_EPOCH, server_time(LAST_MILLISECOND))).to_string()
}

/// Ids are text in JSON too, since most readers round numbers of 64 bits.
pub(crate) fn hex(id: i64) -> String {
    format!("{id:#x}")
}

fn stat_fields(stat: &Stat) -> [(&'static str, Value); 11] {
    let time = |millis| rfc3339(server_time(millis));
    [
        ("cZxid", hex(stat.czxid).into()),
        ("ctime", time(stat.ctime).into()),
        ("mZxid", hex(stat.mzxid).into()),
        ("mtime", time(stat.mtime).into()),
        ("pZxid", hex(stat.pzxid).into()),
        ("cversion", stat.cversion.into()),
        ("dataVersion", stat.version.into()),
        ("aclVersion", stat.aversion.into()),
        ("ephemeralOwner", hex(stat.ephemeral_owner).into()),
        ("dataLength", stat.data_length.into()),
        ("numChildren", stat.num_children.into()),
    ]
}

pub(crate) fn stat_json(stat: &Stat) -> Value {
    stat_fields(stat).into_iter().collect()
}

pub(crate) fn node_json(path: &str, data: &[u8], stat: &Stat) -> Value {
    let (key, data) = match str::from_utf8(data) {
        Ok(text) => ("data", text.to_owned()),
        Err(_) => ("dataBase64", STANDARD.encode(data)),
    };
    json!({ "path": path, key: data, "stat": stat_json(stat) })
}

/// The line for an event of `-w` or `addWatch`, with zkCli.sh's names.
pub(crate) fn event_line(event: &WatchEvent, as_json: bool) -> String {
    let kind = match event {
        WatchEvent::Created(_) => "NodeCreated",
        WatchEvent::Deleted(_) => "NodeDeleted",
        WatchEvent::DataChanged(_) => "NodeDataChanged",
        WatchEvent::ChildrenChanged(_) => "NodeChildrenChanged",
        WatchEvent::Disconnected => "Disconnected",
        WatchEvent::Gap => "Gap",
        _ => "SessionLost",
    };
    match event.path() {
        path if as_json => json_line(&json!({ "event": kind, "path": path })),
        Some(path) => format!("WatchedEvent type:{kind} path:{}\n", escape(path.as_bytes(), &[])),
        None => format!("WatchedEvent type:{kind}\n"),
    }
}

pub(crate) struct Output {
    stream: BufWriter<Stdout>,
    pub(crate) is_terminal: bool,
    pub(crate) wants_json: bool,
}

impl Output {
    pub(crate) fn new(wants_json: bool) -> Self {
        Self { stream: BufWriter::new(io::stdout()), is_terminal: io::stdout().is_terminal(), wants_json }
    }

    /// Prints a result: `value` as JSON, or else these lines and then any metadata.
    pub(crate) fn result(
        &mut self,
        value: impl FnOnce() -> Value,
        lines: impl IntoIterator<Item = impl AsRef<[u8]>>,
        stat: Option<&Stat>,
    ) -> io::Result<()> {
        if self.wants_json {
            let mut value = value();
            if let Some(stat) = stat {
                value["stat"] = stat_json(stat);
            }
            return self.stream.write_all(json_line(&value).as_bytes());
        }
        for line in lines {
            writeln!(self.stream, "{}", escape(line.as_ref(), &[]))?;
        }
        for (name, value) in stat.into_iter().flat_map(stat_fields) {
            match value {
                Value::String(text) => writeln!(self.stream, "{name} = {text}")?,
                number => writeln!(self.stream, "{name} = {number}")?,
            }
        }
        Ok(())
    }

    /// Prints a result that has no text of its own.
    pub(crate) fn summary(&mut self, value: impl FnOnce() -> Value, stat: Option<&Stat>) -> io::Result<()> {
        self.result(value, None::<&str>, stat)
    }

    /// A pipe gets the very bytes, and a line end only if something may follow them.
    pub(crate) fn data(&mut self, data: &[u8], more_follows: bool) -> io::Result<()> {
        if self.is_terminal {
            self.stream.write_all(escape(data, &['\n', '\t']).as_bytes())?;
        } else {
            self.stream.write_all(data)?;
        }
        if (self.is_terminal || more_follows) && !data.ends_with(b"\n") {
            self.stream.write_all(b"\n")?;
        }
        Ok(())
    }

    pub(crate) fn event(&mut self, event: &WatchEvent) -> io::Result<()> {
        self.stream.write_all(event_line(event, self.wants_json).as_bytes())?;
        self.flush()
    }

    /// The stream itself, for text that is already safe for a terminal.
    pub(crate) fn stream(&mut self) -> &mut impl Write {
        &mut self.stream
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
