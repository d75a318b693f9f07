//! The `zk` command: one ZooKeeper command, a script of them, or a shell.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod acl;
mod commands;
mod completion;
mod failure;
mod grammar;
mod line;
#[cfg(unix)]
mod lock;
#[cfg(not(unix))]
mod non_unix;
mod options;
mod output;
mod script;
mod shell;
#[cfg(unix)]
mod signals;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use commands::{Mode, Runner};
use failure::Outcome;
#[cfg(not(unix))]
use non_unix::{lock, signals};
use options::Options;

fn main() -> ExitCode {
    let Err(failure) = Options::from_arguments().and_then(run) else { return ExitCode::SUCCESS };
    if let Some(interrupt) = failure.interrupt {
        signals::end_by(interrupt);
    }
    failure.report().into()
}

fn run(mut options: Options) -> Outcome {
    let command = options.command.take();
    let mode = match command {
        #[cfg(unix)]
        Some(grammar::Command::LockWatchdog) => return lock::watchdog::serve(),
        Some(_) => Mode::Single,
        None if io::stdin().is_terminal() => Mode::Shell,
        None => Mode::Script,
    };
    // Commands run on this thread and may block on their output; the worker keeps the session alive meanwhile.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let outcome = runtime.block_on(options.connect()).and_then(|client| {
        let mut runner = Runner::new(client.clone(), mode, options.json);
        let outcome = match command {
            Some(command) => runtime.block_on(runner.run_single(command)),
            None if mode == Mode::Shell => shell::run(runtime.handle(), &mut runner),
            None => runtime.block_on(script::run(&mut runner, options.keep_going)),
        };
        runtime.block_on(client.close());
        outcome
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
