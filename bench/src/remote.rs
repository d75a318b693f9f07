//! The harness's end of a worker process.

use std::env;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use zk_testserver::{JavaProcess, JavaProgram};

use crate::implementation::Implementation;
use crate::job::{Job, Report};

const CURATOR_WORKER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/java/CuratorWorker.java");

/// Dropping it kills the process.
#[derive(Debug)]
pub(crate) enum Remote {
    Java(JavaProcess),
    Rust { process: Child, input: ChildStdin, output: Lines<BufReader<ChildStdout>> },
}

impl Remote {
    pub(crate) async fn start(implementation: Implementation) -> Result<Self> {
        if implementation == Implementation::Curator {
            let program = JavaProgram::compile(CURATOR_WORKER).await?.stock_jit();
            return Ok(Self::Java(program.spawn([""; 0])?));
        }
        let mut command = Command::new(env::current_exe()?);
        command.arg("--worker").arg(implementation.to_string());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).context("no pipes")?;
        Ok(Self::Rust { process, input, output: BufReader::new(output).lines() })
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        match self {
            Self::Java(process) => process.pid(),
            Self::Rust { process, .. } => process.id(),
        }
    }

    pub(crate) async fn prepare(&mut self, job: &Job) -> Result<()> {
        self.expect(&serde_json::to_string(job)?, "ready").await
    }

    pub(crate) async fn go(&mut self) -> Result<()> {
        self.expect("go", "done").await
    }

    pub(crate) async fn report(&mut self) -> Result<Report> {
        let answer = self.ask("report").await?;
        serde_json::from_str(&answer).map_err(|_| anyhow!(answer))
    }

    async fn expect(&mut self, order: &str, due: &str) -> Result<()> {
        let answer = self.ask(order).await?;
        ensure!(answer == due, answer);
        Ok(())
    }

    async fn ask(&mut self, line: &str) -> Result<String> {
        match self {
            Self::Java(process) => Ok(process.ask(line).await?),
            Self::Rust { input, output, .. } => {
                input.write_all(format!("{line}\n").as_bytes()).await?;
                output.next_line().await?.context("the worker ended")
            }
        }
    }
}
