//! Where commands come from, and the reading of text files as people save them.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use crate::failure::{Failure, Outcome};

/// The usual limit of a line, which is well above the largest node.
pub(crate) const MAX_LINE: usize = 16 << 20;

/// Where commands come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The program's arguments. Only then is standard input free to carry data.
    Single,
    Script,
    Shell,
}

/// Files that were joined can have a byte-order mark on any line, and old editors end one with Ctrl-Z.
pub(crate) fn is_blank(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{feff}' | '\u{1a}')
}

/// The lines of a file in UTF-8, or in UTF-16 with a byte-order mark, with any line ends.
pub(crate) struct Lines<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    limit: usize,
    /// Lines that end in a bare carriage return arrive together.
    waiting: VecDeque<Vec<u8>>,
}

impl<R: Read> Lines<R> {
    pub(crate) fn new(source: R, limit: usize) -> Self {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(source);
        Self { input: BufReader::with_capacity(64 << 10, decoded), limit, waiting: VecDeque::new() }
    }

    /// The next line, without its end. Bytes that are not UTF-8 are passed on, for the caller to judge.
    pub(crate) fn next(&mut self) -> Outcome<Option<Vec<u8>>> {
        if self.waiting.is_empty() {
            let mut bytes = Vec::new();
            let size = self.input.by_ref().take(self.limit as u64 + 1).read_until(b'\n', &mut bytes)?;
            if size == 0 {
                return Ok(None);
            }
            if size > self.limit {
                return Err(Failure::misuse(format!(
                    "it is longer than the limit of {} MiB",
                    self.limit >> 20
                )));
            }
            self.waiting.extend(bytes.trim_ascii_end().split(|byte| *byte == b'\r').map(<[u8]>::to_vec));
        }
        Ok(self.waiting.pop_front())
    }
}
