//! The proxy over TCP, in front of the server that `ZK_TEST_SERVER` names.

use tokio::net::TcpStream;
use zk_proto::{MultiOp, MultiResult, Request, Response};
use zk_testserver::{AnyServer, FaultProxy, Match, four_letter_word};

use super::{session_at, until};
use crate::wire::{Wire, create, ephemeral};

async fn start() -> (AnyServer, FaultProxy) {
    let server = AnyServer::start().await.unwrap();
    let proxy = FaultProxy::start(server.address()).await.unwrap();
    (server, proxy)
}

#[tokio::test]
async fn large_frames_and_four_letter_words_pass_and_a_reply_can_be_lost() {
    let (_server, proxy) = start().await;
    let address = proxy.addresses()[0];
    assert_eq!(four_letter_word(address, "ruok").await.unwrap(), "imok");

    let mut peer = session_at(address).await;
    let data = Some((0..1_000_000_u32).map(|n| (n % 251) as u8).collect());
    peer.call(Request::SetData { path: "/".into(), data: Option::clone(&data), version: -1 }).await.unwrap();
    let read = Request::MultiRead(vec![MultiOp::GetData { path: "/".into() }; 20]);
    let Ok(Response::Multi(results)) = peer.call(read).await else { panic!("the large reply was lost") };
    assert_eq!(
        results.iter().filter(|result| matches!(result, MultiResult::Data(read, _) if *read == data)).count(),
        20
    );

    proxy.lose_reply(Match::create());
    peer.send(&create("/a")).await;
    assert!(peer.is_closed().await);
    let mut peer = session_at(address).await;
    assert!(peer.stat("/a").await.is_some());
    until(|| proxy.open_connections() == 1).await;
    drop(proxy);
    assert!(peer.is_closed().await);
}

#[tokio::test]
async fn sessions_can_be_expired_even_while_their_clients_are_refused() {
    let (server, proxy) = start().await;
    let address = proxy.addresses()[0];
    let (mut owner, mut bystander) = (session_at(address).await, session_at(server.address()).await);
    owner.call(ephemeral("/owned")).await.unwrap();
    session_at(address).await.call(Request::CloseSession).await.unwrap();

    proxy.refuse();
    let mut again = Wire::over(TcpStream::connect(address).await.unwrap());
    assert_eq!(again.handshake(&owner.ticket).await, None);
    assert_eq!(proxy.expire_sessions().await.unwrap(), 1);
    assert!(bystander.stat("/owned").await.is_none());

    proxy.heal();
    let mut again = Wire::over(TcpStream::connect(address).await.unwrap());
    assert_eq!(again.handshake(&owner.ticket).await.unwrap().timeout_ms, 0);
}

#[tokio::test]
async fn each_host_gets_a_port_and_the_chroot_is_kept() {
    let cluster = zk_testserver::TestCluster::start(2).await.unwrap();
    let proxy =
        FaultProxy::start(format!(" {}/app\n", cluster.connect_string().replace(',', ", "))).await.unwrap();
    let [first, second] = proxy.addresses()[..] else { panic!("{proxy:?}") };
    assert_eq!(proxy.connect_string(), format!("{first},{second}/app"));
    assert!(FaultProxy::start("localhost").await.unwrap_err().to_string().contains("host:port"));
}
