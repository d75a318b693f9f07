//! Commands from standard input.

use testkit::Fixture;

use crate::support::{Running, feed, run, script, zk, zk_at};

const SCRIPT: &str = "# Sets up 'a'\ncreate /a \"grüß dich\"  # a greeting\n\ncreate /a/b {\"k\":1}\nget /a\nget /a/b\ndeleteall /a\n";

#[tokio::test]
async fn a_script_works_as_people_save_it() {
    let fixture = Fixture::start().await;
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{}", SCRIPT.replace('\n', "\r\n")).encode_utf16().flat_map(order).collect::<Vec<_>>()
    };
    for saved in [
        SCRIPT.into(),
        SCRIPT.trim_end().into(),
        SCRIPT.replace('\n', "\r").into(),
        SCRIPT.replace('\n', " \r\n\t").into(),
        SCRIPT.replace("get ", "get\u{a0}").into(),
        format!("\u{feff}{SCRIPT}\u{feff}# joined\n\u{1a}").into(),
        [b"#!/usr/bin/env zk\n# caf\xe9\n", SCRIPT.as_bytes()].concat(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        assert_eq!(script(&fixture, saved).await.text(), "/a\n/a/b\ngrüß dich\n{\"k\":1}\n");
    }
}

#[tokio::test]
async fn a_script_stops_at_its_first_failure_and_names_the_line() {
    let fixture = Fixture::start().await;
    for (line, status, cause) in [
        (&b"get /missing"[..], 1, "line 3: get_data"),
        (b"create /b 'open", 2, "line 3: the closing '"),
        (b"create /b caf\xe9", 2, "line 3: it is not UTF-8"),
        (b"create /b \x1b[1mbold", 2, "line 3: it has a terminal's escape codes"),
        (b"frobnicate", 2, "line 3: unrecognized"),
        (&vec![b'x'; 17 << 20], 2, "line 3: it is longer"),
    ] {
        let ended = script(&fixture, [b"ls /\r\n\r\n", line, b"\r\ncreate /after"].concat()).await;
        ended.assert_failed(status, cause);
        assert_eq!(ended.stdout, b"[]\n");
    }
    feed(zk(&fixture, &["--keep-going"]), "get /missing\ncreate /after").await.assert_failed(1, "line 1");
    assert_eq!(run(&fixture, "ls /").await.text(), "[after]\n");
}

#[tokio::test]
async fn help_goes_on_quit_ends_and_a_dash_is_data() {
    let fixture = Fixture::start().await;
    let output = script(&fixture, "help\nhelp create\ncreate /a -\nget /a\nquit\ndelete /a").await.text();
    assert!(
        output.contains("deleteall") && output.contains("--ephemeral") && output.ends_with("/a\n-\n"),
        "{output}"
    );
    assert_eq!(run(&fixture, "ls /").await.text(), "[a]\n");
}

#[tokio::test]
async fn a_watch_is_reported_while_the_script_waits_for_its_next_line() {
    let fixture = Fixture::start().await;
    let mut session = Running::start(zk(&fixture, &[]));
    session.send("ls -w /\n").await;
    assert_eq!(session.line().await, "[]");
    run(&fixture, "create /a").await.text();
    assert_eq!(session.line().await, "WatchedEvent type:NodeChildrenChanged path:/");
    session.send("get -w /a\ndelete /a\nls -w /\n").await;
    assert_eq!(session.end().await.text(), "\nWatchedEvent type:NodeDeleted path:/a\n[]\n");
}

#[tokio::test]
async fn a_script_is_told_when_its_session_has_been_replaced() {
    let fixture = Fixture::start().await;
    let (_, proxy) = fixture.proxied_builder().await;
    let mut session = Running::start(zk_at(&proxy.connect_string(), &[]));
    session.send("create -e /ns/mine\n").await;
    assert_eq!(session.line().await, "/ns/mine");
    proxy.expire_sessions().await.unwrap();
    session.send("ls /ns\n").await;
    let ended = session.end().await;
    assert!(ended.stdout == b"[]\n" && ended.stderr.contains("a new session"), "{ended:?}");
}

#[tokio::test]
async fn a_command_on_a_subtree_gives_up_on_a_lasting_outage_as_others_do() {
    let fixture = Fixture::start().await;
    let run = async |line| {
        let (_, proxy) = fixture.proxied_builder().await;
        let arguments = ["--connect-timeout", "8s", "--session-timeout=8s"];
        let mut session = Running::start(zk_at(&proxy.connect_string(), &arguments));
        session.send("sync /\n").await;
        assert_eq!(session.line().await, "Sync is OK");
        proxy.refuse();
        session.send(line).await;
        session.end().await.assert_failed(1, "not connected");
    };
    tokio::join!(run("deleteall /ns\n"), run("tree /ns\n"));
}
