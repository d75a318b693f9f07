//! Faults that strike one chosen frame.

use zk_proto::{ErrorCode, MultiOp, OpCode, Request};
use zk_testserver::{Aftermath, Match};

use super::{Setup, stalls};
use crate::wire::{create, exists};

#[tokio::test(start_paused = true)]
async fn a_lost_request_takes_those_behind_it_and_spares_those_ahead() {
    let setup = Setup::start().await;
    let mut peer = setup.peer().await;
    let fault = setup.proxy.lose_request(Match::create().under("/a").nth(2));
    for path in ["/ab", "/a", "/a/lost", "/behind"] {
        peer.send(&create(path)).await;
    }
    fault.await;
    while peer.reply().await.is_some() {}
    setup.peer().await.ok(create("/later")).await;
    assert_eq!(setup.cluster.paths(), ["/a", "/ab", "/later"]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_leaves_the_write_applied_and_earlier_replies_delivered() {
    let setup = Setup::start().await;
    let mut peer = setup.peer().await;
    let fault = setup.proxy.lose_reply(Match::write().path("/b"));
    peer.send(&create("/a")).await;
    peer.send(&create("/b")).await;
    assert!(peer.outcome().await.is_ok());
    assert!(peer.is_closed().await);
    assert!(fault.has_fired() && setup.peer().await.stat("/b").await.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_loss_can_be_followed_by_refusal_until_healed() {
    let setup = Setup::start().await;
    let (mut peer, mut bystander) = (setup.peer().await, setup.peer().await);
    setup.proxy.with_aftermath(Aftermath::Refuse).lose_reply(OpCode::Create2);
    peer.send(&create("/a")).await;
    assert!(peer.is_closed().await);
    assert!(bystander.is_closed().await && setup.dial(1).await.is_err());
    setup.proxy.heal();
    assert!(setup.peer().await.stat("/a").await.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_connection_silenced_by_a_loss_never_carries_another_frame() {
    for (aftermath, silences_others) in [(Aftermath::Silence, true), (Aftermath::SilenceConnection, false)] {
        let setup = Setup::start().await;
        let mut peer = setup.peer().await;
        setup.proxy.with_aftermath(aftermath).lose_request(Match::create());
        peer.send(&create("/lost")).await;
        assert!(stalls(peer.call(create("/behind"))).await);
        assert_eq!(stalls(setup.peer()).await, silences_others);
        setup.proxy.heal();
        assert!(peer.is_closed().await && setup.cluster.paths().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_notification_can_be_lost_while_the_connection_carries_on() {
    let setup = Setup::start().await;
    let mut peer = setup.peer().await;
    setup.proxy.with_aftermath(Aftermath::CarryOn).lose_notification(|event| event.path == "/a");
    for path in ["/a", "/b"] {
        peer.call(exists(path, true)).await.unwrap_err();
        peer.ok(create(path)).await;
    }
    assert_eq!(peer.events.iter().map(|(event, _)| &event.path).collect::<Vec<_>>(), ["/b"]);
    assert_eq!(setup.proxy.count(Match::watch()), 2);
}

#[tokio::test(start_paused = true)]
async fn a_held_reply_keeps_its_place_until_released() {
    let setup = Setup::start().await;
    let mut peer = setup.peer().await;
    let hold = setup.proxy.hold_reply(Match::create());
    peer.send(&create("/a")).await;
    peer.send(&create("/a")).await;
    hold.fired().await;
    assert!(stalls(peer.reply()).await && setup.cluster.node("/a").is_some());
    hold.release();
    assert!(peer.outcome().await.is_ok());
    assert_eq!(peer.outcome().await, Err(ErrorCode::NodeExists));
}

#[tokio::test(start_paused = true)]
async fn a_held_notification_keeps_the_replies_behind_it_waiting() {
    let setup = Setup::start().await;
    let mut peer = setup.peer().await;
    let hold = setup.proxy.hold_notification(|event| event.path == "/b");
    for path in ["/a", "/b"] {
        peer.call(exists(path, true)).await.unwrap_err();
    }
    peer.ok(create("/a")).await;
    assert!(!hold.has_fired());
    assert!(stalls(peer.call(create("/b"))).await && hold.has_fired() && peer.events.len() == 1);
    hold.release();
    assert!(peer.outcome().await.is_ok());
    assert_eq!(peer.events.iter().map(|(event, _)| &event.path).collect::<Vec<_>>(), ["/a", "/b"]);
}

#[tokio::test(start_paused = true)]
async fn a_held_request_commits_after_its_client_has_gone() {
    let setup = Setup::start().await;
    let hold = setup.proxy.hold_request(Match::create());
    setup.peer().await.send(&create("/late")).await;
    let commit = || setup.cluster.wait_until(|server| server.node("/late").is_some());
    assert!(stalls(commit()).await && hold.has_fired());
    assert_eq!(setup.proxy.open_connections(), 0);
    drop(hold);
    assert!(!stalls(commit()).await);
}

#[tokio::test(start_paused = true)]
async fn a_fault_spares_earlier_requests_and_heartbeats_and_can_be_withdrawn() {
    let setup = Setup::start().await;
    let mut peer = setup.peer().await;
    let hold = setup.proxy.hold_request(Match::any());
    peer.send(&create("/earlier")).await;
    hold.fired().await;
    let fault = setup.proxy.lose_reply(Match::write());
    hold.release();
    peer.outcome().await.unwrap();
    peer.call(Request::Multi(vec![MultiOp::Check { path: "/".into(), version: -1 }])).await.unwrap();
    setup.proxy.disarm();
    peer.ok(create("/later")).await;
    assert!(!fault.has_fired());
}
