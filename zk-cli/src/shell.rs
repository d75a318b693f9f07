//! The interactive shell.

use std::path::PathBuf;

use futures::StreamExt;
use rustyline::error::ReadlineError;
use rustyline::history::{FileHistory, History};
use rustyline::{CompletionType, Config, Editor, ExternalPrinter};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::commands::Runner;
use crate::completion::Completion;
use crate::failure::{Outcome, warn};
use crate::grammar::{Command, Create, Find, Lock, Set, SetAcl};
use crate::line::{self, Line};
use crate::output::event_line;

const HISTORY_LINES: usize = 1000;

/// Further events wait in their watch, which has a limit of its own.
const MAX_UNPRINTED_EVENTS: usize = 256;

/// `ZK_HISTORY` names another file, or none if it is empty.
fn history_file() -> Option<PathBuf> {
    match std::env::var_os("ZK_HISTORY") {
        Some(named) => (!named.is_empty()).then(|| named.into()),
        None => std::env::home_dir().map(|home| home.join(".zk_history")),
    }
}

/// What the history file may hold of a valid line. Data, ACLs and a program's arguments can all be passwords.
fn without_secrets(text: &str, command: &Command) -> Option<String> {
    let words = line::words(text).ok()?;
    let kept = match command {
        Command::Addauth { .. } | Command::Quit | Command::Find(Find { data: Some(_), .. }) => return None,
        // Such a connect string is refused, because it holds credentials.
        Command::Connect { .. } | Command::Cp { .. } | Command::Diff(_) if text.contains('@') => return None,
        Command::Create(Create { path, .. })
        | Command::Set(Set { path, .. })
        | Command::SetAcl(SetAcl { path, .. })
        | Command::Lock(Lock { path, .. }) => {
            words.get(..=words.iter().position(|word| word == path && word.starts_with('/'))?)?
        }
        _ => &words,
    };
    Some(kept.iter().map(|word| line::quote(word)).collect::<Vec<_>>().join(" "))
}

struct Shell<'a> {
    runtime: &'a Handle,
    runner: &'a mut Runner,
    editor: Editor<Completion, FileHistory>,
    /// The editor's own history has whole lines, and is never saved.
    saved: Option<(FileHistory, PathBuf)>,
    events: Option<mpsc::Sender<String>>,
}

pub(crate) fn run(runtime: &Handle, runner: &mut Runner) -> Outcome {
    let config =
        Config::builder().completion_type(CompletionType::List).max_history_size(HISTORY_LINES)?.build();
    let saved = history_file().map(|file| (FileHistory::with_config(&config), file));
    let mut editor = Editor::with_config(config)?;
    if let Some((_, file)) = &saved {
        // There is none before the first use.
        let _ = editor.load_history(file);
    }
    let mut shell = Shell { runtime, runner, editor, saved, events: None };
    loop {
        shell.runner.signals.check_termination()?;
        // `connect` replaces the client.
        shell.editor.set_helper(Some(Completion::new(runtime.clone(), &shell.runner.client)));
        let prompt =
            if shell.runner.client.status().is_connected() { "zk> " } else { "zk (not connected)> " };
        let text = match shell.editor.readline(prompt) {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            text => text?,
        };
        // A paste can bring several lines. Those after a failure are not run.
        for text in text.lines() {
            shell.runner.signals.check_termination()?;
            match shell.run_line(text) {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(failure) => {
                    failure.report();
                    break;
                }
            }
        }
    }
}

impl Shell<'_> {
    /// Returns whether the shell goes on.
    fn run_line(&mut self, text: &str) -> Outcome<bool> {
        self.editor.add_history_entry(text)?;
        let Some(Line { command, json }) = Line::parse(text)? else { return Ok(true) };
        if matches!(command, Command::Quit) {
            return Ok(false);
        }
        if let Some(entry) = without_secrets(text, &command) {
            self.save(&entry);
        }
        let outcome = self.runtime.block_on(self.runner.run(command, json));
        self.report_watches(json || self.runner.output.wants_json)?;
        outcome.map(|()| true)
    }

    fn save(&mut self, entry: &str) {
        if let Some((history, file)) = &mut self.saved
            && let Err(cause) = history.add(entry).and_then(|_| history.append(file))
        {
            warn(&format!("history is not saved in {file:?}: {cause}"));
            self.saved = None;
        }
    }

    /// Has each new watch print its event above the prompt, whenever that comes.
    fn report_watches(&mut self, as_json: bool) -> Outcome {
        let mut watches = self.runner.watches.take_events();
        if watches.is_empty() {
            return Ok(());
        }
        let events = match &self.events {
            Some(events) => events.clone(),
            None => {
                let printer = self.start_printer()?;
                self.events.insert(printer).clone()
            }
        };
        self.runtime.spawn(async move {
            while let Some(event) = watches.next().await {
                let _ = events.send(event_line(&event, as_json)).await;
            }
        });
        Ok(())
    }

    /// Printing can block, so it has a thread of its own. A terminal that cannot edit lines gets plain ones.
    fn start_printer(&mut self) -> Outcome<mpsc::Sender<String>> {
        let (events, mut lines) = mpsc::channel::<String>(MAX_UNPRINTED_EVENTS);
        let mut printer = self.editor.create_external_printer().ok();
        std::thread::Builder::new().spawn(move || {
            while let Some(line) = lines.blocking_recv() {
                let is_printed = match &mut printer {
                    Some(printer) => printer.print(line).is_ok(),
                    None => std::io::Write::write_all(&mut std::io::stdout(), line.as_bytes()).is_ok(),
                };
                if !is_printed {
                    return;
                }
            }
        })?;
        Ok(events)
    }
}
