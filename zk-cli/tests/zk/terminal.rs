//! What a person at a terminal sees, through a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;

use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use testkit::{Fixture, Match, soon};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;

use crate::support::{proxied, run, script, zk, zk_at};

struct Terminal {
    child: Child,
    keyboard: File,
    screen: mpsc::UnboundedReceiver<String>,
    unread: String,
}

impl Terminal {
    fn start(mut command: Command) -> Self {
        let pty = openpty(&Winsize { ws_row: 24, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let end = || pty.slave.try_clone().unwrap();
        let child = command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let (mut display, (sender, screen)) =
            (File::from(pty.master.try_clone().unwrap()), mpsc::unbounded_channel());
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(size @ 1..) = display.read(&mut chunk) {
                let _ = sender.send(String::from_utf8_lossy(&chunk[..size]).into_owned());
            }
        });
        Self { child, keyboard: pty.master.try_clone().unwrap().into(), screen, unread: String::new() }
    }

    /// Waits for `text`, and returns what came before it.
    async fn expect(&mut self, text: &str) -> String {
        while !self.unread.contains(text) {
            let more = tokio::time::timeout(testkit::PATIENCE, self.screen.recv()).await.ok().flatten();
            self.unread += &more.unwrap_or_else(|| panic!("no {text:?} in {:?}", self.unread));
        }
        let (before, after) =
            self.unread.split_once(text).map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
        self.unread = after;
        before
    }

    /// Types at the next prompt, and waits until the line has been taken.
    async fn enter(&mut self, keys: &str) {
        self.expect("zk> ").await;
        write!(self.keyboard, "{keys}\r").unwrap();
        self.expect("\r\n").await;
    }
}

#[tokio::test]
async fn control_bytes_are_spelled_out_on_a_terminal() {
    let fixture = Fixture::start().await;
    let data = ["é\x1b]0;title\x07\r\u{9b}\u{202e}\n\tend".as_bytes(), &[0xff]].concat();
    fixture.client().await.create().for_path("/a", data).await.unwrap();
    let mut terminal = Terminal::start(zk(&fixture, &["get", "/a"]));
    assert_eq!(terminal.expect("\r\n\tend\\xff\r\n").await, r"é\x1b]0;title\x07\r\u{9b}\u{202e}");
}

#[tokio::test]
async fn the_shell_completes_reports_watches_and_outlives_errors_and_interrupts() {
    let fixture = Fixture::start().await;
    script(&fixture, "create -p '/config/main db' primary").await.text();
    let mut command = zk(&fixture, &[]);
    command.env("ZK_HISTORY", "");
    let mut shell = Terminal::start(command);
    shell.enter("get -w /con\t/m\t").await;
    shell.expect("primary").await;
    shell.expect("zk> ").await;
    run(&fixture, "deleteall /config").await.text();
    shell.expect("WatchedEvent type:NodeDeleted path:/config/main db").await;
    shell.enter("\x1b[A").await;
    shell.expect("zk: get_data \"/config/main db\"").await;
    shell.enter("wat\t/").await;
    shell.expect("loaded").await;
    kill(Pid::from_raw(shell.child.id().unwrap().cast_signed()), Signal::SIGINT).unwrap();
    shell.enter("create -e /mine").await;
    shell.expect("Created /mine").await;
    shell.enter("quit").await;
    assert!(soon(shell.child.wait()).await.unwrap().success());
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn history_is_private_holds_no_password_and_serves_the_next_shell() {
    let fixture = Fixture::start().await;
    let home = tempfile::tempdir().unwrap();
    let start = || {
        let mut command = zk(&fixture, &[]);
        command.env("HOME", home.path());
        Terminal::start(command)
    };
    let mut shell = start();
    for line in [
        "addauth digest u:hunter2",
        "adauth digest u:hunter2",
        "hunter2",
        "create /a hunter2",
        "set -v 0 /a hunter2",
        "set hunter2 /a",
        "setAcl /a digest:u:hunter2:r",
        "lock /l -- true hunter2",
        "ls /a",
        "quit",
    ] {
        shell.enter(line).await;
    }
    soon(shell.child.wait()).await.unwrap();
    let file = home.path().join(".zk_history");
    assert_eq!(
        std::fs::read_to_string(&file).unwrap(),
        "#V2\ncreate /a\nset -v 0 /a\nsetAcl /a\nlock /l\nls /a\n"
    );
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);

    let mut next = start();
    next.enter("\x1b[A").await;
    next.expect("[]").await;
}

#[tokio::test]
async fn a_long_delete_shows_a_progress_bar() {
    let fixture = Fixture::start().await;
    script(&fixture, "create -p /a/b/c/d").await.text();
    let (_, proxy) = fixture.proxied_builder().await;
    proxy.delay(std::time::Duration::from_millis(200));
    let mut terminal =
        Terminal::start(zk_at(&format!("{}/ns", proxy.connect_string()), &["deleteall", "/a"]));
    terminal.expect("3 nodes").await;
    proxy.heal();
    assert!(soon(terminal.child.wait()).await.unwrap().success() && proxy.count(Match::delete()) > 0);
    assert_eq!(run(&fixture, "ls /").await.text(), "[]\n");
}

#[tokio::test]
async fn a_slow_search_shows_a_progress_bar_and_then_its_result() {
    let fixture = Fixture::start().await;
    script(&fixture, "create -p /a/b/c data").await.text();
    let (command, proxy) = proxied(&fixture, &["du", "/a"]).await;
    let hold = proxy.hold_reply(Match::get_children().path(fixture.server_path("/a/b")));
    let mut terminal = Terminal::start(command);
    terminal.expect("Measuring").await;
    terminal.expect("1 of 2 nodes").await;
    hold.release();
    terminal.expect("4         2 /a/b").await;
}

#[tokio::test]
async fn the_shell_completes_flags_runs_an_editor_and_follows_a_new_session() {
    let fixture = Fixture::start().await;
    script(&fixture, "create /config old").await.text();
    let mut command = zk(&fixture, &[]);
    command.env("ZK_HISTORY", "").env("EDITOR", r#"sh -c 'echo asking; read word; echo "$word" > "$0"'"#);
    let mut shell = Terminal::start(command);
    shell.enter("addW\t/config").await;
    shell.enter("edi\t/con\t").await;
    shell.expect("asking").await;
    write!(shell.keyboard, "new\r").unwrap();
    shell.expect("WatchedEvent type:NodeDataChanged path:/config").await;
    write!(shell.keyboard, "removew\t/config\r").unwrap();
    fixture.assert_no_leaks().await;
    write!(shell.keyboard, "close\r").unwrap();
    shell.expect("zk (not connected)> ").await;
    write!(shell.keyboard, "connect\r").unwrap();
    shell.enter("find --da\tnew --js\t/con\t").await;
    shell.expect(r#""path":"/config""#).await;
    shell.enter("import /copy").await;
    shell.expect("--file").await;
}

#[tokio::test]
async fn data_stays_text_in_an_export_and_a_diff() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    client.create().for_path("/a", "\x1b]0;title\x07\u{9b}").await.unwrap();
    client.create().for_path("/b", "").await.unwrap();
    Terminal::start(zk(&fixture, &["export", "/a"])).expect(r"\u001b]0;title\u0007\u009b").await;
    Terminal::start(zk(&fixture, &["diff", "/a", "/b"])).expect(r"-\x1b]0;title\x07\u{9b}").await;
}

/// Runs a line of `sh` on a terminal that controls it, as a login's does. Making one takes `setsid`.
#[cfg(target_os = "linux")]
fn login(fixture: &Fixture, line: &str) -> Terminal {
    let zk = zk(fixture, &[]);
    let settings = zk.as_std().get_envs().filter_map(|(name, value)| Some((name, value?)));
    let mut command = Command::new("setsid");
    command.env_clear().envs(settings).kill_on_drop(true).args(["--ctty", "sh", "-c"]);
    command.arg(format!(r#"zk() {{ "$0" --connect-timeout=30s "$@"; }}; {line}"#));
    command.arg(zk.as_std().get_program());
    Terminal::start(command)
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_locks_program_can_ask_at_the_terminal_and_gives_it_back() {
    let fixture = Fixture::start().await;
    for input in ["", "echo piped |"] {
        let program = "sh -c 'read word </dev/tty; echo got $word'";
        let mut terminal =
            login(&fixture, &format!("{input} zk lock /l -- {program}; read word; echo then $word"));
        write!(terminal.keyboard, "one\rtwo\r").unwrap();
        terminal.expect("got one").await;
        terminal.expect("then two").await;
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_pager_behind_a_lock_keeps_the_terminal() {
    let fixture = Fixture::start().await;
    // The line comes only after zk has passed on a signal, and so has finished starting the program.
    let program = r#"sh -c 'trap "echo line" USR1; kill -USR1 $PPID; sleep 100 & wait; wait'"#;
    let pager = "(read line; read key </dev/tty; echo pressed $key.)";
    let mut terminal = login(&fixture, &format!("zk lock /l -- {program} | {pager}"));
    write!(terminal.keyboard, "q\r").unwrap();
    assert_eq!(terminal.expect(".").await, "q\r\npressed q");
    write!(terminal.keyboard, "\x03").unwrap();
    testkit::eventually("Ctrl-C ends it", async || fixture.ephemerals().await.is_empty()).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn ctrl_c_on_a_locks_program_also_ends_the_script_that_ran_zk() {
    use std::os::unix::process::ExitStatusExt;
    let fixture = Fixture::start().await;
    let program = "sh -c 'read word; echo started; read word'";
    let mut terminal = login(&fixture, &format!("zk lock /l -- {program}; exit 0"));
    write!(terminal.keyboard, "go\r").unwrap();
    terminal.expect("started").await;
    write!(terminal.keyboard, "\x03").unwrap();
    assert_eq!(soon(terminal.child.wait()).await.unwrap().signal(), Some(Signal::SIGINT as i32));
    testkit::eventually("the lock is free", async || fixture.ephemerals().await.is_empty()).await;
}
