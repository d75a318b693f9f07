//! The `zk` command: one ZooKeeper command, a script of them, or a shell.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod about;
mod acl;
mod backup;
mod commands;
mod completion;
mod connection;
mod failure;
mod grammar;
mod input;
mod line;
#[cfg(unix)]
mod lock;
#[cfg(not(unix))]
mod non_unix;
mod options;
mod output;
#[cfg(unix)]
mod pipe;
mod progress;
mod script;
mod shell;
#[cfg(unix)]
mod signals;
mod status;
mod walk;
mod watches;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use commands::Runner;
use failure::Outcome;
use grammar::Command;
use input::Mode;
#[cfg(not(unix))]
use non_unix::{lock, pipe, signals};
use options::Options;
use output::Output;
use tokio::runtime::Runtime;

fn main() -> ExitCode {
    let Err(failure) = Options::from_arguments().and_then(run) else { return ExitCode::SUCCESS };
    if let Some(interrupt) = failure.interrupt {
        signals::end_by(interrupt);
    }
    failure.report().into()
}

fn run(options: Options) -> Outcome {
    #[cfg(unix)]
    if let Some(Command::LockWatchdog) = options.command {
        return lock::watchdog::serve();
    }
    // Commands run on this thread and may block on their output; the worker runs their tasks meanwhile.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let outcome = run_on(&runtime, options);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Opens a session only where one is needed: `status` matters most when none can be had.
fn run_on(runtime: &Runtime, options: Options) -> Outcome {
    let mut output = Output::new(options.json);
    let outcome = match &options.command {
        Some(Command::Version) => about::version(&mut output),
        Some(Command::Completions { shell }) => about::completions(*shell, &mut output),
        Some(Command::Status) => runtime.block_on(status::run(&options.connection, &mut output)),
        Some(Command::Diff(diff)) => {
            let sessions = backup::Sessions::new(&options.connection, None);
            runtime.block_on(backup::diff(sessions, diff, Mode::Single, &mut output))
        }
        Some(Command::Cp { options: write, from, to }) => {
            let sessions = backup::Sessions::new(&options.connection, None);
            runtime.block_on(backup::copy(sessions, from, to, *write, Mode::Single, &mut output))
        }
        _ => return run_in_session(runtime, options, output),
    };
    let flushed = output.flush();
    outcome.and(flushed.map_err(Into::into))
}

fn run_in_session(runtime: &Runtime, options: Options, output: Output) -> Outcome {
    let mode = match options.command {
        Some(_) => Mode::Single,
        None if io::stdin().is_terminal() => Mode::Shell,
        None => Mode::Script,
    };
    let mut runner = runtime.block_on(Runner::connect(options.connection, mode, output))?;
    let outcome = match options.command {
        Some(command) => runtime.block_on(runner.run_single(command)),
        None if mode == Mode::Shell => shell::run(runtime.handle(), &mut runner),
        None => runtime.block_on(script::run(&mut runner, options.keep_going)),
    };
    runtime.block_on(runner.client.close());
    outcome
}
