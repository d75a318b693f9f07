//! Commands from standard input, each run as soon as its line has come.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;

use crate::commands::Runner;
use crate::failure::{Failure, Outcome, SIGINT, SIGPIPE};
use crate::grammar::Command;
use crate::line::Line;

/// Well above the largest node.
const MAX_LINE: usize = 16 << 20;

/// Sends each line, until the input ends or cannot be read any further.
fn read_lines(lines: &mpsc::Sender<Outcome<String>>) -> Outcome {
    let mut input = BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).build(io::stdin()));
    loop {
        let mut bytes = Vec::new();
        match input.by_ref().take(MAX_LINE as u64 + 1).read_until(b'\n', &mut bytes)? {
            0 => return Ok(()),
            size if size > MAX_LINE => return Err(Failure::misuse("it is longer than the limit of 16 MiB")),
            _ => {}
        }
        for line in bytes.trim_ascii_end().split(|byte| *byte == b'\r') {
            if lines.blocking_send(text(line)).is_err() {
                return Ok(());
            }
        }
    }
}

/// A comment may be in any encoding. Data in the wrong one would be stored as other text than was meant.
fn text(line: &[u8]) -> Outcome<String> {
    match str::from_utf8(line) {
        _ if line.trim_ascii_start().starts_with(b"#") => Ok(String::new()),
        Ok(text) if text.contains('\x1b') => Err(Failure::misuse(
            "it has a terminal's escape codes; remove them, or give such data with --file",
        )),
        Ok(text) if !text.contains('\0') => Ok(text.to_owned()),
        _ => Err(Failure::misuse("it is not UTF-8 text; save the script as UTF-8")),
    }
}

/// Returns whether the script goes on.
async fn run_line(runner: &mut Runner, text: Outcome<String>) -> Outcome<bool> {
    match Line::parse(&text?)? {
        Some(Line { command: Command::Quit, .. }) => return Ok(false),
        Some(Line { command, json }) => runner.run(command, json).await?,
        None => {}
    }
    while let Some(event) = tokio::task::unconstrained(runner.watches.next()).now_or_never().flatten() {
        runner.output.event(&event)?;
    }
    Ok(true)
}

pub(crate) async fn run(runner: &mut Runner, keep_going: bool) -> Outcome {
    let (sender, mut lines) = mpsc::channel(1);
    std::thread::Builder::new()
        .spawn(move || read_lines(&sender).map_err(|failure| drop(sender.blocking_send(Err(failure)))))?;
    let interrupted = [SIGINT, SIGPIPE].map(|signal| Failure::by_signal(signal).status);
    let (mut number, mut outcome) = (0, Ok(()));
    loop {
        runner.signals.check_termination()?;
        let text = tokio::select! {
            biased;
            Some(event) = runner.watches.next() => {
                runner.output.event(&event)?;
                continue;
            }
            text = lines.recv() => text,
        };
        let Some(text) = text else { return outcome };
        number += 1;
        match run_line(runner, text).await.map_err(|failure| failure.at_line(number)) {
            Ok(true) => {}
            Ok(false) => return outcome,
            Err(failure) if keep_going && !interrupted.contains(&failure.status) => {
                outcome = Err(Failure::silent(failure.report()));
            }
            Err(failure) => return Err(failure),
        }
    }
}
