use tokio::task::JoinHandle;
use zk_recipes::DistributedBarrier;

use super::*;

const PATH: &str = "/gates/deploy";

fn barrier(client: &Client) -> DistributedBarrier {
    DistributedBarrier::new(client, PATH).unwrap()
}

/// Puts the barrier up, and has `client` wait on it.
async fn waiting(fixture: &Fixture, client: &Client) -> (DistributedBarrier, JoinHandle<()>) {
    let (owner, waiter) = (barrier(&fixture.client().await), barrier(client));
    owner.set().await.unwrap();
    let waiter = tokio::spawn(async move { waiter.wait().await.unwrap() });
    await_watch(fixture, PATH).await;
    // The reply that set the watch has arrived before this one.
    stat(client, PATH).await;
    (owner, waiter)
}

#[tokio::test]
async fn a_barrier_holds_back_until_it_is_removed() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    soon(barrier(&client).wait()).await.unwrap();
    let (owner, waiter) = waiting(&fixture, &client).await;
    owner.set().await.unwrap();
    assert!(!owner.wait_timeout(A_MOMENT).await.unwrap());
    assert!(!waiter.is_finished());
    owner.remove().await.unwrap();
    soon(waiter).await.unwrap();
    owner.remove().await.unwrap();
    assert_no_leaks(&fixture, &client).await;
}

#[tokio::test]
async fn a_waiter_stays_behind_the_barrier_through_a_disconnect_and_an_expiry() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let (owner, waiter) = waiting(&fixture, &client).await;
    reconnect(&client, &proxy).await;
    expire_during(&client, &proxy, async {}).await;
    await_watch(&fixture, PATH).await;
    assert!(!waiter.is_finished());
    owner.remove().await.unwrap();
    soon(waiter).await.unwrap();
}

#[tokio::test]
async fn a_waiter_that_was_away_does_not_miss_a_brief_opening() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let (owner, waiter) = waiting(&fixture, &client).await;
    proxy.refuse();
    owner.remove().await.unwrap();
    owner.set().await.unwrap();
    proxy.heal();
    soon(waiter).await.unwrap();
}

#[tokio::test]
async fn a_lost_reply_never_undoes_what_a_rival_did_next() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    write(&client, "/gates", b"").await;
    let (ours, theirs) = (barrier(&client), barrier(&fixture.client().await));
    interrupted(&proxy, (Lose::Reply, Match::create()), ours.set(), theirs.remove()).await.unwrap();
    assert!(!ours.is_set().await.unwrap());
    theirs.set().await.unwrap();
    let removal = Match::delete().path(fixture.server_path(PATH));
    interrupted(&proxy, (Lose::Reply, removal), ours.remove(), theirs.set()).await.unwrap();
    assert!(ours.is_set().await.unwrap());
}

#[tokio::test]
async fn cancelling_leaves_no_watch_or_receipt() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let gate = barrier(&client);
    let call = async || {
        gate.set().await.unwrap();
        assert!(!gate.wait_timeout(A_MOMENT).await.unwrap());
    };
    cancel_everywhere(call, async || assert_no_leaks(&fixture, &client).await).await;
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_starts_in_an_outage_outlasts_it_and_ends_with_the_client() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let gate = barrier(&client);
    through_long_outage(&proxy, gate.wait()).await.unwrap();
    gate.set().await.unwrap();
    proxy.refuse();
    let (waited, ()) = tokio::join!(soon(gate.wait()), client.close());
    assert!(waited.unwrap_err().client_error().unwrap().is_closed());
}

#[tokio::test]
async fn a_removal_that_times_out_in_an_outage_is_carried_out_afterwards() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let theirs = barrier(&fixture.client().await);
    theirs.set().await.unwrap();
    proxy.refuse();
    assert!(barrier(&client.with_timeout(A_MOMENT)).remove().await.is_err());
    assert!(theirs.is_set().await.unwrap());
    proxy.heal();
    soon(theirs.wait()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_set_leaves_no_container_that_is_never_swept() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let gate = barrier(&client);
    let check = async || {
        tokio::time::sleep(A_MOMENT).await;
        gate.remove().await.unwrap();
        eventually("the sweep", async || stat(&client, "/gates").await.is_none()).await;
    };
    cancel_everywhere(async || gate.set().await.unwrap(), check).await;
}

#[tokio::test]
async fn a_container_that_the_server_will_sweep_is_not_taken_for_the_barrier() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    barrier(&client).set().await.unwrap();
    let refused = DistributedBarrier::new(&client, "/gates").unwrap().set().await.unwrap_err();
    assert!(refused.to_string().contains("a path of its own") && !refused.is_transient(), "{refused}");
    // A node that an operator has created is a barrier.
    write(&client, "/manual", b"").await;
    DistributedBarrier::new(&client, "/manual").unwrap().set().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_barrier_needs_no_ephemeral_nodes() {
    let fixture = Fixture::in_memory_with(1, &[testkit::Setting::LocalSessionsWithoutUpgrading]).await;
    let gate = barrier(&fixture.client().await);
    gate.set().await.unwrap();
    assert!(gate.is_set().await.unwrap());
    gate.remove().await.unwrap();
    soon(gate.wait()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_goes_on_in_the_background_spares_a_later_set() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let gate = barrier(&client);
    gate.set().await.unwrap();
    tokio::time::sleep(A_MOMENT).await;
    let cancelled = async { assert!(futures::FutureExt::now_or_never(gate.remove()).is_none()) };
    lose_background_deletes(&client, &proxy, cancelled).await;
    barrier(&client).set().await.unwrap();
    tokio::time::sleep(A_MOMENT * 50).await;
    assert!(gate.is_set().await.unwrap());
}
