//! Nodes and listings above the default limits, and readers that go away.

use testkit::{Fixture, Setting};
use zk_client::Op;

use crate::support::{run, run_with};

#[tokio::test]
async fn a_large_node_is_written_and_copied_once_the_option_that_the_error_names_is_given() {
    let fixture = Fixture::with_settings(&[Setting::MaxRequestSize(4 << 20)]).await;
    let data = "x".repeat(2 << 20);
    run_with(&fixture, "create /a -", &data).await.assert_failed(1, "--max-request-size");
    run_with(&fixture, "create /a -", &data[..1_048_570]).await.assert_failed(1, "--max-request-size");
    run_with(&fixture, "--max-request-size 4M create /a -", &data).await.text();
    run(&fixture, "cp /a /b").await.assert_failed(1, "--max-request-size");
    run(&fixture, "cp /a /b --max-request-size 0x400000").await.text_with_notice("TTLs");
    assert!(run(&fixture, "get /b").await.text() == data);
    run(&fixture, "--max-request-size lots get /a").await.assert_failed(2, "write a size");
}

#[tokio::test]
async fn an_import_knows_beforehand_which_node_is_one_byte_too_large() {
    let fixture = Fixture::start().await;
    let overhead = 47 + fixture.server_path("/a").len();
    run_with(&fixture, "--max-request-size 1000 create /a -", "x".repeat(1001 - overhead))
        .await
        .assert_failed(1, "1001");
    run_with(&fixture, "--max-request-size 1000 create /a -", "x".repeat(1000 - overhead)).await.text();
    run(&fixture, "--max-request-size 999 cp /a /b").await.assert_failed(1, "nothing was written");
    run(&fixture, "--max-request-size 1000 cp /a /b").await.text_with_notice("TTLs");
}

#[tokio::test]
async fn a_large_listing_is_shown_and_deleted_once_the_option_that_the_error_names_is_given() {
    let fixture = Fixture::start().await;
    let children = (0..100).map(|n| Op::create(format!("/big/{n:0100}"), ""));
    fixture.client().await.transaction().create("/big", "").ops(children).commit().await.unwrap();
    for command in ["ls /big", "tree /big", "du /big", "deleteall /big"] {
        run(&fixture, &format!("--max-reply-size 4K {command}")).await.assert_failed(1, "--max-reply-size");
        run(&fixture, &format!("--max-reply-size 128MiB {command}")).await.text();
    }
    assert_eq!(run(&fixture, "ls /").await.text(), "[]\n");
}

#[cfg(unix)]
#[tokio::test]
async fn a_quiet_watch_ends_when_its_reader_has_gone() {
    use crate::support::{Running, zk};
    let fixture = Fixture::start().await;
    for (arguments, last_line) in [
        (&["watch", "/a"][..], "loaded"),
        (&["ls", "-w", "/"], "[]"),
        (&["--json", "addWatch", "/"], r#"{"path":"/"}"#),
    ] {
        let mut watch = Running::start(zk(&fixture, arguments));
        assert_eq!(watch.line().await, last_line);
        assert_eq!(watch.stop_reading().await, Some(141));
    }
}
