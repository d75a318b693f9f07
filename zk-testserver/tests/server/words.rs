//! What the four letter words say. Their formats are checked with the other stated behaviour.

use zk_testserver::{Control, TestCluster};

use crate::control::in_memory;
use crate::wire::{Wire, ephemeral, get, list};

async fn ask(server: &Control, member: usize, word: &str) -> String {
    let mut wire = Wire::link(server, member).await;
    wire.send_bytes(format!("{word}\n").as_bytes()).await;
    String::from_utf8(wire.rest().await.into()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_figures_are_those_of_the_server() {
    let (server, mut client) = in_memory().await;
    for request in [ephemeral("/a"), get("/a", true), list("/", true)] {
        client.ok(request).await;
    }
    let summary =
        "Received: 4\nSent: 4\nConnections: 2\nOutstanding: 0\nZxid: 0x2\nMode: standalone\nNode count: 6\n";
    assert!(ask(&server, 0, "srvr").await.ends_with(summary));
    assert!(
        ask(&server, 0, "mntr")
            .await
            .contains("watch_count\t2\nzk_ephemerals_count\t1\nzk_approximate_data_size\t46\n")
    );
    assert_eq!(ask(&server, 0, "wchs").await, "1 connections watching 1 paths\nTotal watches:1\n");
    assert_eq!(ask(&server, 0, "dump").await, "dump is not executed because it is not in the whitelist.\n");
}

#[tokio::test(start_paused = true)]
async fn members_report_their_role() {
    let cluster = TestCluster::builder(2).in_memory().start().await.unwrap();
    assert!(ask(&cluster, 0, "srvr").await.contains("Mode: follower\n"));
    assert!(ask(&cluster, 1, "srvr").await.contains("Mode: leader\n"));
    cluster.members()[1].stop();
    assert_eq!([ask(&cluster, 0, "ruok").await, ask(&cluster, 0, "isro").await], ["imok", "null"]);
    assert_eq!(ask(&cluster, 0, "srvr").await, "This ZooKeeper instance is not currently serving requests\n");
    cluster.set_read_only(true);
    assert_eq!(ask(&cluster, 0, "isro").await, "ro");
}

#[tokio::test(start_paused = true)]
async fn an_embedded_server_ignores_the_words_of_the_binary() {
    let (server, mut client) = in_memory().await;
    for word in ["tspi", "tsre", "tsha"] {
        assert_eq!(ask(&server, 0, word).await, "");
    }
    client.ok(get("/", false)).await;
}
