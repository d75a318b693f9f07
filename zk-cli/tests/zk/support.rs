//! Running the binary.

use std::process::Stdio;

use testkit::{FaultProxy, Fixture, NAMESPACE, soon};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

/// The binary, with none of the developer's `ZK_` settings.
pub(crate) fn zk_at(server: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_zk"));
    // Windows has no sockets without SystemRoot.
    let kept = ["PATH", "SystemRoot"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(kept).env("ZK_CONNECT", server);
    if !arguments.contains(&"--connect-timeout") {
        command.arg("--connect-timeout=30s");
    }
    command
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    command
}

/// The binary, seeing the same paths as the fixture's clients.
pub(crate) fn zk(fixture: &Fixture, arguments: &[&str]) -> Command {
    zk_at(&(fixture.hosts() + &fixture.server_path("/")), arguments)
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Ended {
    /// The output of a run that went well.
    #[track_caller]
    pub(crate) fn text(self) -> String {
        assert_eq!((self.status, &*self.stderr), (Some(0), ""));
        String::from_utf8(self.stdout).unwrap()
    }

    /// The output of a run that went well, and whose standard error has `notice`.
    #[track_caller]
    pub(crate) fn text_with_notice(self, notice: &str) -> String {
        assert!(self.status == Some(0) && self.stderr.contains(notice), "no {notice:?}: {self:?}");
        String::from_utf8(self.stdout).unwrap()
    }

    /// The output as one line of JSON, whatever the status.
    #[track_caller]
    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }

    #[track_caller]
    pub(crate) fn assert_failed(&self, status: i32, cause: &str) {
        assert!(
            self.status == Some(status) && self.stderr.contains(cause),
            "not {status}, {cause:?}: {self:?}"
        );
        assert!(self.stderr.starts_with("zk: ") && self.stderr.lines().count() == 1, "{self:?}");
    }
}

pub(crate) struct Running {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Running {
    pub(crate) fn start(mut command: Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// The program may end without reading it all.
    pub(crate) async fn send(&mut self, input: impl AsRef<[u8]>) {
        let _ = soon(self.child.stdin.as_mut().unwrap().write_all(input.as_ref())).await;
    }

    /// The next line; empty once every process that could write one has ended.
    pub(crate) async fn line(&mut self) -> String {
        let mut line = String::new();
        soon(self.stdout.read_line(&mut line)).await.unwrap();
        line.trim_end().to_owned()
    }

    #[cfg(unix)]
    pub(crate) fn signal(&self, signal: nix::sys::signal::Signal) {
        let id = nix::unistd::Pid::from_raw(self.child.id().unwrap().cast_signed());
        nix::sys::signal::kill(id, signal).unwrap();
    }

    /// Stops reading its output, as `head` does, and waits for it to end.
    #[cfg(unix)]
    pub(crate) async fn stop_reading(mut self) -> Option<i32> {
        drop(self.stdout);
        soon(self.child.wait()).await.unwrap().code()
    }

    /// Closes its input, and waits for it and for all that share its output.
    pub(crate) async fn end(mut self) -> Ended {
        let mut stdout = Vec::new();
        drop(self.child.stdin.take());
        let both =
            async { tokio::try_join!(self.stdout.read_to_end(&mut stdout), self.child.wait_with_output()) };
        let (_, output) = soon(both).await.unwrap();
        Ended { status: output.status.code(), stdout, stderr: String::from_utf8(output.stderr).unwrap() }
    }
}

pub(crate) async fn feed(command: Command, input: impl AsRef<[u8]>) -> Ended {
    let mut running = Running::start(command);
    running.send(input).await;
    running.end().await
}

/// Runs one command, whose arguments are separated by spaces.
pub(crate) async fn run(fixture: &Fixture, arguments: &str) -> Ended {
    run_with(fixture, arguments, "").await
}

/// Like [`run`], with standard input.
pub(crate) async fn run_with(fixture: &Fixture, arguments: &str, input: impl AsRef<[u8]>) -> Ended {
    feed(zk(fixture, &arguments.split(' ').collect::<Vec<_>>()), input).await
}

/// The binary behind a new proxy, seeing the same paths as the fixture's clients.
pub(crate) async fn proxied(fixture: &Fixture, arguments: &[&str]) -> (Command, FaultProxy) {
    let (_, proxy) = fixture.proxied_builder().await;
    (zk_at(&format!("{}/{NAMESPACE}", proxy.connect_string()), arguments), proxy)
}

pub(crate) async fn script(fixture: &Fixture, lines: impl AsRef<[u8]>) -> Ended {
    feed(zk(fixture, &[]), lines).await
}
