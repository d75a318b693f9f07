//! Commands from standard input, each run as soon as its line has come.

use std::io;

use futures::FutureExt;
use tokio::sync::mpsc;

use crate::commands::Runner;
use crate::failure::{Failure, Outcome, SIGINT, SIGPIPE};
use crate::grammar::Command;
use crate::input::{Lines, MAX_LINE};
use crate::line::Line;

/// Sends each line, until the input ends or cannot be read any further.
fn read_lines(sender: &mpsc::Sender<Outcome<String>>) {
    let mut lines = Lines::new(io::stdin(), MAX_LINE);
    while let Some(line) = lines.next().transpose() {
        let is_last = line.is_err();
        if sender.blocking_send(line.and_then(|line| text(&line))).is_err() || is_last {
            return;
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
    std::thread::Builder::new().spawn(move || read_lines(&sender))?;
    let interrupted = [SIGINT, SIGPIPE].map(|signal| Failure::by_signal(signal).status);
    let mut number = 0;
    let mut outcome = Ok(());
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
