//! Malformed bytes, random faults and large sizes.

use bytes::BytesMut;
use fastrand::Rng;
use tokio::time::sleep;
use zk_proto::{
    Acl, AddWatchMode, CreateMode, CreateRequest, ErrorCode, MultiOp, MultiResult, Perms, Record, Request,
    Response, Secret, frame,
};
use zk_testserver::{Control, TestCluster, TestServer};

use crate::control::in_memory;
use crate::generate::Generator;
use crate::wire::{Wire, create, ephemeral, get, hello, list, ms, new_node, set, sync};

fn generator(seed: u64) -> Generator {
    Generator { rng: Rng::with_seed(seed), root: "/fuzz".into(), numbered: Vec::new() }
}

fn damage(bytes: &mut [u8], rng: &mut Rng) {
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..bytes.len());
        let extreme = rng.choice([i32::MIN, i32::MAX, -1, -2, 0]).unwrap().to_be_bytes();
        match bytes[at..].first_chunk_mut() {
            Some(field) if rng.bool() => *field = extreme,
            _ => bytes[at] = rng.u8(..),
        }
    }
}

/// A panic in a connection's task would leave that connection open for ever.
async fn until_connections_are(server: &Control, count: usize) {
    let settled = server.wait_until(|server| server.connection_count() == count);
    tokio::time::timeout(ms(1_000), settled).await.expect("a connection is stuck");
}

#[tokio::test(start_paused = true)]
async fn malformed_bytes_harm_only_their_own_connection() {
    let server = TestServer::builder().in_memory().sasl_user("bob", "pw").enforce_quotas(true);
    let server = server.start().await.unwrap();
    let mut bystander = Wire::link(&server, 0).await.opened(&hello(3_600_000)).await;
    bystander.ok(create("/fuzz")).await;
    bystander.ok(ephemeral("/bystander")).await;
    for seed in 0..3_000 {
        let (mut generator, mut wire) = (generator(seed), Wire::link(&server, 0).await);
        match seed % 10 {
            0 => {}
            1 => {
                let mut bytes = BytesMut::new();
                frame::write(&mut bytes, |out| hello(200).write(out));
                damage(&mut bytes, &mut generator.rng);
                wire.send_bytes(&bytes).await;
            }
            _ => wire = wire.opened(&hello(200)).await,
        }
        let logs_in = seed % 10 == 2;
        if logs_in {
            wire.ok(Request::Sasl { token: Secret::default() }).await;
        }
        for xid in 0..8 {
            let mut bytes = BytesMut::new();
            let token = Secret(r#"username="bob",cnonce="a\"b",authzid="bob",response=00"#.into());
            let request = if logs_in { Request::Sasl { token } } else { generator.request(server.zxid()) };
            request.write_frame(xid, &mut bytes);
            damage(&mut bytes, &mut generator.rng);
            wire.send_bytes(&bytes).await;
        }
        drop(wire);
        sleep(ms(10)).await;
        until_connections_are(&server, 1).await;
    }
    assert!(server.request_counts().values().sum::<u64>() > 3_000, "too little got past the framing");
    assert!(bystander.stat("/bystander").await.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_cluster_recovers_from_random_faults_and_keeps_nothing_of_dead_sessions() {
    for seed in 0..60 {
        let cluster =
            TestCluster::builder(3).in_memory().sync_limit(ms(400)).container_sweep_interval(ms(300));
        let cluster = cluster.start().await.unwrap();
        Wire::session(&cluster).await.ok(create("/fuzz")).await;
        let (mut generator, mut wires) = (generator(seed), Vec::new());
        for _ in 0..60 {
            let member = &cluster.members()[generator.rng.usize(..3)];
            match generator.rng.u32(..17) {
                0 => member.stop(),
                1 => member.cut_off(),
                2 => member.stall(),
                3 => member.lag(),
                4 => member.lag_by(ms(150)),
                5 | 6 => member.restart().unwrap(),
                7..10 => member.heal(),
                10 => _ = member.flicker(),
                _ if cluster.dialer()(member.connect_string()).await.is_ok() => {
                    let mut wire = Wire::link(&cluster, member.index()).await;
                    wire.send_handshake(&hello(500)).await;
                    wires.push(wire);
                }
                _ => {}
            }
            for wire in wires.iter_mut().rev().take(4) {
                wire.send(&generator.request(cluster.zxid())).await;
            }
            sleep(ms(generator.rng.u64(..100))).await;
        }
        drop(wires);
        cluster.restart().unwrap();
        cluster.members().iter().for_each(|member| member.lag_by(ms(1)));
        cluster.wait_until(|cluster| cluster.sessions().is_empty()).await;
        until_connections_are(&cluster, 0).await;
        cluster.assert_no_leaks();
        cluster.reap_now();
        for member in 0..3 {
            let mut reader = Wire::link(&cluster, member).await.opened(&hello(500)).await;
            reader.ok(sync()).await;
            let count = reader.ok(Request::GetAllChildrenNumber { path: "/".into() }).await;
            assert_eq!(count, Response::Count(cluster.paths().len() as i32 + 3), "seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_deep_tree_needs_no_deep_stack() {
    let (server, mut wire) = in_memory().await;
    let mut path = String::new();
    for _ in 0..2_000 {
        path += "/a";
        wire.ok(Request::Create(new_node(&path, CreateMode::Container))).await;
    }
    assert_eq!(wire.ok(Request::GetAllChildrenNumber { path: "/a".into() }).await, Response::Count(1_999));
    wire.ok(crate::wire::delete(&path)).await;
    assert_eq!(server.reap_now(), 1_999);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_sessions_all_hear_of_a_change_and_all_expire() {
    let (server, mut writer) = in_memory().await;
    let mut watchers = Vec::new();
    for index in 0..1_000 {
        let mut wire = Wire::session(&server).await;
        wire.ok(ephemeral(&format!("/{index}"))).await;
        wire.ok(get("/", true)).await;
        watchers.push(wire);
    }
    writer.ok(set("/", "news")).await;
    for wire in &mut watchers {
        assert_eq!(wire.take_events().await.len(), 1);
    }
    sleep(ms(30_101)).await;
    assert_eq!((server.paths().len(), server.sessions().len(), server.connection_count()), (0, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_does_not_read_is_not_read_either() {
    let (server, mut greedy) = in_memory().await;
    greedy.ok(set("/", vec![0; 1_000_000])).await;
    for _ in 0..50 {
        greedy.send(&get("/", false)).await;
    }
    sleep(ms(10)).await;
    assert!(server.request_count(zk_proto::OpCode::GetData) < 5);
    Wire::session(&server).await.ok(list("/", false)).await;
    for _ in 0..50 {
        greedy.outcome().await.unwrap();
    }
    let endless = Request::MultiRead(vec![MultiOp::GetData { path: "/".into() }; 50_000]);
    assert_eq!(greedy.call(endless).await, Err(ErrorCode::MarshallingError));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_leaves_too_much_unread_is_closed() {
    let (server, mut writer) = in_memory().await;
    let (mut deaf, long) = (Wire::session(&server).await, format!("/{}", "a".repeat(300_000)));
    writer.ok(set("/", vec![0; 1_000_000])).await;
    writer.ok(create(&long)).await;
    deaf.ok(Request::AddWatch { path: long.clone(), mode: AddWatchMode::Persistent }).await;
    // The first reply fills the link, and the second leaves room for one event below 256 MiB.
    for count in [1, 268] {
        deaf.send(&Request::MultiRead(vec![MultiOp::GetData { path: "/".into() }; count])).await;
        sleep(ms(10)).await;
    }
    for connections in [2, 2, 1] {
        writer.ok(set(&long, "")).await;
        assert_eq!(server.connection_count(), connections);
    }
    assert!(server.session(deaf.id()).is_some());
}

fn login_as(user: impl std::fmt::Display) -> Request {
    Request::Auth { scheme: "digest".into(), credentials: Secret(format!("{user}:pw").into()) }
}

#[tokio::test(start_paused = true)]
async fn a_connection_has_at_most_a_thousand_identities() {
    let (_server, mut wire) = in_memory().await;
    for user in (0..1_000).chain([0]) {
        wire.ok(login_as(user)).await;
    }
    assert_eq!(wire.call(login_as(1_000)).await, Err(ErrorCode::AuthFailed));
    assert!(wire.is_closed().await);
}

#[tokio::test(start_paused = true)]
async fn auth_entries_cannot_turn_a_small_request_into_a_huge_acl() {
    let (server, mut wire) = in_memory().await;
    wire.ok(login_as("u".repeat(100_000))).await;
    let node = |entries| CreateRequest {
        acl: (0..entries).map(|perms| Acl::creator(Perms(perms))).collect(),
        ..new_node("/n-", CreateMode::PersistentSequential)
    };
    assert_eq!(wire.call(Request::Create(node(200))).await.err(), Some(ErrorCode::InvalidAcl));
    let results = wire.ok(Request::Multi(vec![MultiOp::Create(node(100)); 2])).await;
    let refused = [None, Some(ErrorCode::InvalidAcl)].map(MultiResult::Failed);
    assert_eq!((results, server.paths()), (Response::Multi(refused.into()), vec![]));
    wire.ok(Request::Create(node(100))).await;
}
