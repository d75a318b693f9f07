//! Watches, alone and sharing a path.

use futures::StreamExt;
use testkit::{Aftermath, Fixture, Match, OpCode, drop_at_pending, drop_when_woken, eventually, soon};
use zk_client::WatchEvent::{ChildrenChanged, Created, DataChanged, Deleted, Disconnected, Gap, SessionLost};
use zk_client::{Acl, Client, ErrorCode, Op, Perms, Watch, WatchEvent, WatchStream};

use crate::support::*;

/// All that the stream holds once the client has caught up.
async fn drain(client: &Client, stream: &mut WatchStream) -> Vec<WatchEvent> {
    client.sync().for_path("/").await.unwrap();
    std::iter::from_fn(|| stream.next_ready()).collect()
}

async fn watch_data(client: &Client, path: &str) -> Watch {
    client.get_data().watched().for_path(path).await.unwrap().1
}

async fn watch_children(client: &Client, path: &str) -> Watch {
    client.get_children().watched().for_path(path).await.unwrap().1
}

#[tokio::test]
async fn one_shot_watches_fire_for_their_kind_of_change() {
    let Scene { fixture, client, rival, .. } = Scene::start().await;
    assert_eq!(refusal(client.get_data().watched().for_path("/a").await), ErrorCode::NoNode);
    let (stat, appears) = client.check_exists().watched().for_path("/a").await.unwrap();
    put(&rival, "/a", "").await;
    assert_eq!((stat, soon(appears).await), (None, Created("/a".into())));

    let (mut data, list) = (watch_data(&client, "/a").await, watch_children(&client, "/a").await);
    put(&rival, "/a/b", "").await;
    assert_eq!((soon(list).await, data.fired()), (ChildrenChanged("/a".into()), None));
    put(&rival, "/a", "x").await;
    assert_eq!(soon(data).await, DataChanged("/a".into()));

    let both = [watch_data(&client, "/a/b").await, watch_children(&client, "/a/b").await];
    remove(&rival, "/a/b").await;
    assert_eq!(soon(futures::future::join_all(both)).await, [Deleted("/a/b".into()), Deleted("/a/b".into())]);
    fixture.assert_no_leaks().await;
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Mode {
    Data,
    Children,
    Persistent,
    Recursive,
}

enum Subscriber {
    Once(Watch),
    Lasting(WatchStream),
}

impl Mode {
    const ALL: [Self; 4] = [Self::Data, Self::Children, Self::Persistent, Self::Recursive];

    async fn subscribe(self, client: &Client, path: &str) -> Subscriber {
        match self {
            Self::Data => Subscriber::Once(watch_data(client, path).await),
            Self::Children => Subscriber::Once(watch_children(client, path).await),
            Self::Persistent => Subscriber::Lasting(client.watch().for_path(path).await.unwrap()),
            Self::Recursive => Subscriber::Lasting(client.watch().recursive().for_path(path).await.unwrap()),
        }
    }

    /// What this mode alone would hear of `change_in_every_way`.
    fn expected(self, path: &str) -> Vec<WatchEvent> {
        let (data, list, child) =
            (DataChanged(path.into()), ChildrenChanged(path.into()), format!("{path}/c"));
        match self {
            Self::Data => vec![data],
            Self::Children => vec![list],
            Self::Persistent => vec![data.clone(), list.clone(), list, data],
            Self::Recursive => {
                vec![data.clone(), Created(child.clone()), DataChanged(child.clone()), Deleted(child), data]
            }
        }
    }
}

async fn change_in_every_way(client: &Client, path: &str) {
    let child = format!("{path}/c");
    let changes =
        client.transaction().set_data(path, "1").create(&child, "").set_data(&child, "2").delete(&child);
    changes.set_data(path, "3").commit().await.unwrap();
}

#[tokio::test]
async fn any_two_modes_share_a_path_through_a_reconnect_and_either_can_leave() {
    let Scene { fixture, client, proxy, rival } = Scene::start().await;
    let pairs = Mode::ALL.into_iter().flat_map(|first| Mode::ALL.map(|second| [first, second]));
    let cases = pairs.flat_map(|modes| {
        [(None, false), (None, true), (Some(0), false), (Some(1), false)].map(|twist| (modes, twist))
    });
    for (number, (modes, (leaver, reconnect))) in cases.enumerate() {
        let path = format!("/{number}");
        put(&rival, &path, "").await;
        let mut subscribers = vec![
            (modes[0], modes[0].subscribe(&client, &path).await),
            (modes[1], modes[1].subscribe(&client, &path).await),
        ];
        if let Some(leaver) = leaver {
            subscribers.remove(leaver);
        }
        if reconnect {
            let connections = client.status().connections;
            proxy.cut();
            soon(client.wait_for_status(|status| status.connections > connections)).await;
        }
        client.sync().for_path("/").await.unwrap();
        change_in_every_way(&rival, &path).await;
        client.sync().for_path("/").await.unwrap();
        for (mode, subscriber) in subscribers {
            let heard: Vec<_> = match subscriber {
                Subscriber::Once(mut watch) => watch.fired().cloned().into_iter().collect(),
                Subscriber::Lasting(mut stream) => drain(&client, &mut stream)
                    .await
                    .into_iter()
                    .filter(|event| event.path().is_some())
                    .collect(),
            };
            assert_eq!(
                heard,
                mode.expected(&path),
                "{mode:?} of {modes:?}, leaver {leaver:?}, reconnect {reconnect}"
            );
        }
    }
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn a_child_watch_beside_a_recursive_one_hears_of_unreadable_children() {
    let Scene { fixture: _fixture, client, rival, .. } = Scene::start().await;
    put(&rival, "/p", "").await;
    let list = watch_children(&client, "/p").await;
    let _tree = client.watch().recursive().for_path("/p").await.unwrap();
    client.sync().for_path("/").await.unwrap();
    rival.create().with_acl([Acl::anyone(Perms::WRITE)]).for_path("/p/hidden", "").await.unwrap();
    assert_eq!(soon(list).await, ChildrenChanged("/p".into()));
}

#[tokio::test]
async fn a_removal_never_overtakes_a_new_watch_on_the_same_path() {
    let Scene { fixture: _fixture, client, rival, .. } = Scene::start().await;
    put(&rival, "/a", "").await;
    for drop_first in [true, false] {
        let old = client.watch().for_path("/a").await.unwrap();
        let mut new = client.get_data().watched().for_path("/a");
        if !drop_first {
            assert!(futures::poll!(&mut new).is_pending());
        }
        drop(old);
        let (_, watch) = new.await.unwrap();
        put(&rival, "/a", "x").await;
        assert_eq!(soon(watch).await, DataChanged("/a".into()));
    }
}

#[tokio::test]
async fn after_an_outage_one_shot_watches_catch_up_and_streams_mark_the_gap() {
    let scene = Scene::start().await;
    let Scene { client, rival, .. } = &scene;
    put(rival, "/changed", "").await;
    put(rival, "/later", "").await;
    let (changed, mut later) = (watch_data(client, "/changed").await, watch_data(client, "/later").await);
    let (_, appears) = client.check_exists().watched().for_path("/new").await.unwrap();
    let mut stream = client.watch().recursive().for_path("/tree").await.unwrap();
    scene.begin_outage().await;
    rival
        .transaction()
        .set_data("/changed", "x")
        .create("/new", "")
        .create("/tree", "")
        .commit()
        .await
        .unwrap();
    scene.proxy.heal();

    assert_eq!(
        (soon(changed).await, soon(appears).await),
        (DataChanged("/changed".into()), Created("/new".into()))
    );
    assert_eq!((drain(client, &mut stream).await, later.fired()), (vec![Disconnected, Gap], None));
    rival.transaction().delete("/later").delete("/tree").commit().await.unwrap();
    assert_eq!(
        (soon(later).await, soon(stream.next()).await),
        (Deleted("/later".into()), Some(Deleted("/tree".into())))
    );
}

#[tokio::test]
async fn session_loss_ends_one_shot_watches_and_streams_go_on() {
    let Scene { fixture: _fixture, client, proxy, rival } = Scene::start().await;
    let (once, mut stream) = (watch_data(&client, "/").await, client.watch().for_path("/a").await.unwrap());
    proxy.expire_sessions().await.unwrap();
    assert_eq!(soon(once).await, SessionLost);
    assert!(drain(&client, &mut stream).await.ends_with(&[Disconnected, SessionLost, Gap]));
    put(&rival, "/a", "").await;
    assert_eq!(soon(stream.next()).await, Some(Created("/a".into())));
}

#[tokio::test]
async fn the_second_event_of_one_transaction_survives_a_break_between_the_two() {
    let Scene { fixture: _fixture, client, proxy, rival } = Scene::start().await;
    rival.transaction().create("/1", "").create("/2", "").commit().await.unwrap();
    let (first, second) = (watch_data(&client, "/1").await, watch_data(&client, "/2").await);
    let held = proxy.hold_notification(|event| event.path.ends_with("/2"));
    rival.transaction().set_data("/1", "x").set_data("/2", "x").commit().await.unwrap();
    soon(first).await;
    soon(held.fired()).await;
    proxy.cut();
    assert_eq!(soon(second).await, DataChanged("/2".into()));
}

#[tokio::test]
async fn thirty_thousand_watches_are_restored_in_batches_through_a_second_break() {
    let scene = Scene::start().await;
    let Scene { client, rival, proxy, .. } = &scene;
    let paths: Vec<_> = (0..30_000).map(|n| format!("/a-name-that-takes-some-room-{n:05}")).collect();
    let last = &paths[29_999];
    put(rival, last, "").await;
    let mut watches = client.check_exists().watched().for_paths(&paths).await.unwrap();
    scene.begin_outage().await;
    put(rival, last, "x").await;
    let lost = proxy.with_aftermath(Aftermath::Cut).lose_request(Match::op(OpCode::SetWatches).nth(3));
    proxy.heal();
    assert_eq!(soon(watches.pop().unwrap().unwrap().1).await, DataChanged(last.clone()));
    assert!(lost.has_fired() && proxy.requests().iter().all(|seen| seen.size < 129 << 10));
    client.close().await;
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_not_read_delays_nobody_and_is_told_that_it_lagged() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    put(&client, "/a", "").await;
    let (mut slow, mut prompt) =
        (client.watch().for_path("/a").await.unwrap(), client.watch().for_path("/a").await.unwrap());
    for _ in 0..7 {
        client.transaction().ops(vec![Op::set_data("/a", ""); 10_000]).commit().await.unwrap();
        assert_eq!(drain(&client, &mut prompt).await.len(), 10_000);
    }
    let backlog = drain(&client, &mut slow).await;
    assert_eq!((&backlog[0], backlog.len()), (&Gap, 1 + 70_000 - 65_536));
}

#[tokio::test]
async fn a_watch_goes_from_the_server_with_its_last_subscriber() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    put(&client, "/a", "").await;
    for mode in Mode::ALL {
        let (first, second) = (mode.subscribe(&client, "/a").await, mode.subscribe(&client, "/a").await);
        drop(first);
        client.sync().for_path("/").await.unwrap();
        assert_eq!(fixture.watches().await, ["/a"]);
        drop(second);
        eventually("the watch goes", async || fixture.watches().await.is_empty()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_watched_read_dropped_anywhere_leaves_no_watch() {
    let Scene { fixture, client, proxy, .. } = Scene::in_memory().await;
    proxy.delay(ms(1));
    let read = || client.get_data().watched().for_path("/");
    assert!(drop_at_pending(1, read()).await.is_none());
    assert!(tokio::time::timeout(ms(1), read()).await.is_err());
    assert!(drop_when_woken(1, read()).await.is_none());
    assert!(drop_when_woken(1, client.watch().recursive().for_path("/x")).await.is_none());
    client.sync().for_path("/").await.unwrap();
    fixture.assert_no_leaks().await;
}
