//! Each command by itself.

use serde_json::{Value, json};
use testkit::{Fixture, eventually};
use zk_client::{Acl, Op, Perms};

use crate::support::{Running, feed, run, script, zk, zk_at};

#[tokio::test]
async fn a_node_is_created_read_written_listed_and_deleted() {
    let fixture = Fixture::start().await;
    for (arguments, output) in [
        ("create /b 你好", "/b\n"),
        ("create /a", "/a\n"),
        ("get /b", "你好"),
        ("set -v 0 /b -5", ""),
        ("get /b", "-5"),
        ("set /b any -v -1", ""),
        ("ls /", "[a, b]\n"),
        ("sync /", "Sync is OK\n"),
        ("delete -v 2 /b", ""),
        ("ls /", "[a]\n"),
    ] {
        assert_eq!(run(&fixture, arguments).await.text(), output, "{arguments}");
    }
}

#[tokio::test]
async fn metadata_has_zkclis_field_names() {
    let fixture = Fixture::start().await;
    let created = fixture.client().await.create().for_path("/a", "abc").await.unwrap();
    let stat = run(&fixture, "stat /a").await.text();
    let names: Vec<_> = stat.lines().map(|line| line.split_once(" = ").unwrap().0).collect();
    let expected =
        "cZxid ctime mZxid mtime pZxid cversion dataVersion aclVersion ephemeralOwner dataLength numChildren";
    assert_eq!(names.join(" "), expected);
    assert!(
        stat.starts_with(&format!("cZxid = {:#x}\n", created.stat.czxid))
            && stat.contains("dataLength = 3\n")
    );
    for (arguments, first) in
        [("get -s /a", "abc"), ("ls -s /a", "[]"), ("getAcl -s /a", "world:anyone:cdrwa")]
    {
        assert_eq!(run(&fixture, arguments).await.text(), format!("{first}\n{stat}"));
    }
    assert!(run(&fixture, "set -s /a x").await.text().contains("dataVersion = 1\n"));
}

#[tokio::test]
async fn flags_choose_the_kind_of_node() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let mut session = Running::start(zk(&fixture, &[]));
    session
        .send("create -es /e-\ncreate -s /s-\ncreate -c /c\ncreate /c/x\ndelete /c/x\ncreate -t 1 /t\n")
        .await;
    assert_eq!([session.line().await, session.line().await], ["/e-0000000000", "/s-0000000001"]);
    assert_eq!(fixture.ephemerals().await, ["/e-0000000000"]);
    assert_eq!(session.end().await.text(), "/c\n/c/x\n/t\n");
    assert!(fixture.ephemerals().await.is_empty());
    eventually("only one stays", async || {
        client.get_children().for_path("/").await.unwrap() == ["s-0000000001"]
    })
    .await;
}

#[tokio::test]
async fn binary_data_passes_through_pipes_and_files_unchanged() {
    let fixture = Fixture::start().await;
    let bytes: Vec<u8> = [0xff, 0xfe].into_iter().chain((0..=255).cycle().take(1_000_000)).collect();
    feed(zk(&fixture, &["create", "/a", "-"]), &bytes).await.text();
    assert!(run(&fixture, "get /a").await.stdout == bytes);

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, b"\xef\xbb\xbf\0\r\n").unwrap();
    feed(zk(&fixture, &["set", "/a", "-f", file.path().to_str().unwrap()]), "").await.text();
    feed(zk(&fixture, &["set", "/a", "-"]), bytes.repeat(2)).await.assert_failed(1, "more than the limit");
    assert_eq!(run(&fixture, "get /a").await.stdout, b"\xef\xbb\xbf\0\r\n");
}

#[tokio::test]
async fn an_error_is_one_line_and_changes_nothing() {
    let fixture = Fixture::start().await;
    script(&fixture, "create /a kept\ncreate /a/b").await.text();
    for (arguments, status, cause) in [
        ("get /missing", 1, "does not exist"),
        ("stat /missing", 1, "does not exist"),
        ("tree /missing", 1, "does not exist"),
        ("deleteall /missing", 1, "does not exist"),
        ("create /a", 1, "already exists"),
        ("delete /a", 1, "has children"),
        ("set -v 7 /a x", 1, "another version"),
        ("get a", 1, "\"a\""),
        ("deleteall //", 1, "\"//\""),
        ("deleteall /.", 1, "\"/.\""),
        ("deleteall ", 1, "\"\""),
        ("deleteall /a/", 1, "\"/a/\""),
        ("deleteall /a/..", 1, "\"/a/..\""),
        ("set /a -f /no/such/file", 1, "/no/such/file"),
        ("deleteall /", 2, "refused"),
        ("set /a", 2, "needs the data"),
        ("set /a -hello", 2, "put -- before"),
        ("set /a two words", 2, "'words'"),
        ("create /c two words", 2, "entry 1 of the ACL"),
        ("create -p /c/d x world:anyone:r", 2, "parents"),
        ("create -e -t 5 /c", 2, "cannot be used with"),
        ("setAcl /a digest:alice:password:cdrwa", 2, "not a password"),
        ("setAcl /a world:anyone:rx", 2, "cdrwa"),
        ("get", 2, "<PATH>"),
        ("delet /a", 2, "similar"),
    ] {
        let ended = run(&fixture, arguments).await;
        ended.assert_failed(status, cause);
        assert_eq!(ended.stdout, b"");
    }
    feed(zk_at(&fixture.hosts(), &["deleteall", "/zookeeper"]), "").await.assert_failed(2, "refused");
    assert_eq!(script(&fixture, "ls -R /\nget /a").await.text(), "/\n/a\n/a/b\nkept\n");
}

#[tokio::test]
async fn a_subtree_is_drawn_in_order_and_past_what_cannot_be_read() {
    let fixture = Fixture::start().await;
    script(&fixture, "create -p /t/b/y\ncreate -p /t/a/x/deep\ncreate /t/a-z").await.text();
    let whole = "/t\n├── a\n│   └── x\n│       └── deep\n├── a-z\n└── b\n    └── y\n";
    assert_eq!(run(&fixture, "tree /t").await.text(), whole);
    assert_eq!(run(&fixture, "tree -d 1 /t").await.text(), "/t\n├── a\n├── a-z\n└── b\n");
    assert_eq!(run(&fixture, "tree -d 0 /t").await.text(), "/t\n");

    fixture.client().await.set_acl().for_path("/t/a", [Acl::anyone(Perms::ADMIN)]).await.unwrap();
    let partial = run(&fixture, "ls -R /t").await;
    partial.assert_failed(1, "\"/t/a\"");
    assert_eq!(partial.stdout, b"/t\n/t/a\n/t/a-z\n/t/b\n/t/b/y\n");
}

#[tokio::test]
async fn a_large_subtree_is_listed_into_a_closed_pipe_quietly_and_deleted() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let children = (0..5000).map(|n| Op::create(format!("/big/a-child-with-a-long-name-{n}"), ""));
    client.transaction().create("/big", "").create("/bigger", "").ops(children).commit().await.unwrap();
    assert_eq!(run(&fixture, "ls -R /big").await.text().lines().count(), 5001);

    let mut unread = zk(&fixture, &["ls", "-R", "/big"]).spawn().unwrap();
    drop(unread.stdout.take());
    let output = unread.wait_with_output().await.unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(141), Vec::new()));

    assert_eq!(script(&fixture, "deleteall /big\nls /").await.text(), "[bigger]\n");
}

#[tokio::test]
async fn acls_are_set_below_a_node_and_read_back_in_the_same_form() {
    let fixture = Fixture::start().await;
    let lines = "addauth digest u:p\ncreate -p /a/b secret auth::cdrwa\ngetAcl /a\nwhoami";
    let owner = "digest:u:Jq7wMyA/w2Vd5WIDAKdu4OIIFEQ=:cdrwa";
    assert_eq!(script(&fixture, lines).await.text(), format!("/a/b\n{owner}\ndigest: u\nip: 127.0.0.1\n"));
    run(&fixture, "get /a/b").await.assert_failed(1, "NoAuth");
    run(&fixture, &format!("--auth digest:u:p setAcl -R /a {owner},world:anyone:r")).await.text();
    assert_eq!(run(&fixture, "get /a/b").await.text(), "secret");
    run(&fixture, "--auth digest:u:p setAcl -v 0 /a world:anyone:r")
        .await
        .assert_failed(1, "another version");
}

#[tokio::test]
async fn json_is_one_line_for_each_result_and_loses_no_byte() {
    let fixture = Fixture::start().await;
    fixture.client().await.create().for_path("/raw", [0xff, 0]).await.unwrap();
    let lines = "create /a 'x\u{9b}\"y'\nget /a\nget /raw\nls /\ntree /\ngetAcl /a\nset /a z\ndelete /a";
    let output = feed(zk(&fixture, &["--json"]), lines).await.text();
    assert!(output.is_ascii());
    let results: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [created, text, raw, listed, tree, acl, set, deleted] = &results[..] else { panic!("{output}") };
    assert_eq!((&created["path"], &created["stat"]), (&text["path"], &text["stat"]));
    assert_eq!((&text["data"], &raw["dataBase64"]), (&json!("x\u{9b}\"y"), &json!("/wA=")));
    assert_eq!((&listed["children"], &tree["descendants"]), (&json!(["a", "raw"]), &json!(["/a", "/raw"])));
    assert_eq!(acl["acl"], json!([{ "scheme": "world", "id": "anyone", "perms": "cdrwa" }]));
    assert_eq!((&set["stat"]["dataVersion"], deleted), (&json!(1), &json!({ "path": "/a" })));
}

#[tokio::test]
async fn a_single_command_with_a_watch_waits_for_its_event() {
    let fixture = Fixture::start().await;
    script(&fixture, "create -p /a/b old").await.text();
    for (arguments, change, event) in [
        (["get", "-w", "/a/b"], "set /a/b new", "NodeDataChanged path:/a/b"),
        (["ls", "-w", "/a"], "create /a/c", "NodeChildrenChanged path:/a"),
        (["ls", "-Rw", "/"], "create /a/b/d", "NodeChildrenChanged path:/a/b"),
        (["stat", "-w", "/later"], "create /later", "NodeCreated path:/later"),
    ] {
        let waiting = Running::start(zk(&fixture, &arguments));
        let watched = event.split_once(':').unwrap().1.to_owned();
        eventually("the watch is set", async || fixture.watches().await.contains(&watched)).await;
        run(&fixture, change).await.text();
        assert!(waiting.end().await.text().ends_with(&format!("WatchedEvent type:{event}\n")));
        fixture.assert_no_leaks().await;
    }
}

#[tokio::test]
async fn watch_prints_each_change_and_makes_up_for_an_outage() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let (_, proxy) = fixture.proxied_builder().await;
    client.create().for_path("/a", "one\ntwo").await.unwrap();
    let mut watch = Running::start(zk_at(&format!("{}/ns", proxy.connect_string()), &["watch", "/a"]));
    assert_eq!([watch.line().await, watch.line().await], [r"exists /a one\ntwo", "loaded"]);
    client.create().for_path("/a/b", "1").await.unwrap();
    assert_eq!(watch.line().await, "created /a/b 1");
    client.set_data().for_path("/a/b", "2").await.unwrap();
    assert_eq!(watch.line().await, "changed /a/b 2");
    proxy.refuse();
    assert_eq!(watch.line().await, "stale");
    client.delete().for_path("/a/b").await.unwrap();
    proxy.heal();
    assert_eq!([watch.line().await, watch.line().await], ["deleted /a/b", "in-step"]);
}
