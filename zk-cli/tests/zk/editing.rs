//! `edit`, and data that is given wrongly.

use tempfile::TempDir;
use testkit::Fixture;
use tokio::process::Command;

use crate::support::{Running, feed, run, run_with, script, zk};

/// `zk edit /a`, whose editor is a line of `sh` that has the file in `$0`.
fn edit(fixture: &Fixture, folder: &TempDir, editor: &str) -> Command {
    let mut command = zk(fixture, &["edit", "/a"]);
    command.env("TMPDIR", folder.path()).env("VISUAL", "").env("EDITOR", format!("sh -c '{editor}'"));
    command
}

fn files_in(folder: &TempDir) -> Vec<std::path::PathBuf> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[tokio::test]
async fn an_edit_is_written_only_if_it_changes_something() {
    let fixture = Fixture::start().await;
    let folder = tempfile::Builder::new().prefix("with space").tempdir().unwrap();
    run(&fixture, "create /a old").await.text();
    feed(edit(&fixture, &folder, r#"echo >> "$0""#), "").await.text();
    feed(edit(&fixture, &folder, "exit 3"), "").await.assert_failed(1, "nothing was written");
    assert!(run(&fixture, "stat /a").await.text().contains("dataVersion = 0"));

    let mut command = edit(&fixture, &folder, "exit 1");
    command.env("VISUAL", r#"sh -c 'echo "$(cat "$1") $0" > "$1.new"; mv "$1.new" "$1"' 'and new'"#);
    feed(command, "").await.text();
    assert_eq!(run(&fixture, "get /a").await.text(), "old and new");

    run_with(&fixture, "set /a -", "one\n").await.text();
    feed(edit(&fixture, &folder, r#"echo two >> "$0""#), "").await.text();
    assert_eq!(run(&fixture, "get /a").await.text(), "one\ntwo\n");
    assert!(files_in(&folder).is_empty());
    feed(edit(&fixture, &folder, r#": > "$0""#), "").await.assert_failed(1, "is empty");
    run(&fixture, "edit /a").await.assert_failed(2, "VISUAL or EDITOR");
}

#[tokio::test]
async fn an_edit_of_a_node_that_changed_meanwhile_is_kept_in_a_file() {
    let fixture = Fixture::start().await;
    run(&fixture, "create /a old").await.text();
    // The first rival leaves the node at the version that the edit started from.
    for rival in ["delete /a\ncreate /a theirs", "set /a theirs"] {
        let folder = tempfile::tempdir().unwrap();
        let mut editing =
            Running::start(edit(&fixture, &folder, r#"echo open; read go; printf mine > "$0""#));
        assert_eq!(editing.line().await, "open");
        script(&fixture, rival).await.text();
        let ended = editing.end().await;
        let [kept] = &files_in(&folder)[..] else { panic!("{ended:?}") };
        ended.assert_failed(
            1,
            &format!(
                "has changed meanwhile, so nothing was written; your edit is kept in {}",
                kept.display()
            ),
        );
        assert_eq!(std::fs::read(kept).unwrap(), b"mine");
        assert_eq!(run(&fixture, "get /a").await.text(), "theirs");
    }
}

#[tokio::test]
async fn an_empty_pipe_never_empties_a_node() {
    let fixture = Fixture::start().await;
    run(&fixture, "create /a kept").await.text();
    for arguments in ["set /a -", "set /a -f /dev/stdin", "create /b -"] {
        run(&fixture, arguments).await.assert_failed(1, "is empty");
    }
    assert_eq!(script(&fixture, "ls /\nget /a").await.text(), "[a]\nkept\n");
    feed(zk(&fixture, &["set", "/a", ""]), "").await.text();
    assert_eq!(run(&fixture, "get /a").await.text(), "");
}

#[tokio::test]
async fn data_with_spaces_needs_quotes_and_can_hold_both_kinds() {
    let fixture = Fixture::start().await;
    for line in [
        r#"create /a {"a": 1}"#,
        r#"create /a {"a": 1, "b": 2}"#,
        r#"create /a {"a": "b"}"#,
        r#"set /a {"a": 1}"#,
    ] {
        script(&fixture, line).await.assert_failed(2, "needs quotes");
    }
    let lines = concat!(r#"create /a '{"say": "it''s"}'"#, "\nget /a");
    assert_eq!(script(&fixture, lines).await.text(), "/a\n{\"say\": \"it's\"}\n");
}
