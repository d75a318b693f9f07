//! A temporary folder and a process in it, neither of which can outlive this process.

use std::ffi::OsString;
use std::io::{self, PipeWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::{env, fs};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::poll_until;

/// `Drop` does not run for a static or a killed process, but the kernel always closes our end of a pipe.
/// Each line on it is the pid now running, or empty for none.
const JANITOR: &str = r#"
trap '' HUP INT TERM
while read -r line; do pid=$line; done
[ -z "$pid" ] || kill -s KILL "$pid"
rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }
"#;

/// The child reports its own pid, so that there is no moment at which it runs unknown to the janitor.
const LAUNCH: &str = r#"echo $$ >&2; log=$1; shift; exec 2>>"$log"; exec "$@""#;

const LOG_FILE: &str = "output.log";
const LOG_TAIL: u64 = 8 << 10;
const COMMAND_NOT_FOUND: i32 = 127;

/// Where a process's standard input and output go.
pub(super) enum Streams {
    /// No input, and output to the log.
    Logged,
    /// Pipes to us. The process also keeps our working directory.
    Piped,
}

#[derive(Debug)]
pub(super) struct Sandbox {
    folder: TempDir,
    janitor: Child,
    lifeline: PipeWriter,
    process: Mutex<Option<Child>>,
}

impl Sandbox {
    pub(super) fn new(parent: Option<&Path>) -> io::Result<Self> {
        let parent = std::path::absolute(parent.map_or_else(env::temp_dir, Path::to_owned))?;
        let folder = tempfile::Builder::new().prefix("zk-java-").tempdir_in(parent)?;
        let (orders, lifeline) = io::pipe()?;
        let mut janitor = shell(JANITOR);
        janitor.arg(folder.path()).stdin(orders).stdout(Stdio::null()).stderr(Stdio::null());
        // A signal to our whole process group must leave the janitor to clean up.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut janitor, 0);
        let janitor = janitor.spawn().map_err(|error| {
            io::Error::new(error.kind(), format!("running Java for tests needs a POSIX `sh`: {error}"))
        })?;
        Ok(Self { folder, janitor, lifeline, process: Mutex::new(None) })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Starts a JDK tool, from `JAVA_HOME` or else the `PATH`, in place of any earlier process.
    pub(super) fn spawn(&self, tool: &str, arguments: &[OsString], streams: Streams) -> io::Result<()> {
        let mut process = self.process.lock();
        self.end(&mut process);
        let log = self.path().join(LOG_FILE);
        let java_home = env::var_os("JAVA_HOME").filter(|home| !home.is_empty());
        let tool = java_home.map_or(tool.into(), |home| Path::new(&home).join("bin").join(tool));
        let mut command = shell(LAUNCH);
        command.arg(&log).arg(tool).args(arguments).stderr(self.lifeline.try_clone()?);
        match streams {
            Streams::Piped => command.stdin(Stdio::piped()).stdout(Stdio::piped()),
            Streams::Logged => command
                .current_dir(self.path())
                .stdin(Stdio::null())
                .stdout(fs::File::options().create(true).append(true).open(&log)?),
        };
        *process = Some(command.spawn()?);
        Ok(())
    }

    pub(super) fn take_pipes(&self) -> Option<(ChildStdin, ChildStdout)> {
        self.process.lock().as_mut().and_then(|child| child.stdin.take().zip(child.stdout.take()))
    }

    pub(super) fn pid(&self) -> Option<u32> {
        self.process.lock().as_ref().map(Child::id)
    }

    /// Sends a signal by name. The lock keeps the pid ours meanwhile, since only its holder reaps.
    pub(super) fn signal(&self, name: &str) -> io::Result<()> {
        let process = self.process.lock();
        let pid = process.as_ref().ok_or_else(not_running)?.id();
        let status = shell(r#"kill -s "$1" "$2""#).arg(name).arg(pid.to_string()).status()?;
        status
            .success()
            .then_some(())
            .ok_or_else(|| io::Error::other(format!("cannot send SIG{name} to {pid}")))
    }

    pub(super) fn kill(&self) {
        self.end(&mut self.process.lock());
    }

    fn end(&self, process: &mut Option<Child>) {
        if let Some(mut child) = process.take() {
            // These fail only if the process, or the janitor, is gone already.
            let _ = child.kill();
            let _ = child.wait();
            let _ = (&self.lifeline).write_all(b"\n");
        }
    }

    /// The exit status, if the process has just ended by itself.
    pub(super) fn try_wait(&self) -> io::Result<Option<ExitStatus>> {
        let mut process = self.process.lock();
        let status = process.as_mut().ok_or_else(not_running)?.try_wait()?;
        if status.is_some() {
            self.end(&mut process);
        }
        Ok(status)
    }

    pub(super) async fn wait(&self, what: &str) -> io::Result<ExitStatus> {
        poll_until(&format!("{what} to exit"), || async { self.try_wait() }).await
    }

    pub(super) async fn wait_for_success(&self, what: &str) -> io::Result<()> {
        let status = self.wait(what).await?;
        status.success().then_some(()).ok_or_else(|| self.exit_error(what, status))
    }

    /// Says why a process ended, in its own words.
    pub(super) fn exit_error(&self, what: &str, status: ExitStatus) -> io::Error {
        let log = self.log_tail().unwrap_or_default();
        if status.code() == Some(COMMAND_NOT_FOUND) {
            let advice = "install a JDK (on Debian, default-jdk-headless) or set JAVA_HOME";
            return io::Error::new(io::ErrorKind::NotFound, format!("{what} needs Java: {advice}\n{log}"));
        }
        let kind =
            if log.contains("BindException") { io::ErrorKind::AddrInUse } else { io::ErrorKind::Other };
        io::Error::new(kind, format!("{what} ended ({status}); its output ends with:\n{log}"))
    }

    pub(super) fn log_tail(&self) -> io::Result<String> {
        let mut file = fs::File::open(self.path().join(LOG_FILE))?;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_TAIL)))?;
        let mut tail = Vec::new();
        file.take(LOG_TAIL).read_to_end(&mut tail)?;
        Ok(String::from_utf8_lossy(&tail).into_owned())
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.kill();
        let _ = fs::remove_dir_all(self.path());
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
    }
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh"]);
    command
}

fn not_running() -> io::Error {
    io::Error::other("the JVM is not running")
}
