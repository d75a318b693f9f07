//! The error of the built-in formats, which says where a value is wrong and does not quote it.

/// Why a built-in format refused a value.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct FormatError {
    /// The whole text, with the line if it is known.
    pub(super) message: String,
    /// The line, from 1. It is kept apart because it is the only part that is safe to log.
    pub(crate) line: Option<usize>,
}

impl FormatError {
    /// Makes an error whose text is `problem`, followed by the line.
    pub(super) fn new(problem: &str, line: Option<usize>) -> Self {
        match line {
            Some(number) => Self { message: format!("{problem} at line {number}"), line },
            None => Self { message: problem.to_owned(), line },
        }
    }

    /// Adds advice on how to mend the value.
    pub(super) fn with_hint(mut self, hint: &str) -> Self {
        self.message = format!("{}; {hint}", self.message);
        self
    }
}

/// Returns the number, from 1, of the line in which `text` ends.
pub(super) fn last_line(text: &str) -> usize {
    text.matches('\n').count() + 1
}

/// Removes the value that serde quotes in its message about a wrong type, since it may be a secret.
#[cfg(any(feature = "json", feature = "toml"))]
pub(super) fn without_value(message: &str) -> String {
    let quotes = ["invalid type: ", "invalid value: ", "unknown variant "];
    match message.rsplit_once(", expected ") {
        Some((found, expected)) if quotes.iter().any(|start| found.starts_with(start)) => {
            let kind = found.split(['"', '`']).next().unwrap_or_default();
            format!("{}, expected {expected}", kind.trim_end())
        }
        _ => message.to_owned(),
    }
}
