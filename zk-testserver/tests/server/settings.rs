//! Each `Setting`, on the server that `ZK_TEST_SERVER` names.

use tokio::net::TcpStream;
use zk_proto::{
    Acl, AddWatchMode, CreateKind, CreateMode, CreateRequest, ErrorCode, MultiOp, MultiResult, Perms,
    Request, Response,
};
use zk_testserver::{AnyServer, Backend, Setting, TestCluster};

use crate::proxy::session_at;
use crate::wire::{Wire, create, ephemeral, hello, new_node, set};

async fn start(settings: &[Setting]) -> AnyServer {
    AnyServer::start_with(Backend::from_env().unwrap(), settings).await.unwrap()
}

async fn ephemeral_in_multi(wire: &mut Wire) -> Vec<MultiResult> {
    let multi = Request::Multi(vec![MultiOp::Create(new_node("/e", CreateMode::Ephemeral))]);
    let Response::Multi(results) = wire.ok(multi).await else { panic!("not a multi's reply") };
    results
}

#[tokio::test]
async fn the_settings_of_a_standalone_server_refuse_what_they_should() {
    let server =
        start(&[Setting::WatchManagerOptimized, Setting::NoTtlNodes, Setting::MaxRequestSize(4096)]).await;
    let mut wire = session_at(server.address()).await;
    let add_watch = Request::AddWatch { path: "/".into(), mode: AddWatchMode::Persistent };
    assert_eq!(wire.call(add_watch).await, Err(ErrorCode::MarshallingError));
    let ttl_node = Request::Create(new_node("/t", CreateKind::Ttl { sequential: false, millis: 1000 }));
    assert_eq!(wire.call(ttl_node).await, Err(ErrorCode::Unimplemented));
    wire.ok(set("/", vec![0; 4000])).await;
    wire.send(&set("/", vec![0; 4096])).await;
    assert!(wire.is_closed().await);
}

#[tokio::test]
async fn a_connection_above_the_limit_is_closed_without_a_reply() {
    let server = start(&[Setting::MaxClientConnections(3)]).await;
    let mut open = Vec::new();
    for _ in 0..10 {
        // Apache's reset can arrive before the connect has returned.
        let Ok(stream) = TcpStream::connect(server.address()).await else { continue };
        let mut wire = Wire::over(stream);
        if wire.handshake(&hello(600_000)).await.is_some() {
            open.push(wire);
        }
    }
    assert_eq!(open.len(), 3);
}

#[tokio::test]
async fn the_settings_of_an_ensemble_refuse_what_they_should() {
    let server = start(&[Setting::EagerAclCheck, Setting::LocalSessionsWithoutUpgrading]).await;
    let mut wire = session_at(server.address()).await;
    assert_eq!(wire.call(ephemeral("/e")).await, Err(ErrorCode::EphemeralOnLocalSession));
    let error = match server {
        AnyServer::Bundled(_) => ErrorCode::EphemeralOnLocalSession,
        AnyServer::Apache(_) => ErrorCode::SessionExpired,
    };
    assert_eq!(ephemeral_in_multi(&mut wire).await, [MultiResult::Failed(Some(error))]);

    let acl = vec![Acl::anyone(Perms::READ)];
    wire.ok(Request::Create(CreateRequest { acl, ..new_node("/closed", CreateMode::Persistent) })).await;
    wire.send(&create("/closed/a")).await;
    let refusal = wire.reply().await.unwrap();
    assert_eq!((refusal.outcome, refusal.zxid), (Err(ErrorCode::NoAuth), 0), "it never reached the leader");
}

#[tokio::test(start_paused = true)]
async fn a_follower_refuses_eagerly_out_of_order_and_hides_a_local_session() {
    let builder = TestCluster::builder(3).in_memory().setting(Setting::EagerAclCheck);
    let cluster = builder.setting(Setting::LocalSessionsWithoutUpgrading).start().await.unwrap();
    let mut wire = Wire::link(&cluster, 0).await.opened(&hello(600_000)).await;
    assert_eq!(ephemeral_in_multi(&mut wire).await, [MultiResult::Failed(Some(ErrorCode::SessionExpired))]);

    let acl = vec![Acl::anyone(Perms::READ)];
    wire.ok(Request::Create(CreateRequest { acl, ..new_node("/closed", CreateMode::Persistent) })).await;
    for request in [create("/a"), create("/closed/a")] {
        wire.send(&request).await;
    }
    assert_eq!(wire.outcome().await, Err(ErrorCode::NoAuth));
    assert!(wire.outcome().await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_server_runs_nothing_but_pings() {
    let cluster = TestCluster::builder(1).in_memory().start().await.unwrap();
    let mut wire = Wire::session(&cluster).await;
    cluster.set_throttled(true);
    assert_eq!(wire.call(create("/a")).await, Err(ErrorCode::Throttled));
    wire.ok(Request::Ping).await;
    cluster.set_throttled(false);
    wire.ok(create("/a")).await;
}
