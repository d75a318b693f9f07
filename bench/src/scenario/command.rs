//! The `zk` command, beside Apache's zkCli.sh and beside single requests of our client.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::harness::Harness;
use crate::implementation::Implementation;
use crate::job::Report;
use crate::measure::{Elapsed, Sample, timed};
use crate::tree::{Shape, value};

const PACKAGE: &str = "zk-command";
const DEBIAN_ZKCLI: &str = "/usr/share/zookeeper/bin/zkCli.sh";
const PATH: &str = "/one-shot";
const VALUE: &str = "a value for the command to print";
const COPY: &str = "/imported";
const CREATES_IN_FLIGHT: usize = 1_000;

pub(super) async fn get(harness: &Harness, implementation: Implementation) -> Result<Sample> {
    harness.target.client.create().or_set_data().for_path(PATH, VALUE).await?;
    let program = match implementation {
        Implementation::Ours => harness.zk.clone().into(),
        _ => env::var_os("ZKCLI").unwrap_or(DEBIAN_ZKCLI.into()),
    };
    let (printed, elapsed) = run(&program, harness, ["get", PATH], Stdio::null(), Stdio::piped()).await?;
    ensure!(printed.lines().any(|line| line == VALUE), "it printed {printed:?}");
    Ok(Sample::new(elapsed, Report::of(1)))
}

/// Unbatched, it only reads each node's ACL, which no export can do without.
pub(super) async fn export(
    harness: &mut Harness,
    implementation: Implementation,
    shape: Shape,
) -> Result<Sample> {
    let tree = harness.target.take_tree(shape).await?;
    let elapsed = if implementation == Implementation::Ours {
        let (file, elapsed) = export_to_file(harness, &tree.root).await?;
        let size = file.as_file().metadata()?.len();
        ensure!(size > (shape.nodes * shape.value_size) as u64, "the export has only {size} bytes");
        elapsed
    } else {
        let read = async { Ok(harness.target.client.get_acl().for_paths(&tree.paths).await?) };
        let (acls, elapsed) = timed(None, read).await?;
        ensure!(acls.iter().flatten().count() == shape.nodes, "not every ACL was read");
        elapsed
    };
    harness.target.put_back(tree);
    Ok(Sample::new(elapsed, Report::of(shape.nodes)))
}

/// Unbatched, it creates the same nodes with pipelined single requests.
pub(super) async fn import(
    harness: &mut Harness,
    implementation: Implementation,
    shape: Shape,
) -> Result<Sample> {
    let tree = harness.target.take_tree(shape).await?;
    let client = &harness.target.client;
    let elapsed = if implementation == Implementation::Ours {
        let (file, _) = export_to_file(harness, &tree.root).await?;
        let input = File::open(file.path())?.into();
        run(harness.zk.as_ref(), harness, ["import", COPY], input, Stdio::null()).await?.1
    } else {
        client.create().for_path(COPY, "").await?;
        let create = |node: usize| {
            let path = tree.paths[node].replacen(&tree.root, COPY, 1);
            client.create().for_path(path, value(node, shape.value_size, 0))
        };
        let creates = stream::iter(0..shape.nodes).map(create).buffered(CREATES_IN_FLIGHT);
        timed(None, async { Ok(creates.try_for_each(async |_| Ok(())).await?) }).await?.1
    };
    let copied = client.count_descendants().for_path(COPY).await?;
    ensure!(copied == shape.nodes, "the copy has {copied} nodes, not {}", shape.nodes);
    client.delete().deleting_children_if_needed().for_path(COPY).await?;
    harness.target.put_back(tree);
    Ok(Sample::new(elapsed, Report::of(shape.nodes)))
}

async fn export_to_file(harness: &Harness, root: &str) -> Result<(NamedTempFile, Elapsed)> {
    let file = NamedTempFile::new()?;
    let output = file.reopen()?.into();
    let (_, elapsed) = run(harness.zk.as_ref(), harness, ["export", root], Stdio::null(), output).await?;
    Ok((file, elapsed))
}

/// Times a command from its start to its exit, and returns what it printed to a pipe.
async fn run(
    program: &OsStr,
    harness: &Harness,
    arguments: [&str; 2],
    input: Stdio,
    output: Stdio,
) -> Result<(String, Elapsed)> {
    let mut command = Command::new(program);
    command.args(["-server", &harness.server.connect_string()]).args(arguments);
    command.stdin(input).stdout(output).stderr(Stdio::piped()).kill_on_drop(true);
    let (ended, elapsed) = timed(None, async {
        let process = command.spawn().with_context(|| format!("cannot run {program:?}"))?;
        Ok(process.wait_with_output().await?)
    })
    .await?;
    ensure!(ended.status.success(), "{}: {}", ended.status, String::from_utf8_lossy(&ended.stderr));
    Ok((String::from_utf8_lossy(&ended.stdout).into_owned(), elapsed))
}

/// The `zk` that was given, or else the one that [`build_zk`] makes.
pub(crate) fn find_zk(given: Option<&Path>) -> Result<PathBuf> {
    match given {
        Some(given) => Ok(given.to_owned()),
        None => Ok(env::current_exe()?.with_file_name("zk").with_extension(env::consts::EXE_EXTENSION)),
    }
}

/// Builds `zk` in the profile of this program, which puts it in the same folder.
pub(crate) async fn build_zk() -> Result<()> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(["build", "--package", PACKAGE]);
    let status = cargo.args((!cfg!(debug_assertions)).then_some("--release")).status().await;
    ensure!(status.context("cannot run cargo")?.success(), "cannot build {PACKAGE}");
    Ok(())
}
