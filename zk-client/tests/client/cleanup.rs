//! Guaranteed deletes and protected nodes.

use testkit::{Aftermath, Fixture, Match, drop_at_pending, drop_when_woken, eventually, soon};
use zk_client::{Acl, CreateMode, ErrorCode, ErrorKind, Perms, RecipeExt};

use crate::support::*;

#[tokio::test]
async fn a_guaranteed_delete_outlasts_its_call_and_an_outage() {
    let scene = Scene::start().await;
    put(&scene.rival, "/a/b", "").await;
    scene.begin_outage().await;
    unknown(
        scene.client.fail_fast().delete().guaranteed().deleting_children_if_needed().for_path("/a").await,
    );
    scene.proxy.heal();
    eventually("the tree goes", async || !exists(&scene.rival, "/a").await).await;
}

#[tokio::test]
async fn a_guaranteed_delete_takes_a_missing_node_for_success_and_reports_a_refusal() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::start().await;
    client.delete().guaranteed().for_path("/missing").await.unwrap();
    put(&client, "/a/b", "").await;
    assert_eq!(refusal(client.delete().guaranteed().for_path("/a").await), ErrorCode::NotEmpty);
    assert_eq!(proxy.count(Match::delete()), 1);
}

#[tokio::test]
async fn a_guaranteed_delete_keeps_its_version_check() {
    let Scene { fixture: _fixture, client, proxy, rival } = Scene::start().await;
    put(&client, "/a", "").await;
    let lost = proxy.with_aftermath(Aftermath::Refuse).lose_request(Match::delete());
    let delete = tokio::spawn(client.delete().guaranteed().with_version(0).for_path("/a"));
    soon(lost).await;
    put(&rival, "/a", "changed").await;
    proxy.heal();
    assert_eq!(refusal(delete.await.unwrap()), ErrorCode::BadVersion);
}

#[tokio::test]
async fn a_guaranteed_delete_spares_a_node_made_after_its_first_try() {
    let Scene { fixture: _fixture, client, proxy, rival } = Scene::start().await;
    put(&rival, "/a", "first").await;
    let lost = proxy.with_aftermath(Aftermath::Refuse).lose_reply(Match::delete());
    let delete = tokio::spawn(client.delete().guaranteed().for_path("/a"));
    soon(lost).await;
    put(&rival, "/a", "second").await;
    proxy.heal();
    delete.await.unwrap().unwrap();
    assert_eq!(text(&rival, "/a").await, "second");
}

#[tokio::test]
async fn a_guaranteed_delete_in_an_outage_spares_a_node_made_after_the_call() {
    let scene = Scene::start().await;
    put(&scene.client, "/a", "first").await;
    scene.begin_outage().await;
    let mut delete = scene.client.delete().guaranteed().for_path("/a");
    assert!(futures::poll!(&mut delete).is_pending());
    let called = scene.rival.set_data().for_path("/a", "").await.unwrap().mtime;
    eventually("a node of a later millisecond", async || {
        remove(&scene.rival, "/a").await;
        scene.rival.create().for_path("/a", "second").await.unwrap().stat.ctime > called + 5
    })
    .await;
    scene.proxy.heal();
    assert_eq!(definite(delete.await), ErrorKind::Superseded);
    assert_eq!(text(&scene.rival, "/a").await, "second");
}

#[tokio::test]
async fn a_delete_meant_for_one_sessions_ephemeral_spares_the_next_sessions() {
    let scene = Scene::start().await;
    let client = &scene.client;
    let claim = || client.create().with_mode(CreateMode::Ephemeral).for_path("/e", "");
    let first = claim().await.unwrap().stat.ephemeral_owner;
    scene.begin_outage().await;
    client.delete().in_background("/e").unwrap();
    let by_owner = tokio::spawn(client.delete().owned_by(first).for_path("/e"));
    scene.proxy.expire_sessions().await.unwrap();
    let second = tokio::spawn(claim());
    scene.proxy.heal();
    second.await.unwrap().unwrap();
    by_owner.await.unwrap().unwrap();
    client.close().await;
    assert_eq!(scene.proxy.count(Match::delete()), 0);
}

#[tokio::test(start_paused = true)]
async fn a_guaranteed_delete_does_not_believe_a_lagging_server_that_the_node_is_missing() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let cluster = fixture.cluster();
    let home = |client: &zk_client::Client| cluster.member_of(client.session_id().unwrap()).unwrap().index();
    let leader = cluster.leader().unwrap().index();
    let (mut rival, mut client) = (fixture.client().await, fixture.client().await);
    while home(&rival) != leader {
        rival = fixture.client().await;
    }
    while home(&client) == leader {
        client = fixture.client().await;
    }
    client.sync().for_path("/").await.unwrap();
    cluster.members()[home(&client)].lag();
    put(&rival, "/a", "").await;
    assert!(!exists(&client, "/a").await);
    client.delete().guaranteed().for_path("/a").await.unwrap();
    assert!(!exists(&rival, "/a").await);
}

#[tokio::test]
async fn a_guaranteed_delete_spares_a_node_that_the_next_call_makes() {
    for (by_owner, in_outage) in [(false, false), (true, false), (false, true), (true, true)] {
        let scene = Scene::start().await;
        let client = &scene.client;
        let delete =
            if by_owner { client.delete().owned_by(client.session_id().unwrap()) } else { client.delete() };
        if in_outage {
            scene.begin_outage().await;
        }
        delete.in_background("/a").unwrap();
        let mut create = client.create().with_mode(CreateMode::Ephemeral).for_path("/a", "");
        assert!(futures::poll!(&mut create).is_pending());
        scene.proxy.heal();
        create.await.unwrap();
        client.close().await;
        assert_eq!(scene.proxy.count(Match::delete()), 0, "by owner: {by_owner}, in an outage: {in_outage}");
    }
}

#[tokio::test]
async fn a_second_guaranteed_delete_removes_the_node_that_the_first_spares() {
    let Scene { fixture: _fixture, client, proxy, rival } = Scene::start().await;
    put(&client, "/a", "first").await;
    let held = proxy.hold_reply(Match::delete());
    let first = tokio::spawn(client.delete().guaranteed().for_path("/a"));
    soon(held.fired()).await;
    put(&rival, "/a", "second").await;
    let mut second = client.delete().guaranteed().for_path("/a");
    assert!(futures::poll!(&mut second).is_pending());
    tokio::task::yield_now().await;
    held.release();
    first.await.unwrap().unwrap();
    second.await.unwrap();
    assert!(!exists(&rival, "/a").await);
}

#[tokio::test]
async fn a_delete_by_owner_tells_whose_an_unreadable_node_is() {
    let Scene { fixture: _fixture, client, rival, .. } = Scene::start().await;
    for (owner, path) in [(&client, "/ours-too"), (&client, "/our"), (&rival, "/ours")] {
        let create = owner.create().with_mode(CreateMode::Ephemeral).with_acl([Acl::anyone(Perms::WRITE)]);
        create.for_path(path, "").await.unwrap();
    }
    for path in ["/our", "/ours"] {
        client.delete().owned_by(client.session_id().unwrap()).for_path(path).await.unwrap();
    }
    assert_eq!(children(&client, "/").await, ["ours", "ours-too"]);
}

#[tokio::test(start_paused = true)]
async fn equal_guaranteed_deletes_share_one_paced_job() {
    let scene = Scene::in_memory().await;
    put(&scene.client, "/a", "").await;
    scene.begin_outage().await;
    (0..1000).for_each(|_| scene.client.delete().in_background("/a").unwrap());
    tokio::time::sleep(secs(10)).await;
    scene.proxy.clear_log();
    scene.proxy.heal();
    eventually("the node goes", async || !exists(&scene.rival, "/a").await).await;
    assert_eq!(
        scene.proxy.count(Match::any().path(scene.fixture.server_path("/a"))),
        4,
        "a look and a delete for the first call, and two looks for all the others"
    );
}

#[tokio::test(start_paused = true)]
async fn a_protected_create_dropped_anywhere_leaves_nothing() {
    let Scene { fixture: _fixture, client, proxy, rival } = Scene::in_memory().await;
    let create = || {
        client
            .create()
            .with_protection()
            .creating_parents_if_needed()
            .with_mode(CreateMode::PersistentSequential)
            .for_path("/p/x", "")
    };
    put(&rival, "/p", "").await;
    for (lose_reply, woken) in [(false, false), (false, true), (true, false), (true, true)] {
        for n in 1.. {
            if lose_reply {
                proxy.lose_reply(Match::create());
            }
            let finished =
                if woken { drop_when_woken(n, create()).await } else { drop_at_pending(n, create()).await };
            if let Some(created) = &finished {
                remove(&rival, &created.as_ref().unwrap().path).await;
            }
            tokio::time::sleep(secs(5)).await;
            proxy.disarm();
            assert_eq!(children(&rival, "/p").await, [""; 0], "dropped at {n}");
            if finished.is_some() {
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_dropped_protected_node_is_deleted_ahead_of_the_next_call() {
    let Scene { fixture: _fixture, client, .. } = Scene::start().await;
    for awaited in [false, true] {
        let mut node = client.protected_node("/x").unwrap();
        assert_eq!(node.find(&client).await.unwrap(), None);
        let created = client
            .create()
            .with_mode(CreateMode::EphemeralSequential)
            .for_path(node.path(), "")
            .await
            .unwrap();
        assert_eq!(node.find(&client).await.unwrap(), Some(created));
        if awaited {
            assert!(node.delete(&client).await.unwrap());
        } else {
            drop(node);
        }
        assert!(children(&client, "/").await.is_empty());
    }
}
