//! Sizes and queues at their limits.

use futures::future::join_all;
use testkit::{Fixture, Match, soon};
use zk_client::{ErrorKind, Op};

use crate::support::*;

#[tokio::test]
async fn an_oversized_request_is_refused_with_both_sizes_and_disturbs_nobody() {
    let Scene { fixture, client, .. } = Scene::start().await;
    put(&client, "/a", "").await;
    let largest = 1_048_555 - fixture.server_path("/a").len();
    let set = |size| client.set_data().for_path("/a", vec![0; size]);
    let (fits, too_large, behind) =
        tokio::join!(set(largest), set(largest + 1), client.get_data().for_path("/a"));
    assert_eq!(definite(too_large), ErrorKind::RequestTooLarge { size: 1_048_576, limit: 1_048_575 });
    assert_eq!((fits.unwrap().version, behind.unwrap().data.len()), (1, largest));

    let multi = client.transaction().ops(vec![Op::set_data("/a", vec![0; 600_000]); 2]).commit().await;
    assert!(matches!(definite(multi), ErrorKind::RequestTooLarge { .. }));
    assert_eq!(client.status().connections, 1);
}

#[tokio::test]
async fn an_oversized_reply_fails_its_call_alone_whether_batched_or_not() {
    let fixture = Fixture::start().await;
    let writer = fixture.client().await;
    put(&writer, "/big", &"x".repeat(300_000)).await;
    put(&writer, "/small", "x").await;
    for batching in [true, false] {
        let client =
            fixture.client_with(|builder| builder.max_reply_size(1000).read_batching(batching)).await;
        let mut results =
            join_all(["/small", "/big", "/small"].map(|path| client.get_data().for_path(path))).await;
        assert_eq!(definite(results.remove(1)), ErrorKind::ReplyTooLarge { size: 300_088, limit: 1000 });
        assert!(results.iter().all(Result::is_ok));

        assert!(matches!(
            definite(client.get_data().watched().for_path("/big").await),
            ErrorKind::ReplyTooLarge { .. }
        ));
        fixture.assert_no_leaks().await;
        assert_eq!(client.status().connections, 1);
    }
}

#[tokio::test]
async fn a_write_whose_reply_is_oversized_is_not_reported_as_failed() {
    let fixture = Fixture::start().await;
    let client = fixture.client_with(|builder| builder.max_reply_size(256)).await;
    unknown(client.create().for_path(format!("/{}", "x".repeat(300)), "").await);
}

#[tokio::test]
async fn a_full_queue_makes_calls_wait_or_fail_fast_while_clean_up_goes_by() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client_with(|builder| builder.max_pending_calls(1)).await;
    let held = proxy.hold_reply(Match::get_data());
    let occupant = tokio::spawn(client.get_data().for_path("/"));
    soon(held.fired()).await;
    let full = ErrorKind::QueueFull { limit: 1 };
    assert_eq!(definite(client.fail_fast().create().for_path("/a", "").await), full);
    assert_eq!(definite(client.with_timeout(ms(20)).create().for_path("/a", "").await), full);
    let cleanup = proxy.hold_request(Match::any().path(fixture.server_path("/gone")));
    client.delete().in_background("/gone").unwrap();
    soon(cleanup.fired()).await;

    let waiter = tokio::spawn(client.create().for_path("/a", ""));
    drop((held, cleanup));
    assert!(occupant.await.unwrap().is_ok() && waiter.await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn pipelines_and_pending_guaranteed_deletes_have_limits() {
    let scene = Scene::in_memory().await;
    scene.begin_outage().await;
    let client = &scene.client;
    let mut pipeline = client.pipeline();
    (0..=100_000).for_each(|_| drop(pipeline.read(client.sync(), "/")));
    assert_eq!(definite(pipeline.send().await), ErrorKind::TooManyRequests { limit: 100_000 });

    (0..100_000).for_each(|_| client.delete().in_background("/a").unwrap());
    assert_eq!(definite(client.delete().in_background("/a")), ErrorKind::QueueFull { limit: 100_000 });
}
