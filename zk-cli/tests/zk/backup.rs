//! `export`, `import`, `cp` and `diff`.

use serde_json::json;
use testkit::{Fixture, Match, OpCode, Setting, soon};
use zk_client::{Acl, Client, CreateMode, Op, Perms};
use zk_testserver::TestServer;

use crate::support::{Running, feed, proxied, run, run_with, script, zk, zk_at};

/// An export as the first version of the format wrote it. It must always import.
const VERSION_1: &str = include_str!("export-v1.jsonl");

/// The user whose digest is in [`VERSION_1`].
const OWNER: &str = "--auth digest:u:p";

fn export_of(nodes: &[(&str, &str)]) -> String {
    let line = |(path, data): &(&str, &str)| {
        format!(r#"{{"path":"{path}","acl":["world:anyone:cdrwa"],"data":"{data}"}}"#)
    };
    let lines: Vec<_> = nodes.iter().map(line).collect();
    format!("{{\"format\":\"zk-export\",\"version\":1}}\n{}\n{{\"end\":\"complete\"}}\n", lines.join("\n"))
}

async fn export(fixture: &Fixture, path: &str) -> String {
    run(fixture, &format!("{OWNER} export {path}")).await.text_with_notice("TTLs or containers")
}

async fn data(client: &Client, path: &str) -> Vec<u8> {
    client.get_data().for_path(path).await.unwrap().data.to_vec()
}

#[tokio::test]
async fn version_1_imports_under_any_path_with_exact_bytes_and_acls_and_exports_the_same() {
    let fixture = Fixture::start().await;
    let owner = fixture.client_with(|builder| builder.digest_auth("u", "p")).await;
    // Neither importer may create children under the read-only `/config`, and the last has no identity at all.
    for (login, root) in [("--auth digest:other:pw ", "/new/parents/copy"), ("", "/anonymous")] {
        let imported = run_with(&fixture, &format!("{login}import {root}"), VERSION_1).await;
        assert_eq!(imported.text(), "Created 5 nodes, overwrote 0 and left 0 unchanged\n");
        assert_eq!(
            data(&owner, &format!("{root}/config")).await,
            "line 1\r\n\t\"grüß\" \x1b[2J\u{202e}\n".as_bytes()
        );
        assert_eq!(data(&owner, &format!("{root}/config-old")).await, [0xff, 0, 0xfe]);
        let (acl, _) = owner.get_acl().for_path(format!("{root}/config/main db")).await.unwrap();
        assert_eq!(acl, [Acl::digest(Perms::ALL, "u", "p"), Acl::new(Perms::READ, "ip", "10.0.0.0/8")]);
        assert_eq!(export(&fixture, root).await, VERSION_1);
    }
}

#[tokio::test]
async fn an_export_that_was_edited_and_saved_on_windows_imports_the_same() {
    let fixture = Fixture::start().await;
    let windows = format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"));
    let mut reordered: Vec<_> = VERSION_1.lines().collect();
    reordered[1..6].reverse();
    let saved: [Vec<u8>; 4] = [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into(),
        VERSION_1.replace('\n', " \n\n\t").replace("\",\"", "\", \"").into(),
        reordered.join("\n").into(),
    ];
    for (number, file) in saved.iter().enumerate() {
        run_with(&fixture, &format!("import /{number}"), file).await.text();
        assert_eq!(export(&fixture, &format!("/{number}")).await, VERSION_1);
    }
}

#[tokio::test]
async fn a_fault_anywhere_in_the_input_is_named_and_nothing_is_written() {
    let fixture = Fixture::start().await;
    let edited = |from: &str, to: &str| VERSION_1.replace(from, to).into_bytes();
    for (input, cause) in [
        (Vec::new(), "is empty"),
        (b"create /a".to_vec(), "line 1: an export starts with"),
        (edited("\"version\":1", "\"version\":2"), "version 2"),
        (edited("{\"end\":\"complete\"}\n", ""), "truncated"),
        (VERSION_1.as_bytes()[..VERSION_1.len() - 30].to_vec(), "line 6: the line is cut short"),
        (edited("\"complete", "\"incomplete"), "marked incomplete"),
        (edited("\"complete", "\"Complete"), "write the last line as"),
        (VERSION_1.repeat(2).into(), "line 8: text follows the end"),
        (edited("dataBase64", "base64"), "unknown field `base64`"),
        (edited("/wD+", "!"), "Base64"),
        (edited("\"primary\"", "7"), "line 4: not valid at column"),
        (edited("/config-old", "/config"), "line 6: \"/config\" is also on line 3"),
        (edited("/config-old", "/gone/child"), "line 6: the parent"),
        (edited("/config-old", "/../outside"), "line 6: \"/../outside\""),
        (edited("Jq7wMyA/w2Vd5WIDAKdu4OIIFEQ=", "x"), "masked"),
        (edited("[\"world:anyone:rw\"]", "[]"), "no acl"),
        (edited(" 007 ", &"x".repeat(1 << 20)), "--max-request-size"),
        (
            edited("ü", "?").iter().map(|byte| if *byte == b'?' { 0xfc } else { *byte }).collect(),
            "line 3: it is not UTF-8",
        ),
    ] {
        run_with(&fixture, "import /a/b", input).await.assert_failed(1, cause);
    }
    assert_eq!(run(&fixture, "ls /").await.text(), "[]\n");
}

#[tokio::test]
async fn an_import_overwrites_only_when_told_to_and_a_dry_run_never() {
    let fixture = Fixture::start().await;
    script(
        &fixture,
        "create -p /t/same 1\ncreate /t/data old\ncreate /t/acl 1 world:anyone:ra\ncreate /t/extra",
    )
    .await
    .text();
    let before = export(&fixture, "/t").await;
    let input = export_of(&[("/", ""), ("/acl", "1"), ("/data", "new"), ("/more", ""), ("/same", "1")]);
    run_with(&fixture, "import /t", &input).await.assert_failed(1, "2 existing nodes");
    run_with(&fixture, "import --dry-run /t", &input).await.assert_failed(1, "--overwrite");
    assert_eq!(
        run_with(&fixture, "import --dry-run --overwrite /t", &input).await.text(),
        "overwrite /t/acl\noverwrite /t/data\ncreate /t/more\nWould create 1 node, overwrite 2 and leave 2 unchanged\n"
    );
    assert_eq!(export(&fixture, "/t").await, before);

    assert_eq!(
        run_with(&fixture, "--json import --overwrite /t", &input).await.json(),
        json!({ "path": "/t", "dryRun": false, "created": 1, "overwritten": 2, "unchanged": 2 })
    );
    let differences = run_with(&fixture, "--json diff - /t", &input).await.json();
    assert_eq!(differences, json!({ "differences": [{ "path": "/extra", "change": "added" }] }));
}

#[tokio::test]
async fn an_import_that_fails_midway_says_how_far_it_came_and_can_be_finished() {
    let fixture = Fixture::start().await;
    let input = VERSION_1.replace("world:anyone:rw", "no-such-scheme:id:r");
    let failed = run_with(&fixture, &format!("{OWNER} import /a"), input).await;
    failed.assert_failed(1, "stopped after writing 4 nodes");
    assert_eq!(run(&fixture, "getAcl /a/config").await.text(), "world:anyone:r\n");
    run_with(&fixture, &format!("{OWNER} import /a"), VERSION_1).await.text();
    assert_eq!(export(&fixture, "/a").await, VERSION_1);
}

#[tokio::test]
async fn an_import_without_a_login_opens_no_node_to_others_and_can_be_finished() {
    let fixture = Fixture::start().await;
    let folder = tempfile::tempdir().unwrap();
    let import = |root| {
        let mut command = zk(&fixture, &["import", "--overwrite", root]);
        command.env("TMPDIR", folder.path()).env("TMP", folder.path());
        command
    };
    feed(import("/a"), VERSION_1).await.text();
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);

    // The read-only `/config` is left without its child.
    let failed = feed(import("/b"), VERSION_1.replace("ip:10.0.0.0/8", "no-such-scheme:id")).await;
    failed.assert_failed(1, "1 of them still give the importer");
    run(&fixture, "create /b/config/other").await.assert_failed(1, "NoAuth");
    run(&fixture, "setAcl /b/config world:anyone:cdrwa").await.assert_failed(1, "NoAuth");

    let file = std::fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let login = std::fs::read_to_string(&file).unwrap();
    assert!(failed.stderr.contains(file.to_str().unwrap()) && !failed.stderr.contains(&login), "{failed:?}");
    let mut again = import("/b");
    again.env("ZK_AUTH", login);
    feed(again, VERSION_1).await.text();
    assert_eq!(export(&fixture, "/b").await, VERSION_1);
}

#[tokio::test]
async fn a_temporary_login_never_becomes_the_owner_of_a_node() {
    let fixture = Fixture::start().await;
    let input = VERSION_1.replace("world:anyone:rw", "auth::cdrwa");
    run_with(&fixture, "import /a", input).await.assert_failed(1, "log in first");

    // A script's session lives on, and its next `auth::cdrwa` would mean that login.
    script(&fixture, "create -p /t/closed/child\nsetAcl /t/closed world:anyone:r").await.text();
    script(&fixture, "cp /t /a").await.assert_failed(1, "log in first");
    assert_eq!(run(&fixture, "ls /").await.text(), "[t]\n");
    script(&fixture, "addauth digest u:p\ncp /t /a").await.text_with_notice("TTLs");
    assert_eq!(export(&fixture, "/a").await, export(&fixture, "/t").await);
}

#[tokio::test]
async fn ephemeral_nodes_and_the_servers_own_are_left_out_with_a_notice() {
    let fixture = Fixture::dedicated().await;
    let client = fixture.client().await;
    client.create().with_mode(CreateMode::Ephemeral).for_path("/mine", "x").await.unwrap();
    let at_root = |arguments: &[&str]| zk_at(&fixture.hosts(), arguments);
    let ended = feed(at_root(&["export", "/"]), "").await;
    assert!(ended.stderr.contains("left out /zookeeper") && !ended.stderr.contains("changed"), "{ended:?}");
    let exported = ended.text_with_notice("left out 1 ephemeral node");
    assert_eq!(exported, export_of(&[("/", ""), ("/test", ""), ("/test/ns", "")]));
    assert!(feed(at_root(&["import", "/"]), exported).await.text().contains("left 3 unchanged"));

    run(&fixture, "export /mine").await.assert_failed(1, "ephemeral");
    run(&fixture, "export /missing").await.assert_failed(1, "does not exist");
    run_with(&fixture, "import --overwrite /mine", VERSION_1).await.assert_failed(1, "ephemeral");
    feed(at_root(&["export", "/zookeeper"]), "").await.assert_failed(2, "server's own");
    let own = export_of(&[("/", ""), ("/zookeeper", "x")]);
    feed(at_root(&["import", "--overwrite", "/"]), own).await.assert_failed(1, "server's own");
}

#[tokio::test]
async fn an_unreadable_node_or_a_masked_digest_fails_an_export_and_keeps_the_last_good_one() {
    let fixture = Fixture::start().await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("backup").display().to_string();
    for (root, acl, cause) in
        [("/hidden", "auth::cdrwa", "NoAuth"), ("/masked", "auth::cdrwa,world:anyone:r", "masked")]
    {
        script(
            &fixture,
            format!("addauth digest u:p\ncreate {root}\ncreate {root}/a secret {acl}\ncreate {root}/z"),
        )
        .await
        .text();
        let failed = run(&fixture, &format!("export {root}")).await;
        assert!(failed.status == Some(1) && failed.stderr.contains(cause), "{failed:?}");
        assert!(failed.stderr.contains(&format!("\"{root}/a\"")));
        run_with(&fixture, "import /copy", failed.stdout).await.assert_failed(1, "incomplete");
        assert_eq!(run(&fixture, &format!("cp {root} /copy")).await.status, Some(1));
        assert_eq!(run(&fixture, &format!("diff {root} {root}")).await.status, Some(2));

        let good = run(&fixture, &format!("{OWNER} export {root} -f {file}")).await;
        assert_eq!(good.text_with_notice("TTLs"), "Exported 3 nodes\n");
        assert_eq!(run(&fixture, &format!("export {root} -f {file}")).await.status, Some(1));
        assert_eq!(std::fs::read_to_string(&file).unwrap(), export(&fixture, root).await);
    }
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
    assert_eq!(run(&fixture, "ls /").await.text(), "[hidden, masked]\n");
}

#[tokio::test]
async fn an_export_says_if_the_tree_changed_and_still_imports() {
    let fixture = Fixture::start().await;
    script(&fixture, "create -p /t/a old\ncreate -p /t/b/c/d x").await.text();
    let (command, proxy) = proxied(&fixture, &["export", "/t"]).await;
    let hold = proxy.hold_request(Match::op(OpCode::GetAcl).path(fixture.server_path("/t/b/c")));
    let running = Running::start(command);
    soon(hold.fired()).await;
    script(&fixture, "set /t/a new\ndeleteall /t/b").await.text();
    hold.release();
    let exported = running.end().await.text_with_notice("changed while it was read, first at \"/t/a\"");
    run_with(&fixture, "import /copy", exported).await.text();
}

#[tokio::test]
async fn an_export_works_on_a_server_without_persistent_watches() {
    let fixture = Fixture::with_settings(&[Setting::WatchManagerOptimized]).await;
    assert_eq!(run(&fixture, "export /").await.text_with_notice("may have changed"), export_of(&[("/", "")]));
}

#[tokio::test]
async fn a_copy_can_go_below_its_source_or_to_another_server_and_warns_of_sequence_numbers() {
    let fixture = Fixture::start().await;
    script(&fixture, "create -p /q/first\ndelete /q/first\ncreate -s /q/item- x").await.text();
    let original = export(&fixture, "/q").await;
    run(&fixture, "cp /q /q/copy").await.text_with_notice("sequence counters");
    assert_eq!(export(&fixture, "/q/copy").await, original);

    let other = TestServer::start().await.unwrap();
    let remote = format!("zk://{}/there", other.connect_string());
    run(&fixture, &format!("cp /q/copy {remote}")).await.text_with_notice("TTLs");
    assert_eq!(
        feed(zk_at(&other.connect_string(), &["export", "/there"]), "").await.text_with_notice("TTLs"),
        original
    );
    assert_eq!(run(&fixture, &format!("diff /q/copy {remote}")).await.text(), "");
    assert_eq!(run(&fixture, &format!("diff /q {remote}")).await.status, Some(1));
    let refused = run(&fixture, "diff /q zk://u:hunter2@127.0.0.1/a").await;
    assert!(refused.status == Some(2) && !refused.stderr.contains("hunter2"), "{refused:?}");
}

#[tokio::test]
async fn diff_shows_each_difference_and_has_the_statuses_of_diff() {
    let fixture = Fixture::start().await;
    let a = export_of(&[("/", ""), ("/acl", ""), ("/gone", ""), ("/text", r"same\nold\n")]);
    let b = export_of(&[("/", ""), ("/acl", ""), ("/acl/new", ""), ("/text", r"same\nnew\n")]);
    run_with(&fixture, "import /a", &a).await.text();
    run_with(&fixture, "import /b", &b).await.text();
    run(&fixture, "setAcl /b/acl world:anyone:r").await.text();
    let ended = run(&fixture, "diff /a /b").await;
    let expected = "~ /a/acl /b/acl (ACL)\n  -ACL world:anyone:cdrwa\n  +ACL world:anyone:r\n+ /b/acl/new\n- /a/gone\n\
                    ~ /a/text /b/text (data)\n  @@ -1,2 +1,2 @@\n   same\n  -old\n  +new\n";
    assert_eq!(
        (ended.status, str::from_utf8(&ended.stdout).unwrap(), &*ended.stderr),
        (Some(1), expected, "")
    );
    assert_eq!(run_with(&fixture, "diff --ignore-acl /b -", &b).await.text(), "");
    run(&fixture, "diff /a /missing").await.assert_failed(2, "does not exist");
    run_with(&fixture, "diff /a -", &a[..a.len() - 5]).await.assert_failed(2, "truncated");

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &a).unwrap();
    let name = file.path().to_str().unwrap();
    assert_eq!(feed(zk_at("needs no server", &["diff", &format!("file:{name}"), "-"]), &a).await.text(), "");
    #[cfg(unix)]
    feed(zk(&fixture, &["diff", "/a", name]), "").await.assert_failed(2, "write file:");
}

#[tokio::test]
async fn an_export_costs_a_request_for_each_acl_and_an_import_shares_its_requests() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    // The larger tree is wider than the window of a walk.
    for width in [250, 2500] {
        let root = format!("/{width}");
        let mut paths = vec![String::new()];
        for parent in ["a", "a-z"] {
            paths.push(format!("/{parent}"));
            paths.extend((0..width).map(|n| format!("/{parent}/{n:04}")));
            paths.push(format!("/{parent}/{:04}/leaf", width - 1));
        }
        client.write_all(paths.iter().map(|path| Op::create(format!("{root}{path}"), path))).await.unwrap();
        let nodes: Vec<_> =
            paths.iter().map(|path| (if path.is_empty() { "/" } else { path }, path.as_str())).collect();

        let (command, proxy) = proxied(&fixture, &["export", &root]).await;
        let exported = feed(command, "").await.text_with_notice("TTLs");
        assert!(exported == export_of(&nodes));
        assert_eq!(proxy.count(OpCode::GetAcl), nodes.len());
        assert!((1..=5).contains(&proxy.count(Match::get_children())), "only the five parents are listed");

        let (command, proxy) = proxied(&fixture, &["import", &format!("{root}-copy")]).await;
        feed(command, exported).await.text();
        assert!(proxy.requests().len() < nodes.len() / 5, "{}", proxy.requests().len());
        assert_eq!(
            client.count_descendants().for_path(format!("{root}-copy")).await.unwrap(),
            nodes.len() - 1
        );
    }
}
