//! The program's own arguments.

use std::ffi::OsString;

use clap::Parser;

use crate::connection::Connection;
use crate::failure::Outcome;
use crate::grammar::{self, Command};

/// A ZooKeeper client. With no command, it runs a shell, or the script on standard input.
#[derive(Parser)]
#[command(name = "zk", version)]
pub(crate) struct Options {
    /// Print each result as one line of JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Go on after a script's line has failed
    #[arg(short, long)]
    pub(crate) keep_going: bool,
    #[command(flatten)]
    pub(crate) connection: Connection,
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
}

/// Rewrites zkCli.sh's long options, which have one dash.
fn with_two_dashes(mut arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut rewritten = Vec::new();
    while let Some(argument) = arguments.next() {
        match argument.to_str() {
            Some("-server") => rewritten.push("--server".into()),
            Some("-timeout") => {
                let millis = arguments.next().unwrap_or_default();
                rewritten.push(format!("--session-timeout={}ms", millis.display()).into());
            }
            Some("-waitforconnection") => {}
            Some("--") => rewritten.extend(std::iter::once(argument).chain(&mut arguments)),
            _ => rewritten.push(argument),
        }
    }
    rewritten
}

impl Options {
    pub(crate) fn from_arguments() -> Outcome<Self> {
        grammar::parse(&with_two_dashes(std::env::args_os()))
    }
}
