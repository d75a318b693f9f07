//! Counters, shared values and config writes on nodes that are replaced, are containers, or take no helper nodes.

use testkit::Setting;
use zk_client::{Acl, CreateMode, ErrorCode, Op, Perms};
use zk_recipes::format::Text;
use zk_recipes::{
    Config, ConfigWriter, DistributedAtomicLong, InterProcessMutex, PersistentNode, PersistentNodeBuilder,
    SharedCount, SharedValue,
};

use super::*;

const PATH: &str = "/value";

/// Each way to raise the value from 1 to 2 on condition that it is still 1.
#[derive(Debug, Clone, Copy)]
enum Way {
    Increment,
    TrySet,
    Write,
    Update,
}

impl Way {
    const ALL: [Self; 4] = [Self::Increment, Self::TrySet, Self::Write, Self::Update];

    fn encode(self, value: i32) -> Vec<u8> {
        match self {
            Self::Increment => i64::from(value).to_be_bytes().into(),
            Self::TrySet => value.to_be_bytes().into(),
            Self::Write | Self::Update => value.to_string().into(),
        }
    }

    /// What the node holds if a rival has replaced it with one of 100 before the write.
    fn after_replacement(self) -> Vec<u8> {
        self.encode(if matches!(self, Self::Increment | Self::Update) { 101 } else { 100 })
    }

    /// Reads what the write needs, runs `between`, and returns whether the write was made.
    async fn raise(self, client: &Client, between: impl Future<Output = ()>) -> zk_recipes::Result<bool> {
        let writer = ConfigWriter::<i32>::new(client, PATH, Text)?;
        match self {
            Self::Increment => {
                between.await;
                DistributedAtomicLong::new(client, PATH)?.increment().await.map(|_| true)
            }
            Self::TrySet => {
                let count = SharedCount::start(client, PATH, 0).await?;
                let seen = count.versioned()?;
                between.await;
                count.try_set(&seen, seen.value + 1).await
            }
            Self::Write => {
                let seen = Config::<i32>::subscribe(client, PATH, Text).await?.state();
                between.await;
                match writer.write(&(*seen.require()? + 1), seen.version().unwrap()).await {
                    Err(error) if error.code() == Some(ErrorCode::BadVersion) => Ok(false),
                    result => result.map(|_| true),
                }
            }
            Self::Update => {
                between.await;
                writer.update(|value| *value += 1).await.map(|_| true)
            }
        }
    }
}

fn open() -> Acl {
    Acl::anyone(Perms::ALL)
}

fn childless() -> Acl {
    Acl::anyone(Perms::READ | Perms::WRITE)
}

async fn replace(client: &Client, data: Vec<u8>, acl: Acl) {
    client.delete().quietly().deleting_children_if_needed().for_path(PATH).await.unwrap();
    client.create().with_acl([acl]).for_path(PATH, data).await.unwrap();
}

async fn make_containers_by_locking(client: &Client) -> Vec<zk_recipes::LockGuard> {
    let mut guards = Vec::new();
    for path in ["/invoices/lock", "/motd/lock", "/limit/lock"] {
        guards.push(InterProcessMutex::new(client, path).unwrap().acquire().await.unwrap());
    }
    guards
}

/// Waits until the server has swept the containers that are empty now, and their parents.
async fn await_sweep(client: &Client) {
    client.create().creating_parent_containers_if_needed().for_path("/swept/a/b/c", "").await.unwrap();
    client.delete().for_path("/swept/a/b/c").await.unwrap();
    eventually("the sweep", async || stat(client, "/swept").await.is_none()).await;
}

#[tokio::test]
async fn a_write_that_is_under_way_does_not_land_on_a_new_node_with_the_same_version() {
    let fixture = Fixture::start().await;
    let ((client, proxy), rival) = (fixture.proxied_client().await, fixture.client().await);
    for way in Way::ALL {
        replace(&rival, way.encode(1), open()).await;
        let hold = proxy.hold_request(Match::set_data());
        let race = async {
            hold.fired().await;
            replace(&rival, way.encode(100), open()).await;
            hold.release();
        };
        let is_written = soon(futures::future::join(way.raise(&client, async {}), race)).await.0.unwrap();
        assert_eq!(data(&client, PATH).await.unwrap(), way.after_replacement(), "{way:?}");
        assert_eq!(is_written, way.after_replacement() == way.encode(101), "{way:?}");
    }
    assert_no_leaks(&fixture, &client).await;
}

#[tokio::test(start_paused = true)]
async fn a_lagging_server_does_not_hide_that_the_node_was_replaced() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let (rival, client, lag) = current_and_lagging_clients(&fixture).await;
    for acl in [open, childless] {
        for way in Way::ALL {
            replace(&rival, way.encode(1), acl()).await;
            client.sync().for_path("/").await.unwrap();
            let between = async {
                lag();
                replace(&rival, way.encode(100), acl()).await;
            };
            way.raise(&client, between).await.unwrap();
            assert_eq!(data(&rival, PATH).await.unwrap(), way.after_replacement(), "{way:?}");
        }
    }
    replace(&rival, b"1".into(), open()).await;
    client.sync().for_path("/").await.unwrap();
    lag();
    replace(&rival, b"100".into(), open()).await;
    assert_eq!(client.update(PATH, |node| [&node.data, &b"!"[..]].concat()).await.unwrap().data, "100!");
}

#[tokio::test]
async fn without_a_child_a_write_to_a_replaced_node_is_reported() {
    let fixture = Fixture::start().await;
    let ((client, proxy), rival) = (fixture.proxied_client().await, fixture.client().await);
    for way in Way::ALL.map(Some).into_iter().chain([None]) {
        let encode = |value| way.unwrap_or(Way::Update).encode(value);
        replace(&rival, encode(1), childless()).await;
        let hold = proxy.hold_request(Match::set_data());
        let race = async {
            hold.fired().await;
            replace(&rival, encode(100), childless()).await;
            hold.release();
        };
        let call = async {
            match way {
                Some(way) => way.raise(&client, async {}).await.unwrap_err(),
                None => client.update(PATH, |_| "2").await.unwrap_err().into(),
            }
        };
        let error = soon(futures::future::join(call, race)).await.0;
        assert!(
            error.is_outcome_unknown() && error.to_string().contains("created again"),
            "{way:?}: {error}"
        );
    }
}

#[tokio::test]
async fn a_config_write_whose_reply_is_lost_returns_its_own_stat() {
    let fixture = Fixture::start().await;
    let ((client, proxy), rival) = (fixture.proxied_client().await, fixture.client().await);
    let writer = ConfigWriter::<i32>::new(&client, PATH, Text).unwrap();
    let first = writer.create(&1).await.unwrap();
    let mut actual = None;
    let meanwhile = async {
        actual = stat(&rival, PATH).await;
        write(&rival, PATH, b"3").await;
    };
    let told =
        interrupted(&proxy, (Lose::Reply, Match::set_data()), writer.write(&20, first), meanwhile).await;
    assert_eq!(Some(told.unwrap()), actual);
}

#[tokio::test]
async fn a_value_stays_in_a_node_that_a_lock_made_as_a_container() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let guards = make_containers_by_locking(&client).await;
    let invoices = DistributedAtomicLong::new(&client, "/invoices").unwrap();
    assert_eq!(invoices.increment().await.unwrap().after, 1);
    SharedValue::start(&client, "/motd", "").await.unwrap().set("hello").await.unwrap();
    ConfigWriter::<i32>::new(&client, "/limit", Text).unwrap().overwrite(&7).await.unwrap();
    drop(guards);
    await_sweep(&client).await;
    assert_eq!(stat(&client, "/invoices/lock").await, None);
    assert_eq!(invoices.increment().await.unwrap().after, 2);
    assert_eq!(data(&client, "/motd").await.unwrap(), "hello");
    assert_eq!(data(&client, "/limit").await.unwrap(), "7");
}

#[tokio::test]
async fn a_first_value_is_stored_in_a_node_that_a_lock_made_as_a_container() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let guards = make_containers_by_locking(&client).await;
    let invoices = DistributedAtomicLong::new(&client, "/invoices").unwrap();
    let was_first = [invoices.initialize(1000).await.unwrap(), invoices.initialize(5).await.unwrap()];
    let motd = SharedValue::start(&client, "/motd", "hello").await.unwrap().get().ok();
    let limit = SharedCount::start(&client, "/limit", 4).await.unwrap().get().ok();
    assert_eq!((was_first, motd, limit), ([true, false], Some("hello".into()), Some(4)));
    drop(guards);
    await_sweep(&client).await;
    assert_eq!(invoices.increment().await.unwrap().after, 1001);
    assert_eq!(SharedCount::start(&client, "/limit", 9).await.unwrap().get().unwrap(), 4);

    // An empty value, as Java stores one, is a value.
    write(&client, PATH, b"").await;
    assert_eq!(SharedValue::start(&client, PATH, "seed").await.unwrap().get().unwrap(), "");
    assert!(!DistributedAtomicLong::new(&client, PATH).unwrap().initialize(5).await.unwrap());
}

#[tokio::test]
async fn the_child_that_keeps_a_value_is_no_member_and_no_service() {
    use futures::StreamExt;
    use zk_recipes::{DistributedDoubleBarrier, GroupEvent, GroupMember};

    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let member = GroupMember::join(&client, PATH, "a", "").await.unwrap();
    ConfigWriter::<i32>::new(&client, PATH, Text).unwrap().overwrite(&7).await.unwrap();
    member.leave().await.unwrap();
    assert!(stat(&client, "/value/_keep").await.is_some());

    let member = GroupMember::join(&client, PATH, "b", "").await.unwrap();
    let members = member.members().len();
    let first_event = member.subscribe().next().await;
    let is_first = matches!(first_event, Some(GroupEvent::Joined(node)) if node.name() == "b");
    member.leave().await.unwrap();
    let pair = DistributedDoubleBarrier::new(&client, PATH, 2).unwrap();
    let has_entered_alone = pair.enter_timeout(A_MOMENT * 5).await.unwrap().is_some();
    assert_eq!((members, is_first, has_entered_alone), (1, true, false));
    let work = async || pair.enter().await?.leave().await;
    soon(futures::future::try_join(work(), work())).await.unwrap();
    #[cfg(feature = "discovery")]
    {
        let discovery = zk_recipes::ServiceDiscovery::new(&client, PATH).unwrap();
        assert_eq!(discovery.query_for_names().await.unwrap(), [""; 0]);
    }
}

#[tokio::test]
async fn an_empty_node_without_children_becomes_persistent_and_keeps_its_acl() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let acl = [Acl::anyone(Perms::READ | Perms::WRITE | Perms::CREATE | Perms::DELETE)];
    for mode in [CreateMode::Container, CreateMode::Persistent] {
        client.create().with_mode(mode).with_acl(acl.clone()).for_path(PATH, "").await.unwrap();
        let hits = DistributedAtomicLong::new(&client, PATH).unwrap();
        let lost = proxy.lose_reply(Match::set_data());
        futures::future::try_join_all((0..3).map(|_| hits.increment())).await.unwrap();
        assert!(lost.has_fired());
        await_sweep(&client).await;
        assert_eq!(hits.get().await.unwrap(), 3);
        assert_eq!(client.get_acl().for_path(PATH).await.unwrap().0, acl);
        assert_no_leaks(&fixture, &client).await;
        client.delete().for_path(PATH).await.unwrap();
    }
}

#[tokio::test]
async fn a_write_fails_and_says_why_if_its_container_cannot_be_kept() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let _guard = InterProcessMutex::new(&client, "/value/lock").unwrap().acquire().await.unwrap();
    client.set_acl().for_path(PATH, [childless()]).await.unwrap();
    let error = DistributedAtomicLong::new(&client, PATH).unwrap().increment().await.unwrap_err();
    assert!(!error.is_outcome_unknown() && error.to_string().contains("may be a container"), "{error}");
    assert_eq!(data(&client, PATH).await.unwrap(), "");
}

async fn assert_every_way_works(client: &Client) {
    for way in Way::ALL {
        client.set_data().for_path(PATH, way.encode(1)).await.unwrap();
        assert!(way.raise(client, async {}).await.unwrap(), "{way:?}");
        assert_eq!(data(client, PATH).await.unwrap(), way.encode(2), "{way:?}");
    }
}

#[tokio::test]
async fn writes_go_on_under_a_quota_that_is_used_up() {
    let fixture = Fixture::with_settings(&[Setting::EnforceQuotas]).await;
    let client = fixture.client().await;
    write(&client, PATH, b"").await;
    fixture.set_hard_quota(PATH, 1).await;
    assert_eq!(
        client.create().for_path("/value/a", "").await.unwrap_err().code(),
        Some(ErrorCode::QuotaExceeded)
    );
    assert_every_way_works(&client).await;
}

#[tokio::test]
async fn writes_go_on_in_a_local_session() {
    let fixture = Fixture::with_settings(&[Setting::LocalSessionsWithoutUpgrading]).await;
    let client = fixture.client().await;
    assert_eq!(DistributedAtomicLong::new(&client, "/new/hits").unwrap().increment().await.unwrap().after, 1);
    write(&client, PATH, b"").await;
    assert_every_way_works(&client).await;
    assert_eq!(client.status().connections, 1);
}

#[tokio::test]
async fn writes_go_on_below_a_locked_root_and_without_room_for_ephemeral_nodes() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    write(&client, PATH, b"").await;
    client.set_acl().for_path("/", [Acl::anyone(Perms::READ)]).await.unwrap();
    assert_eq!(DistributedAtomicLong::new(&client, PATH).unwrap().increment().await.unwrap().after, 1);
    assert_every_way_works(&client).await;
    ConfigWriter::<i32>::new(&client, PATH, Text).unwrap().overwrite(&7).await.unwrap();
    assert_eq!(data(&client, PATH).await.unwrap(), "7");
    assert_every_way_works(&fixture.client_with(|builder| builder.max_ephemeral_bytes(1)).await).await;
    let read_only_nodes = client.with_default_acl([Acl::anyone(Perms::READ)]);
    assert_every_way_works(&read_only_nodes).await;
}

fn kept_node(client: &Client, path: &str, data: &'static str) -> PersistentNodeBuilder {
    PersistentNode::builder(client, path, data).with_mode(CreateMode::Persistent).keep_on_drop()
}

#[tokio::test]
async fn a_persistent_node_that_takes_over_a_container_stays_until_it_is_closed() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let guards = make_containers_by_locking(&client).await;
    client.create().with_mode(CreateMode::Container).for_path(PATH, "").await.unwrap();
    let nodes = [("/invoices", "7"), ("/motd", ""), (PATH, "childless")];
    for (path, value) in nodes {
        drop(kept_node(&client, path, value).start().await.unwrap());
    }
    client.transaction().op(Op::create("/value/a", "")).delete("/value/a").commit().await.unwrap();
    drop(guards);
    await_sweep(&client).await;
    for (path, value) in nodes {
        assert_eq!(data(&client, path).await, Some(value.into()), "{path}");
        kept_node(&client, path, value).start().await.unwrap().close().await.unwrap();
        assert_eq!(stat(&client, path).await, None, "{path}");
    }

    client.create().with_mode(CreateMode::Container).for_path(PATH, "").await.unwrap();
    kept_node(&client, PATH, "brief").start().await.unwrap().close().await.unwrap();
    assert_eq!(stat(&client, PATH).await, None);
}

#[tokio::test]
async fn a_persistent_node_says_why_if_its_container_cannot_be_kept() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let _guard = InterProcessMutex::new(&client, "/value/lock").unwrap().acquire().await.unwrap();
    client.set_acl().for_path(PATH, [childless()]).await.unwrap();
    let error = kept_node(&client, PATH, "7").start().await.unwrap_err();
    assert!(error.to_string().contains("may be a container"), "{error}");
    assert_eq!(data(&client, PATH).await.unwrap(), "");
}

#[tokio::test]
async fn the_child_that_keeps_a_value_is_no_item_of_a_queue() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let queue = zk_recipes::DistributedQueue::new(&client, PATH).unwrap().with_max_items(2);
    queue.put("a").await.unwrap();
    DistributedAtomicLong::new(&client, PATH).unwrap().increment().await.unwrap();
    eventually("the marker's end", async || children(&client, PATH).await.len() == 2).await;
    assert!(stat(&client, "/value/_keep").await.is_some());
    assert_eq!(queue.count().await.unwrap(), 1);
    soon(queue.put("b")).await.unwrap();
    client.delete().for_path("/value/_keep").await.unwrap();
    assert_eq!(queue.count().await.unwrap(), 2);
}

#[tokio::test]
async fn a_receipt_is_no_member_of_a_group() {
    let fixture = Fixture::start().await;
    let ((client, proxy), observer) = (fixture.proxied_client().await, fixture.client().await);
    let hits = DistributedAtomicLong::new(&client, PATH).unwrap();
    let hold = proxy.hold_reply(Match::create().path_contains("receipt"));
    let observe = async {
        hold.fired().await;
        let member = zk_recipes::GroupMember::join(&observer, PATH, "receipt", "").await.unwrap();
        assert_eq!(children(&observer, PATH).await.len(), 2);
        let ids = Vec::from_iter(member.members().iter().map(|node| node.name().to_owned()));
        assert_eq!(ids, ["receipt"]);
        hold.release();
    };
    soon(futures::future::join(hits.increment(), observe)).await.0.unwrap();
}

#[tokio::test]
async fn a_persistent_node_that_is_dropped_deletes_the_child_that_kept_it() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    write(&client, "/value/a", b"").await;
    let node = PersistentNode::builder(&client, PATH, "7").with_mode(CreateMode::Persistent);
    let node = node.start().await.unwrap();
    client.delete().for_path("/value/a").await.unwrap();
    eventually("only the keeping child", async || children(&client, PATH).await == ["_keep"]).await;
    drop(node);
    client.close().await;
    assert_eq!(stat(&fixture.client().await, PATH).await, None);
}
