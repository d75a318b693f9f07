use std::sync::Arc;

use futures::stream::{BoxStream, StreamExt};
use zk_recipes::{CachedNode, GroupEvent, GroupMember};

use super::*;

async fn join(client: &Client, id: &str) -> GroupMember {
    GroupMember::join(client, "/workers", id, "idle").await.unwrap()
}

fn ids(member: &GroupMember) -> Vec<String> {
    member.members().iter().map(|node| node.name().to_owned()).collect()
}

async fn expect(events: &mut BoxStream<'static, GroupEvent<Arc<CachedNode>>>, expected: &[&str]) {
    for expected in expected {
        let event = match soon(events.next()).await.unwrap() {
            GroupEvent::Joined(node) => format!("+{}", node.name()),
            GroupEvent::Updated(node) => format!("{}={:?}", node.name(), node.data),
            GroupEvent::Left(node) => format!("-{}", node.name()),
            signal => format!("{signal:?}"),
        };
        assert_eq!(event, *expected);
    }
}

#[tokio::test]
async fn members_see_each_other_join_change_and_leave() {
    let fixture = Fixture::start().await;
    let a = join(&fixture.client().await, "a").await;
    let mut events = a.subscribe();
    expect(&mut events, &["+a", "InStep"]).await;
    let b = join(&fixture.client().await, "b").await;
    assert_eq!(ids(&b), ["a", "b"]);
    expect(&mut events, &["+b"]).await;
    b.set_payload("busy").await.unwrap();
    expect(&mut events, &["b=b\"busy\""]).await;
    b.leave().await.unwrap();
    expect(&mut events, &["-b"]).await;
}

#[tokio::test]
async fn a_member_stays_through_a_lost_reply_and_a_disconnect_and_returns_after_an_expiry() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let a = join(&fixture.client().await, "a").await;
    let mut events = a.subscribe();
    let lost = proxy.lose_reply(Match::create());
    let b = join(&client, "b").await;
    assert!(lost.has_fired());
    expect(&mut events, &["+a", "InStep", "+b"]).await;
    reconnect(&client, &proxy).await;
    b.set_payload("busy").await.unwrap();
    expect(&mut events, &["b=b\"busy\""]).await;
    expire_during(&client, &proxy, expect(&mut events, &["-b"])).await;
    expect(&mut events, &["+b"]).await;
    eventually("the view", async || !b.is_stale() && ids(&b) == ["a", "b"]).await;
}

#[tokio::test]
async fn an_id_cannot_lead_out_of_the_group() {
    let fixture = Fixture::start().await;
    let error = GroupMember::join(&fixture.client().await, "/workers", "eu/a", "").await.unwrap_err();
    assert!(error.to_string().contains("must not contain '/'"), "{error}");
}

#[tokio::test]
async fn a_cancelled_join_leaves_nothing() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let call = async || join(&client, "a").await.leave().await.unwrap();
    cancel_everywhere(call, async || assert_no_leaks(&fixture, &client).await).await;
}

#[tokio::test]
async fn a_cancelled_join_leaves_no_parent_that_is_never_swept() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let hold = proxy.hold_reply(Match::create().path(fixture.server_path("/workers")));
    tokio::select! {
        _ = join(&client, "a") => panic!("the join did not wait for its parent"),
        _ = hold.fired() => {}
    }
    hold.release();
    client.sync().for_path("/").await.unwrap();
    eventually("the sweep", async || stat(&client, "/workers").await.is_none()).await;
}

#[tokio::test(start_paused = true)]
async fn a_join_costs_each_member_the_same_whatever_the_size_of_the_group() {
    for size in [5, 50] {
        let fixture = Fixture::in_memory().await;
        let mut members = Vec::new();
        for id in 0..size {
            members.push(join(&fixture.client().await, &id.to_string()).await);
        }
        let client = fixture.client().await;
        tokio::time::sleep(A_MOMENT).await;
        fixture.cluster().reset_request_counts();
        let _newcomer = join(&client, "new").await;
        tokio::time::sleep(A_MOMENT).await;
        assert!(members.iter().all(|member| member.members().len() == size + 1));
        let traffic = fixture.cluster().traffic();
        assert!(traffic.requests_without_pings() as usize <= 2 * size + 15, "{size}: {traffic:?}");
        assert!(traffic.notifications as usize <= size && traffic.transactions <= 2, "{size}: {traffic:?}");
    }
}
