//! Connecting, failing over, and losing sessions.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, time};

use futures::{StreamExt, TryFutureExt};
use testkit::{Fixture, OpCode, eventually, soon};
use tokio::io::{AsyncReadExt, AsyncWriteExt, split};
use tokio::time::{Instant, sleep};
use zk_client::ConnectionState::{Connected, Lost, Reconnected, Suspended};
use zk_client::{Client, CreateMode, ErrorKind};

use crate::support::*;

#[tokio::test]
async fn the_state_stream_follows_a_resume_an_expiry_and_the_close() {
    let Scene { fixture, client, proxy, .. } = Scene::start().await;
    let (mut states, first) = (client.states(), client.session_id());
    client.create().with_mode(CreateMode::Ephemeral).for_path("/e", "").await.unwrap();
    let mut expect = async |expected: &[_]| {
        assert_eq!(soon(states.by_ref().take(expected.len()).collect::<Vec<_>>()).await, expected)
    };
    proxy.cut();
    expect(&[Connected, Suspended, Reconnected]).await;
    assert_eq!((client.session_id(), fixture.ephemerals().await.len()), (first, 1));

    proxy.refuse();
    proxy.expire_sessions().await.unwrap();
    proxy.heal();
    expect(&[Suspended, Lost, Reconnected]).await;
    assert!(client.session_id() != first && !exists(&client, "/e").await);
    assert_eq!(
        definite(client.in_session(first.unwrap()).get_data().for_path("/").await),
        ErrorKind::SessionLost
    );

    client.close().await;
    assert_eq!(soon(states.collect::<Vec<_>>()).await, [Lost]);
}

#[tokio::test(start_paused = true)]
async fn with_every_server_down_the_session_expires_locally_on_time() {
    for silent in [false, true] {
        let fixture = Fixture::in_memory_cluster(3).await;
        let (client, proxy) = fixture.proxied_client().await;
        client.sync().for_path("/").await.unwrap();
        let last_contact = Instant::now();
        if silent {
            proxy.silence()
        } else {
            proxy.refuse()
        }
        until_state(&client, Lost).await;
        assert!(last_contact.elapsed().abs_diff(client.session_timeout()) <= ms(2));
        proxy.heal();
        until_state(&client, Reconnected).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_with_no_session_yet_keeps_trying() {
    let fixture = Fixture::in_memory().await;
    fixture.stop();
    let client = fixture.builder().build().unwrap();
    sleep(secs(3600)).await;
    assert_eq!(client.state(), None);
    fixture.restart().await;
    until_state(&client, Connected).await;
}

#[tokio::test]
async fn a_process_frozen_past_its_timeout_goes_on_in_a_new_session() {
    let fixture = Fixture::start().await;
    let builder = fixture.builder().runtime(tokio::runtime::Handle::current());
    let client = builder.session_timeout(ms(1000)).digest_auth("u", "p").connect().await.unwrap();
    let (first, states) = (client.session_id(), client.states());
    // The freeze is the fault: it stops this runtime, and so the client.
    std::thread::sleep(client.session_timeout() + ms(200));
    soon(states.any(|state| async move { state == Lost })).await;
    assert!(client.who_am_i().await.unwrap().iter().any(|identity| identity.user == "u"));
    assert_ne!(client.session_id(), first);
}

#[tokio::test(start_paused = true)]
async fn reads_do_not_go_back_in_time_on_a_lagging_server() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let (client, proxy) = fixture.proxied_client().await;
    let home = fixture.cluster().member_of(client.session_id().unwrap()).unwrap();
    let others = || fixture.cluster().members().iter().filter(|member| member.index() != home.index());
    for round in 0..10 {
        others().for_each(|member| member.lag());
        put(&client, "/a", &round.to_string()).await;
        proxy.cut();
        assert_eq!(text(&client, "/a").await, round.to_string());
    }
}

#[tokio::test]
async fn a_restart_keeps_the_session_and_a_wipe_is_made_visible() {
    let fixture = Fixture::dedicated().await;
    let patient = fixture.client().await;
    let first = patient.session_id();
    for _ in 0..50 {
        put(&patient, "/a", "kept").await;
    }
    fixture.restart().await;
    assert_eq!((text(&patient, "/a").await.as_str(), patient.session_id()), ("kept", first));
    patient.close().await;

    let client = fixture.client_with(|builder| builder.session_timeout(secs(2))).await;
    assert!(exists(&client, "/a").await && client.status().history_resets == 0);
    fixture.restart_wiped().await;
    assert!(!exists(&client, "/a").await);
    assert_eq!(client.status().history_resets, 1);
}

#[tokio::test(start_paused = true)]
async fn a_silent_or_dead_host_delays_connecting_by_under_a_second() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let bad = fixture.cluster().members()[0].connect_string();
    let mut slowest = ms(0);
    for round in 0..20 {
        let (builder, proxy) = fixture.proxied_builder().await;
        if round % 2 == 0 {
            proxy.at(&bad).silence()
        } else {
            proxy.at(&bad).refuse()
        }
        let started = Instant::now();
        builder.connect().await.unwrap().close().await;
        slowest = slowest.max(started.elapsed());
    }
    assert!(ms(100) < slowest && slowest < secs(1), "{slowest:?}");
}

#[tokio::test(start_paused = true)]
async fn a_silent_link_is_left_in_time_to_keep_the_session() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let (client, proxy) = fixture.proxied_client().await;
    let session = client.session_id();
    let time_to_leave = async || {
        let started = Instant::now();
        let server = fixture.cluster().member_of(session.unwrap()).unwrap().connect_string();
        reconnect(&client, async || proxy.at(server).silence()).await;
        started.elapsed()
    };
    assert!(time_to_leave().await < client.session_timeout() * 7 / 10);
    let _keeper = zk_client::RecipeExt::lease_keeper(&client);
    assert!(time_to_leave().await < client.session_timeout() * 2 / 5, "a lease must be kept too");
    assert_eq!(client.session_id(), session);
}

#[tokio::test(start_paused = true)]
async fn a_network_slower_than_the_head_start_still_gets_a_lasting_connection() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let (client, proxy) = fixture.proxied_client().await;
    proxy.delay(ms(700));
    proxy.cut();
    until_state(&client, Reconnected).await;
    put(&client, "/a", "").await;
    assert_eq!(client.status().connections, 2);
}

#[tokio::test(start_paused = true)]
async fn an_idle_session_lives_on_pings_alone() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::in_memory().await;
    let before = client.status();
    sleep(client.session_timeout() * 10 + ms(10)).await;
    assert_eq!(client.status(), before);
    assert!((59..=61).contains(&proxy.total(OpCode::Ping)) && proxy.total(OpCode::Multi) == 0);
}

#[tokio::test]
async fn names_are_resolved_afresh_and_failures_and_dead_addresses_are_skipped() {
    let fixture = Fixture::start().await;
    let (_, old) = fixture.proxied_builder().await;
    let (_, new) = fixture.proxied_builder().await;
    let [old_address, new_address] = [&old, &new].map(|proxy| proxy.addresses()[0]);
    let moved = Arc::new(AtomicUsize::new(0));
    let has_moved = moved.clone();
    let resolver = move |host: String, _| {
        let addresses =
            [vec![old_address], vec![old_address, new_address]][has_moved.load(Ordering::SeqCst)].clone();
        async move { if host == "zk" { Ok(addresses) } else { Err(io::Error::other("no such host")) } }
    };
    let client = Client::builder().connect_string("gone,zk").resolver(resolver).connect().await.unwrap();
    let session = client.session_id();
    old.refuse();
    moved.store(1, Ordering::SeqCst);
    until_state(&client, Reconnected).await;
    assert_eq!((client.session_id(), new.open_connections()), (session, 1));
}

#[tokio::test(start_paused = true)]
async fn a_connect_timeout_lists_each_hosts_cause() {
    let resolver = |host: String, _| async move {
        if host == "slow" {
            std::future::pending::<()>().await;
        }
        Err(io::Error::other("no such host"))
    };
    let started = Instant::now();
    let builder =
        Client::builder().connect_string("gone:1,slow:2").connection_timeout(secs(3)).resolver(resolver);
    let error = builder.runtime(tokio::runtime::Handle::current()).connect().await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "connect: not connected: gone:1: DNS lookup failed: no such host; slow:2: no answer from DNS"
    );
    assert_eq!(started.elapsed(), secs(3));
}

#[tokio::test(start_paused = true)]
async fn a_dialer_that_panics_does_not_end_the_client() {
    let fixture = Fixture::in_memory().await;
    let (dial, calls) = (fixture.cluster().dialer(), AtomicUsize::new(0));
    let flaky = move |address| {
        assert!(calls.fetch_add(1, Ordering::SeqCst) > 1, "the user's code fails");
        dial(address)
    };
    assert!(fixture.builder().dialer(flaky).connect().await.is_ok());
}

#[tokio::test]
async fn reconnecting_leaves_no_socket_or_task_behind() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::start().await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    for connections in 2..30 {
        proxy.cut();
        soon(client.wait_for_status(|status| status.connections >= connections)).await;
        client.sync().for_path("/").await.unwrap();
    }
    eventually("only one connection stays", async || proxy.open_connections() == 1 && tasks() <= before)
        .await;
}

#[test]
fn building_with_useless_settings_is_an_error() {
    let builder = || Client::builder().connect_string("a");
    let problem = |builder: zk_client::ClientBuilder| builder.build().unwrap_err().to_string();
    assert!(problem(builder().session_timeout(time::Duration::ZERO)).contains("above zero"));
    assert!(problem(builder().max_request_size(1)).contains("at least"));
    assert!(problem(builder().max_pending_calls(0)).contains("at least"));
    assert!(problem(builder().default_acl([])).contains("ACL"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_slow_condition_on_the_status_does_not_hold_up_the_session() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::start().await;
    let (reconnected, hear) = std::sync::mpsc::channel();
    let observer = client.clone();
    tokio::spawn(async move {
        observer.wait_for_status(|status| status.connections == 2).await;
        reconnected.send(())
    });
    let blocking = |_: &_| {
        proxy.cut();
        hear.recv_timeout(testkit::PATIENCE / 2).expect("the session stood still");
        true
    };
    client.wait_for_status(blocking).await;
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_trickles_in_for_longer_than_the_timeout_does_not_cost_the_session() {
    let fixture = Fixture::in_memory().await;
    put(&fixture.client().await, "/big", &"x".repeat(200_000)).await;
    let dial = fixture.cluster().dialer();
    let slow_downlink = move |address| {
        dial(address).map_ok(|server| {
            let (near, far) = tokio::io::duplex(1000);
            let ((mut from_server, mut to_server), (mut from_client, mut to_client)) =
                (split(server), split(far));
            tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
            tokio::spawn(async move {
                let mut chunk = [0; 1000];
                while let Ok(length @ 1..) = from_server.read(&mut chunk).await
                    && to_client.write_all(&chunk[..length]).await.is_ok()
                {
                    sleep(ms(50)).await;
                }
            });
            near
        })
    };
    let client = fixture.client_with(|builder| builder.session_timeout(secs(2)).dialer(slow_downlink)).await;
    let before = client.status();
    assert_eq!(text(&client, "/big").await.len(), 200_000);
    assert!(exists(&client, "/big").await);
    assert_eq!(client.status(), before);
}
