//! Transactions and pipelines.

use testkit::{Fixture, Match, soon};
use zk_client::{CreateMode, ErrorCode, ErrorKind, Op, OpResult, WatchEvent};

use crate::support::*;

#[tokio::test]
async fn a_transaction_gives_a_typed_result_for_each_operation() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let sequential = Op::create("/a/", "").with_mode(CreateMode::EphemeralSequential);
    let transaction = client.transaction().requiring("/").create("/a", "1").op(sequential);
    let results =
        transaction.set_data("/a", "2").check("/a", 1).delete("/a/0000000000").commit().await.unwrap();
    let [
        OpResult::Created { path: first, .. },
        OpResult::Created { path: second, .. },
        OpResult::DataSet(stat),
        OpResult::Checked,
        OpResult::Deleted,
    ] = &results[..]
    else {
        panic!("{results:?}");
    };
    assert_eq!((first.as_str(), second.as_str(), stat.version), ("/a", "/a/0000000000", 1));
    assert_eq!(client.transaction().commit().await.unwrap(), []);
}

#[tokio::test]
async fn a_failed_transaction_names_its_culprit_and_applies_nothing() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let transaction = client.transaction().requiring("/").create("/a", "").check("/a", 5).create("/b", "");
    let error = transaction.commit().await.unwrap_err();
    assert_eq!((error.operation(), error.path(), error.failed_index()), ("check", Some("/a"), Some(1)));
    assert_eq!(error.code(), Some(ErrorCode::BadVersion));

    let error = client.transaction().create("/a", "").requiring("/gone").commit().await.unwrap_err();
    assert_eq!((error.kind(), error.failed_index()), (&ErrorKind::RequiredNodeGone, None));

    let error = client.transaction().create("/a", "").delete("b").commit().await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::InvalidPath(_)) && error.failed_index() == Some(1));
    let misfit = client.transaction().op(Op::create("/a", "").with_version(1)).commit().await;
    assert!(matches!(definite(misfit), ErrorKind::InvalidArgument(_)));
    assert!(children(&client, "/").await.is_empty());
}

#[tokio::test]
async fn a_pipeline_runs_in_order_in_one_round_trip_with_separate_results() {
    let Scene { fixture, client, proxy, .. } = Scene::start().await;
    proxy.delay(ms(20));
    let mut pipeline = client.pipeline();
    let parents = pipeline.create_parent_containers("/p/q/n");
    let created = pipeline.create("/p/q/n", "1", CreateMode::Persistent);
    let twice = pipeline.write(Op::create("/p/q/n", ""));
    let read = pipeline.read(client.get_data().watched(), "/p/q/n");
    let written = pipeline.transaction(client.transaction().set_data("/p/q/n", "2"));
    let checked = pipeline.write(Op::check("/p/q/n").with_version(1));
    let _untaken = pipeline.read(client.get_children().watched(), "/p");
    let mut replies = pipeline.send().await.unwrap();

    replies.take(parents).unwrap();
    assert_eq!(replies.take(created).unwrap().path, "/p/q/n");
    assert_eq!(refusal(replies.take(twice)), ErrorCode::NodeExists);
    let (node, watch) = replies.take(read).unwrap();
    assert_eq!((&node.data[..], soon(watch).await), (&b"1"[..], WatchEvent::DataChanged("/p/q/n".into())));
    assert_eq!(replies.take(written).unwrap().len(), 1);
    assert_eq!(replies.take(checked).unwrap(), OpResult::Checked);
    assert!(proxy.round_trips(Match::any().under(fixture.chroot())) <= 1);
    drop(replies);
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn a_pipeline_with_one_bad_request_sends_none() {
    let Scene { fixture: _fixture, client, rival, .. } = Scene::start().await;
    for bad in [Op::delete("relative"), Op::create("/big", vec![0; 2 << 20])] {
        let mut pipeline = client.pipeline();
        let _ = (pipeline.write(Op::create("/a", "")), pipeline.write(bad));
        definite(pipeline.send().await);
    }
    let mut pipeline = client.pipeline();
    let _ = (pipeline.write(Op::create("/a", "")), pipeline.read(rival.get_data(), "/a"));
    assert!(matches!(definite(pipeline.send().await), ErrorKind::InvalidArgument(_)));
    assert!(!exists(&client, "/a").await);
}

#[tokio::test]
async fn a_slot_never_gives_the_result_of_another_pipeline() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let (mut unsent, mut sent) = (client.pipeline(), client.pipeline());
    let foreign = unsent.write(Op::create("/a", ""));
    let own = sent.write(Op::create("/b", ""));
    let mut replies = sent.send().await.unwrap();
    assert!(matches!(definite(replies.take(foreign)), ErrorKind::InvalidArgument(_)));
    replies.take(own).unwrap();
}

#[tokio::test]
async fn a_pipeline_is_never_retried_piecemeal() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::start().await;
    proxy.lose_reply(Match::create().nth(2));
    let mut pipeline = client.pipeline();
    let [first, second] = ["/1", "/2"].map(|path| pipeline.write(Op::create(path, "")));
    let listed = pipeline.read(client.get_children(), "/");
    let mut replies = pipeline.send().await.unwrap();
    assert!(replies.take(first).map_or_else(|error| error.is_outcome_unknown(), |_| true));
    unknown(replies.take(second));
    assert_eq!(definite(replies.take(listed)), ErrorKind::ConnectionLoss);
    assert_eq!(children(&client, "/").await, ["1", "2"]);
    assert_eq!(proxy.count(Match::create()), 2);
}

#[tokio::test]
async fn a_pipeline_of_reads_goes_again_whole() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::start().await;
    let lost = proxy.lose_reply(Match::get_children());
    let mut pipeline = client.pipeline();
    let (stat, names) =
        (pipeline.read(client.check_exists(), "/"), pipeline.read(client.get_children(), "/"));
    let mut replies = pipeline.send().await.unwrap();
    assert!(
        lost.has_fired() && replies.take(stat).unwrap().is_some() && replies.take(names).unwrap().is_empty()
    );
}
