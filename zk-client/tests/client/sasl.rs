//! SASL, with DIGEST-MD5 and with a mechanism of the caller's.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use bytes::BytesMut;
use testkit::{Backend, FaultProxy, Fixture, Match, OpCode, soon};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use zk_client::{
    Acl, Client, ClientBuilder, DigestMd5, ErrorCode, ErrorKind, Perms, RecipeExt, SaslChannel, SaslError,
    SaslMechanism, WatchEvent,
};
use zk_proto::{ConnectResponse, Record, ReplyHeader, Response, Secret, frame};
use zk_testserver::{AnyServer, ApacheBuilder, ApacheServer, TestServer};

use crate::support::{reconnect, secs, users, without_runtime};

/// Text is hashed as ISO 8859-1 where it fits, and a name travels in quotes.
const USERS: [(&str, &str); 4] = [("bob", "pw"), ("zoë", "pässword"), ("李", "密码"), ("comma", "a,b=c:d")];

fn apache() -> ApacheBuilder {
    let lines: String =
        USERS.iter().map(|(user, password)| format!(" \"user_{user}\"=\"{password}\"")).collect();
    let module = "org.apache.zookeeper.server.auth.DigestLoginModule";
    ApacheServer::builder().jaas(format!("Server {{ {module} required{lines}; }};"))
}

async fn server() -> AnyServer {
    if Fixture::backend() == Backend::Apache {
        return AnyServer::Apache(apache().start().await.unwrap().into());
    }
    let add = |settings: zk_testserver::Builder<_>, (user, password)| settings.sasl_user(user, password);
    AnyServer::Bundled(USERS.into_iter().fold(TestServer::builder(), add).start().await.unwrap())
}

fn login(hosts: String, user: &str, password: &str) -> ClientBuilder {
    Client::builder()
        .connect_string(hosts)
        .connection_timeout(testkit::PATIENCE)
        .sasl(DigestMd5::new(user, password))
}

async fn rejection(builder: ClientBuilder) -> String {
    match soon(builder.connect()).await.unwrap_err().kind() {
        ErrorKind::AuthFailed(reason) => reason.clone(),
        other => panic!("{other}"),
    }
}

#[tokio::test]
async fn a_caller_needs_no_runtime_to_log_in() {
    let server = server().await;
    let client = without_runtime(login(server.connect_string(), "bob", "pw").connect()).await.unwrap();
    assert_eq!(users(&client, "sasl").await, ["bob"]);
}

#[tokio::test]
async fn the_right_password_gives_an_identity_that_acls_honour_and_a_wrong_one_is_terminal() {
    let server = server().await;
    let (hosts, anonymous) =
        (server.connect_string(), Client::connect(server.connect_string()).await.unwrap());
    for (user, password) in USERS {
        let client = login(hosts.clone(), user, password).connect().await.unwrap();
        assert_eq!(users(&client, "sasl").await, [user]);
        let path = format!("/{user}");
        client.create().with_acl([Acl::new(Perms::ALL, "sasl", user)]).for_path(&path, "").await.unwrap();
        client.get_data().for_path(&path).await.unwrap();
        assert_eq!(anonymous.get_data().for_path(&path).await.unwrap_err().code(), Some(ErrorCode::NoAuth));
    }
    for (user, password) in [("bob", "guess"), ("no\"body", "guess")] {
        assert!(
            rejection(login(hosts.clone(), user, password)).await.contains("rejected the SASL credentials")
        );
    }
}

#[tokio::test]
async fn every_connection_authenticates_first_under_xids_of_its_own() {
    let server = server().await;
    let proxy = FaultProxy::start(server.connect_string()).await.unwrap();
    let builder = login(proxy.connect_string(), "bob", "pw").default_acl([Acl::creator(Perms::ALL)]);
    let client = builder.connect().await.unwrap();
    client.create().for_path("/a", "").await.unwrap();
    for (step, loses_reply) in [(1, false), (1, true), (2, false), (2, true)] {
        let (_, watch) = client.get_data().watched().for_path("/a").await.unwrap();
        let step = Match::op(OpCode::Sasl).nth(step);
        let lost = if loses_reply { proxy.lose_reply(step) } else { proxy.lose_request(step) };
        reconnect(&client, async || proxy.cut()).await;
        assert!(lost.has_fired());
        client.set_data().for_path("/a", "").await.unwrap();
        assert_eq!(soon(watch).await, WatchEvent::DataChanged("/a".into()));
    }
    reconnect(&client, async || assert!(proxy.expire_sessions().await.unwrap() > 0)).await;
    assert_eq!(users(&client, "sasl").await, ["bob"]);

    let (setup, rest): (Vec<_>, Vec<_>) =
        proxy.requests().into_iter().enumerate().partition(|(_, seen)| seen.request.opcode() == OpCode::Sasl);
    for (position, seen) in rest {
        let before = setup.iter().filter(|(at, step)| *at < position && step.connection == seen.connection);
        assert_eq!(before.count(), 2, "{seen:?}");
        assert!(setup.iter().all(|(_, step)| step.xid != seen.xid), "{seen:?}");
    }
}

#[tokio::test]
async fn a_server_without_sasl_is_a_terminal_error_that_says_so() {
    let fixture = Fixture::start().await;
    assert!(rejection(login(fixture.hosts(), "bob", "pw")).await.contains("not set up for SASL"));
}

/// Grants a session, and then answers with these tokens whatever it is sent.
async fn scripted_server(mut stream: DuplexStream, tokens: [&'static str; 2]) -> io::Result<()> {
    for token in std::iter::once(None).chain(tokens.map(Some)) {
        let mut request = vec![0; stream.read_u32().await? as usize];
        stream.read_exact(&mut request).await?;
        let mut reply = BytesMut::new();
        if let Some(token) = token {
            let header = ReplyHeader { xid: (&request[..]).read_i32().await?, zxid: 0, error: None };
            Response::Sasl(Some(Secret(token.into()))).write_frame(&header, &mut reply);
        } else {
            let password = Secret([0; 16][..].into());
            let granted = ConnectResponse { timeout_ms: 30_000, session_id: 1, password, read_only: None };
            frame::write(&mut reply, |out| granted.write(out));
        }
        stream.write_all(&reply).await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_server_that_cannot_prove_the_password_is_not_trusted() {
    for verdict in ["rspauth=00000000000000000000000000000000", ""] {
        let builder = login("zk.invalid".into(), "bob", "pw").dialer(move |_| async move {
            let (near, far) = tokio::io::duplex(4096);
            tokio::spawn(scripted_server(far, [r#"nonce="n",algorithm=md5-sess"#, verdict]));
            Ok(near)
        });
        assert!(rejection(builder).await.contains("did not prove"));
    }
}

async fn in_memory() -> (TestServer, ClientBuilder) {
    let server = TestServer::builder().in_memory().sasl_user("bob", "pw").start().await.unwrap();
    let builder = Client::builder().connect_string(server.connect_string()).dialer(server.dialer());
    (server, builder)
}

struct FailsOnce(AtomicBool);

impl SaslMechanism for FailsOnce {
    async fn authenticate(&self, server: &mut SaslChannel<'_>) -> Result<(), SaslError> {
        assert_eq!(server.host(), "zk1.invalid");
        if !self.0.swap(true, Ordering::Relaxed) {
            return Err(io::Error::other("the ticket service is busy").into());
        }
        DigestMd5::new("bob", "pw").authenticate(server).await
    }
}

#[tokio::test(start_paused = true)]
async fn another_mechanism_learns_the_host_and_is_tried_again_after_a_passing_failure() {
    let (_server, builder) = in_memory().await;
    let client = builder.sasl(FailsOnce(AtomicBool::new(false))).connect().await.unwrap();
    assert_eq!(users(&client, "sasl").await, ["bob"]);
}

struct RevokedAfterOneUse(AtomicBool);

impl SaslMechanism for RevokedAfterOneUse {
    async fn authenticate(&self, server: &mut SaslChannel<'_>) -> Result<(), SaslError> {
        let password = if self.0.swap(true, Ordering::Relaxed) { "revoked" } else { "pw" };
        DigestMd5::new("bob", password).authenticate(server).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejection_on_a_later_connection_ends_leases_watches_and_calls() {
    let (server, builder) = in_memory().await;
    let client = builder.sasl(RevokedAfterOneUse(AtomicBool::new(false))).connect().await.unwrap();
    let keeper = client.lease_keeper();
    let lease = keeper.lease().await.unwrap();
    let (_, watch) = client.check_exists().watched().for_path("/a").await.unwrap();
    server.drop_connections();
    assert_eq!(client.sync().for_path("/").await.unwrap_err().code(), Some(ErrorCode::AuthFailed));
    assert!(!lease.is_valid());
    assert_eq!(soon(watch).await, WatchEvent::Closed);
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn a_server_that_requires_sasl_stops_clients_without_it() {
    let server = apache().property("zookeeper.sessionRequireClientSASLAuth", true).start().await.unwrap();
    let client = login(server.connect_string(), "bob", "pw").connect().await.unwrap();
    client.create().for_path("/a", "").await.unwrap();
    assert!(rejection(login(server.connect_string(), "bob", "guess")).await.contains("rejected"));

    let anonymous = Client::builder().connect_string(server.connect_string()).build().unwrap();
    let error = anonymous.get_data().for_path("/a").await.unwrap_err();
    assert!(
        matches!(error.kind(), ErrorKind::AuthFailed(why) if why.contains("requires authentication")),
        "{error}"
    );
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn a_wrong_password_is_terminal_even_where_the_server_would_carry_on() {
    let server = apache().property("zookeeper.allowSaslFailedClients", true).start().await.unwrap();
    assert!(rejection(login(server.connect_string(), "bob", "guess")).await.contains("rejected"));
}

/// A builder for these in-memory servers, named `zk0`, `zk1` and so on, and how often they are dialed.
fn across(servers: &[&TestServer], password: &str) -> (ClientBuilder, Arc<AtomicUsize>) {
    let targets: Vec<_> = servers.iter().map(|server| (server.dialer(), server.connect_string())).collect();
    let hosts: Vec<_> = (0..servers.len()).map(|index| format!("zk{index}")).collect();
    let dials = Arc::new(AtomicUsize::new(0));
    let count = dials.clone();
    let builder = login(hosts.join(","), "bob", password).dialer(move |address: String| {
        count.fetch_add(1, Ordering::SeqCst);
        // A resolver may have made the address 127.0.0.<index>.
        let index = address
            .trim_end_matches(":2181")
            .trim_end_matches(']')
            .chars()
            .last()
            .unwrap()
            .to_digit(10)
            .unwrap();
        let (dial, address) = &targets[index as usize];
        dial(address.clone())
    });
    (builder, dials)
}

#[tokio::test(start_paused = true)]
async fn one_server_without_sasl_stops_no_client_and_keeps_no_session() {
    let (ready, _) = in_memory().await;
    let behind = TestServer::builder().in_memory().start().await.unwrap();
    let (builder, dials) = across(&[&ready, &behind], "pw");
    let both =
        |_, port| async move { Ok(vec![([127, 0, 0, 0], port).into(), ([127, 0, 0, 1], port).into()]) };
    let under_one_name = builder.clone().connect_string("zk").resolver(both);
    for builder in [builder, under_one_name] {
        for seed in 0..20 {
            let client = builder.clone().seed(seed).connect().await.unwrap();
            assert_eq!(users(&client, "sasl").await, ["bob"]);
        }
        assert!(dials.swap(0, Ordering::SeqCst) > 20, "some tried the wrong server first");
    }
    assert_eq!(behind.sessions().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_rejection_is_final_only_once_every_server_has_given_it() {
    let ((first, _), (second, _)) = (in_memory().await, in_memory().await);
    second.stop();
    let (builder, _) = across(&[&first, &second], "guess");
    let client = builder.build().unwrap();
    let error = client.sync().for_path("/").await.unwrap_err();
    assert!(
        error.is_transient() && error.to_string().contains("zk0 rejected the SASL credentials"),
        "{error}"
    );
    tokio::time::sleep(secs(600)).await;
    let logins = first.request_count(OpCode::Sasl) / 2;
    assert!((10..60).contains(&logins), "{logins} logins in over ten minutes");

    second.restart().unwrap();
    let error = soon(client.wait_connected()).await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::AuthFailed(why) if why.contains("zk0") && why.contains("zk1")));
}

#[tokio::test(start_paused = true)]
async fn a_dead_ipv6_address_of_the_same_name_does_not_keep_a_rejection_from_being_final() {
    let (server, _) = in_memory().await;
    let (dead, _) = in_memory().await;
    dead.stop();
    let both = |_, _| async { Ok(["127.0.0.0:2181", "[::1]:2181"].map(|text| text.parse().unwrap()).into()) };
    let (builder, _) = across(&[&server, &dead], "guess");
    assert!(rejection(builder.connect_string("zk").resolver(both)).await.contains("rejected"));
}

/// Acts as a server with `sessionRequireClientSASLAuth` does for a client without SASL: it completes the
/// handshake, refuses the first request, and hangs up.
async fn require_sasl(mut client: DuplexStream, mut server: DuplexStream) -> io::Result<()> {
    async fn read_frame(stream: &mut DuplexStream) -> io::Result<Vec<u8>> {
        let mut body = vec![0; stream.read_u32().await? as usize];
        stream.read_exact(&mut body).await?;
        Ok(body)
    }
    async fn forward_frame(from: &mut DuplexStream, to: &mut DuplexStream) -> io::Result<()> {
        let body = read_frame(from).await?;
        to.write_u32(body.len() as u32).await?;
        to.write_all(&body).await
    }
    forward_frame(&mut client, &mut server).await?;
    forward_frame(&mut server, &mut client).await?;
    let xid = (&read_frame(&mut client).await?[..]).read_i32().await?;
    let header = ReplyHeader { xid, zxid: 0, error: Some(ErrorCode::SessionClosedRequireSaslAuth) };
    let mut reply = BytesMut::new();
    frame::write(&mut reply, |out| header.write(out));
    client.write_all(&reply).await
}

#[tokio::test(start_paused = true)]
async fn a_client_without_sasl_stops_only_once_every_server_requires_it() {
    let server = TestServer::builder().in_memory().start().await.unwrap();
    let refusing_dials = Arc::new(AtomicUsize::new(0));
    let (dial, address, count) = (server.dialer(), server.connect_string(), refusing_dials.clone());
    let builder = Client::builder().dialer(move |host: String| {
        let (dialing, count) = (dial(address.clone()), count.clone());
        async move {
            let stream = dialing.await?;
            if host.starts_with("open") {
                return Ok(stream);
            }
            count.fetch_add(1, Ordering::SeqCst);
            let (near, far) = tokio::io::duplex(4096);
            tokio::spawn(require_sasl(far, stream));
            Ok(near)
        }
    });
    for seed in 0..20 {
        let mixed = builder.clone().connect_string("strict1,strict2,open").seed(seed);
        let client = mixed.connect().await.unwrap();
        let session = client.session_id();
        client.create().for_path(format!("/{seed}"), "").await.unwrap();
        assert_eq!(client.session_id(), session);
    }
    assert!(refusing_dials.swap(0, Ordering::SeqCst) > 0, "some tried a strict server first");

    let client = builder.connect_string("strict1,strict2").build().unwrap();
    let error = client.get_data().for_path("/0").await.unwrap_err();
    assert!(
        matches!(error.kind(), ErrorKind::AuthFailed(why) if why.contains("requires authentication")),
        "{error}"
    );
    assert_eq!(refusing_dials.load(Ordering::SeqCst), 3);
}
