use zk_client::{Acl, CreateMode, ErrorCode, Op, Perms};
use zk_recipes::{PersistentNode, PersistentNodeBuilder, PersistentTtlNode};

use super::*;

const PATH: &str = "/hosts/a";
const MODES: [CreateMode; 4] = [
    CreateMode::Ephemeral,
    CreateMode::EphemeralSequential,
    CreateMode::Persistent,
    CreateMode::PersistentSequential,
];

fn builder(client: &Client) -> PersistentNodeBuilder {
    PersistentNode::builder(client, PATH, "first")
}

async fn await_data(client: &Client, path: &str, expected: &str) {
    eventually("the node", async || data(client, path).await.is_some_and(|data| data == expected)).await;
}

#[tokio::test]
async fn a_node_comes_back_under_its_name_with_the_latest_data() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    for mode in MODES {
        let node = builder(&client).with_mode(mode).start().await.unwrap();
        let path = node.path().unwrap();
        node.set_data("second").await.unwrap();
        client.delete().for_path(&path).await.unwrap();
        await_data(&client, &path, "second").await;
        expire_during(&client, &proxy, async {}).await;
        await_data(&client, &path, "second").await;
        assert_eq!(stat(&client, &path).await.unwrap().is_ephemeral(), mode.is_ephemeral());
        assert_eq!(soon(node.wait_created()).await.unwrap(), path);
        node.close().await.unwrap();
        assert_eq!(children(&client, "/hosts").await, [""; 0], "{mode:?}");
    }
}

#[tokio::test]
async fn a_reconnect_writes_nothing_and_foreign_data_stays() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let _node = builder(&client).start().await.unwrap();
    write(&client, PATH, b"an operator's").await;
    await_watch(&fixture, PATH).await;
    proxy.clear_log();
    reconnect(&client, &proxy).await;
    await_watch(&fixture, PATH).await;
    assert_eq!(data(&client, PATH).await.unwrap(), "an operator's");
    assert_eq!(proxy.count(Match::write()), 0);
}

#[tokio::test]
async fn another_sessions_node_is_waited_for_and_never_touched() {
    let fixture = Fixture::start().await;
    let (client, rival) = (fixture.client().await, fixture.client().await);
    let theirs = PersistentNode::builder(&rival, PATH, "theirs").start().await.unwrap();
    let before = stat(&client, PATH).await;
    for mode in [CreateMode::Ephemeral, CreateMode::Persistent] {
        let blocked = builder(&client).with_mode(mode).spawn().unwrap();
        assert_eq!(blocked.set_data("ours").await.unwrap_err().code(), Some(ErrorCode::NodeExists));
        assert_eq!(blocked.path(), None);
        blocked.close().await.unwrap();
    }
    let next = tokio::spawn(builder(&client).start());
    assert_eq!(stat(&client, PATH).await, before);
    drop(theirs);
    let _ours = soon(next).await.unwrap().unwrap();
    assert_eq!(Some(stat(&client, PATH).await.unwrap().ephemeral_owner), client.session_id());
}

#[tokio::test(start_paused = true)]
async fn a_start_gives_up_on_a_rival_that_stays() {
    let fixture = Fixture::in_memory().await;
    let _theirs = builder(&fixture.client().await).start().await.unwrap();
    let error = builder(&fixture.client().await).start().await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::NodeExists));
}

#[tokio::test]
async fn lost_replies_make_one_node_and_one_write() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    write(&client, "/hosts", b"").await;
    for mode in MODES {
        let faults =
            [Match::create(), Match::set_data(), Match::delete()].map(|write| proxy.lose_reply(write));
        let node = builder(&client).with_mode(mode).start().await.unwrap();
        node.set_data("second").await.unwrap();
        assert_eq!(children(&client, "/hosts").await.len(), 1, "{mode:?}");
        assert_eq!(stat(&client, &node.path().unwrap()).await.unwrap().version, 1);
        node.close().await.unwrap();
        assert!(children(&client, "/hosts").await.is_empty() && faults.iter().all(testkit::Fault::has_fired));
    }
}

#[tokio::test]
async fn data_that_is_too_large_is_refused_and_not_kept() {
    let fixture = Fixture::start().await;
    let node = builder(&fixture.client().await).start().await.unwrap();
    assert!(!node.set_data(vec![0; 2 << 20]).await.unwrap_err().is_outcome_unknown());
    assert_eq!(node.data(), "first");
}

#[tokio::test]
async fn dropping_the_handle_just_before_closing_the_client_still_deletes() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    drop(builder(&client).with_mode(CreateMode::Persistent).start().await.unwrap());
    client.close().await;
    assert_eq!(stat(&fixture.client().await, PATH).await, None);
}

#[tokio::test]
async fn a_node_that_is_dropped_while_its_create_is_unanswered_goes_away() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    write(&client, "/hosts", b"").await;
    for mode in MODES {
        let hold = proxy.hold_reply(Match::create());
        let node = builder(&client).with_mode(mode).spawn().unwrap();
        soon(hold.fired()).await;
        drop((node, hold));
        eventually("no node", async || children(&client, "/hosts").await.is_empty()).await;
        assert_no_leaks(&fixture, &client).await;
    }
}

#[tokio::test]
async fn a_ttl_node_outlives_lost_replies_and_sessions_but_not_its_handle() {
    const TTL: Duration = Duration::from_secs(2);
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let lost = proxy.lose_reply(Match::create().path_contains("touch"));
    let node = PersistentTtlNode::start(&client, PATH, TTL, "first").await.unwrap();
    assert!(lost.has_fired());
    expire_during(&client, &proxy, async {}).await;
    proxy.clear_log();
    eventually("a touch", async || proxy.count(Match::set_data().path_contains("touch")) > 0).await;
    await_data(&client, PATH, "first").await;
    drop(node);
    eventually("the node's end", async || stat(&client, PATH).await.is_none()).await;
    assert_no_leaks(&fixture, &client).await;
}

#[tokio::test(start_paused = true)]
async fn a_ttl_node_is_neither_reaped_nor_rewritten_while_its_handle_lives() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let _node = PersistentTtlNode::start(&client, PATH, Duration::from_secs(1), "first").await.unwrap();
    let before = stat(&client, PATH).await.unwrap();
    tokio::time::sleep(Duration::from_secs(10)).await;
    assert_eq!(stat(&client, PATH).await, Some(before));
}

#[tokio::test(start_paused = true)]
async fn a_ttl_node_stays_for_a_whole_time_to_live_after_its_handle() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let node = PersistentTtlNode::start(&client, PATH, Duration::from_secs(600), "first").await.unwrap();
    // Just before the next touch.
    tokio::time::sleep(Duration::from_secs(199)).await;
    drop(node);
    tokio::time::sleep(Duration::from_secs(599)).await;
    assert!(stat(&client, PATH).await.is_some());
}

#[tokio::test]
async fn a_ttl_node_whose_start_is_cancelled_expires() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let call = async || PersistentTtlNode::start(&client, PATH, A_MOMENT, "first").await.unwrap();
    let check = async || {
        assert_no_leaks(&fixture, &client).await;
        eventually("the node's end", async || stat(&client, PATH).await.is_none()).await;
    };
    cancel_everywhere(call, check).await;
}

#[tokio::test]
async fn a_start_that_cannot_take_a_node_over_does_not_delete_it() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    write(&client, "/hosts", b"").await;
    client.create().with_acl([Acl::anyone(Perms::READ)]).for_path(PATH, "theirs").await.unwrap();
    let error = builder(&client).with_mode(CreateMode::Persistent).start().await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::NoAuth));
    client.close().await;
    assert_eq!(data(&fixture.client().await, PATH).await.unwrap(), "theirs");
}

#[tokio::test(start_paused = true)]
async fn set_data_writes_even_if_a_lagging_server_shows_that_data() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let (rival, client, lag) = current_and_lagging_clients(&fixture).await;
    let node = builder(&client).start().await.unwrap();
    lag();
    write(&rival, PATH, b"theirs").await;
    node.set_data("first").await.unwrap();
    assert_eq!(data(&rival, PATH).await.unwrap(), "first");
}

#[tokio::test(start_paused = true)]
async fn a_handle_spares_an_ephemeral_node_that_has_taken_its_place_unnoticed() {
    for mode in [CreateMode::Persistent, CreateMode::Ephemeral] {
        let fixture = Fixture::in_memory_cluster(3).await;
        let (rival, client, lag) = current_and_lagging_clients(&fixture).await;
        let node = builder(&client).with_mode(mode).start().await.unwrap();
        lag();
        let theirs = Op::create(PATH, "theirs").with_mode(CreateMode::Ephemeral);
        rival.transaction().delete(PATH).op(theirs).commit().await.unwrap();
        drop(node);
        client.close().await;
        assert_eq!(data(&rival, PATH).await.as_deref(), Some(&b"theirs"[..]), "{mode:?}");
    }
}

#[tokio::test]
async fn a_ttl_node_does_not_keep_its_predecessors_time_to_live() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let start = async |path, ttl| PersistentTtlNode::start(&client, path, ttl, "").await.unwrap();
    drop(start(PATH, A_MOMENT * 9).await);
    let successor = start(PATH, Duration::from_secs(600)).await;
    let created = stat(&client, PATH).await.unwrap().czxid;
    drop(successor);
    // Once a later node with a longer time to live has gone, the predecessor's has run out too.
    drop(start("/hosts/b", A_MOMENT * 12).await);
    eventually("the other node's end", async || stat(&client, "/hosts/b").await.is_none()).await;
    assert_eq!(stat(&client, PATH).await.map(|stat| stat.czxid), Some(created));
}

#[tokio::test(start_paused = true)]
async fn a_ttl_node_outlives_a_visitor_with_a_shorter_time_to_live() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let start =
        async |seconds| PersistentTtlNode::start(&client, PATH, Duration::from_secs(seconds), "").await;
    drop(start(1).await.unwrap());
    let _node = start(600).await.unwrap();
    let created = stat(&client, PATH).await.unwrap().czxid;
    drop(start(1).await.unwrap());
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(stat(&client, PATH).await.unwrap().czxid, created);
}

#[tokio::test(start_paused = true)]
async fn a_ttl_node_on_a_stock_server_names_the_setting() {
    let fixture = Fixture::in_memory_with(1, &[testkit::Setting::NoTtlNodes]).await;
    let error = PersistentTtlNode::start(&fixture.client().await, PATH, A_MOMENT, "").await.unwrap_err();
    assert!(error.to_string().contains("zookeeper.extendedTypesEnabled"), "{error}");
}
