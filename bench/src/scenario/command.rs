//! The `zk` command beside Apache's zkCli.sh.

use std::env;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::harness::Harness;
use crate::implementation::Implementation;
use crate::job::Report;
use crate::measure::{Sample, timed};

const DEBIAN_ZKCLI: &str = "/usr/share/zookeeper/bin/zkCli.sh";
const PATH: &str = "/one-shot";
const VALUE: &str = "a value for the command to print";

pub(super) async fn get(harness: &Harness, implementation: Implementation) -> Result<Sample> {
    harness.target.client.create().or_set_data().for_path(PATH, VALUE).await?;
    let program = match implementation {
        Implementation::Ours => {
            env::current_exe()?.with_file_name("zk").with_extension(env::consts::EXE_EXTENSION)
        }
        _ => env::var_os("ZKCLI").unwrap_or(DEBIAN_ZKCLI.into()).into(),
    };
    let mut command = Command::new(&program);
    command
        .args(["-server", &harness.server.connect_string(), "get", PATH])
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let run = async { command.output().await.with_context(|| format!("cannot run {program:?}")) };
    let (ended, elapsed) = timed(None, run).await?;
    let [printed, errors] = [&ended.stdout, &ended.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let is_right = ended.status.success() && printed.lines().any(|line| line == VALUE);
    ensure!(is_right, "it printed {printed:?} and {errors:?} ({})", ended.status);
    Ok(Sample { elapsed, report: Report::of(1) })
}

/// Builds `zk` in the profile of this program, which puts it in the same folder.
pub(super) async fn build_zk() -> Result<()> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(["build", "--package", "zk-cli"]);
    let status = cargo.args((!cfg!(debug_assertions)).then_some("--release")).status().await;
    ensure!(status.context("cannot run cargo")?.success(), "cannot build zk-cli");
    Ok(())
}
