//! `status`, `config` and `reconfig`.

use serde_json::Value;
use testkit::{Fixture, eventually};
use zk_client::{Acl, Perms};
use zk_testserver::{ApacheServer, TestCluster};

use crate::support::{Ended, feed, run, zk_at};

async fn run_at(servers: &str, arguments: &str) -> Ended {
    feed(zk_at(servers, &arguments.split(' ').collect::<Vec<_>>()), "").await
}

fn roles(status: &Value) -> Vec<&str> {
    let mut roles: Vec<_> =
        status["servers"].as_array().unwrap().iter().map(|server| server["role"].as_str().unwrap()).collect();
    roles.sort_unstable();
    roles
}

#[tokio::test]
async fn a_standalone_server_has_a_status_and_no_members() {
    let fixture = Fixture::start().await;
    let output = run(&fixture, "status").await.text();
    let row: Vec<_> = output.lines().nth(1).unwrap().split_whitespace().collect();
    let [server, "standalone", version, zxid, latency, connections] = row[..] else { panic!("{output}") };
    assert!(server == fixture.hosts() && version.starts_with("3.") && zxid.starts_with("0x"), "{output}");
    assert!(latency.split('/').count() == 3 && connections.parse::<u32>().is_ok(), "{output}");
    assert!(run(&fixture, "--json status").await.json()["servers"][0]["latencyMillis"]["avg"].is_number());

    run(&fixture, "config").await.text_with_notice("standalone");
    run(&fixture, "reconfig -remove 1").await.assert_failed(1, "Reconfig");
    run(&fixture, "reconfig -remove 1 -members server.1=127.0.0.1:1:2")
        .await
        .assert_failed(2, "cannot be used with");
}

#[tokio::test]
async fn status_shows_every_server_and_fails_only_without_a_quorum() {
    let cluster = TestCluster::start(3).await.unwrap();
    let servers = cluster.connect_string();
    assert_eq!(roles(&run_at(&servers, "--json status").await.json()), ["follower", "follower", "leader"]);
    assert_eq!(run_at(&servers, "config").await.text().matches("server.").count(), 3);

    let leader = cluster.leader().unwrap().index();
    let mut followers = cluster.members().iter().filter(|member| member.index() != leader);
    followers.next().unwrap().stop();
    assert!(run_at(&servers, "status").await.text().contains("unreachable"));
    followers.next().unwrap().stop();
    eventually("the leader steps down", async || run_at(&servers, "status").await.status != Some(0)).await;
    let ended = run_at(&servers, "--json status").await;
    ended.assert_failed(1, "quorum");
    assert_eq!(roles(&ended.json()), ["no-quorum", "unreachable", "unreachable"]);
}

/// One ensemble serves all steps, since each start costs three JVMs.
#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn a_real_ensemble_is_shown_and_reconfigured_and_loses_its_quorum() {
    let superuser = Acl::digest(Perms::ALL, "super", "pw").id;
    let settings = ApacheServer::builder().reconfig();
    let settings = settings.property("zookeeper.DigestAuthenticationProvider.superDigest", superuser);
    let ensemble = settings.start_ensemble().await.unwrap();
    let servers = ensemble.connect_string();
    assert_eq!(roles(&run_at(&servers, "--json status").await.json()), ["follower", "follower", "leader"]);

    let (leader, leaving) = (ensemble.leader().await.unwrap(), ensemble.follower().await.unwrap());
    let at_leader = ensemble.members()[leader].connect_string();
    let admin =
        async |arguments: String| run_at(&at_leader, &format!("--auth digest:super:pw {arguments}")).await;
    let original = run_at(&at_leader, "config").await.text();
    let clients = run_at(&at_leader, "config -c").await.text();
    let (version, addresses) = clients.trim_end().split_once(' ').unwrap();
    assert_eq!(addresses, servers);

    let id = leaving + 1;
    admin(format!("reconfig -v ffff -remove {id}")).await.assert_failed(1, "another version");
    assert_eq!(
        admin(format!("reconfig -v {version} -remove {id}")).await.text().matches("server.").count(),
        2
    );
    let line = original.lines().find(|line| line.starts_with(&format!("server.{id}="))).unwrap();
    eventually("it joins again", async || admin(format!("reconfig -add {line}")).await.status == Some(0))
        .await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, original.replace(line, "# removed").replace('\n', "\r\n")).unwrap();
    let smaller = admin(format!("--json reconfig -file {}", file.path().display())).await.json();
    assert_eq!(smaller["members"].as_array().unwrap().len(), 2);

    ensemble.members()[3 - leader - leaving].stop().await.unwrap();
    eventually("the quorum is lost", async || run_at(&at_leader, "status").await.status == Some(1)).await;
    assert_eq!(roles(&run_at(&at_leader, "--json status").await.json()), ["no-quorum"]);
}
