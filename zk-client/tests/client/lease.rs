//! The session's lease, on which every lock stands.

use futures::TryFutureExt;
use futures::future::try_join_all;
use testkit::{Fixture, OpCode};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, advance, sleep};
use zk_client::{LeaseEnd, RecipeExt};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_kept_lease_is_renewed_through_the_quorum_once_per_session_and_through_a_reconnect() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::in_memory().await;
    let keepers = [client.lease_keeper(), client.lease_keeper()];
    let lease = keepers[0].lease().await.unwrap();
    proxy.clear_log();
    sleep(client.session_timeout() * 3 + ms(10)).await;
    assert_eq!((proxy.total(OpCode::Multi), proxy.total(OpCode::Ping)), (18, 0));
    assert!(proxy.total(OpCode::Sync) <= 18);
    proxy.silence_open();
    sleep(client.session_timeout() * 3).await;
    assert!(lease.is_valid() && client.status().connections == 2);

    drop(keepers);
    proxy.clear_log();
    assert_eq!((lease.ended().await, proxy.total(OpCode::Multi)), (LeaseEnd::RanOut, 0));
}

#[tokio::test(start_paused = true)]
async fn a_new_keeper_is_not_given_a_lease_that_is_about_to_run_out() {
    for idle in 0..60 {
        let Scene { fixture: _fixture, client, proxy, .. } = Scene::in_memory().await;
        proxy.delay(ms(50));
        put(&client, "/a", "").await;
        sleep(client.session_timeout() * idle / 60).await;
        let keeper = client.lease_keeper();
        let lease = keeper.lease().await.unwrap();
        sleep(client.session_timeout()).await;
        assert!(lease.is_valid(), "after {idle}/60 of a session timeout");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_begun_and_kept_with_round_trips_of_up_to_a_ninth_of_the_session_timeout() {
    for step in 1..=11 {
        let Scene { fixture: _fixture, client, proxy, .. } = Scene::in_memory().await;
        let timeout = client.session_timeout();
        proxy.delay(timeout / 9 * step / 11 / 2);
        sleep(timeout * 2).await;
        let keeper = client.lease_keeper();
        let lease = testkit::soon(keeper.lease()).await.unwrap();
        sleep(timeout * 5).await;
        assert!(lease.is_valid(), "at {step}/11 of that");
    }
}

#[tokio::test]
async fn a_write_brings_a_lease_with_no_further_round_trip() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let keeper = client.lease_keeper();
    put(&client, "/a", "").await;
    let lease = keeper.current().unwrap();
    assert!(lease.remaining().unwrap() < client.session_timeout() * 9 / 10);
    assert_eq!(Some(lease.session_id()), client.session_id());
    client.close().await;
    assert!(lease.remaining() == Err(LeaseEnd::Closed) && keeper.lease().await.unwrap_err().is_closed());
}

#[tokio::test(start_paused = true)]
async fn the_lease_ends_before_the_session_on_a_member_that_is_cut_off() {
    for delay in (0..4000).step_by(370) {
        let fixture = Fixture::in_memory_cluster(3).await;
        let (client, proxy) = fixture.proxied_client_with(|builder| builder.session_timeout(secs(4))).await;
        let keeper = client.lease_keeper();
        let lease = keeper.lease().await.unwrap();
        let cancelled = lease.cancellation_token();
        sleep(ms(delay)).await;
        proxy.refuse_new();
        fixture.cluster().member_of(lease.session_id()).unwrap().cut_off();
        fixture.cluster().wait_until(|cluster| cluster.session(lease.session_id()).is_none()).await;
        assert!(cancelled.is_cancelled() && lease.remaining() == Err(LeaseEnd::RanOut));
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_after_sync_is_current_even_on_a_deposed_leader() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let leader = fixture.cluster().leader().unwrap();
    let (builder, proxy) = fixture.proxied_builder().await;
    let followers = fixture.cluster().members().iter().filter(|member| member.index() != leader.index());
    followers.for_each(|follower| proxy.at(follower.connect_string()).refuse());
    let reader = builder.connect().await.unwrap();
    proxy.heal();
    leader.cut_off();

    put(&fixture.client().await, "/a", "").await;
    reader.sync().for_path("/").await.unwrap();
    assert!(reader.check_exists().for_path("/a").await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn the_lease_is_over_at_the_first_look_after_a_pause() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let keeper = client.lease_keeper();
    let lease = keeper.lease().await.unwrap();
    let (remaining, started) = (lease.remaining().unwrap(), Instant::now());
    // One poll moves the clock, and lets no other task run.
    let _ = futures::poll!(Box::pin(advance(remaining)));
    assert!(!lease.is_valid() && started.elapsed() == remaining);

    let next = keeper.lease().await.unwrap();
    assert!(next.is_valid() && !lease.is_valid(), "an end is final, although the session lives");
}

#[tokio::test(start_paused = true)]
async fn a_steady_load_of_large_reads_does_not_hold_up_the_lease() {
    let fixture = Fixture::in_memory().await;
    let dial = fixture.cluster().dialer();
    let at_16_mib_a_second = move |address| {
        dial(address).map_ok(|server| {
            let (near, far) = io::duplex(64 << 10);
            let ((mut replies, mut to_server), (mut requests, mut to_client)) =
                (io::split(server), io::split(far));
            tokio::spawn(async move { io::copy(&mut requests, &mut to_server).await });
            tokio::spawn(async move {
                let mut chunk = vec![0; 64 << 10];
                while let Ok(size @ 1..) = replies.read(&mut chunk).await
                    && to_client.write_all(&chunk[..size]).await.is_ok()
                {
                    sleep(ms(size as u64 >> 14)).await;
                }
            });
            near
        })
    };
    let client =
        fixture.client_with(|builder| builder.dialer(at_16_mib_a_second).session_timeout(secs(4))).await;
    put(&client, "/large", &"x".repeat(200_000)).await;
    let keeper = client.lease_keeper();
    let lease = keeper.lease().await.unwrap();
    for readers in [8, 400] {
        try_join_all((0..readers).map(|_| client.get_data().for_path("/large").map_ok(drop))).await.unwrap();
    }
    assert!(lease.is_valid());
}
