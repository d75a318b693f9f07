//! One line of a script or the shell.

use std::ops::Range;

use clap::Parser;

use crate::failure::{Failure, Outcome};
use crate::grammar::{self, Command};
use crate::input::is_blank;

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

/// One word of a line, and where it was typed, with any quotes.
pub(crate) struct Word {
    pub(crate) text: String,
    pub(crate) span: Range<usize>,
}

/// Splits the text after an opening quote into the word and what follows its closing quote. A doubled quote
/// stands for one.
fn split_quoted(mut rest: &str, quote: char) -> Outcome<(String, &str)> {
    let mut word = String::new();
    loop {
        let Some((piece, after)) = rest.split_once(quote) else {
            return Err(Failure::misuse(format!("the closing {quote} is missing on this line")));
        };
        word.push_str(piece);
        match after.strip_prefix(quote) {
            Some(more) => {
                word.push(quote);
                rest = more;
            }
            None if after.starts_with(|next| !is_blank(next)) => {
                return Err(Failure::misuse(format!(
                    "text follows a closing {quote}; {}, and inside them that kind of quote is written twice",
                    grammar::QUOTE_THE_DATA
                )));
            }
            None => return Ok((word, after)),
        }
    }
}

/// Splits as zkCli.sh does: quotes count only around a whole word, and a backslash is plain. So JSON without
/// spaces needs no quoting.
pub(crate) fn split(line: &str) -> Outcome<Vec<Word>> {
    let line = line.trim_end_matches(is_blank);
    let mut words = Vec::new();
    let mut rest = line.trim_start_matches(is_blank);
    while let Some(first) = rest.chars().next() {
        let (text, after) = match first {
            '#' if words.is_empty() || rest[1..].starts_with(is_blank) => break,
            '"' | '\'' => split_quoted(&rest[1..], first)?,
            '“' | '”' | '„' | '‘' | '’' => {
                return Err(Failure::misuse(format!("{first} is a typographic quote; write \" or '")));
            }
            _ => {
                let (word, after) = rest.split_at(rest.find(is_blank).unwrap_or(rest.len()));
                (word.to_owned(), after)
            }
        };
        words.push(Word { text, span: line.len() - rest.len()..line.len() - after.len() });
        rest = after.trim_start_matches(is_blank);
    }
    Ok(words)
}

pub(crate) fn words(line: &str) -> Outcome<Vec<String>> {
    Ok(split(line)?.into_iter().map(|word| word.text).collect())
}

/// The word as it has to be typed.
pub(crate) fn quote(word: &str) -> String {
    if !(word.is_empty() || word.contains(is_blank) || word.starts_with(['"', '\''])) {
        word.to_owned()
    } else if word.contains('"') {
        format!("'{}'", word.replace('\'', "''"))
    } else {
        format!("\"{word}\"")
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
    fn any_word_can_be_quoted() {
        for word in ["", "plain", "a b", r#"it's "so""#, "'", "\"", r#"'a' "b""#] {
            assert_eq!(words(&format!("set {}", quote(word))).unwrap(), ["set", word]);
        }
    }

    #[test]
    fn unclear_quoting_is_refused() {
        for line in ["set /a 'open", r#"set /a "say \"hi\"""#, "set /a “curly”"] {
            assert!(words(line).is_err(), "{line}");
        }
    }
}
