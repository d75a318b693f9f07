//! Apache's own clients against this server.

use std::time::Duration;

use zk_testserver::{Control, JavaProcess, JavaProgram, TestCluster, TestServer, Version};

async fn launch(class: &str, arguments: &[&str]) -> JavaProcess {
    let file = format!("{}/tests/server/java/{class}.java", env!("CARGO_MANIFEST_DIR"));
    JavaProgram::compile(file).await.unwrap().spawn(arguments).unwrap()
}

async fn line_of(process: &mut JavaProcess) -> String {
    tokio::time::timeout(Duration::from_secs(120), process.read_line()).await.expect("no output").unwrap()
}

#[tokio::test]
#[ignore = "needs Java and Apache ZooKeeper"]
async fn the_zookeeper_shell_works() {
    let server =
        TestServer::builder().sasl_user("bob", "pässword").enforce_quotas(true).start().await.unwrap();
    let mut shell = launch("Shell", &["-server", &server.connect_string()]).await;
    for (command, answer) in [
        ("create /app hello", "Created /app"),
        ("create -s -e /app/n-", "Created /app/n-0000000000"),
        ("create -c /box", "Created /box"),
        ("create -t 60000 /brief", "Created /brief"),
        ("ls /app", "[n-0000000000]"),
        ("get -w /app", "hello"),
        ("set /app bye", "WatchedEvent state:SyncConnected type:NodeDataChanged path:/app"),
        ("stat /app", "dataVersion = 1"),
        ("getAllChildrenNumber /app", "1"),
        ("getEphemerals /app", "[/app/n-0000000000]"),
        ("delete /app", "Node not empty: /app"),
        ("whoami", "sasl: bob"),
        ("setAcl /app auth::cdrwa\ngetAcl /app", "'sasl,'bob"),
        ("setquota -N 2 /app\nlistquota /app", "Output stat for /app count=2,bytes=3"),
        ("create /app/more", "Quota has exceeded : /app/more"),
        ("deleteall /app\nls /", "[box, brief, zookeeper]"),
    ] {
        shell.send(command).await.unwrap();
        loop {
            let line = line_of(&mut shell).await;
            println!("{line}");
            // From 3.9 the shell ends an event with its zxid.
            if line.split(" zxid: ").next() == Some(answer) {
                break;
            }
        }
    }
    shell.send("quit").await.unwrap();
    shell.finish().await.unwrap();
    assert_eq!(server.sessions(), []);
}

async fn curator_tour(server: &Control) {
    let mut tour = launch("CuratorTour", &[&server.connect_string()]).await;
    for expected in ["cache one", "cache two", "rival acquired false"] {
        assert_eq!(line_of(&mut tour).await, expected);
    }
    assert!(server.expire_session(line_of(&mut tour).await.parse().unwrap()));
    for expected in ["the lock passed on", "leader first"] {
        assert_eq!(line_of(&mut tour).await, expected);
    }
    tour.finish().await.unwrap();
    server.assert_no_leaks();
    server.reap_now();
    assert_eq!(server.paths(), ["/config", "/config/db"]);
}

#[tokio::test]
#[ignore = "needs Java and Apache Curator"]
async fn curator_works_on_a_server() {
    curator_tour(&TestServer::start().await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs Java and Apache Curator"]
async fn curator_works_on_a_cluster_that_acts_as_3_8() {
    curator_tour(&TestCluster::builder(3).version(Version::V3_8).start().await.unwrap()).await;
}
