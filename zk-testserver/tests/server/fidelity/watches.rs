//! Watch modes, their mixing, and their replay.

use zk_proto::AddWatchMode::{self, Persistent, PersistentRecursive};
use zk_proto::EventType::{NodeChildrenChanged, NodeCreated, NodeDataChanged, NodeDeleted};
use zk_proto::{ErrorCode, EventType, Request, Response, SetWatches, WatcherType};

use super::Target;
use crate::wire::{Wire, create, delete, exists, get, list, set};

on_every_server!(
    a_one_shot_watch_fires_once_and_before_the_reply,
    a_deleted_node_is_one_event_and_comes_before_its_parents,
    only_a_recursive_watch_sees_descendants,
    a_watched_read_ends_a_persistent_watch_only_before_3_9,
    removal_by_type_tells_modes_apart_only_from_3_9,
    replay_fires_only_the_one_shot_watches_that_missed_a_change,
);

fn add_watch(path: &str, mode: AddWatchMode) -> Request {
    Request::AddWatch { path: path.into(), mode }
}

async fn events_of(wire: &mut Wire, requests: impl IntoIterator<Item = Request>) -> Vec<(EventType, String)> {
    for request in requests {
        wire.ok(request).await;
    }
    wire.take_events().await
}

async fn a_one_shot_watch_fires_once_and_before_the_reply(target: &Target) {
    let (mut wire, root, missing) = (target.session().await, &target.root, target.path("a"));
    wire.ok(get(root, true)).await;
    let Response::Stat(stat) = wire.ok(set(root, "1")).await else { panic!("no stat") };
    let (event, zxid) = wire.events.pop_front().unwrap();
    assert_eq!((event.kind, zxid), (NodeDataChanged, target.by_version(-1, stat.mzxid)));
    assert_eq!(wire.call(get(&missing, true)).await, Err(ErrorCode::NoNode));
    assert_eq!(events_of(&mut wire, [set(root, "2"), create(&missing), delete(&missing)]).await, []);
    assert_eq!(wire.call(exists(&missing, true)).await, Err(ErrorCode::NoNode));
    assert_eq!(events_of(&mut wire, [create(&missing)]).await, [(NodeCreated, missing)]);
}

async fn a_deleted_node_is_one_event_and_comes_before_its_parents(target: &Target) {
    let (root, a) = (target.root.clone(), target.path("a"));
    let requests = [create(&a), list(&root, true), get(&a, true), list(&a, true), delete(&a)];
    assert_eq!(
        events_of(&mut target.session().await, requests).await,
        [(NodeDeleted, a), (NodeChildrenChanged, root)]
    );
}

async fn only_a_recursive_watch_sees_descendants(target: &Target) {
    let (a, b) = (target.path("a"), target.path("a/b"));
    let on_the_node = [NodeChildrenChanged, NodeChildrenChanged].map(|kind| (kind, a.clone())).to_vec();
    let on_the_child = [NodeCreated, NodeDataChanged, NodeDeleted].map(|kind| (kind, b.clone())).to_vec();
    for (mode, between) in [(Persistent, on_the_node), (PersistentRecursive, on_the_child)] {
        let requests = [add_watch(&a, mode), create(&a), create(&b), set(&b, ""), delete(&b), delete(&a)];
        let expected = [vec![(NodeCreated, a.clone())], between, vec![(NodeDeleted, a.clone())]].concat();
        assert_eq!(events_of(&mut target.session().await, requests).await, expected);
    }
}

async fn a_watched_read_ends_a_persistent_watch_only_before_3_9(target: &Target) {
    let root = &target.root;
    for mode in [Persistent, PersistentRecursive] {
        let requests = [add_watch(root, mode), get(root, true), set(root, "1"), set(root, "2")];
        assert_eq!(events_of(&mut target.session().await, requests).await.len(), target.by_version(1, 2));
    }
    let requests = [list(root, true), add_watch(root, PersistentRecursive), create(&target.path("a"))];
    assert_eq!(events_of(&mut target.session().await, requests).await.len(), target.by_version(1, 2));
}

async fn removal_by_type_tells_modes_apart_only_from_3_9(target: &Target) {
    let (mut wire, root) = (target.session().await, &target.root);
    wire.ok(add_watch(root, Persistent)).await;
    let (done, none) = (Ok(Response::Empty), Err(ErrorCode::NoWatcher));
    for (kind, on_3_8, on_3_9) in [
        (WatcherType::Data, &done, &none),
        (WatcherType::PersistentRecursive, &Err(ErrorCode::MarshallingError), &none),
        (WatcherType::Persistent, &Err(ErrorCode::MarshallingError), &done),
        (WatcherType::Any, &done, &none),
        (WatcherType::Any, &none, &none),
    ] {
        for request in [
            Request::CheckWatches { path: root.clone(), kind },
            Request::RemoveWatches { path: root.clone(), kind },
        ] {
            assert_eq!(&wire.call(request).await, target.by_version(on_3_8, on_3_9), "{kind:?}");
        }
    }
    assert_eq!(events_of(&mut wire, [set(root, ""), create(&target.path("a"))]).await, []);
}

async fn replay_fires_only_the_one_shot_watches_that_missed_a_change(target: &Target) {
    let mut wire = target.session().await;
    let [same, written, gone, new] = ["same", "written", "gone", "new"].map(|name| target.path(name));
    events_of(&mut wire, [create(&written), create(&same)]).await;
    let replay = Request::SetWatches(Box::new(SetWatches {
        relative_zxid: wire.stat(&same).await.unwrap().czxid,
        data: vec![same.clone(), written.clone(), gone.clone()],
        exist: vec![new.clone()],
        child: vec![target.root.clone()],
        persistent: vec![],
        recursive: vec![written.clone()],
    }));
    let missed = events_of(&mut wire, [set(&written, ""), create(&new), replay]).await;
    let root = target.root.clone();
    let expected = [
        (NodeDataChanged, written.clone()),
        (NodeDeleted, gone),
        (NodeCreated, new),
        (NodeChildrenChanged, root),
    ];
    assert_eq!(missed, expected);
    let later = events_of(&mut wire, [set(&same, ""), set(&written, "")]).await;
    assert_eq!(later, [(NodeDataChanged, same), (NodeDataChanged, written)]);
}
