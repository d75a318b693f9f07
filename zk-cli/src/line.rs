//! One line of a script or the shell.

use clap::Parser;

use crate::failure::{Failure, Outcome};
use crate::grammar::{self, Command};

#[derive(Parser)]
#[command(name = "zk", about = None, long_about = None, no_binary_name = true, arg_required_else_help = false)]
#[command(help_template = "{subcommands}\n\nTry: help COMMAND")]
pub(crate) struct Line {
    /// Print the result as one line of JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    #[command(subcommand)]
    pub(crate) command: Command,
}

impl Line {
    /// `None` for a line with nothing to run: an empty one, a comment, or a request for help, which is printed.
    pub(crate) fn parse(text: &str) -> Outcome<Option<Self>> {
        let words = words(text)?;
        match (!words.is_empty()).then(|| grammar::parse(&words)).transpose() {
            Err(failure) if failure.status == 0 => Ok(None),
            parsed => parsed,
        }
    }
}

/// Files that were joined can have a byte-order mark on any line, and old editors end one with Ctrl-Z.
fn is_blank(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{feff}' | '\u{1a}')
}

/// Splits as zkCli.sh does: quotes count only around a whole word, and a backslash is plain. So JSON without
/// spaces needs no quoting.
pub(crate) fn words(line: &str) -> Outcome<Vec<&str>> {
    let mut words = Vec::new();
    let mut rest = line.trim_matches(is_blank);
    while let Some(first) = rest.chars().next() {
        let (word, after) = match first {
            '#' if words.is_empty() || rest[1..].starts_with(is_blank) => break,
            '"' | '\'' => {
                let quoted = rest[1..].split_once(first);
                quoted
                    .ok_or_else(|| Failure::misuse(format!("the closing {first} is missing on this line")))?
            }
            '“' | '”' | '„' | '‘' | '’' => {
                return Err(Failure::misuse(format!("{first} is a typographic quote; write \" or '")));
            }
            _ => rest.split_at(rest.find(is_blank).unwrap_or(rest.len())),
        };
        if after.starts_with(|next| !is_blank(next)) {
            let advice = "to have one kind of quote in a word, put the other kind around it";
            return Err(Failure::misuse(format!("text follows a closing {first}; {advice}")));
        }
        words.push(word);
        rest = after.trim_start_matches(is_blank);
    }
    Ok(words)
}

/// The word as it has to be typed.
pub(crate) fn quote(word: &str) -> String {
    match (word.contains(is_blank), word.contains('"')) {
        (false, _) => word.to_owned(),
        (true, false) => format!("\"{word}\""),
        (true, true) => format!("'{word}'"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_split_as_zkcli_splits_them() {
        for (line, expected) in [
            (r#"set /a {"k":"it's"}"#, &["set", "/a", r#"{"k":"it's"}"#][..]),
            (r#" set	'/a b' "" "#, &["set", "/a b", ""]),
            (r"set /a C:\new\$HOME", &["set", "/a", r"C:\new\$HOME"]),
            ("set /a #fff # white", &["set", "/a", "#fff"]),
            ("set /a #", &["set", "/a", "#"]),
            ("#it's a comment", &[]),
        ] {
            assert_eq!(words(line).unwrap(), expected);
        }
    }

    #[test]
    fn unclear_quoting_is_refused() {
        for line in ["set /a 'open", r#"set /a "say \"hi\"""#, "set /a “curly”"] {
            assert!(words(line).is_err(), "{line}");
        }
    }
}
