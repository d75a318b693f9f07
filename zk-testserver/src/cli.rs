//! The `zk-testserver` command.
//!
//! The commands find the server by its port and ask it to act. They keep no pid file and signal no process.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};
use tokio::time::{sleep, timeout};

use crate::engine::{Link, remote};
use crate::{TestServer, Version, four_letter_word};

const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const STOP_POLL: Duration = Duration::from_millis(10);

/// An in-memory ZooKeeper server for tests and development, not for production.
///
/// It listens on loopback only and writes nothing to disk: a stop discards the data.
/// With no command it serves in the foreground and prints its address.
#[derive(Parser)]
#[command(name = "zk-testserver", version)]
struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// The loopback port; 0 picks a free one
    #[arg(long, short, global = true, default_value_t = 2181)]
    port: u16,
    /// The release of Apache ZooKeeper to act as [default: 3.9]
    #[arg(long, global = true, value_name = "RELEASE")]
    act_as: Option<Release>,
    /// How often emptied containers and expired TTL nodes are deleted [default: 60000]
    #[arg(long, global = true, value_name = "MILLISECONDS")]
    sweep_interval_ms: Option<u64>,
}

/// A server that this command has started.
struct Running {
    pid: u32,
    options: String,
}

/// The settings that are given, as a command line.
fn options(act_as: Option<Release>, sweep_interval_ms: Option<u64>) -> Vec<String> {
    let release = act_as.and_then(|release| release.to_possible_value());
    let release = release.map(|release| format!("--act-as={}", release.get_name()));
    release.into_iter().chain(sweep_interval_ms.map(|ms| format!("--sweep-interval-ms={ms}"))).collect()
}

#[derive(Clone, Copy, Subcommand)]
enum Action {
    /// Start a server in the background, and print its address
    Start,
    /// Serve in the foreground, as with no command
    StartForeground,
    /// Print the server's mode; exit with 1 if none is running
    Status,
    /// Stop the server, which discards its data
    Stop,
    /// Drop all connections, keeping the tree, sessions and settings; start a server if none is running
    Restart,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Release {
    #[value(name = "3.8")]
    V3_8,
    #[value(name = "3.9")]
    V3_9,
}

/// Runs the command with the process's arguments.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.and_then(|runtime| runtime.block_on(arguments.run())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "{error}");
            ExitCode::FAILURE
        }
    }
}

/// A closed standard output is no reason to give up.
fn say(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}

impl Arguments {
    fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    async fn run(&self) -> io::Result<()> {
        let Some(action) = self.action.filter(|action| !matches!(action, Action::StartForeground)) else {
            return self.serve().await;
        };
        let address = self.address();
        match (action, self.running().await?) {
            (Action::Start | Action::Restart, None) => say(&format!("STARTED on {}", self.spawn()?)),
            (Action::Stop, None) => say(&format!("no zk-testserver to stop on {address}")),
            (_, None) => return Err(io::Error::other(format!("no zk-testserver is running on {address}"))),
            (Action::Start | Action::StartForeground, Some(Running { pid, .. })) => {
                return Err(io::Error::other(format!(
                    "zk-testserver is already running on {address} as process {pid}"
                )));
            }
            (Action::Status, Some(Running { pid, .. })) => {
                let report = four_letter_word(address, "srvr").await?;
                say(&format!("zk-testserver is running on {address} as process {pid}"));
                report.lines().filter(|line| line.starts_with("Mode: ")).for_each(say);
            }
            (Action::Restart, Some(Running { options: kept, .. })) => {
                let is_kept = |asked: &String| kept.split(' ').any(|option| option == asked);
                if !options(self.act_as, self.sweep_interval_ms).iter().all(is_kept) {
                    return Err(io::Error::other(format!(
                        "a restart keeps the settings ({kept}); to change them, stop the server and start it"
                    )));
                }
                four_letter_word(address, remote::RESTART).await?;
                say(&format!("RESTARTED on {address}"));
            }
            (Action::Stop, Some(_)) => {
                self.halt().await?;
                say("STOPPED");
            }
        }
        Ok(())
    }

    /// The server on the port. Any other program there is an error.
    async fn running(&self) -> io::Result<Option<Running>> {
        if self.port == 0 {
            return Ok(None);
        }
        let answer = match four_letter_word(self.address(), remote::IDENTIFY).await {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => return Ok(None),
            answer => answer.unwrap_or_default(),
        };
        let running = answer.strip_prefix("zk-testserver ").and_then(|rest| {
            let (pid, options) = rest.trim_end().split_once(' ')?;
            Some(Running { pid: pid.parse().ok()?, options: options.into() })
        });
        let taken = format!("{} belongs to another program; choose a port with --port", self.address());
        running.map(Some).ok_or_else(|| io::Error::other(taken))
    }

    async fn serve(&self) -> io::Result<()> {
        let release = self.act_as.unwrap_or(Release::V3_9);
        let server = TestServer::builder()
            .port(self.port)
            .version(if release == Release::V3_8 { Version::V3_8 } else { Version::V3_9 })
            .with(|config| {
                config.sweep_interval = self.sweep_interval_ms.unwrap_or(config.sweep_interval);
                config.command_line = Some(options(Some(release), Some(config.sweep_interval)).join(" "));
            })
            .start()
            .await?;
        say(&server.connect_string());
        server
            .wait_until(|server| server.host.inspect(|engine| engine.members[0].link == Link::Stopped))
            .await;
        Ok(())
    }

    /// Starts a server that outlives this process, and returns its address once it listens.
    fn spawn(&self) -> io::Result<String> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(format!("--port={}", self.port)).args(options(self.act_as, self.sweep_interval_ms));
        // In a group of its own, the terminal's Ctrl-C and hang-up pass it by.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut server =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        if let Some(address) = server.stdout.take().and_then(|output| BufReader::new(output).lines().next()) {
            return address;
        }
        let reason = server.wait_with_output()?.stderr;
        Err(io::Error::other(format!("FAILED TO START: {}", String::from_utf8_lossy(&reason).trim_end())))
    }

    /// Returns once the port is free.
    async fn halt(&self) -> io::Result<()> {
        let until_refused = async {
            // The server may exit before it has answered.
            let _ = four_letter_word(self.address(), remote::HALT).await;
            while !matches!(self.running().await, Ok(None)) {
                sleep(STOP_POLL).await;
            }
        };
        let still_taken = |_| io::Error::other(format!("{} is still in use after 30 s", self.address()));
        timeout(STOP_TIMEOUT, until_refused).await.map_err(still_taken)
    }
}
