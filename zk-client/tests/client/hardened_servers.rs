//! Servers whose settings are not the stock ones.

use testkit::{Fixture, Setting};
use zk_client::{Acl, CreateMode, ErrorCode, Op, Perms, RetryPolicy};

use crate::support::*;

#[tokio::test]
async fn parents_are_made_below_a_read_only_ancestor_when_acls_are_checked_eagerly() {
    let fixture = Fixture::with_settings(&[Setting::EagerAclCheck]).await;
    let client = fixture.client().await;
    put(&client, "/locked/open", "").await;
    client.set_acl().for_path("/locked", [Acl::anyone(Perms::READ)]).await.unwrap();
    client.create().creating_parents_if_needed().for_path("/locked/open/a/b", "").await.unwrap();
    let refused = client.create().creating_parents_if_needed().for_path("/locked/other/a", "");
    assert_eq!((refusal(refused.await), client.status().connections), (ErrorCode::NoAuth, 1));
}

#[tokio::test]
async fn an_ephemeral_create_in_a_local_session_is_a_refusal_wherever_it_stands_in_a_multi() {
    let fixture = Fixture::with_settings(&[Setting::LocalSessionsWithoutUpgrading]).await;
    let client = fixture.client().await;
    let ephemeral = || Op::create("/b", "").with_mode(CreateMode::Ephemeral);
    for ops in [vec![Op::create("/a", ""), ephemeral()], vec![ephemeral(), Op::create("/a", "")]] {
        assert_eq!(refusal(client.transaction().ops(ops).commit().await), ErrorCode::EphemeralOnLocalSession);
    }
}

#[tokio::test]
async fn errors_name_the_server_setting_that_is_their_likely_cause() {
    let settings = [Setting::WatchManagerOptimized, Setting::NoTtlNodes, Setting::MaxRequestSize(20_000)];
    let fixture = Fixture::with_settings(&settings).await;
    let client = fixture.client().await.with_retry_policy(RetryPolicy::n_times(3, ms(1)));
    let watch = client.watch().for_path("/").await.unwrap_err();
    let ttl = client
        .create()
        .with_mode(CreateMode::PersistentWithTtl(secs(1)))
        .for_path("/a", "")
        .await
        .unwrap_err();
    let large = client.create().for_path("/a", vec![0; 30_000]).await.unwrap_err();
    for (error, setting) in
        [(watch, "WatchManagerOptimized"), (ttl, "zookeeper.extendedTypesEnabled"), (large, "jute.maxbuffer")]
    {
        assert!(error.to_string().contains(setting), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn persistent_watches_that_are_refused_side_by_side_each_get_the_refusal() {
    let fixture = Fixture::in_memory_with(1, &[Setting::WatchManagerOptimized]).await;
    let client = fixture.client().await;
    let (first, second) =
        tokio::join!(client.watch().for_path("/"), client.watch().recursive().for_path("/"));
    assert_eq!([refusal(first), refusal(second)], [ErrorCode::MarshallingError; 2]);
    assert_eq!(client.status().connections, 1);
}
