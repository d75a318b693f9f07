//! Queues on servers that refuse some of their nodes, or hide them.

use testkit::{SESSION_TIMEOUT, Setting};
use zk_client::{Acl, CreateMode, ErrorCode, ErrorKind, Perms};
use zk_recipes::DistributedQueue;

use super::queue::{consumer_of, drain, queue, take};
use super::*;

async fn create_with(client: &Client, path: &str, perms: Perms) {
    client.create().with_acl([Acl::anyone(perms)]).for_path(path, "").await.unwrap();
}

#[tokio::test]
async fn a_queue_at_its_hard_quota_can_be_drained() {
    let fixture = Fixture::with_settings(&[Setting::EnforceQuotas]).await;
    let client = fixture.client().await;
    let mut consumer = consumer_of(&client, &["a", "b", "c"]).await;
    fixture.set_hard_quota("/jobs", 4).await;
    assert_eq!(queue(&client).put("d").await.unwrap_err().code(), Some(ErrorCode::QuotaExceeded));
    let refused = take(&mut consumer, "a").await.requeue().await.unwrap_err();
    assert_eq!(refused.code(), Some(ErrorCode::QuotaExceeded));
    assert_eq!(drain(&mut consumer).await, "abc");
    drop(consumer);
    assert_no_leaks(&fixture, &client).await;
}

#[tokio::test]
async fn a_producer_needs_no_lock_directory() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    write(&client, "/app/jobs", b"").await;
    client.set_acl().for_path("/app", [Acl::anyone(Perms::READ)]).await.unwrap();
    let queue = DistributedQueue::new(&client, "/app/jobs").unwrap();
    queue.put("a").await.unwrap();
    proxy.clear_log();
    queue.put("b").await.unwrap();
    assert_eq!(proxy.count(Match::create()), 1);
    let refused = queue.consumer().await.unwrap_err();
    assert!(refused.code() == Some(ErrorCode::NoAuth) && refused.to_string().contains("/app/jobs-locks"));
    let inside = queue.with_lock_path("/app/jobs/locks").unwrap();
    assert_eq!(drain(&mut inside.consumer().await.unwrap()).await, "ab");
}

#[tokio::test]
async fn a_producer_needs_no_ephemeral_nodes() {
    let fixture = Fixture::with_settings(&[Setting::LocalSessionsWithoutUpgrading]).await;
    let queue = queue(&fixture.client().await);
    queue.put("a").await.unwrap();
    let refused = soon(queue.consumer().await.unwrap().take()).await.unwrap_err();
    assert!(!refused.is_transient(), "{refused}");
    assert_eq!(queue.count().await.unwrap(), 1);
}

#[tokio::test]
async fn items_whose_children_cannot_be_deleted_are_consumed_without_a_mark() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let mut consumer = consumer_of(&client, &[]).await;
    let without_delete = client.with_default_acl([Acl::anyone(Perms::READ | Perms::CREATE)]);
    queue(&without_delete).put("a").await.unwrap();
    queue(&client).put("b").await.unwrap();
    queue(&without_delete).put("c").await.unwrap();
    take(&mut consumer, "a").await.release().await.unwrap();
    assert_eq!(drain(&mut consumer).await, "abc");
    drop(consumer);
    assert_no_leaks(&fixture, &client).await;
}

#[tokio::test]
async fn nothing_piles_up_in_a_lock_directory_that_denies_deletes() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    create_with(&client, "/jobs-locks", Perms::READ | Perms::CREATE).await;
    let mut consumer = consumer_of(&client, &["a", "b"]).await;
    for _ in 0..3 {
        queue(&client).put("c").await.unwrap();
        assert_eq!(soon(consumer.take()).await.unwrap_err().code(), Some(ErrorCode::NoAuth));
    }
    assert_eq!(queue(&client).count().await.unwrap(), 5);
    drop(consumer);
    assert_no_leaks(&fixture, &client).await;
}

#[tokio::test]
async fn a_lock_directory_inside_the_queue_is_no_item() {
    for lock_path in ["/jobs/locks", "/jobs/admin/locks", "/jobs/queue-locks"] {
        let fixture = Fixture::start().await;
        let queue = queue(&fixture.client().await).with_lock_path(lock_path).unwrap().with_max_items(2);
        assert_eq!(queue.count().await.unwrap(), 0);
        let mut consumer = queue.consumer().await.unwrap();
        queue.put_all(["a", "b"]).await.unwrap();
        assert_eq!(queue.count().await.unwrap(), 2);
        assert_eq!(drain(&mut consumer).await, "ab");
        assert_eq!(queue.count().await.unwrap(), 0);
        assert!(consumer.undecodable().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn an_item_whose_lock_we_may_not_read_is_taken_up_after_the_lock_has_gone() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let mut consumer = consumer_of(&client, &["a"]).await;
    let rival = fixture.client().await;
    let lock = rival.create().with_mode(CreateMode::Ephemeral).with_acl([Acl::anyone(Perms::ADMIN)]);
    lock.for_path("/jobs-locks/queue-0000000000", "").await.unwrap();
    proxy.clear_log();
    assert!(consumer.take_timeout(SESSION_TIMEOUT * 4).await.unwrap().is_none());
    assert!(proxy.count(Match::create()) <= 1);
    rival.close().await;
    assert!(consumer.take_timeout(SESSION_TIMEOUT).await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn an_item_that_we_may_not_read_is_reported_and_taken_once_we_may() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let mut consumer = consumer_of(&client, &[]).await;
    queue(&client.with_default_acl([Acl::anyone(Perms::ADMIN)])).put("a").await.unwrap();
    assert!(consumer.take_timeout(SESSION_TIMEOUT).await.unwrap().is_none());
    let codes: Vec<_> = consumer.undecodable().iter().map(zk_recipes::Error::code).collect();
    assert_eq!(codes, [Some(ErrorCode::NoAuth)]);
    client.set_acl().for_path("/jobs/queue-0000000000", [Acl::anyone(Perms::ALL)]).await.unwrap();
    take(&mut consumer, "a").await.ack().await.unwrap();
}

#[tokio::test]
async fn a_producer_needs_no_permission_to_read() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    create_with(&client, "/jobs", Perms::CREATE | Perms::ADMIN).await;
    queue(&client).put("a").await.unwrap();
    client.set_acl().for_path("/jobs", [Acl::anyone(Perms::ALL)]).await.unwrap();
    assert_eq!(drain(&mut consumer_of(&client, &[]).await).await, "a");
}

#[tokio::test]
async fn a_take_that_the_budget_of_ephemeral_nodes_refuses_loses_no_item() {
    let fixture = Fixture::start().await;
    let client = fixture.client_with(|builder| builder.max_ephemeral_bytes(2000)).await;
    let items: Vec<_> = (0..100).map(|number| format!("{number} ")).collect();
    queue(&client).put_all(&items).await.unwrap();
    let mut consumer = consumer_of(&client, &[]).await;
    let mut held = soon(consumer.take_up_to(100)).await.unwrap();
    let refused = loop {
        match soon(consumer.take()).await {
            Ok(delivery) => held.push(delivery),
            Err(error) => break error,
        }
    };
    assert!(matches!(refused.kind(), Some(ErrorKind::TooManyEphemerals { .. })), "{refused}");
    assert!(held.len() < 100);
    queue(&client).put("last").await.unwrap();

    let mut consumed = String::new();
    for delivery in held {
        consumed += str::from_utf8(delivery.item()).unwrap();
        delivery.ack().await.unwrap();
    }
    assert_eq!(consumed + &drain(&mut consumer).await, items.concat() + "last");
    drop(consumer);
    assert_no_leaks(&fixture, &client).await;
}
