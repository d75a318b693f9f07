//! How a command fails: one line and an exit status.

use std::fmt::Display;
use std::io::{self, Write};

use zk_client::ErrorKind;

use crate::output::escape;

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

pub(crate) const FAILED: u8 = 1;
pub(crate) const MISUSED: u8 = 2;

pub(crate) const RAISE_REQUEST_LIMIT: &str =
    "if the servers' jute.maxbuffer is higher, raise --max-request-size";

pub(crate) const SIGINT: i32 = 2;
pub(crate) const SIGPIPE: i32 = 13;

/// Who knows of a Ctrl-C. A shell's script goes on unless it gets the signal, and its command dies of it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Interrupt {
    Delivered,
    /// A lock's program had the terminal, so whoever ran `zk` was not told.
    #[cfg(unix)]
    Diverted,
}

pub(crate) fn warn(message: &str) {
    let _ = writeln!(io::stderr(), "zk: {}", escape(message.as_bytes(), &[]));
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) status: u8,
    pub(crate) interrupt: Option<Interrupt>,
    message: Option<String>,
}

impl Failure {
    pub(crate) fn new(status: u8, message: impl Display) -> Self {
        Self { message: Some(message.to_string()), ..Self::silent(status) }
    }

    pub(crate) fn failed(message: impl Display) -> Self {
        Self::new(FAILED, message)
    }

    pub(crate) fn misuse(message: impl Display) -> Self {
        Self::new(MISUSED, message)
    }

    pub(crate) fn silent(status: u8) -> Self {
        Self { status, interrupt: None, message: None }
    }

    /// The status that a shell gives a process which this signal ended.
    pub(crate) fn by_signal(signal: i32) -> Self {
        let interrupt = (signal == SIGINT).then_some(Interrupt::Delivered);
        Self { interrupt, ..Self::silent(128 | signal as u8) }
    }

    #[cfg(unix)]
    pub(crate) fn diverted(self) -> Self {
        Self { interrupt: self.interrupt.and(Some(Interrupt::Diverted)), ..self }
    }

    /// Says in front of the message where the failure happened.
    pub(crate) fn at(self, place: impl Display) -> Self {
        Self { message: self.message.map(|message| format!("{place}: {message}")), ..self }
    }

    pub(crate) fn at_line(self, number: usize) -> Self {
        self.at(format_args!("line {number}"))
    }

    /// Says after the message what to do about it, or what became of the work.
    pub(crate) fn with_advice(self, advice: impl Display) -> Self {
        Self { message: self.message.map(|message| format!("{message}; {advice}")), ..self }
    }

    /// Replaces the status, unless a signal is the cause.
    pub(crate) fn with_status(self, status: u8) -> Self {
        if self.status > 128 { self } else { Self { status, ..self } }
    }

    /// Prints the message, if there is one, and returns the status.
    pub(crate) fn report(self) -> u8 {
        if let Some(message) = &self.message {
            warn(message);
        }
        self.status
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::by_signal(SIGPIPE),
            _ => Self::failed(error),
        }
    }
}

impl From<zk_client::Error> for Failure {
    fn from(error: zk_client::Error) -> Self {
        let failure = Self::failed(&error);
        match error.kind() {
            ErrorKind::RequestTooLarge { .. } => failure.with_advice(RAISE_REQUEST_LIMIT),
            ErrorKind::ReplyTooLarge { .. } => failure.with_advice("raise --max-reply-size"),
            ErrorKind::Closed => failure.with_advice("connect starts a new session"),
            _ => failure,
        }
    }
}

impl From<zk_recipes::Error> for Failure {
    fn from(error: zk_recipes::Error) -> Self {
        match error.client_error() {
            Some(cause) => cause.clone().into(),
            None => Self::failed(error),
        }
    }
}

impl From<rustyline::error::ReadlineError> for Failure {
    fn from(error: rustyline::error::ReadlineError) -> Self {
        Self::failed(error)
    }
}

/// Prints help, which is a success, or keeps the first paragraph of the complaint.
impl From<clap::Error> for Failure {
    fn from(error: clap::Error) -> Self {
        if !error.use_stderr() {
            return error.print().map_or_else(Self::from, |()| Self::silent(0));
        }
        let text = error.to_string();
        let paragraph = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        let tips = text.lines().filter_map(|line| line.trim().strip_prefix("tip: "));
        let complaint = paragraph.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        Self::misuse(tips.fold(complaint, |message, tip| format!("{message}; {tip}")))
    }
}
