//! Each operation while nothing goes wrong.

use futures::future::try_join_all;
use testkit::{Fixture, eventually};
use zk_client::{Bytes, CreateMode, Error, ErrorCode, ErrorKind, ZkPath};

use crate::support::*;

#[tokio::test]
async fn a_node_is_created_read_written_listed_and_deleted() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let created = client.create().for_path("/a", "hi").await.unwrap();
    let node = client.get_data().for_path("/a").await.unwrap();
    assert_eq!((created.path.as_str(), &node.data[..], node.stat), ("/a", &b"hi"[..], created.stat));

    let stat = client.set_data().with_version(0).for_path("/a", "你好").await.unwrap();
    assert_eq!((stat.version, text(&client, "/a").await.as_str()), (1, "你好"));
    assert_eq!(client.check_exists().for_path("/a").await.unwrap(), Some(stat));
    let listing = client.get_children().with_stat().for_path("/").await.unwrap();
    assert_eq!((listing.names, listing.stat.num_children), (vec!["a".to_owned()], 1));

    client.delete().with_version(1).for_path("/a").await.unwrap();
    assert!(!exists(&client, "/a").await);
}

#[tokio::test]
async fn refusals_name_the_operation_the_users_path_and_the_cause() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    put(&client, "/a/b", "").await;
    assert_eq!(refusal(client.create().for_path("/a", "").await), ErrorCode::NodeExists);
    assert_eq!(refusal(client.create().for_path("/x/y", "").await), ErrorCode::NoNode);
    assert_eq!(refusal(client.delete().for_path("/a").await), ErrorCode::NotEmpty);
    assert_eq!(refusal(client.delete().for_path("/x").await), ErrorCode::NoNode);
    assert_eq!(refusal(client.delete().with_version(7).for_path("/a/b").await), ErrorCode::BadVersion);

    let error = client.set_data().with_version(7).for_path("/a/b", "").await.unwrap_err();
    assert_eq!((error.operation(), error.path()), ("set_data", Some("/a/b")));
    assert_eq!(error.to_string(), "set_data \"/a/b\": the node has another version (BadVersion)");
}

#[tokio::test]
async fn paths_and_data_are_whatever_the_caller_has() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let write = {
        let (path, data) = (String::from("/borrowed"), vec![b'x']);
        client.create().for_path(path.as_str(), data.as_slice())
    };
    tokio::spawn(write).await.unwrap().unwrap();
    client.create().for_path(String::from("/string"), String::from("x")).await.unwrap();
    client.create().for_path(ZkPath::root().join("typed").unwrap(), vec![b'x']).await.unwrap();
    client.create().for_path("/bytes", Bytes::from_static(b"x")).await.unwrap();
    client.create().for_path("/array", b"x").await.unwrap();
    for name in children(&client, "/").await {
        assert_eq!(text(&client, &format!("/{name}")).await, "x");
    }
}

#[tokio::test]
async fn each_mode_makes_its_kind_of_node() {
    let fixture = Fixture::start().await;
    let (client, observer) = (fixture.client().await, fixture.client().await);
    let session = client.session_id().unwrap();
    put(&client, "/m", "").await;
    let modes = [
        (CreateMode::Persistent, "/m/p", 0),
        (CreateMode::Ephemeral, "/m/e", session),
        (CreateMode::PersistentSequential, "/m/s0000000002", 0),
        (CreateMode::EphemeralSequential, "/m/q0000000003", session),
        (CreateMode::Container, "/m/c", 0),
        (CreateMode::PersistentWithTtl(ms(1)), "/m/t", 0),
        (CreateMode::PersistentSequentialWithTtl(ms(1)), "/m/u0000000006", 0),
    ];
    for (mode, path, owner) in modes {
        let created = client.create().with_mode(mode).for_path(&path[..4], "").await.unwrap();
        assert_eq!((created.path.as_str(), created.stat.ephemeral_owner), (path, owner));
    }
    put(&client, "/m/c/child", "").await;
    remove(&client, "/m/c/child").await;
    client.close().await;
    eventually("only the persistent nodes stay", async || {
        children(&observer, "/m").await == ["p", "s0000000002"]
    })
    .await;
}

#[tokio::test]
async fn container_parents_go_with_their_last_child_and_persistent_ones_stay() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    client.create().creating_parents_if_needed().for_path("/kept/x/leaf", "").await.unwrap();
    client.create().creating_parent_containers_if_needed().for_path("/swept/x/leaf", "").await.unwrap();
    remove(&client, "/kept/x/leaf").await;
    remove(&client, "/swept/x/leaf").await;
    eventually("the containers go", async || !exists(&client, "/swept").await).await;
    assert!(exists(&client, "/kept/x").await);
}

#[tokio::test]
async fn parents_cannot_be_made_under_an_ephemeral_node() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    client.create().with_mode(CreateMode::Ephemeral).for_path("/e", "").await.unwrap();
    let result = client.create().creating_parents_if_needed().for_path("/e/a/b/c", "").await;
    assert_eq!(refusal(result), ErrorCode::NoChildrenForEphemerals);
}

#[tokio::test]
async fn a_protected_name_has_curators_prefix() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let created = client.create().with_protection().for_path("/name", "").await.unwrap();
    let uuid = created.path.strip_prefix("/_c_").unwrap().strip_suffix("-name").unwrap();
    assert_eq!(uuid.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
    assert!(exists(&client, &created.path).await);
}

#[tokio::test]
async fn idempotent_writes_accept_their_own_result_and_no_other() {
    let fixture = Fixture::start().await;
    let (client, rival) = (fixture.client().await, fixture.client().await);
    let create = |data| client.create().idempotent().for_path("/a", data);
    assert_eq!(create("x").await.unwrap(), create("x").await.unwrap());
    assert_eq!(refusal(create("y").await), ErrorCode::NodeExists);

    let set = |data| client.set_data().with_version(0).idempotent().for_path("/a", data);
    assert_eq!(set("y").await.unwrap(), set("y").await.unwrap());
    assert_eq!(refusal(set("z").await), ErrorCode::BadVersion);
    assert_eq!(refusal(create("y").await), ErrorCode::NodeExists);

    rival.create().with_mode(CreateMode::Ephemeral).for_path("/e", "x").await.unwrap();
    let adopted = client.create().idempotent().with_mode(CreateMode::Ephemeral).for_path("/e", "x").await;
    assert_eq!(refusal(adopted), ErrorCode::NodeExists);
    client.delete().idempotent().for_path("/missing").await.unwrap();
}

#[tokio::test]
async fn rivals_can_create_or_set_under_the_same_missing_parents() {
    let fixture = Fixture::start().await;
    let clients = [fixture.client().await, fixture.client().await];
    let writes = (0..40).map(|n| {
        clients[n % 2]
            .create()
            .creating_parents_if_needed()
            .or_set_data()
            .for_path(format!("/{}/a/b", n / 2), "x")
    });
    let versions: i32 = try_join_all(writes).await.unwrap().iter().map(|created| created.stat.version).sum();
    assert_eq!(versions, 20, "of each pair, one creates and one sets");
}

#[tokio::test]
async fn updates_from_rivals_are_each_applied_once() {
    let fixture = Fixture::start().await;
    let clients = [fixture.client().await, fixture.client().await];
    put(&clients[0], "/tally", "").await;
    let append = |n: usize| clients[n % 2].update("/tally", |node| [&node.data[..], b"|"].concat());
    try_join_all((0..20).map(append)).await.unwrap();
    assert_eq!(text(&clients[0], "/tally").await.len(), 20);

    let refuse = |_: &_| Err::<&str, _>(Error::new("parse", None, ErrorKind::BadReply));
    assert_eq!(clients[0].try_update("/tally", refuse).await.unwrap_err().operation(), "parse");
    assert_eq!(refusal(clients[0].update("/missing", |_| "").await), ErrorCode::NoNode);
}

#[tokio::test(start_paused = true)]
async fn many_rival_updates_do_not_each_cost_a_try_for_every_other() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::in_memory().await;
    put(&client, "/tally", "").await;
    proxy.delay(ms(1));
    let append = |_| client.update("/tally", |node| [&node.data[..], b"|"].concat());
    try_join_all((0..200).map(append)).await.unwrap();
    assert_eq!(text(&client, "/tally").await.len(), 200);
    let writes = proxy.total(testkit::OpCode::SetData);
    assert!(writes < 200 * 20, "{writes} writes");
}

#[tokio::test]
async fn ephemerals_and_descendants_are_counted_on_whole_segments() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    for path in ["/a/x/1", "/ab/2"] {
        client
            .create()
            .creating_parents_if_needed()
            .with_mode(CreateMode::Ephemeral)
            .for_path(path, "")
            .await
            .unwrap();
    }
    client.sync().for_path("/").await.unwrap();
    assert_eq!(client.get_ephemerals().for_path("/a").await.unwrap(), [ZkPath::new("/a/x/1").unwrap()]);
    assert_eq!(client.get_ephemerals().for_path("/").await.unwrap().len(), 2);
    assert_eq!(client.count_descendants().for_path("/a").await.unwrap(), 2);
}

#[tokio::test]
async fn calls_run_in_the_order_of_their_first_poll_even_past_the_queue_limit() {
    let fixture = Fixture::start().await;
    let client = fixture.builder().max_pending_calls(8).build().unwrap();
    let create = |_| client.create().with_mode(CreateMode::PersistentSequential).for_path("/n", "");
    let created = try_join_all((0..300).map(create)).await.unwrap();
    assert!(created.is_sorted_by_key(|created| created.stat.czxid));
}

#[tokio::test]
async fn a_version_that_means_any_and_a_ttl_out_of_range_are_refused_unsent() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::start().await;
    let problems = [
        definite(client.set_data().with_version(-1).for_path("/a", "").await),
        definite(client.delete().with_version(-1).for_path("/a").await),
        definite(client.create().with_mode(CreateMode::PersistentWithTtl(ms(0))).for_path("/a", "").await),
        definite(
            client.create().with_mode(CreateMode::PersistentWithTtl(secs(u64::MAX))).for_path("/a", "").await,
        ),
    ];
    assert!(problems.iter().all(|kind| matches!(kind, ErrorKind::InvalidArgument(_))), "{problems:?}");
    assert_eq!(proxy.count(testkit::Match::write()), 0);
}

#[tokio::test(start_paused = true)]
async fn versions_keep_guarding_writes_after_they_wrap() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    put(&client, "/a", "").await;
    fixture.cluster().preset_version(&fixture.server_path("/a"), i32::MAX).unwrap();
    let set = |version| client.set_data().with_version(version).idempotent().for_path("/a", "x");
    assert_eq!(set(i32::MAX).await.unwrap().version, i32::MIN);
    assert_eq!(set(i32::MAX).await.unwrap().version, i32::MIN);
    assert_eq!(client.update("/a", |_| "y").await.unwrap().stat.version, i32::MIN + 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn calls_keep_their_order_whether_they_find_the_connection_idle_or_busy() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let writer = |name: u8| {
        let (client, path) = (client.clone(), format!("/{name}"));
        tokio::spawn(async move {
            put(&client, &path, "").await;
            for version in (0..300).step_by(2) {
                // The larger value takes more than one write to the socket.
                let size = if version % 50 == 0 { 900_000 } else { 1 };
                let set = |version| client.set_data().with_version(version).for_path(&path, vec![0; size]);
                futures::future::try_join(set(version), set(version + 1)).await.unwrap();
                assert_eq!(client.get_data().for_path(&path).await.unwrap().stat.version, version + 2);
            }
        })
    };
    futures::future::try_join_all((0..3).map(writer)).await.unwrap();
}
