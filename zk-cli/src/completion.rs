//! Completing commands, flags and paths in the shell.

use std::time::Duration;

use clap::CommandFactory;
use rustyline::completion::{Completer, Pair};
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::Validator;
use rustyline::{Context, Helper};
use tokio::runtime::Handle;
use zk_client::{Client, path};

use crate::line::{self, Line};
use crate::output::escape;

/// How long Tab waits for the server.
const LISTING_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Completion {
    runtime: Handle,
    client: Client,
}

/// Where the word at the end of `typed` starts, and its text so far, whether or not its quote is closed yet.
fn last_word(typed: &str) -> Option<(usize, String)> {
    if typed.trim().is_empty() {
        return Some((typed.len(), String::new()));
    }
    ["", "\"", "'"].into_iter().find_map(|closing| {
        let closed = [typed, closing].concat();
        let word = line::split(&closed).ok()?.pop()?;
        (word.span.end == closed.len()).then_some((word.span.start, word.text))
    })
}

impl Completion {
    pub(crate) fn new(runtime: Handle, client: &Client) -> Self {
        Self { runtime, client: client.fail_fast().with_timeout(LISTING_TIMEOUT) }
    }

    fn paths(&self, start: &str) -> Vec<Pair> {
        let (parent, prefix) = path::split(start);
        let mut names =
            self.runtime.block_on(self.client.get_children().for_path(parent)).unwrap_or_default();
        names.retain(|name| name.starts_with(prefix) && escape(name.as_bytes(), &[]) == *name);
        names.sort_unstable();
        let pair =
            |name: String| Pair { replacement: line::quote(&path::child(parent, &name)), display: name };
        names.into_iter().map(pair).collect()
    }
}

fn commands(prefix: &str) -> Vec<Pair> {
    let grammar = Line::command();
    let visible = grammar.get_subcommands().filter(|command| !command.is_hide_set());
    let names =
        visible.map(|command| command.get_name()).chain(["help"]).filter(|name| name.starts_with(prefix));
    names.map(|name| Pair { display: name.to_owned(), replacement: format!("{name} ") }).collect()
}

/// The long flags of the command that `typed` starts with.
fn flags(typed: &str, prefix: &str) -> Vec<Pair> {
    let mut grammar = Line::command();
    // Building gives each command the global flags.
    grammar.build();
    let Some(command) = typed.split_whitespace().find_map(|word| grammar.find_subcommand(word)) else {
        return Vec::new();
    };
    let names = command.get_arguments().filter_map(|argument| Some(format!("--{}", argument.get_long()?)));
    let matching = names.filter(|name| name.starts_with(prefix));
    matching.map(|name| Pair { replacement: format!("{name} "), display: name }).collect()
}

impl Completer for Completion {
    type Candidate = Pair;

    fn complete(&self, text: &str, cursor: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<Pair>)> {
        Ok(match text.get(..cursor).and_then(last_word) {
            Some((start, word)) if text[..start].trim().is_empty() => (start, commands(&word)),
            Some((start, word)) if word.starts_with('-') => (start, flags(text, &word)),
            Some((start, word)) if word.starts_with('/') => {
                let mut paths = self.paths(&word);
                // The editor inserts what all candidates start with, which must not be a lone quote.
                if paths.iter().any(|pair| pair.replacement.starts_with('/')) && paths.len() > 1 {
                    for pair in &mut paths {
                        pair.replacement = pair.replacement.trim_start_matches(['"', '\'']).to_owned();
                    }
                }
                (start, paths)
            }
            _ => (cursor, Vec::new()),
        })
    }
}

impl Hinter for Completion {
    type Hint = String;
}

impl Highlighter for Completion {}

impl Validator for Completion {}

impl Helper for Completion {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_word_being_typed_is_found_inside_quotes_too() {
        for (typed, expected) in [
            ("ge", (0, "ge")),
            ("get /é", (4, "/é")),
            ("get '/a b/", (4, "/a b/")),
            ("get \"/a b\"", (4, "/a b")),
        ] {
            assert_eq!(last_word(typed), Some((expected.0, expected.1.to_owned())));
        }
        assert_eq!(last_word("get /a "), None);
    }
}
