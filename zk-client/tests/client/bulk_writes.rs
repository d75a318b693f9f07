//! Independent writes that share transactions.

use std::collections::BTreeSet;

use futures::future::join_all;
use testkit::{Fixture, Match, OpCode, Request};
use zk_client::{CreateMode, ErrorCode, ErrorKind, Op, OpResult, Result};

use crate::support::*;

fn codes(results: &[Result<OpResult>]) -> Vec<Option<ErrorCode>> {
    results.iter().map(|result| result.as_ref().err().map(|error| error.code().unwrap())).collect()
}

#[tokio::test]
async fn many_creates_take_few_transactions_that_keep_to_their_limits() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::start().await;
    for (count, size) in [(1_280, 10), (12_800, 10), (100, 30_000), (3, 500_000)] {
        let parent = format!("/{count}");
        put(&client, &parent, "").await;
        proxy.clear_log();
        let ops = (0..count).map(|index| Op::create(format!("{parent}/{index}"), vec![0; size]));
        assert_eq!(codes(&client.write_all(ops).await.unwrap()), vec![None; count]);
        assert_eq!(children(&client, &parent).await.len(), count);
        for seen in proxy.requests() {
            if let Request::Multi(ops) = &*seen.request {
                assert!(
                    ops.len() <= 128 && seen.size <= 128_000,
                    "{} writes, {} bytes",
                    ops.len(),
                    seen.size
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn transactions_grow_with_the_work_and_are_never_more_than_single_writes_would_take() {
    for count in [1_280, 12_800] {
        for (one_fails_in, most) in [(usize::MAX, count / 50), (20, count * 3 / 4), (2, count * 11 / 10)] {
            let Scene { fixture: _fixture, client, proxy, .. } = Scene::in_memory().await;
            let fails = |index: usize| index % one_fails_in == 1 && one_fails_in != usize::MAX;
            let path = |index| if fails(index) { format!("/missing/{index}") } else { format!("/{index}") };
            let results =
                client.write_all((0..count).map(|index| Op::create(path(index), ""))).await.unwrap();
            let expected: Vec<_> =
                (0..count).map(|index| fails(index).then_some(ErrorCode::NoNode)).collect();
            assert_eq!(codes(&results), expected);
            let transactions = proxy.count(Match::write());
            assert!(transactions <= most, "{transactions} for {count}, of which one in {one_fails_in} fails");
        }
    }
}

#[tokio::test]
async fn writes_to_one_path_and_to_a_parent_and_its_children_keep_their_order() {
    let Scene { fixture: _fixture, client, .. } = Scene::start().await;
    let mut ops = Vec::new();
    let mut expected = Vec::new();
    for parent in (0..100).map(|index| format!("/{index}")) {
        let child = format!("{parent}/child");
        for (op, code) in [
            (Op::create(&child, ""), Some(ErrorCode::NoNode)),
            (Op::create(&parent, ""), None),
            (Op::create(&child, "0"), None),
            (Op::create(&child, ""), Some(ErrorCode::NodeExists)),
            (Op::set_data(&child, "1").with_version(0), None),
            (Op::delete(&parent), Some(ErrorCode::NotEmpty)),
            (Op::check(&child).with_version(1), None),
            (Op::delete(&child), None),
            (Op::delete(&parent), None),
        ] {
            ops.push(op);
            expected.push(code);
        }
    }
    assert_eq!(codes(&client.write_all(ops).await.unwrap()), expected);

    let items = (0..300)
        .map(|index| Op::create("/item-", index.to_string()).with_mode(CreateMode::PersistentSequential));
    let paths = client.write_all(items).await.unwrap().into_iter().map(|result| match result {
        Ok(OpResult::Created { path, .. }) => path,
        other => panic!("{other:?}"),
    });
    assert_eq!(
        paths.collect::<Vec<_>>(),
        children(&client, "/").await.iter().map(|name| format!("/{name}")).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn an_invalid_write_fails_alone_and_a_missing_namespace_is_made() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await.using_namespace("fresh").unwrap();
    let mut results =
        client.write_all([Op::create("/a", ""), Op::delete("bad"), Op::create("/b", "")]).await.unwrap();
    assert!(matches!(definite(results.remove(1)), ErrorKind::InvalidPath(_)));
    assert_eq!(
        (codes(&results), children(&client, "/").await),
        (vec![None; 2], vec!["a".into(), "b".into()])
    );
}

#[tokio::test]
async fn no_write_is_applied_twice_or_misreported_when_a_shared_request_or_its_reply_is_lost() {
    for loses_reply in [false, true] {
        let Scene { fixture: _fixture, client, proxy, rival } = Scene::start().await;
        let paths: Vec<_> = (0..400).map(|index| format!("/{index}")).collect();
        rival.write_all(paths.iter().map(|path| Op::create(path, ""))).await.unwrap();
        client.sync().for_path("/").await.unwrap();
        let shared = Match::when(|request| matches!(request, Request::Multi(ops) if ops.len() > 1));
        let lost = if loses_reply { proxy.lose_reply(shared) } else { proxy.lose_request(shared) };
        let results = client.write_all(paths.iter().map(|path| Op::set_data(path, "x"))).await.unwrap();
        testkit::soon(lost).await;
        assert!(!loses_reply || results.iter().any(Result::is_err));
        for (result, node) in results.into_iter().zip(client.get_data().for_paths(&paths).await.unwrap()) {
            assert_eq!(node.unwrap().stat.version, 1);
            if result.is_err() {
                unknown(result);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_costs_one_deadline_however_many_writes_are_left() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::in_memory().await;
    proxy.with_aftermath(testkit::Aftermath::Refuse).lose_request(Match::write());
    let started = tokio::time::Instant::now();
    let ops = (0..5000).map(|index| Op::create(format!("/{index}"), ""));
    let results = client.with_timeout(secs(5)).write_all(ops).await.unwrap();
    assert!(started.elapsed() < secs(11));
    assert!(results.iter().all(|result| result.as_ref().is_err_and(|error| error.is_transient())));
    assert!(!results[4999].as_ref().unwrap_err().is_outcome_unknown());
}

#[tokio::test]
async fn batched_creates_know_their_czxid_and_contenders_for_one_lock_never_share_it() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::start().await;
    client.write_all((0..50).map(|lock| Op::create(format!("/{lock}"), ""))).await.unwrap();
    let contend = async |lock: usize| {
        let mut pipeline = client.pipeline().batched();
        let create = Op::create(format!("/{lock}/lock-"), "").with_mode(CreateMode::EphemeralSequential);
        let (created, listed) =
            (pipeline.write_with_zxid(create), pipeline.read(client.get_children(), format!("/{lock}")));
        let mut replies = pipeline.send().await.unwrap();
        let (OpResult::Created { path, .. }, zxid) = replies.take(created).unwrap() else { panic!() };
        assert!(replies.take(listed).unwrap().iter().any(|name| path.ends_with(name)));
        (lock, zxid, path)
    };
    proxy.clear_log();
    let nodes = join_all((0..200).map(|index| contend(index % 50))).await;
    assert!(proxy.total(OpCode::Multi) > 0);
    assert_eq!(nodes.iter().map(|(lock, zxid, _)| (lock, zxid)).collect::<BTreeSet<_>>().len(), 200);
    for (_, zxid, path) in nodes {
        assert_eq!(client.check_exists().for_path(path).await.unwrap().unwrap().czxid, zxid);
    }
}

#[tokio::test]
async fn plain_writes_keep_their_own_zxids_and_a_batched_transaction_its_own_error() {
    let Scene { fixture: _fixture, client, .. } = Scene::start().await;
    let created = join_all((0..100).map(|index| client.create().for_path(format!("/{index}"), ""))).await;
    assert!(
        created.into_iter().map(|node| node.unwrap().stat.czxid).is_sorted_by(|first, next| first < next)
    );

    let write = |index: i32| {
        let path = format!("/{index}");
        client.transaction().batched().set_data(&path, "x").check(&path, 1 + index % 2).commit()
    };
    for (index, result) in join_all((0..100).map(write)).await.into_iter().enumerate() {
        assert_eq!(result.err().and_then(|error| error.failed_index()), (index % 2 == 1).then_some(1));
        assert_eq!(text(&client, &format!("/{index}")).await, if index % 2 == 1 { "" } else { "x" });
    }
}

#[tokio::test(start_paused = true)]
async fn large_writes_on_a_slow_link_all_succeed_and_keep_the_lease() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client_with(|builder| builder.session_timeout(secs(10))).await;
    let keeper = zk_client::RecipeExt::lease_keeper(&client);
    let lease = keeper.lease().await.unwrap();
    proxy.limit_bandwidth(1_000_000);
    let ops = (0..200).map(|index| Op::create(format!("/{index}"), vec![0; 150_000]));
    assert_eq!(codes(&client.write_all(ops).await.unwrap()), vec![None; 200]);
    assert!(lease.is_valid());
}

#[tokio::test(start_paused = true)]
async fn closing_lets_no_member_of_a_shared_transaction_fail_the_others() {
    let Scene { fixture: _fixture, client, proxy, rival } = Scene::in_memory().await;
    proxy.delay(ms(10));
    let writes = join_all(
        ["/a", "/missing/b", "/c"].map(|path| client.transaction().batched().create(path, "").commit()),
    );
    let (results, ()) = tokio::join!(writes, client.close());
    let codes: Vec<_> = results.into_iter().map(|result| result.err().map(|error| error.code())).collect();
    assert_eq!(codes, [None, Some(Some(ErrorCode::NoNode)), None]);
    assert_eq!(children(&rival, "/").await, ["a", "c"]);
}

#[tokio::test(start_paused = true)]
async fn background_deletes_share_their_transactions() {
    for count in [200, 2000] {
        let Scene { fixture: _fixture, client, proxy, rival } = Scene::in_memory().await;
        let paths: Vec<_> = (0..count).map(|index| format!("/{index}")).collect();
        rival.write_all(paths.iter().map(|path| Op::create(path, ""))).await.unwrap();
        for result in join_all(paths.iter().map(|path| client.delete().guaranteed().for_path(path))).await {
            result.unwrap();
        }
        assert!(children(&rival, "/").await.is_empty());
        assert!(proxy.count(Match::write()) <= count / 10, "{} for {count}", proxy.count(Match::write()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_protected_node_counts_as_deleted_when_the_reply_to_its_resent_delete_is_lost() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::in_memory().await;
    let mut node = zk_client::RecipeExt::protected_node(&client, "/node").unwrap();
    node.confirm(&client.create().for_path(node.path(), "").await.unwrap().path);
    let lost = proxy.lose_reply(Match::op(OpCode::Delete));
    let mut failing = client.transaction().batched().check("/missing", 0).commit();
    assert!(futures::poll!(&mut failing).is_pending());
    assert!(node.delete(&client).await.unwrap());
    testkit::soon(lost).await;
}
