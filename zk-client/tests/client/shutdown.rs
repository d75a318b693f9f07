//! Closing and dropping.

use futures::StreamExt;
use futures::future::join_all;
use testkit::{Fixture, Match, eventually, soon};
use tokio::time::Instant;
use zk_client::{CreateMode, ErrorKind, RecipeExt, RetryPolicy, WatchEvent};

use crate::support::*;

#[tokio::test]
async fn close_flushes_accepted_writes_and_pending_deletes_and_ends_the_session() {
    let fixture = Fixture::start().await;
    let (client, observer) =
        (fixture.client_with(|builder| builder.close_timeout(secs(60))).await, fixture.client().await);
    put(&client, "/old/child", "").await;
    client.create().with_mode(CreateMode::Ephemeral).for_path("/e", "").await.unwrap();
    client.delete().deleting_children_if_needed().in_background("/old").unwrap();
    let mut writes: Vec<_> = (0..600).map(|n| client.create().for_path(format!("/{n}"), "")).collect();
    for write in &mut writes {
        assert!(futures::poll!(write).is_pending());
    }
    client.close().await;
    assert!(join_all(writes).await.iter().all(Result::is_ok));
    assert_eq!(children(&observer, "/").await.len(), 600);

    client.close().await;
    assert_eq!(definite(client.create().for_path("/late", "").await), ErrorKind::Closed);
    assert_eq!(definite(client.delete().guaranteed().for_path("/0").await), ErrorKind::Closed);
}

#[tokio::test(start_paused = true)]
async fn close_is_bounded_in_an_outage_and_finishes_every_future_and_stream() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::in_memory().await;
    let stream = client.watch().for_path("/").await.unwrap();
    let (_, once) = client.get_data().watched().for_path("/").await.unwrap();
    let lost = proxy.with_aftermath(testkit::Aftermath::Refuse).lose_request(Match::create());
    let asleep =
        tokio::spawn(client.with_retry_policy(RetryPolicy::forever(secs(50))).create().for_path("/a", ""));
    lost.await;
    until_state(&client, zk_client::ConnectionState::Suspended).await;
    let queued = tokio::spawn(client.create().for_path("/b", ""));
    let guaranteed = tokio::spawn(client.delete().guaranteed().for_path("/c"));
    tokio::time::sleep(ms(1)).await;

    let started = Instant::now();
    client.close().await;
    assert_eq!(unknown(asleep.await.unwrap()).kind(), &ErrorKind::Closed);
    assert_eq!(definite(queued.await.unwrap()), ErrorKind::Closed);
    assert!(guaranteed.await.unwrap().unwrap_err().is_closed());
    assert_eq!(
        (once.await, stream.collect::<Vec<_>>().await.pop()),
        (WatchEvent::Closed, Some(WatchEvent::Closed))
    );
    assert!(started.elapsed() <= secs(3) + ms(2));
}

#[tokio::test(start_paused = true)]
async fn close_reconnects_to_end_the_session_and_is_bounded_on_a_silent_link() {
    let Scene { fixture, client, proxy, .. } = Scene::in_memory().await;
    let session = client.session_id().unwrap();
    proxy.lose_request(Match::op(testkit::OpCode::CloseSession));
    client.close().await;
    assert!(fixture.cluster().session(session).is_none());

    let (client, proxy) = fixture.proxied_client().await;
    proxy.silence();
    let started = Instant::now();
    client.close().await;
    assert!(started.elapsed() <= secs(3) + ms(2));
}

#[tokio::test]
async fn dropping_the_last_handle_closes_the_session_and_ends_its_tasks() {
    let fixture = Fixture::start().await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let client = fixture.client_with(|builder| builder.session_timeout(secs(600))).await;
    client.create().with_mode(CreateMode::Ephemeral).for_path("/e", "").await.unwrap();
    let (view, background) = (client.fail_fast(), client.detached());
    let mut stream = client.watch().for_path("/x").await.unwrap();
    drop(client);
    assert!(exists(&background, "/e").await);
    drop(view);
    assert_eq!(soon(stream.next()).await, Some(WatchEvent::Closed));
    fixture.assert_no_leaks().await;
    eventually("the tasks end", async || tasks() <= before).await;
}

#[test]
fn handles_can_be_used_and_dropped_after_their_runtime_has_gone() {
    let new_runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let runtime = new_runtime();
    let (fixture, client, watch, node, lease) = runtime.block_on(async {
        let fixture = Fixture::in_memory().await;
        let client = fixture.client().await;
        let watch = client.watch().for_path("/").await.unwrap();
        let (node, lease) =
            (client.protected_node("/x").unwrap(), client.lease_keeper().lease().await.unwrap());
        (fixture, client, watch, node, lease)
    });
    drop(runtime);
    assert!(!lease.is_valid() && client.status().closed);
    assert_eq!(definite(new_runtime().block_on(client.get_data().for_path("/"))), ErrorKind::Closed);
    drop((watch, node, client, fixture));
}
