use futures::future::join_all;
use testkit::Traffic;
use zk_client::{Acl, CreateMode, ErrorKind, Perms};
use zk_recipes::{
    AtomicChange, CachedAtomicLong, DistributedAtomicInteger, DistributedAtomicLong, DistributedAtomicValue,
    DistributedBarrier,
};

use super::*;

fn counter(client: &Client) -> DistributedAtomicLong {
    DistributedAtomicLong::new(client, "/counters/hits").unwrap()
}

#[tokio::test]
async fn a_missing_counter_is_zero_and_changes_report_both_sides() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let hits = counter(&client);
    assert_eq!(hits.get().await.unwrap(), 0);
    assert_eq!(hits.add(5).await.unwrap(), AtomicChange { before: 0, after: 5 });
    assert!(!hits.initialize(9).await.unwrap());
    assert!(!hits.compare_and_set(4, 9).await.unwrap());
    assert!(hits.compare_and_set(5, 0).await.unwrap());
    assert_eq!(hits.decrement().await.unwrap().after, -1);
    assert_eq!(data(&client, "/counters/hits").await.unwrap(), [0xff; 8][..]);
    client.delete().for_path("/counters/hits").await.unwrap();
    assert!(hits.initialize(9).await.unwrap());
}

#[tokio::test]
async fn overflow_and_foreign_data_are_errors_that_change_nothing() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let hits = counter(&client);
    hits.set(i64::MAX).await.unwrap();
    assert!(hits.increment().await.unwrap_err().to_string().contains("overflow"));
    assert_eq!(hits.get().await.unwrap(), i64::MAX);
    write(&client, "/counters/hits", b"127.0.0.1").await;
    let error = hits.increment().await.unwrap_err();
    assert!(matches!(error.client_error().unwrap().kind(), ErrorKind::InvalidData(_)), "{error}");
    assert_eq!(data(&client, "/counters/hits").await.unwrap(), "127.0.0.1");
}

#[tokio::test]
async fn rivals_each_get_a_number_of_their_own_through_lost_replies() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let counters = [counter(&client), counter(&client), counter(&fixture.client().await)];
    let faults = [2, 9, 17].map(|n| proxy.lose_reply(Match::set_data().nth(n)));
    let changes = join_all(counters.iter().cycle().take(60).map(DistributedAtomicLong::increment)).await;
    let mut numbers: Vec<_> = changes.into_iter().map(|change| change.unwrap().after).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(1..=60));
    assert!(faults.iter().all(testkit::Fault::has_fired));
    assert_no_leaks(&fixture, &client).await;
}

#[tokio::test]
async fn an_interrupted_increment_counts_once_though_a_rival_wrote_the_same() {
    for (lose, expected) in [(Lose::Reply, 2), (Lose::Request, 3)] {
        let fixture = Fixture::start().await;
        let (client, proxy) = fixture.proxied_client().await;
        let (ours, theirs) = (counter(&client), counter(&fixture.client().await));
        theirs.increment().await.unwrap();
        let change =
            interrupted(&proxy, (lose, Match::set_data()), ours.increment(), theirs.increment()).await;
        assert_eq!(change.unwrap().after, expected, "{lose:?}");
        assert_eq!(theirs.get().await.unwrap(), 3);
        assert_no_leaks(&fixture, &client).await;
    }
}

#[tokio::test]
async fn an_expiry_after_a_lost_reply_is_an_unknown_outcome_and_never_counts_twice() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let hits = counter(&client);
    hits.increment().await.unwrap();
    let lost = (Lose::Reply, Match::set_data());
    let error = interrupted(&proxy, lost, hits.increment(), proxy.expire_sessions()).await.unwrap_err();
    assert!(error.is_outcome_unknown(), "{error}");
    assert_eq!(hits.increment().await.unwrap().after, 3);
}

#[tokio::test]
async fn a_counter_that_takes_no_children_still_counts() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let childless = Acl::anyone(Perms::READ | Perms::WRITE);
    client.create().with_acl([childless]).for_path("/a", "").await.unwrap();
    client.create().with_mode(CreateMode::Ephemeral).for_path("/b", "").await.unwrap();
    for path in ["/a", "/b"] {
        assert_eq!(DistributedAtomicLong::new(&client, path).unwrap().increment().await.unwrap().after, 1);
    }
}

#[tokio::test]
async fn a_cancelled_increment_counts_at_most_once_and_leaves_nothing() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let (hits, mut last) = (counter(&client), 0);
    let check = async || {
        assert_no_leaks(&fixture, &client).await;
        let now = hits.get().await.unwrap();
        assert!((0..=1).contains(&(now - std::mem::replace(&mut last, now))));
    };
    cancel_everywhere(async || hits.increment().await.unwrap(), check).await;
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_rivals_does_not_try_once_for_each_other() {
    const CROWD: usize = 64;
    let fixture = Fixture::in_memory().await;
    let clients = join_all((0..CROWD).map(|_| distant_client(&fixture))).await;
    join_all(clients.iter().map(async |(client, _)| counter(client).increment().await.unwrap())).await;
    assert_eq!(counter(&clients[0].0).get().await.unwrap(), CROWD as i64);
    let tries: usize = clients.iter().map(|(_, proxy)| proxy.count(Match::set_data())).sum();
    assert!(tries < CROWD * 10, "{tries} tries");
}

#[tokio::test]
async fn no_helper_node_is_left_where_the_acl_forbids_deleting() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let no_delete = [Acl::anyone(Perms::READ | Perms::WRITE | Perms::CREATE)];
    client.create().with_acl(no_delete).for_path("/a", "").await.unwrap();
    let (hits, child) =
        (DistributedAtomicLong::new(&client, "/a"), DistributedBarrier::new(&client, "/a/gate"));
    for expected in 1..=20 {
        assert_eq!(hits.as_ref().unwrap().increment().await.unwrap().after, expected);
    }
    child.unwrap().set().await.unwrap();
    assert_eq!(children(&client, "/a").await, ["gate"]);
}

#[tokio::test]
async fn an_integer_has_four_bytes_and_an_atomic_value_any() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let small = DistributedAtomicInteger::new(&client, "/small").unwrap();
    assert_eq!(small.add(258).await.unwrap(), AtomicChange { before: 0, after: 258 });
    assert_eq!(data(&client, "/small").await.unwrap(), [0, 0, 1, 2][..]);
    assert!(small.add(i32::MAX).await.unwrap_err().to_string().contains("overflow 32 bits"));

    let phase = DistributedAtomicValue::new(&client, "/phase").unwrap();
    assert_eq!(phase.get().await.unwrap(), "");
    assert!(phase.initialize("a").await.unwrap() && !phase.initialize("b").await.unwrap());
    assert!(
        !phase.compare_and_set("b", "c").await.unwrap() && phase.compare_and_set("a", "c").await.unwrap()
    );
    let change = phase.update(|old| [old, &b"d"[..]].concat()).await.unwrap();
    assert_eq!(change, AtomicChange { before: "c".into(), after: "cd".into() });
    assert_eq!(phase.set("e").await.unwrap().before, "cd");
    assert_eq!(phase.get().await.unwrap(), "e");
}

#[tokio::test]
async fn ids_are_unique_across_handles_and_cost_one_write_a_block() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    assert!(CachedAtomicLong::new(counter(&client), 0).is_err());
    counter(&client).set(0).await.unwrap();
    let handles = [counter(&client), counter(&client)].map(|hits| CachedAtomicLong::new(hits, 100).unwrap());
    let lost = proxy.lose_reply(Match::set_data().nth(2));
    let mut ids = Vec::new();
    for handle in handles.iter().cycle().take(1000) {
        ids.push(handle.next().await.unwrap());
    }
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(1..=1000));
    assert!(lost.has_fired());
    assert_eq!(proxy.count(Match::set_data()), 10);
}

#[tokio::test(start_paused = true)]
async fn busy_sessions_take_turns_and_each_increment_is_one_write() {
    const EACH: usize = 3;
    for sessions in [20, 200] {
        let fixture = Fixture::in_memory().await;
        let clients = join_all((0..sessions).map(|_| distant_client(&fixture))).await;
        counter(&fixture.client().await).set(0).await.unwrap();
        let began = tokio::time::Instant::now();
        let tasks = clients.iter().map(|(client, _)| {
            let hits = counter(client);
            tokio::spawn(async move {
                let mut last = hits.increment().await.unwrap().after;
                for _ in 1..EACH {
                    let next = hits.increment().await.unwrap().after;
                    assert!(next - last <= sessions, "a rival had two turns between {last} and {next}");
                    last = next;
                }
            })
        });
        futures::future::try_join_all(tasks).await.unwrap();
        let increments = sessions as usize * EACH;
        // One session alone needs two round trips for each, as Curator does.
        assert!(began.elapsed() <= TRIP * (2 * increments as u32 + 10), "{:?}", began.elapsed());
        let writes: usize = clients.iter().map(|(_, proxy)| proxy.count(Match::set_data())).sum();
        assert_eq!(writes, increments);
        let total =
            |count: fn(Traffic) -> usize| clients.iter().map(|(_, proxy)| count(proxy.traffic())).sum();
        let requests: usize = total(|traffic| traffic.requests_without_pings() as usize);
        assert!(requests <= increments * 11, "{requests} requests for {increments}");
        assert!(total(|traffic| traffic.notifications as usize) <= increments);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rival_that_stalls_delays_one_increment_and_no_more() {
    let fixture = Fixture::in_memory().await;
    let (client, _proxy) = distant_client(&fixture).await;
    let (rival, proxy) = fixture.proxied_client().await;
    counter(&client).set(0).await.unwrap();
    let hold = proxy.hold_request(Match::set_data());
    let stalled = tokio::spawn(async move { counter(&rival).increment().await });
    hold.fired().await;
    for limit in [Duration::from_millis(500), TRIP * 5] {
        tokio::time::timeout(limit, counter(&client).increment()).await.unwrap().unwrap();
    }
    hold.release();
    assert_eq!(stalled.await.unwrap().unwrap().after, 3);
}

#[tokio::test(start_paused = true)]
async fn the_tasks_of_one_client_wait_in_memory() {
    let fixture = Fixture::in_memory().await;
    let (client, _proxy) = distant_client(&fixture).await;
    counter(&client).set(0).await.unwrap();
    let increments = join_all((0..100).map(async |_| counter(&client).increment().await.unwrap()));
    let markers = async {
        tokio::time::sleep(TRIP * 10).await;
        fixture.ephemerals().await.len()
    };
    let markers = tokio::join!(increments, markers).1;
    assert!((1..=5).contains(&markers), "{markers} markers");
    assert_eq!(counter(&client).get().await.unwrap(), 100);
}

#[tokio::test(start_paused = true)]
async fn an_increment_in_a_busy_loop_costs_five_requests_and_two_transactions() {
    const EACH: u64 = 10;
    for sessions in [5, 50] {
        let fixture = Fixture::in_memory().await;
        let clients = join_all((0..sessions).map(|_| distant_client(&fixture))).await;
        counter(&fixture.client().await).set(0).await.unwrap();
        let traffic = join_all(clients.iter().map(async |(client, proxy)| {
            let hits = counter(client);
            for round in 0..EACH + 3 {
                // At first a client does not know that it has rivals.
                if round == 3 {
                    proxy.clear_log();
                }
                hits.increment().await.unwrap();
            }
            proxy.traffic()
        }));
        for traffic in traffic.await {
            assert!(traffic.requests_without_pings() <= 5 * EACH, "{traffic:?}");
            assert!(traffic.transactions <= 2 * EACH, "{traffic:?}");
        }
    }
}
