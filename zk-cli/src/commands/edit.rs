//! The `edit` command: a node's data in the user's editor.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use serde_json::json;
use tokio::process::Command;
use zk_client::{ErrorCode, NodeData, Stat};

use super::Runner;
use super::node::{TO_MEAN_EMPTY, read_data};
use crate::failure::{Failure, Outcome};
use crate::input::Mode;

fn chosen_editor() -> Outcome<String> {
    let mut values = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| std::env::var(name).ok());
    let editor = values.find(|value| !value.trim().is_empty());
    editor.ok_or_else(|| Failure::misuse("edit needs an editor; set VISUAL or EDITOR, as in EDITOR=vi"))
}

/// The system's shell runs the editor, so the variable can hold arguments and quotes.
fn editor_command(editor: &str, file: &Path) -> Command {
    let mut command;
    if cfg!(unix) {
        command = Command::new("sh");
        command.arg("-c").arg(format!("{} \"$@\"", editor.trim())).arg("sh");
    } else {
        command = Command::new("cmd");
        command.arg("/C").args(editor.split_whitespace());
    }
    command.arg(file);
    command
}

/// The node's extension, such as `.json`, from which editors choose their syntax.
fn extension(path: &str) -> String {
    match path.rsplit_once('.') {
        Some((_, ending)) if ending.len() <= 16 && ending.chars().all(|c| c.is_ascii_alphanumeric()) => {
            format!(".{ending}")
        }
        _ => String::new(),
    }
}

/// Most editors end a file with a line end, which would change a value such as `primary`.
fn without_added_line_end<'a>(edited: &'a [u8], original: &[u8]) -> &'a [u8] {
    if original.ends_with(b"\n") {
        return edited;
    }
    edited.strip_suffix(b"\r\n").or(edited.strip_suffix(b"\n")).unwrap_or(edited)
}

impl Runner {
    pub(super) async fn edit(&mut self, path: &str) -> Outcome {
        let editor = chosen_editor()?;
        let original = self.client.get_data().for_path(path).await?;
        // Only its owner can read the file. It is removed by name, so that no crash or signal loses an edit.
        let mut draft = tempfile::Builder::new().prefix("zk-edit-").suffix(&extension(path)).tempfile()?;
        draft.write_all(&original.data)?;
        let (_, file) = draft.keep().map_err(|failed| failed.error)?;

        let written = match self.run_editor(&editor, &file).await {
            Ok(()) => self.write_back(path, &original, &file).await,
            Err(failure) => Err(failure),
        };
        if written.is_err() && fs::read(&file).is_ok_and(|edited| edited != original.data) {
            return written
                .map(drop)
                .map_err(|failure| failure.with_advice(format!("your edit is kept in {}", file.display())));
        }
        // The editor may have removed it.
        let _ = fs::remove_file(&file);
        let written = written?;
        let stat = self.output.wants_json.then(|| written.unwrap_or(original.stat));
        Ok(self.output.summary(|| json!({ "path": path, "changed": written.is_some() }), stat.as_ref())?)
    }

    async fn run_editor(&mut self, editor: &str, file: &Path) -> Outcome {
        let mut command = editor_command(editor, file);
        if self.mode == Mode::Script {
            // Standard input is the rest of the script.
            command.stdin(File::open("/dev/tty").map_or_else(|_| Stdio::null(), Stdio::from));
        }
        let mut signals = self.signals.listen()?;
        let mut child = command.spawn()?;
        // Ctrl-C reaches the editor too, which decides what it means.
        let status = loop {
            tokio::select! {
                status = child.wait() => break status?,
                _ = signals.next() => if self.signals.check_termination().is_err() {
                    return Err(Failure::failed("zk was told to end, so nothing was written"));
                },
            }
        };
        if !status.success() {
            return Err(Failure::failed(format!(
                "the editor {editor:?} failed ({status}), so nothing was written"
            )));
        }
        Ok(())
    }

    /// Returns the node's new metadata, or `None` if the edit changed nothing.
    async fn write_back(&self, path: &str, original: &NodeData, file: &Path) -> Outcome<Option<Stat>> {
        let limit = self.client.max_request_size().max(original.data.len());
        let saved = read_data("the edited file", File::open(file), limit)?;
        let edited = without_added_line_end(&saved, &original.data);
        if edited == original.data {
            return Ok(None);
        }
        if edited.is_empty() {
            return Err(Failure::failed(format!(
                "the edited file is empty, so nothing was written; {TO_MEAN_EMPTY} of set"
            )));
        }
        let conflict = || Failure::failed(format!("{path:?} has changed meanwhile, so nothing was written"));
        // A node that was deleted and created again can have the same version.
        self.client.sync().for_path(path).await?;
        let current = self.client.check_exists().for_path(path).await?;
        if current.is_none_or(|stat| stat.mzxid != original.stat.mzxid) {
            return Err(conflict());
        }
        match self.client.set_data().with_version(original.stat.version).for_path(path, edited).await {
            Err(error) if error.code() == Some(ErrorCode::BadVersion) => Err(conflict()),
            written => Ok(Some(written?)),
        }
    }
}
