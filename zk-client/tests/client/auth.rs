//! Digest credentials and ACLs.

use std::time::Duration;

use futures::StreamExt;
use testkit::{Fixture, OpCode, Request, eventually, soon};
use zk_client::{Acl, Client, ClientBuilder, ErrorCode, ErrorKind, Op, Perms, RecipeExt, WatchEvent};

use crate::support::{reconnect, users};

const PASSWORD: &str = "hunter2";

fn as_alice(builder: ClientBuilder) -> ClientBuilder {
    builder.digest_auth("alice", PASSWORD).default_acl([Acl::creator(Perms::ALL)])
}

fn only_alice() -> Vec<Acl> {
    vec![Acl::digest(Perms::ALL, "alice", PASSWORD)]
}

#[tokio::test]
async fn only_the_right_password_opens_a_protected_node() {
    let fixture = Fixture::start().await;
    fixture.client_with(as_alice).await.create().for_path("/a", "mine").await.unwrap();
    for stranger in [fixture.client().await, fixture.client_with(|b| b.digest_auth("alice", "guess")).await] {
        assert_eq!(stranger.get_data().for_path("/a").await.unwrap_err().code(), Some(ErrorCode::NoAuth));
    }
    assert_eq!(fixture.client_with(as_alice).await.get_data().for_path("/a").await.unwrap().data, "mine");
}

#[tokio::test]
async fn the_default_acl_covers_namespaces_parents_transactions_and_pipelines() {
    let fixture = Fixture::start().await;
    let client = fixture.client_with(|builder| as_alice(builder).namespace("x/y")).await;
    let open = [Acl::anyone(Perms::READ)];
    client
        .create()
        .creating_parents_if_needed()
        .with_acl(open.clone())
        .for_path("/p/open", "")
        .await
        .unwrap();
    client.create().creating_parent_containers_if_needed().for_path("/c/leaf", "").await.unwrap();
    client.transaction().create("/t", "").commit().await.unwrap();
    let mut pipeline = client.pipeline();
    pipeline.create_parent_containers("/q/leaf");
    pipeline.write(Op::create("/q/leaf", ""));
    pipeline.send().await.unwrap();

    let top = client.using_namespace("").unwrap();
    for path in ["/x", "/x/y", "/x/y/p", "/x/y/c", "/x/y/c/leaf", "/x/y/t", "/x/y/q", "/x/y/q/leaf"] {
        assert_eq!(top.get_acl().for_path(path).await.unwrap().0, only_alice(), "{path}");
    }
    assert_eq!(client.get_acl().for_path("/p/open").await.unwrap().0, open);
}

#[tokio::test]
async fn an_acl_is_replaced_under_its_own_version_and_hides_hashes_from_readers() {
    let fixture = Fixture::start().await;
    let (client, reader) = (fixture.client_with(as_alice).await, fixture.client().await);
    client.create().for_path("/a", "").await.unwrap();
    let shared = [only_alice(), vec![Acl::anyone(Perms::READ)]].concat();
    let set = |version| client.set_acl().with_version(version).for_path("/a", shared.clone());
    assert_eq!(set(0).await.unwrap().aversion, 1);
    assert_eq!(set(0).await.unwrap_err().code(), Some(ErrorCode::BadVersion));
    assert_eq!(client.get_acl().for_path("/a").await.unwrap().0, shared);

    assert_eq!(reader.get_acl().for_path("/a").await.unwrap().0[0].id, "alice:x");
    let taken = reader.set_acl().for_path("/a", [Acl::anyone(Perms::ALL)]).await;
    assert_eq!(taken.unwrap_err().code(), Some(ErrorCode::NoAuth));
    let anonymous = reader.create().with_acl([Acl::creator(Perms::ALL)]).for_path("/b", "").await;
    assert_eq!(anonymous.unwrap_err().code(), Some(ErrorCode::InvalidAcl));
}

#[tokio::test]
async fn credentials_last_through_a_reconnect_and_a_new_session() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client_with(as_alice).await;
    client.create().for_path("/a", "").await.unwrap();
    client.add_auth("digest", "bob:pw").await.unwrap();
    assert_eq!(users(&client, "digest").await, ["alice", "bob"]);

    let session = client.session_id();
    reconnect(&client, async || proxy.cut()).await;
    assert_eq!(client.session_id(), session);
    assert_eq!(users(&client, "digest").await, ["alice", "bob"]);

    reconnect(&client, async || assert_eq!(proxy.expire_sessions().await.unwrap(), 1)).await;
    assert_ne!(client.session_id(), session);
    assert_eq!(users(&client, "digest").await, ["alice", "bob"]);
    client.get_data().for_path("/a").await.unwrap();
}

#[tokio::test]
async fn a_connection_sends_credentials_then_watches_then_requests() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client_with(as_alice).await;
    client.create().for_path("/a", "").await.unwrap();
    let (_, watch) = client.get_data().watched().for_path("/a").await.unwrap();
    proxy.refuse();
    soon(client.wait_for_status(|status| !status.is_connected())).await;
    proxy.clear_log();
    let (written, ()) = tokio::join!(biased; client.set_data().for_path("/a", "1"), async { proxy.heal() });
    written.unwrap();

    let mut order: Vec<_> = proxy.requests().iter().map(|seen| seen.request.opcode()).collect();
    order.retain(|opcode| !matches!(opcode, OpCode::Ping | OpCode::Multi));
    order.dedup();
    assert_eq!(order, [OpCode::Auth, OpCode::SetWatches, OpCode::SetData]);
    assert_eq!(soon(watch).await, WatchEvent::DataChanged("/a".into()));
}

#[tokio::test]
async fn every_stage_of_a_connection_can_be_cut_short() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client_with(as_alice).await;
    client.create().for_path("/a", "").await.unwrap();
    for stage in [OpCode::Auth, OpCode::SetWatches] {
        for loses_reply in [false, true] {
            let (_, watch) = client.get_data().watched().for_path("/a").await.unwrap();
            let lost = if loses_reply { proxy.lose_reply(stage) } else { proxy.lose_request(stage) };
            proxy.cut();
            soon(lost).await;
            client.set_data().idempotent().for_path("/a", "").await.unwrap();
            assert_eq!(soon(watch).await, WatchEvent::DataChanged("/a".into()));
        }
    }
}

#[tokio::test]
async fn added_credentials_survive_a_lost_request_and_a_lost_reply() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let lost = proxy.lose_request(OpCode::Auth);
    client.add_auth("digest", "a:pw").await.unwrap();
    let lost_too = proxy.lose_reply(OpCode::Auth);
    client.add_auth("digest", "b:pw").await.unwrap();
    assert!(lost.has_fired() && lost_too.has_fired());
    assert_eq!(users(&client, "digest").await, ["a", "b"]);
}

#[tokio::test]
async fn added_credentials_mark_a_gap_since_more_is_readable() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let mut events = client.watch().recursive().for_path("/").await.unwrap();
    client.add_auth("digest", "bob:pw").await.unwrap();
    assert_eq!(soon(events.next()).await, Some(WatchEvent::Gap));
}

#[tokio::test]
async fn rejected_added_credentials_fail_that_call_alone_and_are_not_sent_again() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let session = client.session_id();
    reconnect(&client, async || {
        let error = client.add_auth("no-such-scheme", PASSWORD).await.unwrap_err();
        assert_eq!((error.code(), error.is_closed()), (Some(ErrorCode::AuthFailed), false));
    })
    .await;
    client.sync().for_path("/").await.unwrap();
    assert_eq!((client.session_id(), proxy.count(OpCode::Auth)), (session, 1));
}

#[tokio::test]
async fn connecting_with_rejected_credentials_fails_and_names_the_scheme() {
    let fixture = Fixture::start().await;
    let error =
        soon(fixture.builder().authorization("no-such-scheme", PASSWORD).connect()).await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::AuthFailed(why) if why.contains("no-such-scheme")), "{error}");
    assert!(!format!("{error} {error:?}").contains(PASSWORD));
}

#[tokio::test]
async fn a_rejection_reaches_every_waiter_and_ends_the_client() {
    let fixture = Fixture::start().await;
    let (builder, proxy) = fixture.proxied_builder().await;
    let hold = proxy.hold_reply(OpCode::Auth);
    // With room for two calls, the others wait for room and not for the connection.
    let client = builder.authorization("no-such-scheme", PASSWORD).max_pending_calls(2).build().unwrap();
    let (read, write, watch, delete, session, states, ()) = soon(async {
        tokio::join!(
            client.get_data().for_path("/a"),
            client.create().for_path("/a", ""),
            client.watch().for_path("/a"),
            client.delete().guaranteed().for_path("/a"),
            client.wait_connected(),
            client.states().collect::<Vec<_>>(),
            async {
                hold.fired().await;
                hold.release();
            }
        )
    })
    .await;
    assert!(!write.as_ref().unwrap_err().is_outcome_unknown());
    let later = client.sync().for_path("/").await;
    for error in [read.err(), write.err(), watch.err(), delete.err(), session.err(), later.err()] {
        let error = error.unwrap();
        assert!(matches!(error.kind(), ErrorKind::AuthFailed(_)), "{error}");
        assert!(error.is_closed() && !error.is_transient());
    }
    assert_eq!(states, []);
    soon(client.close()).await;
    eventually("the socket is closed", async || proxy.open_connections() == 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_rejected_client_does_not_try_again() {
    let fixture = Fixture::in_memory().await;
    let (builder, proxy) = fixture.proxied_builder().await;
    let _client = builder.authorization("no-such-scheme", PASSWORD).build().unwrap();
    tokio::time::sleep(Duration::from_secs(600)).await;
    assert_eq!(proxy.connections_opened(), 1);
}

#[tokio::test]
async fn no_debug_output_holds_a_password_or_its_hash() {
    let fixture = Fixture::start().await;
    let (builder, proxy) = fixture.proxied_builder().await;
    let builder = as_alice(builder).default_acl(only_alice());
    #[cfg(feature = "sasl")]
    assert!(
        !format!("{:?}", builder.clone().sasl(zk_client::DigestMd5::new("bob", PASSWORD))).contains(PASSWORD)
    );
    let client = builder.clone().connect().await.unwrap();
    let mut pipeline = client.pipeline();
    pipeline.write(Op::create("/a", ""));
    let watch = client.watch().for_path("/").await.unwrap();
    let sent = proxy.requests();
    assert!(sent.iter().any(|seen| matches!(*seen.request, Request::Auth { .. })));
    let typed = Client::builder().connect_string(format!("alice:{PASSWORD}@host"));
    let shown = format!(
        "{:?}",
        (
            &builder,
            &client,
            client.create().with_acl(only_alice()),
            pipeline,
            watch,
            client.lease_keeper(),
            sent,
            typed
        )
    );
    let hash = only_alice().remove(0).id.split_off("alice:".len());
    let as_numbers = format!("{:?}", PASSWORD.as_bytes());
    for secret in [PASSWORD, &hash, as_numbers.trim_matches(['[', ']'])] {
        assert!(!shown.contains(secret), "{secret} is in {shown}");
    }
}
