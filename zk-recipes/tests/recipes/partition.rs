//! The partitioner.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use testkit::{Fixture, Match, SESSION_TIMEOUT, eventually, soon};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use zk_client::{Client, ErrorKind};
use zk_recipes::{Lease, Partitioner, Result};

/// What the tasks of all members have done.
#[derive(Default)]
struct Ledger {
    /// The member whose task runs, by partition.
    owners: BTreeMap<String, usize>,
    tokens: BTreeMap<String, i64>,
    starts: usize,
    faults: Vec<String>,
}

#[derive(Clone)]
struct Group {
    partitions: usize,
    ledger: Arc<Mutex<Ledger>>,
    /// A task that is asked to stop returns when it gets a permit.
    may_return: Arc<Semaphore>,
}

/// Counts a task as running until it is dropped.
struct Running(Arc<Mutex<Ledger>>, String);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.lock().owners.remove(&self.1);
    }
}

struct Member {
    shutdown: CancellationToken,
    run: JoinHandle<Result<()>>,
}

impl Member {
    async fn leave(self) {
        self.shutdown.cancel();
        soon(self.run).await.unwrap().unwrap();
    }
}

impl Group {
    fn new(partitions: usize) -> Self {
        Self { partitions, ledger: Arc::default(), may_return: Arc::new(Semaphore::new(1)) }
    }

    fn join(&self, client: &Client, id: usize) -> Member {
        let partitioner =
            Partitioner::new(client, "/shards", format!("pod-{id}"), 0..self.partitions).unwrap();
        let group = self.clone();
        let shutdown = CancellationToken::new();
        let task = move |partition, lease| group.clone().work(id, partition, lease);
        Member {
            run: tokio::spawn(partitioner.run_until(shutdown.clone().cancelled_owned(), task)),
            shutdown,
        }
    }

    async fn work(self, id: usize, partition: String, lease: Lease) {
        {
            let mut ledger = self.ledger.lock();
            ledger.starts += 1;
            if ledger.owners.insert(partition.clone(), id).is_some() {
                ledger.faults.push(format!("two owners of {partition}"));
            }
            if ledger.tokens.insert(partition.clone(), lease.fencing_token()) >= Some(lease.fencing_token()) {
                ledger.faults.push(format!("the token of {partition} did not grow"));
            }
        }
        let _running = Running(self.ledger.clone(), partition);
        lease.revoke_requested().await;
        drop(self.may_return.acquire().await);
    }

    fn shares(&self) -> BTreeMap<usize, usize> {
        let mut shares = BTreeMap::new();
        for owner in self.ledger.lock().owners.values() {
            *shares.entry(*owner).or_default() += 1;
        }
        shares
    }

    /// Waits until these members own everything in even shares. Returns how many tasks started since last time.
    async fn balanced(&self, members: impl IntoIterator<Item = usize>) -> usize {
        let members = Vec::from_iter(members);
        let least = self.partitions / members.len();
        eventually("the shares are even", async || {
            let shares = self.shares();
            shares.keys().eq(&members)
                && shares.values().all(|share| (least..=least + 1).contains(share))
                && shares.values().sum::<usize>() == self.partitions
        })
        .await;
        let mut ledger = self.ledger.lock();
        assert_eq!(ledger.faults, [""; 0]);
        std::mem::take(&mut ledger.starts)
    }
}

#[tokio::test]
async fn a_fourth_member_takes_16_of_64_and_a_leaver_hands_over_only_its_own() {
    let fixture = Fixture::start().await;
    let group = Group::new(64);
    let mut clients = Vec::new();
    let mut members = Vec::new();
    for (id, moves) in [64, 32, 21, 16].into_iter().enumerate() {
        clients.push(fixture.client().await);
        members.push(group.join(&clients[id], id));
        assert_eq!(group.balanced(0..=id).await, moves);
    }
    // The first member is also the coordinator.
    let started = Instant::now();
    members.remove(0).leave().await;
    assert_eq!(group.balanced(1..4).await, 16);
    assert!(started.elapsed() < SESSION_TIMEOUT / 2);

    members.remove(0).run.abort();
    group.balanced(2..4).await;
    for member in members {
        member.leave().await;
    }
    fixture.assert_no_leaks().await;
}

#[tokio::test(start_paused = true)]
async fn a_partition_moves_only_when_its_task_has_returned() {
    let fixture = Fixture::in_memory().await;
    let group = Group::new(4);
    let first = group.join(&fixture.client().await, 0);
    group.balanced([0]).await;
    let busy = group.may_return.acquire().await.unwrap();
    let _second = group.join(&fixture.client().await, 1);
    first.shutdown.cancel();
    sleep(SESSION_TIMEOUT * 2).await;
    assert_eq!(group.shares(), BTreeMap::from([(0, 4)]));
    assert!(!first.run.is_finished());

    drop(busy);
    let returned = Instant::now();
    group.balanced([1]).await;
    assert!(returned.elapsed() < Duration::from_millis(50));
}

#[tokio::test(start_paused = true)]
async fn the_tasks_of_a_member_that_is_cut_off_are_dropped_before_others_start_and_it_rejoins() {
    let fixture = Fixture::in_memory().await;
    let group = Group::new(6);
    let (client, proxy) = fixture.proxied_client().await;
    let _coordinator = group.join(&client, 0);
    group.balanced([0]).await;
    let _other = group.join(&fixture.client().await, 1);
    group.balanced([0, 1]).await;

    proxy.silence();
    assert_eq!(group.balanced([1]).await, 3);
    proxy.heal();
    assert_eq!(group.balanced([0, 1]).await, 3);
}

#[tokio::test]
async fn a_member_recovers_from_a_lost_reply_an_expiry_and_the_deletion_of_its_node() {
    let fixture = Fixture::start().await;
    let group = Group::new(4);
    let (client, proxy) = fixture.proxied_client().await;
    client.create().creating_parents_if_needed().for_path("/shards/members", "").await.unwrap();
    let lost = proxy.lose_reply(Match::create().path_contains("members/"));
    let member = group.join(&client, 0);
    soon(lost).await;
    group.balanced([0]).await;
    let nodes = async || client.get_children().for_path("/shards/members").await.unwrap();
    let [node] = nodes().await.try_into().unwrap();

    client.delete().for_path(format!("/shards/members/{node}")).await.unwrap();
    eventually("the tasks start again", async || group.ledger.lock().starts == 4).await;
    group.balanced([0]).await;

    proxy.expire_sessions().await.unwrap();
    eventually("the tasks start again", async || group.ledger.lock().starts >= 4).await;
    group.balanced([0]).await;
    assert_eq!(nodes().await.len(), 1);
    member.leave().await;
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn a_member_with_other_partitions_is_refused_and_disturbs_nobody() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let group = Group::new(4);
    let _member = group.join(&client, 0);
    group.balanced([0]).await;
    for (partitions, cause) in [(0..5, "\"pod-0\" has 4 instead"), (1..5, "has 4 with other names")] {
        let other = Partitioner::new(&client, "/shards", "pod-1", partitions).unwrap();
        let error = soon(other.run(|_, _| async {})).await.unwrap_err();
        assert!(error.to_string().contains(cause) && !error.is_transient(), "{error}");
    }
    assert_eq!(group.balanced([0]).await, 0);

    let reordered = Partitioner::new(&client, "/shards", "pod-1", (0..4).rev()).unwrap();
    let worker = group.clone();
    tokio::spawn(reordered.run(move |partition, lease| worker.clone().work(1, partition, lease)));
    assert_eq!(group.balanced([0, 1]).await, 2);
}

#[tokio::test(start_paused = true)]
async fn of_two_that_disagree_and_join_at_once_exactly_one_is_refused() {
    let fixture = Fixture::in_memory().await;
    let clients = [fixture.client().await, fixture.client().await];
    let members = [Group::new(2).join(&clients[0], 0), Group::new(3).join(&clients[1], 1)];
    sleep(Duration::from_secs(5)).await;
    assert_eq!(members.iter().filter(|member| member.run.is_finished()).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_returns_or_panics_starts_again_after_a_second_and_closing_ends_the_run() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let (start, mut starts) = mpsc::unbounded_channel();
    let mut count = 0;
    let partitioner = Partitioner::new(&client, "/shards", "a/🦀", ["any/text"]).unwrap();
    let run = tokio::spawn(partitioner.run(move |partition, _| {
        start.send((partition, Instant::now())).unwrap();
        count += 1;
        async move { assert!(count != 2, "the second run panics") }
    }));
    let (partition, first) = starts.recv().await.unwrap();
    assert_eq!(partition, "any/text");
    for seconds in [1, 2] {
        assert_eq!((starts.recv().await.unwrap().1 - first).as_secs(), seconds);
    }
    client.close().await;
    assert!(soon(run).await.unwrap().unwrap_err().is_closed());
}

#[tokio::test]
async fn partitions_that_cannot_work_are_refused_at_once() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let refusals = [
        Partitioner::new(&client, "/shards", "pod", 0..0),
        Partitioner::new(&client, "/shards", "pod", 0_u64..),
        Partitioner::new(&client, "/shards", "pod", ["a", "b", "a"]),
        Partitioner::new(&client, "/shards", "pod", (0..8_000).map(|index| format!("{index:060}"))),
    ];
    assert!(Partitioner::new(&client, "/shards", "pod", 0..10_000).is_ok());
    for refusal in refusals {
        assert!(matches!(refusal.unwrap_err().kind(), Some(ErrorKind::InvalidArgument(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rebalance_costs_requests_in_proportion_to_what_moves() {
    for (partitions, count) in [(100, 5), (1_000, 50)] {
        let fixture = Fixture::in_memory().await;
        let group = Group::new(partitions);
        let mut clients = Vec::new();
        for _ in 0..=count {
            clients
                .push(fixture.client_with(|builder| builder.session_timeout(Duration::from_secs(600))).await);
        }
        let mut members: Vec<_> = (0..count).map(|id| group.join(&clients[id], id)).collect();
        group.balanced(0..count).await;
        sleep(Duration::from_secs(1)).await;

        for joins in [true, false] {
            fixture.cluster().reset_request_counts();
            if joins {
                members.push(group.join(&clients[count], count));
            } else {
                members.pop().unwrap().leave().await;
            }
            let moves = group.balanced(0..members.len()).await;
            sleep(Duration::from_secs(1)).await;
            let traffic = fixture.cluster().traffic();
            println!("{partitions} partitions, {count} members, joins: {joins}: {moves} moves, {traffic:?}");
            assert_eq!(moves, partitions / (count + 1));
            assert!(traffic.requests as usize <= 10 * moves + 20, "{moves} moves: {traffic:?}");
        }
    }
}
