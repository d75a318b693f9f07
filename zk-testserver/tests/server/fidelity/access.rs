//! ACLs and logging in.

use zk_proto::ErrorCode::{AuthFailed, InvalidAcl, NoAuth};
use zk_proto::{Acl, AddWatchMode, EventType, Perms, Request, Response, Secret};

use super::Target;
use crate::wire::{create, exists, get, login, set};

on_every_server!(
    a_digest_acl_admits_only_its_password,
    a_reader_sees_no_password_hash,
    an_ipv6_network_is_a_valid_id_only_from_3_9,
    events_reach_only_those_who_may_read,
    a_failed_login_costs_the_connection_but_not_the_session,
);

fn set_acl(path: &str, acl: &[Acl]) -> Request {
    Request::SetAcl { path: path.into(), acl: acl.into(), version: -1 }
}

async fn a_digest_acl_admits_only_its_password(target: &Target) {
    let (mut owner, mut other, root) = (target.session().await, target.session().await, &target.root);
    let only_me = set_acl(root, &[Acl::creator(Perms::ALL)]);
    assert_eq!(owner.call(only_me.clone()).await, Err(InvalidAcl));
    owner.ok(login("ann:pw")).await;
    owner.ok(only_me).await;
    owner.ok(create(&target.path("a"))).await;
    other.ok(login("ann:wrong")).await;
    assert_eq!(other.call(get(root, false)).await, Err(NoAuth));
    assert_eq!(other.call(create(&target.path("a"))).await, Err(NoAuth));
    assert_eq!(other.call(exists(root, false)).await.err(), target.by_version(None, Some(NoAuth)));
    other.ok(get(&target.path("a"), false)).await;
    assert_eq!(target.open(&owner.ticket).await.call(get(root, false)).await, Err(NoAuth));
}

async fn a_reader_sees_no_password_hash(target: &Target) {
    let (mut wire, root) = (target.session().await, &target.root);
    wire.ok(set_acl(root, &[Acl::digest(Perms::ALL, "u", "p"), Acl::anyone(Perms::READ)])).await;
    for id in ["u:x", "u:Jq7wMyA/w2Vd5WIDAKdu4OIIFEQ="] {
        let shown = wire.ok(Request::GetAcl { path: root.clone() }).await;
        assert!(matches!(shown, Response::Acl(acl, stat) if acl[0].id == id && stat.aversion == 1));
        wire.ok(login("u:p")).await;
    }
}

async fn events_reach_only_those_who_may_read(target: &Target) {
    let (mut wire, root) = (target.session().await, &target.root);
    wire.ok(set_acl(root, &[Acl::digest(Perms::READ, "u", "p"), Acl::anyone(Perms::WRITE)])).await;
    wire.ok(Request::AddWatch { path: root.clone(), mode: AddWatchMode::Persistent }).await;
    for request in [set(root, "unseen"), login("u:p"), set(root, "seen")] {
        wire.ok(request).await;
    }
    assert_eq!(wire.take_events().await, [(EventType::NodeDataChanged, root.clone())]);
}

async fn a_failed_login_costs_the_connection_but_not_the_session(target: &Target) {
    let mut wire = target.session().await;
    let unknown = Request::Auth { scheme: "unknown".into(), credentials: Secret::default() };
    assert_eq!(wire.call(unknown).await, Err(AuthFailed));
    assert!(wire.is_closed().await);
    let mut wire = target.open(&wire.ticket).await;
    let challenge = wire.ok(Request::Sasl { token: Secret::default() }).await;
    assert!(
        matches!(challenge, Response::Sasl(Some(token)) if token.0.starts_with(br#"realm="zk-sasl-md5",nonce=""#))
    );
    let guess = Secret(r#"username="bob",cnonce="c",response=0"#.into());
    assert_eq!(wire.call(Request::Sasl { token: guess }).await, Err(AuthFailed));
    assert!(wire.is_closed().await);
    target.open(&wire.ticket).await.ok(Request::Ping).await;
}

async fn an_ipv6_network_is_a_valid_id_only_from_3_9(target: &Target) {
    let (mut wire, root) = (target.session().await, &target.root);
    let only = |network| set_acl(root, &[Acl::new(Perms::ALL, "ip", network)]);
    assert_eq!(wire.call(only("::1/129")).await, Err(InvalidAcl));
    assert_eq!(wire.call(only("::/0")).await.err(), target.by_version(Some(InvalidAcl), None));
    assert_eq!(wire.call(get(root, false)).await.err(), target.by_version(None, Some(NoAuth)));
}
