//! `du` and `find`.

use serde_json::json;
use testkit::{Fixture, OpCode};
use zk_client::CreateMode;

use crate::support::{feed, proxied, run, script};

const TREE: &str =
    "create /t 1\ncreate -p /t/a/db.json host=a\ncreate /t/a/log\ncreate /t/b 0123456789\ncreate /t/c";

#[tokio::test]
async fn du_shows_each_child_largest_first_and_then_the_total() {
    let fixture = Fixture::start().await;
    script(&fixture, TREE).await.text();
    let output = run(&fixture, "du /t").await.text();
    let rows: Vec<_> =
        output.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(rows, ["BYTES NODES PATH", "10 1 /t/b", "6 3 /t/a", "0 1 /t/c", "17 6 /t"]);
    let value = run(&fixture, "--json du /t").await.json();
    assert_eq!(
        (&value["bytes"], &value["children"][1]),
        (&json!(17), &json!({ "path": "/t/a", "nodes": 3, "bytes": 6 }))
    );
    run(&fixture, "du /missing").await.assert_failed(1, "does not exist");

    run(&fixture, "setAcl /t/a world:anyone:a").await.text();
    for arguments in ["du /t", "find /t --data 0123"] {
        let partial = run(&fixture, arguments).await;
        partial.assert_failed(1, "\"/t/a\"");
        assert!(str::from_utf8(&partial.stdout).unwrap().contains("/t/b\n"));
    }
}

#[tokio::test]
async fn find_searches_by_name_data_size_age_and_owner() {
    let fixture = Fixture::start().await;
    script(&fixture, TREE).await.text();
    let [mine, theirs] = [fixture.client().await, fixture.client().await];
    mine.create().with_mode(CreateMode::Ephemeral).for_path("/t/c/mine", "").await.unwrap();
    theirs.create().with_mode(CreateMode::Ephemeral).for_path("/t/c/theirs", "").await.unwrap();
    let owner = format!("--owner {:#x}", mine.session_id().unwrap());
    for (tests, found) in [
        ("-name *.json", "/t/a/db.json"),
        ("--name [ab]", "/t/a /t/b"),
        ("--data st=", "/t/a/db.json"),
        ("--min-size 6", "/t/a/db.json /t/b"),
        ("--min-size 1 --max-size 6", "/t /t/a/db.json"),
        ("--min-size 1K", ""),
        ("--older-than 1h", ""),
        ("--older-than 0s --name b", "/t/b"),
        ("--newer-than 0s --name b", ""),
        ("--newer-than 1h -d 1", "/t /t/a /t/b /t/c"),
        ("--ephemeral", "/t/c/mine /t/c/theirs"),
        (&owner, "/t/c/mine"),
    ] {
        let output = run(&fixture, &format!("find /t {tests}")).await.text();
        assert_eq!(output.lines().collect::<Vec<_>>().join(" "), found, "{tests}");
    }
    assert_eq!(run(&fixture, "--json find /t --min-size 10").await.json()["stat"]["dataLength"], 10);

    let (command, proxy) = proxied(&fixture, &["find", "/t", "--name", "log"]).await;
    assert_eq!(feed(command, "").await.text(), "/t/a/log\n");
    assert!(proxy.count(OpCode::Exists) <= 1, "a search by name reads only listings");
}
