//! The `zk-testserver` command.

use std::process::{Command, Stdio};

use tokio::io::{AsyncBufReadExt, BufReader};
use zk_testserver::{TestServer, four_letter_word};

use crate::wire::{Wire, ephemeral, hello};

const BINARY: &str = env!("CARGO_BIN_EXE_zk-testserver");

/// Whether the command succeeded, and all that it printed.
fn run(arguments: &[&str]) -> (bool, String) {
    let output = Command::new(BINARY).args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// A server in the background, which is stopped even if the test fails.
struct Background {
    address: String,
}

impl Background {
    fn run(&self, action: &str) -> (bool, String) {
        let mut arguments: Vec<_> = action.split(' ').collect();
        arguments.extend(["--port", self.address.rsplit(':').next().unwrap()]);
        run(&arguments)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.run("stop");
    }
}

#[tokio::test]
async fn with_no_command_it_prints_its_address_and_serves() {
    let mut command = tokio::process::Command::new(BINARY);
    let mut server = command.args(["--port", "0"]).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let address = BufReader::new(server.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    assert!(address.starts_with("127.0.0.1:"));
    Wire::tcp(&address).await.opened(&hello(60_000)).await.ok(ephemeral("/a")).await;
    assert_eq!(Background { address }.run("stop"), (true, "STOPPED\n".into()));
    assert!(server.wait().await.unwrap().success());
}

#[tokio::test]
async fn a_restart_keeps_the_tree_and_a_stop_discards_it() {
    let (_, started) = run(&["start", "--port", "0", "--act-as", "3.8"]);
    let server = Background { address: started.strip_prefix("STARTED on ").unwrap().trim_end().into() };
    let mut client = Wire::tcp(&server.address).await.opened(&hello(600_000)).await;
    client.ok(ephemeral("/a")).await;
    assert!(
        four_letter_word(server.address.parse().unwrap(), "srvr").await.unwrap().contains("version: 3.8.")
    );
    assert!(matches!(server.run("status"), (true, text) if text.ends_with("\nMode: standalone\n")));
    assert!(matches!(server.run("start"), (false, text) if text.contains("already running")));

    for other in ["restart --act-as 3.9", "restart --sweep-interval-ms 5"] {
        assert!(matches!(server.run(other), (false, text) if text.contains("--act-as=3.8")), "{other}");
    }
    client.ok(ephemeral("/b")).await;
    assert!(server.run("restart --act-as 3.8").0);
    assert!(server.run("restart").0 && client.is_closed().await);
    assert!(Wire::tcp(&server.address).await.opened(&client.ticket).await.stat("/a").await.is_some());

    assert!(server.run("stop").0 && !server.run("status").0);
    assert!(matches!(server.run("stop"), (true, text) if text.starts_with("no zk-testserver to stop")));
    assert!(server.run("restart").0);
    assert_eq!(Wire::tcp(&server.address).await.opened(&hello(600_000)).await.stat("/a").await, None);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_server_that_the_binary_did_not_start_is_left_alone() {
    let other = TestServer::start().await.unwrap();
    let mut client = Wire::session(&other).await;
    let port = other.address().port().to_string();
    for action in ["start", "status", "restart", "stop"] {
        assert!(matches!(run(&[action, "--port", &port]), (false, text) if text.contains("another program")));
    }
    assert!(matches!(run(&["--port", &port]), (false, text) if text.contains("cannot listen on")));
    client.ok(ephemeral("/a")).await;
}

#[test]
fn a_start_that_fails_says_why() {
    let failure = run(&["start", "--port", "0", "--sweep-interval-ms", "0"]);
    assert!(
        matches!(failure, (false, text) if text.starts_with("FAILED TO START: the container sweep interval"))
    );
}

#[test]
fn the_help_warns_that_data_is_not_kept() {
    let (_, help) = run(&["--help"]);
    assert!(help.contains("for tests and development") && help.contains("a stop discards the data"));
}
