use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::future::{join, join_all};
use tokio::task::JoinHandle;
use zk_client::{Acl, ErrorCode, Perms};
use zk_recipes::{BarrierMember, DistributedDoubleBarrier};

use super::*;

fn barrier(client: &Client, size: usize) -> DistributedDoubleBarrier {
    DistributedDoubleBarrier::new(client, "/phase", size).unwrap()
}

async fn first_of_two(fixture: &Fixture, client: &Client) -> JoinHandle<BarrierMember> {
    let pair = barrier(client, 2);
    let first = tokio::spawn(async move { pair.enter().await.unwrap() });
    eventually("the first member", async || !fixture.ephemerals().await.is_empty()).await;
    first
}

async fn assert_deserted(fixture: &Fixture, client: &Client) {
    assert_no_leaks(fixture, client).await;
    eventually("an empty folder", async || children(client, "/phase").await.is_empty()).await;
}

/// Has a second member join `first`, and both leave.
async fn finish_round(fixture: &Fixture, first: JoinHandle<BarrierMember>) {
    let other = fixture.client().await;
    let second = soon(barrier(&other, 2).enter()).await.unwrap();
    let left = soon(join(soon(first).await.unwrap().leave(), second.leave())).await;
    left.0.and(left.1).unwrap();
    assert_deserted(fixture, &other).await;
}

#[tokio::test]
async fn members_enter_and_leave_together_round_after_round() {
    const SIZE: usize = 4;
    let fixture = Fixture::start().await;
    let clients = join_all((0..SIZE).map(|_| fixture.client())).await;
    let (arrived, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let work = async |client: &Client| {
        for round in 1..=10 {
            arrived.fetch_add(1, SeqCst);
            let member = barrier(client, SIZE).enter().await.unwrap();
            assert!(arrived.load(SeqCst) >= round * SIZE);
            done.fetch_add(1, SeqCst);
            member.leave().await.unwrap();
            assert!(done.load(SeqCst) >= round * SIZE);
        }
    };
    soon(join_all(clients.iter().map(work))).await;
    assert_deserted(&fixture, &clients[0]).await;
}

#[tokio::test]
async fn a_late_member_joins_the_open_round_and_holds_up_its_end() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let early = barrier(&client, 1).enter().await.unwrap();
    let late = soon(barrier(&client, 3).enter()).await.unwrap();
    assert!(!early.leave_timeout(A_MOMENT).await.unwrap());
    soon(late.leave()).await.unwrap();
    assert_deserted(&fixture, &client).await;
}

#[tokio::test]
async fn what_a_crashed_round_left_does_not_open_the_next() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    write(&client, "/phase/ready", b"").await;
    let first = first_of_two(&fixture, &client).await;
    await_watch(&fixture, "/phase").await;
    assert!(!first.is_finished());
    finish_round(&fixture, first).await;
}

#[tokio::test]
async fn a_member_that_times_out_is_not_counted() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    assert!(barrier(&client, 2).enter_timeout(A_MOMENT).await.unwrap().is_none());
    assert!(barrier(&client, 2).enter_timeout(A_MOMENT).await.unwrap().is_none());
    assert_deserted(&fixture, &client).await;
}

#[tokio::test(start_paused = true)]
async fn a_member_that_enters_again_does_not_count_the_node_that_it_is_withdrawing() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let first = first_of_two(&fixture, &client).await;
    await_watch(&fixture, "/phase/ready").await;
    lose_background_deletes(&client, &proxy, async { first.abort() }).await;
    assert!(barrier(&client, 2).enter_timeout(A_MOMENT * 50).await.unwrap().is_none());
    assert_deserted(&fixture, &client).await;
}

#[tokio::test]
async fn lost_replies_neither_add_a_member_nor_stop_the_round() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    write(&client, "/phase", b"").await;
    let [joined, left] = [Match::create(), Match::delete()].map(|write| proxy.lose_reply(write));
    let first = first_of_two(&fixture, &client).await;
    soon(joined).await;
    await_watch(&fixture, "/phase/ready").await;
    assert_eq!(children(&client, "/phase").await.len(), 1);
    finish_round(&fixture, first).await;
    assert!(left.has_fired());
}

#[tokio::test]
async fn a_waiting_member_stays_through_a_disconnect_and_joins_again_after_an_expiry() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let first = first_of_two(&fixture, &client).await;
    reconnect(&client, &proxy).await;
    expire_during(&client, &proxy, async { assert!(fixture.ephemerals().await.is_empty()) }).await;
    finish_round(&fixture, first).await;
}

#[tokio::test]
async fn an_expired_member_holds_nobody_up_and_is_told() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let first = first_of_two(&fixture, &client).await;
    let second = barrier(&fixture.client().await, 2).enter().await.unwrap();
    let first = soon(first).await.unwrap();
    expire_during(&client, &proxy, async { soon(second.leave()).await.unwrap() }).await;
    assert_eq!(first.leave().await.unwrap_err().code(), Some(ErrorCode::SessionExpired));
    assert_deserted(&fixture, &client).await;
}

#[tokio::test]
async fn cancelling_anywhere_leaves_the_folder_empty() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let call = async || barrier(&client, 1).enter().await.unwrap().leave().await.unwrap();
    cancel_everywhere(call, async || assert_deserted(&fixture, &client).await).await;
}

/// Who leaves last depends on the members' random names, so these tests try several times.
const DRAWS: usize = 12;

#[tokio::test(start_paused = true)]
async fn a_member_that_is_already_leaving_waits_for_a_late_one() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let pair = barrier(&client, 2);
    for _ in 0..DRAWS {
        let (first, second) = soon(join(pair.enter(), pair.enter())).await;
        let first = tokio::spawn(first.unwrap().leave());
        tokio::time::sleep(A_MOMENT).await;
        let late = soon(pair.enter()).await.unwrap();
        let second = tokio::spawn(second.unwrap().leave());
        tokio::time::sleep(A_MOMENT).await;
        assert!(!first.is_finished() && !second.is_finished());
        soon(late.leave()).await.unwrap();
        soon(first).await.unwrap().and(soon(second).await.unwrap()).unwrap();
        assert_deserted(&fixture, &client).await;
    }
}

#[tokio::test]
async fn a_late_member_that_the_others_wait_for_is_let_in() {
    let fixture = Fixture::start().await;
    let ((client, proxy), other) = (fixture.proxied_client().await, fixture.client().await);
    for _ in 0..DRAWS {
        let early = barrier(&other, 1).enter().await.unwrap();
        let hold = proxy.hold_reply(Match::create());
        let slow = barrier(&client, 3);
        let late = tokio::spawn(async move { slow.enter().await.unwrap().leave().await });
        soon(hold.fired()).await;
        other.sync().for_path("/").await.unwrap();
        let mut early = Box::pin(early.leave());
        assert!(tokio::time::timeout(A_MOMENT, &mut early).await.is_err());
        drop(hold);
        let (early, late) = soon(join(early, late)).await;
        early.and(late.unwrap()).unwrap();
    }
    assert_deserted(&fixture, &client).await;
}

#[tokio::test]
async fn a_member_whose_session_expires_as_it_opens_the_barrier_joins_again() {
    let fixture = Fixture::start().await;
    let ((client, proxy), other) = (fixture.proxied_client().await, fixture.client().await);
    let first = first_of_two(&fixture, &other).await;
    await_watch(&fixture, "/phase/ready").await;
    let pair = barrier(&client, 2);
    let opening = (Lose::Request, Match::create().path_contains("ready"));
    let second = interrupted(&proxy, opening, pair.enter(), proxy.expire_sessions()).await.unwrap();
    let left = soon(join(soon(first).await.unwrap().leave(), second.leave())).await;
    left.0.and(left.1).unwrap();
}

#[tokio::test(start_paused = true)]
async fn entering_outlasts_a_long_outage() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    through_long_outage(&proxy, barrier(&client, 1).enter()).await.unwrap().leave().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn rounds_hold_through_uneven_links_and_cuts() {
    const SIZE: usize = 5;
    let fixture = Fixture::in_memory().await;
    let clients = join_all((0..SIZE).map(|_| fixture.proxied_client())).await;
    let (arrived, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let work = async |((client, proxy), seed): (&(Client, FaultProxy), u64)| {
        let mut random = fastrand::Rng::with_seed(seed);
        for round in 1..=40 {
            proxy.delay(Duration::from_millis(random.u64(..30)));
            let choice = Match::any().nth(random.usize(1..12));
            let _fault = if random.bool() { proxy.lose_reply(choice) } else { proxy.lose_request(choice) };
            arrived.fetch_add(1, SeqCst);
            let member = soon(barrier(client, SIZE).enter()).await.unwrap();
            assert!(arrived.load(SeqCst) >= round * SIZE);
            tokio::time::sleep(Duration::from_millis(random.u64(..50))).await;
            done.fetch_add(1, SeqCst);
            soon(member.leave()).await.unwrap();
            assert!(done.load(SeqCst) >= round * SIZE);
            proxy.disarm();
        }
    };
    join_all(clients.iter().zip(0..).map(work)).await;
    assert_deserted(&fixture, &clients[0].0).await;
}

/// Returns the most requests that one member made to enter, and the mean of those to leave.
async fn cost_of_a_round(size: usize, gap: Duration) -> (u64, u64) {
    let fixture = Fixture::in_memory().await;
    write(&fixture.client().await, "/phase/ready", b"").await;
    let clients = join_all((0..size).map(|_| fixture.proxied_client())).await;
    let take_requests = || {
        let requests: Vec<_> =
            clients.iter().map(|(_, proxy)| proxy.traffic().requests_without_pings()).collect();
        for (_, proxy) in &clients {
            proxy.clear_log();
        }
        requests
    };
    let members = join_all(clients.iter().zip(0..).map(async |((client, proxy), turn)| {
        proxy.delay(Duration::from_millis(1));
        tokio::time::sleep(gap * turn).await;
        barrier(client, size).enter().await.unwrap()
    }));
    let members = soon(members).await;
    let to_enter = take_requests().into_iter().max().unwrap();
    let left = join_all(members.into_iter().zip(0..).map(async |(member, turn)| {
        tokio::time::sleep(gap * turn).await;
        member.leave().await.unwrap();
    }));
    soon(left).await;
    (to_enter, take_requests().into_iter().sum::<u64>() / size as u64)
}

#[tokio::test(start_paused = true)]
async fn a_round_after_a_crash_costs_each_member_the_same_whatever_their_number() {
    for size in [50, 200] {
        for gap in [Duration::ZERO, Duration::from_millis(1), A_MOMENT] {
            let (to_enter, to_leave) = cost_of_a_round(size, gap).await;
            println!("{size} members, {gap:?} apart: {to_enter} requests to enter, {to_leave} to leave");
            assert!(to_enter <= 20 && to_leave <= 20, "{size}, {gap:?} apart: {to_enter} and {to_leave}");
        }
    }
}

#[tokio::test]
async fn a_java_member_that_passed_a_left_over_ready_completes_the_group() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    write(&client, "/phase/ready", b"").await;
    let first = first_of_two(&fixture, &client).await;
    await_watch(&fixture, "/phase").await;
    // Curator reads `ready` and then creates its node. If it saw `ready`, it does not count the members.
    write(&client, "/phase/java", b"").await;
    drop(soon(first).await.unwrap());
}

#[tokio::test]
async fn a_lost_reply_to_the_removal_of_ready_spares_the_next_round() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let other = fixture.client().await;
    // This member has the lowest name, and will go without removing `ready`, as a crashed one does.
    write(&other, "/phase/0", b"").await;
    let member = soon(barrier(&client, 2).enter()).await.unwrap();
    let leave = async {
        let crash = async {
            await_watch(&fixture, "/phase/0").await;
            other.delete().for_path("/phase/0").await.unwrap();
        };
        join(member.leave(), crash).await.0
    };
    let mut next_round = Vec::new();
    let meanwhile = async {
        for _ in 0..2 {
            next_round.push(barrier(&other, 1).enter().await.unwrap());
        }
    };
    let removal = Match::delete().path(fixture.server_path("/phase/ready"));
    interrupted(&proxy, (Lose::Reply, removal), leave, meanwhile).await.unwrap();
    assert!(stat(&other, "/phase/ready").await.is_some());
}

#[tokio::test]
async fn a_directory_that_denies_deletes_takes_no_members() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let acl = [Acl::anyone(Perms::READ | Perms::CREATE)];
    client.create().with_acl(acl).for_path("/phase", "").await.unwrap();
    let refused = barrier(&client, 2).enter_timeout(A_MOMENT * 50).await.unwrap_err();
    assert_eq!(refused.code(), Some(ErrorCode::NoAuth));
    assert_deserted(&fixture, &client).await;
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_entry_leaves_no_container_that_is_never_swept() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let check = async || {
        tokio::time::sleep(A_MOMENT).await;
        eventually("the sweep", async || stat(&client, "/phase").await.is_none()).await;
    };
    cancel_everywhere(async || barrier(&client, 1).enter().await.unwrap(), check).await;
}
