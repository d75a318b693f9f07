//! `export`, `import`, `cp` and `diff`.
//!
//! A subtree is read as a series of records (`capture`), which an export writes as text (`format`). The other
//! commands first collect all records (`archive`), so that they write nothing before the whole input is known to
//! be good. Then they either compare two archives (`compare`), or decide what to write (`plan`) and write it
//! (`restore`).

mod archive;
mod capture;
mod compare;
mod format;
mod importer;
mod plan;
mod record;
mod restore;
mod sessions;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use archive::Archive;
use capture::Capture;
use serde_json::json;
pub(crate) use sessions::Sessions;
use zk_client::{Client, ErrorCode};

use crate::failure::{Failure, Outcome, warn};
use crate::grammar::{Diff, Location, Source, WriteOptions};
use crate::input::Mode;
use crate::output::{Output, count};
use crate::progress::Progress;
use crate::walk::Detail;

/// The statuses of diff(1).
const DIFFERENT: u8 = 1;
const TROUBLE: u8 = 2;

const KINDS_ARE_LOST: &str =
    "a client cannot see TTLs or containers, so any such nodes become plain persistent ones";

/// Writes the export to `out`, and returns the number of its nodes.
async fn write_export(client: &Client, root: &str, out: &mut impl Write) -> Outcome<usize> {
    let progress = Progress::start("Exporting");
    let mut capture = Capture::start(client, root, Detail::Acl, &progress).await?;
    let mut text = format::header();
    let mut nodes = 0;
    while let Some(records) = capture.next().await? {
        nodes += records.len();
        for record in &records {
            text += &format::node_line(record)?;
        }
        progress.hidden_during(|| out.write_all(text.as_bytes()).and_then(|()| out.flush()))?;
        text.clear();
    }
    drop(progress);
    out.write_all(format::last_line(capture.is_complete()).as_bytes())?;
    out.flush()?;
    capture.finish().await?;
    warn(KINDS_ARE_LOST);
    Ok(nodes)
}

/// A file is written under another name first, so that a failed export never replaces a good one.
pub(crate) async fn export(client: &Client, root: &str, file: Option<&Path>, output: &mut Output) -> Outcome {
    let Some(file) = file else { return write_export(client, root, output.stream()).await.map(drop) };
    let in_file = |cause: io::Error| Failure::failed(format!("cannot write {file:?}: {cause}"));
    // Renaming would replace a link or a device instead of writing to it.
    let target = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    if target.exists() && !target.is_file() {
        return Err(Failure::misuse(format!(
            "{file:?} is no regular file; redirect standard output instead"
        )));
    }
    let folder = target.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let mut draft = tempfile::Builder::new().prefix(".zk-export-").tempfile_in(folder).map_err(in_file)?;
    let nodes = write_export(client, root, &mut draft).await?;
    draft.as_file().sync_all().map_err(in_file)?;
    draft.persist(&target).map_err(|failed| in_file(failed.error))?;
    let line = format!("Exported {}", count(nodes, "node"));
    Ok(output.result(|| json!({ "path": root, "nodes": nodes }), [line], None)?)
}

/// Reads an export from the file, or else from standard input.
async fn read_export(file: Option<&Path>, mode: Mode, max_data: usize) -> Outcome<Archive> {
    let name = file.map_or_else(|| "standard input".to_owned(), |file| format!("{file:?}"));
    let source: Box<dyn Read> = match file {
        Some(file) => Box::new(File::open(file).map_err(|cause| Failure::from(cause).at(&name))?),
        None if mode != Mode::Single || io::stdin().is_terminal() => {
            return Err(Failure::misuse(
                "standard input carries no export; name a file, as import does with --file",
            ));
        }
        None => Box::new(io::stdin()),
    };
    format::read(source, max_data).await.map_err(|failure| failure.at(name))
}

async fn read_subtree(client: &Client, root: &str, detail: Detail) -> Outcome<Archive> {
    let progress = Progress::start("Reading");
    let mut capture = Capture::start(client, root, detail, &progress).await?;
    let mut archive = archive::Builder::new();
    while let Some(records) = capture.next().await? {
        for record in records {
            archive.add(record, 0)?;
        }
    }
    drop(progress);
    capture.finish().await?;
    archive.finish()
}

pub(crate) async fn import(
    client: &Client,
    root: &str,
    file: Option<&Path>,
    options: WriteOptions,
    mode: Mode,
    output: &mut Output,
) -> Outcome {
    client.server_path(root)?;
    let archive = read_export(file, mode, client.max_request_size()).await?;
    restore::run(client, root, &archive, options, mode, output).await
}

pub(crate) async fn copy(
    mut sessions: Sessions<'_>,
    from: &Location,
    to: &Location,
    options: WriteOptions,
    mode: Mode,
    output: &mut Output,
) -> Outcome {
    let copy = async {
        let source = sessions.for_location(from).await?;
        let target = sessions.for_location(to).await?;
        target.server_path(&to.path)?;
        let archive = read_subtree(&source, &from.path, Detail::Acl).await?;
        restore::run(&target, &to.path, &archive, options, mode, output).await?;
        warn(KINDS_ARE_LOST);
        Ok(())
    };
    let outcome = copy.await;
    sessions.close().await;
    outcome
}

/// Reads one side of a comparison, and returns it with the name to show.
async fn read_side(
    sessions: &mut Sessions<'_>,
    source: &Source,
    diff: &Diff,
    mode: Mode,
) -> Outcome<compare::Side> {
    let max_data = sessions.max_request_size();
    let (name, archive) = match source {
        Source::StandardInput => ("-:".to_owned(), read_export(None, mode, max_data).await?),
        Source::File(file) if !file.exists() && file.to_string_lossy().contains(':') => {
            return Err(Failure::failed(
                "a file does not exist; write another server as zk://HOST:PORT/PATH",
            ));
        }
        Source::File(file) => {
            (format!("{}:", file.display()), read_export(Some(file), mode, max_data).await?)
        }
        Source::Subtree(location) => {
            let client = sessions.for_location(location).await?;
            let path = &location.path;
            if Path::new(path).is_file()
                && client
                    .get_acl()
                    .for_path(path)
                    .await
                    .is_err_and(|error| error.code() == Some(ErrorCode::NoNode))
            {
                return Err(Failure::failed(format!(
                    "the node {path:?} does not exist; for the file, write file:{path}"
                )));
            }
            let detail = if diff.ignore_acl { Detail::Stat } else { Detail::Acl };
            (location.to_string(), read_subtree(&client, path, detail).await?)
        }
    };
    Ok(compare::Side { name, archive })
}

pub(crate) async fn diff(
    mut sessions: Sessions<'_>,
    diff: &Diff,
    mode: Mode,
    output: &mut Output,
) -> Outcome {
    let compare = async {
        if matches!((&diff.a, &diff.b), (Source::StandardInput, Source::StandardInput)) {
            return Err(Failure::misuse("only one side can be standard input"));
        }
        let a = read_side(&mut sessions, &diff.a, diff, mode).await?;
        let b = read_side(&mut sessions, &diff.b, diff, mode).await?;
        let differs = compare::report(&a, &b, diff, output)?;
        output.flush()?;
        Ok(differs)
    };
    let outcome = compare.await;
    sessions.close().await;
    match outcome {
        Ok(false) => Ok(()),
        Ok(true) => Err(Failure::silent(DIFFERENT)),
        Err(failure) => Err(failure.with_status(TROUBLE)),
    }
}
