use std::io::ErrorKind;
use std::time::Duration;

use zk_proto::{Request, Response};
use zk_testserver::{ApacheEnsemble, ApacheServer};

use crate::proxy::session_at;
use crate::wire::create;

async fn has_synced(member: &ApacheServer, path: &str) -> bool {
    let mut peer = session_at(member.address()).await;
    peer.call(Request::Sync { path: "/".into() }).await.unwrap();
    peer.stat(path).await.is_some()
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn an_isolated_member_answers_stale_reads_and_commits_nothing() {
    let ensemble = ApacheEnsemble::start().await.unwrap();
    let members = ensemble.members();
    for role in ["/follower", "/leader"] {
        let victim = if role == "/leader" { ensemble.leader().await } else { ensemble.follower().await };
        let victim = victim.unwrap();
        let mut stranded = session_at(members[victim].address()).await;

        ensemble.isolate(victim).unwrap();
        assert!(stranded.stat(role).await.is_none());
        stranded.send(&create("/from-the-minority")).await;
        assert!(stranded.is_closed().await);

        ensemble.wait_until_serving().await.unwrap();
        let leader = ensemble.leader().await.unwrap();
        assert_ne!(leader, victim);
        session_at(members[leader].address()).await.ok(create(role)).await;
        assert!(!members[victim].four_letter_word("srvr").await.unwrap().contains("Mode:"));

        ensemble.heal();
        ensemble.wait_until_serving().await.unwrap();
        assert!(has_synced(&members[victim], role).await);
    }
    assert_eq!(ensemble.isolate(3).unwrap_err().kind(), ErrorKind::InvalidInput);

    let leader = &members[ensemble.leader().await.unwrap()];
    leader.restart_wiped().await.unwrap();
    ensemble.wait_until_serving().await.unwrap();
    assert!(has_synced(leader, "/leader").await);
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn reconfig_and_read_only_mode_can_be_turned_on() {
    let ensemble = ApacheServer::builder().reconfig().read_only_mode().start_ensemble().await.unwrap();
    let [survivor, others @ ..] = ensemble.members() else { panic!("no members") };
    let read_config = Request::GetData { path: "/zookeeper/config".into(), watch: false };
    let config = session_at(survivor.address()).await.call(read_config).await;
    let Ok(Response::Data(Some(config), _)) = config else { panic!("{config:?}") };
    assert!(String::from_utf8_lossy(&config).contains(&others[0].connect_string()));
    assert!(ensemble.isolate(0).unwrap_err().to_string().contains("reconfig"));

    others.iter().for_each(ApacheServer::kill);
    let turns_read_only = async {
        while !survivor.four_letter_word("isro").await.is_ok_and(|answer| answer == "ro") {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), turns_read_only).await.unwrap();
}
