//! The rest of zkCli.sh's commands, as runbooks write them.

use testkit::{Fixture, Setting, eventually};

use crate::support::{Running, feed, run, script, zk, zk_at};

#[tokio::test]
async fn the_old_forms_set_watches_and_check_versions() {
    let fixture = Fixture::start().await;
    run(&fixture, "create /a 1").await.text();
    for (read, change, event) in [
        ("get /a true", "set /a 2", "NodeDataChanged path:/a"),
        ("stat /a true", "set /a 3", "NodeDataChanged path:/a"),
        ("ls /a true", "create /a/b", "NodeChildrenChanged path:/a"),
    ] {
        assert!(script(&fixture, format!("{read}\n{change}")).await.text().ends_with(&format!("{event}\n")));
    }
    assert_eq!(run(&fixture, "get /a false").await.text(), "3");
    run(&fixture, "get /a /b").await.assert_failed(2, "/b");
    run(&fixture, "delete /a/b 7").await.assert_failed(1, "another version");
    assert_eq!(script(&fixture, "delete /a/b 0\ndelete /a -1\nls /").await.text(), "[]\n");
}

#[tokio::test]
async fn add_watch_reports_every_change_until_it_is_removed() {
    let fixture = Fixture::start().await;
    let lines = "addWatch /a\ncreate -p /a/b\nset /a/b 1\nremovewatches /a\nset /a/b 2\n\
                 addWatch -m persistent /a\nset /a/b 3\nget -w /a/b\nls -w /a/b\nremovewatches /a/b -d\n\
                 set /a/b 4\ncreate /a/b/c\nset /a 5\nremovewatches /a/b";
    let ended = script(&fixture, lines).await;
    ended.assert_failed(1, "line 14: this session has no such watch");
    let output = String::from_utf8(ended.stdout).unwrap();
    let events: Vec<_> =
        output.lines().filter_map(|line| line.strip_prefix("WatchedEvent type:Node")).collect();
    let expected = [
        "Created path:/a",
        "Created path:/a/b",
        "DataChanged path:/a/b",
        "ChildrenChanged path:/a/b",
        "DataChanged path:/a",
    ];
    assert_eq!(events, expected);

    let mut single = Running::start(zk(&fixture, &["addWatch", "/a"]));
    eventually("the watch is set", async || fixture.watches().await == ["/a"]).await;
    script(&fixture, "set /a 6\ndelete /a/b/c").await.text();
    assert_eq!(single.line().await, "WatchedEvent type:NodeDataChanged path:/a");
    assert_eq!(single.line().await, "WatchedEvent type:NodeDeleted path:/a/b/c");
}

#[tokio::test]
async fn a_session_lists_its_ephemeral_nodes_and_can_be_closed_and_replaced() {
    let fixture = Fixture::start().await;
    let lines = "create -p -e /a/b\ncreate -e /c\ngetEphemerals\ngetEphemerals /a\ngetAllChildrenNumber /\n\
                 ls -w /\nclose\nconnect\nls /\nclose\nls /";
    let ended = script(&fixture, lines).await;
    ended.assert_failed(1, "closed; connect starts a new session");
    assert_eq!(str::from_utf8(&ended.stdout).unwrap(), "/a/b\n/c\n[/a/b, /c]\n[/a/b]\n3\n[a, c]\n[a]\n");
    assert_eq!(
        script(&fixture, format!("connect {}\nls /", fixture.connect_string())).await.text(),
        "[ns]\n"
    );
}

#[tokio::test]
async fn version_and_completions_need_no_server() {
    let offline = async |arguments: &[&str]| feed(zk_at("not a connect string", arguments), "").await.text();
    assert_eq!(offline(&["version"]).await, format!("zk {}\n", env!("CARGO_PKG_VERSION")));
    for shell in ["bash", "zsh", "fish"] {
        let script = offline(&["completions", shell]).await;
        assert!(["export", "dry-run", "max-reply-size"].iter().all(|word| script.contains(word)));
    }
}

#[tokio::test]
async fn a_quota_is_set_enforced_listed_and_removed_below_a_chroot() {
    let fixture = Fixture::with_settings(&[Setting::EnforceQuotas]).await;
    script(&fixture, "create -p /q/a/b 12345\nsetquota -N 3 /q/a\nsetquota -b 100 /q/a\ncreate /q/a/c")
        .await
        .text();
    assert_eq!(
        run(&fixture, "listquota /q/a").await.text(),
        "Output quota for /q/a count=-1,bytes=100=;byteHardLimit=-1;countHardLimit=3\nOutput stat for /q/a count=3,bytes=5\n"
    );
    run(&fixture, "create /q/a/d").await.assert_failed(1, "Quota");
    for nested in ["/q", "/q/a/b"] {
        run(&fixture, &format!("setquota -n 1 {nested}")).await.assert_failed(1, "cannot be nested");
    }
    run(&fixture, "setquota -n 1 /missing").await.assert_failed(1, "does not exist");
    run(&fixture, "setquota -n 1 /q/a").await.text_with_notice("already above");

    script(&fixture, "delquota -N /q/a\ncreate /q/a/d").await.text();
    assert_eq!(run(&fixture, "--json listquota /q/a").await.json()["limits"]["bytes"], 100);
    run(&fixture, "delquota /q/a").await.text();
    run(&fixture, "listquota /q/a").await.assert_failed(1, "has no quota");
    assert_eq!(feed(zk_at(&fixture.hosts(), &["ls", "/zookeeper/quota"]), "").await.text(), "[]\n");
}
