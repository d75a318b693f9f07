//! Starting, stopping, faults and inspection.

use std::io::ErrorKind;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};
use zk_proto::{AddWatchMode, ConnectRequest, CreateMode, ErrorCode, OpCode, Request, Response};
use zk_testserver::{NodeKind, PresetError, TestCluster, TestServer, Version, WatchKind};

use crate::wire::{Wire, create, create_as, delete, ephemeral, get, hello, list, ms, set};

pub(crate) async fn in_memory() -> (TestServer, Wire) {
    let server = TestServer::builder().in_memory().start().await.unwrap();
    let client = Wire::session(&server).await;
    (server, client)
}

async fn over_tcp() -> (TestServer, Wire) {
    let server = TestServer::start().await.unwrap();
    let client = Wire::tcp(&server.connect_string()).await.opened(&hello(60_000)).await;
    (server, client)
}

#[tokio::test]
async fn a_stopped_server_refuses_connections_and_comes_back_with_its_data() {
    let (server, mut client) = over_tcp().await;
    client.ok(ephemeral("/kept")).await;
    server.stop();
    assert!(client.is_closed().await);
    assert_eq!(TcpStream::connect(server.address()).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    assert_eq!(
        server.dialer()(server.connect_string()).await.unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );
    server.restart().unwrap();
    let mut resumed = Wire::tcp(&server.connect_string()).await.opened(&client.ticket).await;
    assert!(resumed.stat("/kept").await.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_wiped_server_forgets_everything_and_reuses_no_session_id() {
    let (server, mut client) = in_memory().await;
    client.ok(create("/gone")).await;
    let ahead = ConnectRequest { last_zxid_seen: server.zxid(), ..client.ticket.clone() };
    server.restart_wiped().unwrap();
    assert!(server.paths().is_empty() && server.zxid() == 0);
    assert_eq!(Wire::link(&server, 0).await.handshake(&ahead).await, None);
    assert_eq!(Wire::link(&server, 0).await.handshake(&client.ticket).await.unwrap().timeout_ms, 0);
    assert_ne!(Wire::session(&server).await.id(), client.id());
}

#[tokio::test]
async fn dropping_the_server_closes_connections_and_leaves_no_task() {
    let (server, mut client) = over_tcp().await;
    let mut linked = Wire::session(&server).await;
    let (control, dial, address) = (server.clone(), server.dialer(), server.connect_string());
    drop(server);
    assert!(client.is_closed().await && linked.is_closed().await);
    assert!(dial(address).await.is_err() && control.restart().is_err());
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_session_expires_within_a_tick_of_its_timeout_and_pings_put_that_off() {
    let (server, mut client) = in_memory().await;
    client.ok(ephemeral("/mine")).await;
    for _ in 0..10 {
        sleep(ms(29_999)).await;
        client.ok(Request::Ping).await;
    }
    let last_heard = Instant::now();
    assert!(client.is_closed().await);
    assert!((ms(30_001)..=ms(30_100)).contains(&last_heard.elapsed()));
    assert_eq!(server.node("/mine"), None);
}

#[tokio::test(start_paused = true)]
async fn expiring_a_session_ends_it_and_dropping_its_connection_does_not() {
    let (server, mut client) = in_memory().await;
    let mut bystander = Wire::session(&server).await;
    client.ok(ephemeral("/mine")).await;
    assert!(server.drop_connection(client.id()) && client.is_closed().await);
    let session = server.session(client.id()).unwrap();
    assert_eq!(
        (session.connected, session.timeout, session.ephemerals),
        (false, ms(30_000), vec!["/mine".into()])
    );
    let mut client = Wire::link(&server, 0).await.opened(&client.ticket).await;
    assert!(server.expire_session(client.id()) && client.is_closed().await);
    assert!(!server.expire_session(client.id()));
    assert_eq!(bystander.stat("/mine").await, None);
    assert!(server.drop_connections() == 1 && bystander.is_closed().await);
}

#[tokio::test(start_paused = true)]
async fn the_leak_check_names_ephemerals_and_watches() {
    let (server, mut client) = in_memory().await;
    client.ok(create("/a")).await;
    server.assert_no_leaks();
    client.ok(ephemeral("/a/mine")).await;
    client.ok(list("/a", true)).await;
    client.ok(Request::AddWatch { path: "/b".into(), mode: AddWatchMode::Persistent }).await;
    let leaks = server.check_leaks().unwrap_err();
    let watches: Vec<_> = leaks.watches.iter().map(|watch| (watch.path.as_str(), watch.kind)).collect();
    assert_eq!(watches, [("/a", WatchKind::Children), ("/b", WatchKind::Persistent)]);
    assert_eq!(leaks.ephemerals, ["/a/mine"]);
    assert_eq!(server.node("/a/mine").unwrap().kind, NodeKind::Ephemeral(client.id()));
    assert_eq!(
        (server.paths(), server.children("/a")),
        (vec!["/a".into(), "/a/mine".into()], vec!["mine".into()])
    );
    client.ok(Request::CloseSession).await;
    server.assert_no_leaks();
}

#[tokio::test(start_paused = true)]
async fn requests_are_counted_by_opcode() {
    let (server, mut client) = in_memory().await;
    for request in [get("/", false), get("/", false), create("/a")] {
        client.ok(request).await;
    }
    assert_eq!(Vec::from_iter(server.request_counts()), [(OpCode::GetData, 2), (OpCode::Create2, 1)]);
    server.reset_request_counts();
    assert_eq!(server.request_count(OpCode::GetData), 0);
}

#[tokio::test(start_paused = true)]
async fn counters_can_be_preset_to_their_limits() {
    let (server, mut client) = in_memory().await;
    client.ok(create("/q")).await;
    server.preset_sequence("/q", i32::MAX).unwrap();
    server.preset_version("/q", i32::MAX).unwrap();
    server.preset_zxid(1 << 40).unwrap();
    let sequential = create_as("/q/n", CreateMode::PersistentSequential);
    let created = client.ok(sequential.clone()).await;
    assert!(
        matches!(created, Response::Created(path, stat) if path == "/q/n2147483647" && stat.czxid == (1 << 40) + 1)
    );
    assert_eq!(client.call(sequential).await, Err(ErrorCode::NodeExists));
    assert!(matches!(client.ok(set("/q", "")).await, Response::Stat(stat) if stat.version == i32::MIN));
    assert_eq!(server.preset_version("/no", 1), Err(PresetError::NoNode("/no".into())));
    assert_eq!(server.preset_zxid(1), Err(PresetError::ZxidPassed(server.zxid())));
}

#[tokio::test(start_paused = true)]
async fn a_sweep_takes_one_level_of_used_containers_and_reap_now_takes_all() {
    let (server, mut client) = in_memory().await;
    for path in ["/a", "/a/b", "/a/b/c", "/a/b/c/child", "/unused"] {
        client.ok(create_as(path, CreateMode::Container)).await;
    }
    client.ok(delete("/a/b/c/child")).await;
    sleep(ms(60_001)).await;
    assert_eq!(server.paths(), ["/a", "/a/b", "/unused"]);
    assert_eq!((server.reap_now(), server.paths()), (2, vec!["/unused".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_ttl_node_goes_once_it_is_childless_and_unwritten_for_its_ttl() {
    let (server, mut client) = in_memory().await;
    for path in ["/idle", "/parent", "/written"] {
        client.ok(create_as(path, CreateMode::PersistentWithTtl(ms(1_000)))).await;
    }
    client.ok(create("/parent/child")).await;
    sleep(ms(1_000)).await;
    assert_eq!(server.reap_now(), 0);
    client.ok(set("/written", "x")).await;
    sleep(ms(1)).await;
    server.reap_now();
    assert_eq!(server.paths(), ["/parent", "/parent/child", "/written"]);
    client.ok(delete("/parent/child")).await;
    server.wait_until(|server| server.paths().is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_read_only_server_takes_only_new_read_only_sessions() {
    let (server, mut ordinary) = in_memory().await;
    ordinary.ok(create("/a")).await;
    server.set_read_only(true);
    assert!(ordinary.is_closed().await);
    let willing = |request: ConnectRequest| ConnectRequest { read_only: Some(true), ..request };
    for refused in [hello(30_000), willing(ordinary.ticket.clone())] {
        assert_eq!(Wire::link(&server, 0).await.handshake(&refused).await, None);
    }
    let mut reader = Wire::link(&server, 0).await;
    assert_eq!(reader.handshake(&willing(hello(30_000))).await.unwrap().read_only, Some(true));
    reader.ok(get("/a", false)).await;
    assert_eq!(reader.call(set("/a", "x")).await, Err(ErrorCode::NotReadOnly));
    server.set_read_only(false);
    assert!(reader.is_closed().await);
    assert_eq!(Wire::link(&server, 0).await.handshake(&reader.ticket).await.unwrap().timeout_ms, 0);
    Wire::link(&server, 0).await.opened(&ordinary.ticket).await.ok(set("/a", "x")).await;

    let strict =
        TestServer::builder().in_memory().read_only(true).local_sessions(false).start().await.unwrap();
    let mut refused = Wire::link(&strict, 0).await;
    refused.send_handshake(&willing(hello(30_000))).await;
    assert_eq!(refused.outcome().await, Err(ErrorCode::NotReadOnly));
}

#[test]
fn an_in_memory_run_repeats_exactly() {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(async {
            let (server, mut watcher) = in_memory().await;
            let mut writer = Wire::session(&server).await;
            watcher.ok(Request::AddWatch { path: "/".into(), mode: AddWatchMode::PersistentRecursive }).await;
            for _ in 0..20 {
                sleep(ms(7)).await;
                writer.ok(create_as("/n", CreateMode::EphemeralSequential)).await;
            }
            let seen = (watcher.ok(list("/", false)).await, watcher.stat("/n0000000019").await.unwrap());
            server.expire_session(writer.id());
            (seen, watcher.take_events().await, writer.ticket)
        })
    };
    let first = run();
    assert_eq!(first, run());
    let ((Response::Names(names), stat), ..) = first else { panic!("no listing") };
    assert_eq!(stat.ctime, 1_735_689_600_000 + 140);
    assert!(!names.is_sorted(), "a sorted listing would hide clients that forget to sort");
}

#[tokio::test]
async fn impossible_settings_are_refused_with_a_reason() {
    let builder = TestServer::builder;
    let taken = TestServer::start().await.unwrap();
    for (builder, reason) in [
        (builder().tick_time(Duration::ZERO), "tick time"),
        (builder().container_sweep_interval(Duration::ZERO), "sweep interval"),
        (builder().min_session_timeout(ms(2)).max_session_timeout(ms(1)), "above the maximum"),
        (builder().port(taken.address().port()), &taken.connect_string()),
    ] {
        let error = builder.start().await.unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
    assert_eq!(TestCluster::start(0).await.unwrap_err().kind(), ErrorKind::InvalidInput);
}

/// From its fork to its exec, a child process holds a copy of the listener.
#[cfg(unix)]
#[tokio::test]
async fn a_restart_works_while_another_thread_starts_processes() {
    let server = TestServer::start().await.unwrap();
    let starter = std::thread::spawn(|| {
        (0..200).for_each(|_| assert!(std::process::Command::new("true").status().unwrap().success()));
    });
    while !starter.is_finished() {
        server.restart().unwrap();
        tokio::task::yield_now().await;
    }
    starter.join().unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_undecodable_write_uses_up_a_zxid_only_before_3_9() {
    for (version, used) in [(Version::V3_8, 1), (Version::V3_9, 0)] {
        let server = TestServer::builder().in_memory().version(version).start().await.unwrap();
        let mut client = Wire::session(&server).await;
        let before = server.zxid();
        client.send_raw(OpCode::Delete.code(), &[0]).await;
        assert_eq!(
            (client.outcome().await, server.zxid()),
            (Err(ErrorCode::MarshallingError), before + used)
        );
    }
}
