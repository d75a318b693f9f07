//! Stats, sequences, paths, multis and quotas.

use zk_proto::ErrorCode::{BadArguments, BadVersion, NoChildrenForEphemerals, NoNode, NodeExists, NotEmpty};
use zk_proto::{CreateMode, ErrorCode, MultiOp, MultiResult, Request, Response, Stat};

use super::Target;
use crate::wire::{create, create_as, delete, ephemeral, get, new_node, set};

on_every_server!(
    each_write_moves_its_own_stat_fields,
    the_sequence_counts_creates_but_not_deletes,
    null_data_stays_apart_from_empty_data,
    the_first_failed_check_names_the_error,
    a_multi_shares_one_zxid_and_sees_its_own_changes,
    a_failed_multi_changes_nothing_and_points_at_the_culprit,
    reads_in_a_multi_read_fail_one_by_one,
    a_quota_counts_the_nodes_and_bytes_below_it,
);

async fn each_write_moves_its_own_stat_fields(target: &Target) {
    let (mut wire, root, child) = (target.session().await, &target.root, target.path("child"));
    let fresh = wire.stat(root).await.unwrap();
    assert_eq!((fresh.mzxid, fresh.pzxid, fresh.mtime), (fresh.czxid, fresh.czxid, fresh.ctime));
    let Response::Stat(written) = wire.ok(set(root, "abc")).await else { panic!("no stat") };
    assert!(written.mzxid > fresh.mzxid && written.mtime >= fresh.mtime);
    assert_eq!(
        written,
        Stat { version: 1, data_length: 3, mzxid: written.mzxid, mtime: written.mtime, ..fresh }
    );
    wire.ok(ephemeral(&child)).await;
    let Stat { czxid, ephemeral_owner, .. } = wire.stat(&child).await.unwrap();
    assert_eq!(ephemeral_owner, wire.id());
    assert_eq!(wire.stat(root).await, Some(Stat { cversion: 1, num_children: 1, pzxid: czxid, ..written }));
    wire.ok(delete(&child)).await;
    let emptied = wire.stat(root).await.unwrap();
    assert!(emptied.pzxid > czxid);
    assert_eq!(emptied, Stat { cversion: 2, pzxid: emptied.pzxid, ..written });
}

async fn the_sequence_counts_creates_but_not_deletes(target: &Target) {
    let (mut wire, plain) = (target.session().await, target.path("plain"));
    wire.ok(create(&plain)).await;
    assert_eq!(wire.call(create(&plain)).await, Err(NodeExists));
    wire.ok(delete(&plain)).await;
    for (prefix, name) in [("n-", "n-0000000001"), ("", "0000000002")] {
        let created = wire.ok(create_as(&target.path(prefix), CreateMode::PersistentSequential)).await;
        assert!(matches!(created, Response::Created(path, _) if path == target.path(name)));
    }
}

async fn null_data_stays_apart_from_empty_data(target: &Target) {
    let mut wire = target.session().await;
    for data in [None, Some("".into())] {
        wire.ok(Request::SetData { path: target.root.clone(), data: data.clone(), version: -1 }).await;
        assert!(matches!(wire.ok(get(&target.root, false)).await, Response::Data(read, _) if read == data));
    }
}

async fn the_first_failed_check_names_the_error(target: &Target) {
    let (mut wire, root) = (target.session().await, &target.root);
    wire.ok(ephemeral(&target.path("e"))).await;
    for (request, error) in [
        (create("/"), NodeExists),
        (create("relative"), BadArguments),
        (create(&target.path("😀")), BadArguments),
        (create(&target.path("/x")), NoNode),
        (create(&target.path("e/x")), NoChildrenForEphemerals),
        (create(&target.path("e/..")), BadArguments),
        (set(&target.path(""), ""), BadArguments),
        (get(&target.path(""), false), NoNode),
        (delete("/zookeeper/quota"), BadArguments),
        (Request::Delete { path: root.clone(), version: 7 }, BadVersion),
        (delete(root), NotEmpty),
    ] {
        assert_eq!(wire.call(request.clone()).await, Err(error), "{request:?}");
    }
}

async fn a_multi_shares_one_zxid_and_sees_its_own_changes(target: &Target) {
    let (mut wire, path) = (target.session().await, target.path("a"));
    let multi = Request::Multi(vec![
        MultiOp::Create(new_node(&path, CreateMode::Persistent)),
        MultiOp::SetData { path: path.clone(), data: None, version: 0 },
        MultiOp::Check { path: path.clone(), version: 1 },
    ]);
    let Response::Multi(results) = wire.ok(multi).await else { panic!("no results") };
    let stat = wire.stat(&path).await.unwrap();
    assert_eq!(stat.czxid, stat.mzxid);
    assert!(
        matches!(&results[0], MultiResult::Created(_, stat) if stat.is_some() == target.by_version(false, true))
    );
    assert_eq!(results[1..], [MultiResult::DataSet(stat), MultiResult::Checked]);
}

async fn a_failed_multi_changes_nothing_and_points_at_the_culprit(target: &Target) {
    let (mut wire, root) = (target.session().await, &target.root);
    let before = wire.stat(root).await;
    let check = MultiOp::Check { path: root.clone(), version: 7 };
    let ops = vec![MultiOp::Create(new_node(&target.path("a"), CreateMode::Ephemeral)), check.clone(), check];
    let results = [None, Some(BadVersion), Some(ErrorCode::RuntimeInconsistency)].map(MultiResult::Failed);
    assert_eq!(wire.ok(Request::Multi(ops)).await, Response::Multi(results.into()));
    assert_eq!(wire.stat(root).await, before);
    assert_eq!(wire.ok(Request::GetEphemerals { prefix: "/".into() }).await, Response::Names(vec![]));
}

async fn reads_in_a_multi_read_fail_one_by_one(target: &Target) {
    let ops = vec![
        MultiOp::GetData { path: target.path("no") },
        MultiOp::GetChildren { path: target.root.clone() },
    ];
    let results = vec![MultiResult::Failed(Some(NoNode)), MultiResult::Children(vec![])];
    assert_eq!(target.session().await.ok(Request::MultiRead(ops)).await, Response::Multi(results));
}

async fn a_quota_counts_the_nodes_and_bytes_below_it(target: &Target) {
    let (mut wire, quota) = (target.session().await, format!("/zookeeper/quota{}", target.root));
    let usage = format!("{quota}/zookeeper_stats");
    wire.ok(set(&target.root, "12")).await;
    for path in [quota.clone(), format!("{quota}/zookeeper_limits"), usage.clone(), target.path("a")] {
        wire.ok(create(&path)).await;
    }
    wire.ok(set(&target.path("a"), "345")).await;
    assert!(
        matches!(wire.ok(get(&usage, false)).await, Response::Data(Some(data), _) if data == "count=2,bytes=5")
    );
}
