//! Scheduled jobs.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use testkit::{Aftermath, Fixture, Match, eventually, soon};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use zk_client::{Client, ErrorKind};
use zk_recipes::{InterruptedRuns, MissedRuns, Result, RunState, ScheduledJob};

const MINUTE: Duration = Duration::from_secs(60);

/// Replicas of a job that is due each minute, on a paused clock that starts one second into minute 0.
struct Replicas {
    origin: Instant,
    start: UnboundedSender<(u64, &'static str)>,
    starts: UnboundedReceiver<(u64, &'static str)>,
}

impl Replicas {
    fn new() -> Self {
        let (start, starts) = unbounded_channel();
        Self { origin: Instant::now(), start, starts }
    }

    fn job_ahead_by(&self, client: &Client, skew: Duration) -> ScheduledJob {
        let origin = self.origin;
        let clock = move || UNIX_EPOCH + Duration::from_secs(1) + origin.elapsed() + skew;
        ScheduledJob::every(client, "/job", MINUTE).unwrap().with_clock(clock)
    }

    fn job(&self, client: &Client) -> ScheduledJob {
        self.job_ahead_by(client, Duration::ZERO)
    }

    /// Starts a replica whose runs take `length`, and returns once it is in the queue.
    async fn spawn(&self, job: ScheduledJob, name: &'static str, length: Duration) -> JoinHandle<Result<()>> {
        let start = self.start.clone();
        let replica = tokio::spawn(job.run(move |due, _| {
            start.send((due.duration_since(UNIX_EPOCH).unwrap().as_secs() / 60, name)).unwrap();
            sleep(length)
        }));
        sleep(Duration::from_millis(100)).await;
        replica
    }

    /// The minutes that were started since the last call, up to this second of the clock, and by whom.
    async fn until(&mut self, second: u64) -> Vec<(u64, &'static str)> {
        tokio::time::sleep_until(self.origin + Duration::from_secs(second - 1)).await;
        std::iter::from_fn(|| self.starts.try_recv().ok()).collect()
    }
}

#[tokio::test]
async fn each_due_time_runs_once_and_in_order_while_replicas_leave() {
    let fixture = Fixture::start().await;
    let interval = Duration::from_millis(50);
    let (run, mut runs) = unbounded_channel();
    let mut replicas = Vec::new();
    let mut clients = Vec::new();
    for replica in 0..3 {
        let client = fixture.client().await;
        let job = ScheduledJob::every(&client, "/job", interval).unwrap().on_missed(MissedRuns::RunAll);
        let shutdown = CancellationToken::new();
        let run = run.clone();
        let task = move |due, _| {
            assert!(due <= SystemTime::now());
            run.send((due, replica)).unwrap();
            async {}
        };
        replicas.push((tokio::spawn(job.run_until(shutdown.clone().cancelled_owned(), task)), shutdown));
        clients.push(client);
    }
    drop(run);
    let mut dues = Vec::new();
    while let Some((due, replica)) = soon(runs.recv()).await {
        dues.push(due);
        if dues.len() % 3 == 0 {
            replicas[replica].1.cancel();
        }
    }
    assert!(dues.len() >= 9 && dues.windows(2).all(|pair| pair[1] == pair[0] + interval), "{dues:?}");
    for (replica, _) in replicas {
        replica.await.unwrap().unwrap();
    }
    let last = ScheduledJob::every(&clients[0], "/job", interval).unwrap().last_run().await.unwrap().unwrap();
    assert_eq!((Some(&last.due), last.state), (dues.last(), RunState::Finished));
    fixture.assert_no_leaks().await;
}

#[tokio::test(start_paused = true)]
async fn missed_runs_follow_the_policy() {
    for (policy, expected) in [
        (MissedRuns::default(), vec![4, 5]),
        (MissedRuns::RunAll, vec![2, 3, 4, 5]),
        (MissedRuns::SkipIfLaterThan(Duration::from_secs(10)), vec![5]),
    ] {
        let fixture = Fixture::in_memory().await;
        let mut replicas = Replicas::new();
        let job = replicas.job(&fixture.client().await).on_missed(policy);
        assert_eq!(job.last_run().await.unwrap(), None);
        let first = replicas.spawn(job.clone(), "a", Duration::ZERO).await;
        assert_eq!(replicas.until(90).await, [(1, "a")]);
        first.abort();
        assert_eq!(replicas.until(270).await, []);
        replicas.spawn(job, "b", Duration::ZERO).await;
        assert_eq!(replicas.until(310).await, Vec::from_iter(expected.into_iter().map(|due| (due, "b"))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_run_is_never_overlapped() {
    let fixture = Fixture::in_memory().await;
    let mut replicas = Replicas::new();
    for name in ["a", "b"] {
        replicas.spawn(replicas.job(&fixture.client().await), name, Duration::from_secs(150)).await;
    }
    assert_eq!(replicas.until(205).await, [(1, "a")]);
    assert_eq!(replicas.until(215).await, [(3, "a")]);
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_replica_is_cut_off_is_repeated_only_on_request() {
    for (policy, expected, state) in [
        (InterruptedRuns::default(), vec![], RunState::Interrupted),
        (InterruptedRuns::Repeat, vec![(1, "b")], RunState::Finished),
    ] {
        let fixture = Fixture::in_memory().await;
        let mut replicas = Replicas::new();
        let (client, proxy) = fixture.proxied_client().await;
        replicas.spawn(replicas.job(&client).on_interrupted(policy), "a", MINUTE * 10).await;
        let standby = replicas.job(&fixture.client().await).on_interrupted(policy);
        replicas.spawn(standby.clone(), "b", Duration::ZERO).await;
        assert_eq!(replicas.until(62).await, [(1, "a")]);
        proxy.silence();
        assert_eq!(replicas.until(115).await, expected);
        assert_eq!(standby.last_run().await.unwrap().unwrap().state, state);
        proxy.heal();
        assert_eq!(replicas.until(130).await, [(2, "b")]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_write_to_the_record_neither_repeats_nor_loses_a_run() {
    for nth in [1, 2] {
        for loses_reply in [false, true] {
            let fixture = Fixture::in_memory().await;
            let mut replicas = Replicas::new();
            let (client, proxy) = fixture.proxied_client().await;
            let job = replicas.job(&client).on_interrupted(InterruptedRuns::Repeat);
            replicas.spawn(job, "a", Duration::ZERO).await;
            let write = Match::set_data().path_contains("last-run").nth(nth);
            let lost = if loses_reply { proxy.lose_reply(write) } else { proxy.lose_request(write) };
            assert_eq!(replicas.until(130).await, [(1, "a"), (2, "a")]);
            soon(lost).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_outlasts_the_lease_is_taken_back_and_the_run_is_not_lost() {
    let fixture = Fixture::in_memory().await;
    let mut replicas = Replicas::new();
    let (client, proxy) = fixture.proxied_client().await;
    replicas.spawn(replicas.job(&client), "a", Duration::ZERO).await;
    let _lost =
        proxy.with_aftermath(Aftermath::Refuse).lose_reply(Match::set_data().path_contains("last-run"));
    assert_eq!(replicas.until(82).await, []);
    proxy.heal();
    assert_eq!(replicas.until(110).await, [(1, "a")]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_its_claim_made_too_late_is_skipped() {
    let fixture = Fixture::in_memory().await;
    let mut replicas = Replicas::new();
    let (client, proxy) = fixture.proxied_client().await;
    let job = replicas.job(&client).on_missed(MissedRuns::SkipIfLaterThan(Duration::from_secs(1)));
    replicas.spawn(job.clone(), "a", Duration::ZERO).await;
    let claim = proxy.hold_reply(Match::set_data().path_contains("last-run"));
    assert_eq!(replicas.until(62).await, []);
    assert!(claim.has_fired());
    claim.release();
    assert_eq!(replicas.until(110).await, []);
    assert_eq!(job.last_run().await.unwrap(), None);
    assert_eq!(replicas.until(130).await, [(2, "a")]);
}

#[tokio::test(start_paused = true)]
async fn a_successor_with_a_slower_clock_repeats_nothing() {
    let fixture = Fixture::in_memory().await;
    let mut replicas = Replicas::new();
    let fast = replicas.job_ahead_by(&fixture.client().await, MINUTE * 2);
    let fast = replicas.spawn(fast, "fast", Duration::ZERO).await;
    replicas.spawn(replicas.job(&fixture.client().await), "slow", Duration::ZERO).await;
    assert_eq!(replicas.until(70).await, [(3, "fast")]);
    fast.abort();
    assert_eq!(replicas.until(235).await, []);
    assert_eq!(replicas.until(245).await, [(4, "slow")]);
}

#[tokio::test(start_paused = true)]
async fn the_default_clock_follows_a_paused_one_and_a_panic_does_not_end_the_job() {
    let fixture = Fixture::in_memory().await;
    let job = ScheduledJob::every(&fixture.client().await, "/job", MINUTE).unwrap();
    let (run, mut runs) = unbounded_channel();
    let started = Instant::now();
    tokio::spawn(job.run(move |due, _| {
        run.send(due).unwrap();
        async { panic!("in the task") }
    }));
    let first = runs.recv().await.unwrap();
    assert_eq!(runs.recv().await.unwrap(), first + MINUTE);
    assert!(started.elapsed() < MINUTE * 2 + Duration::from_secs(1));
    let state = async || job.last_run().await.unwrap().unwrap().state;
    eventually("the panic is recorded", async || state().await == RunState::Panicked).await;
}

#[tokio::test]
async fn a_node_that_is_no_record_is_reported_and_left_alone() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    client.create().creating_parents_if_needed().for_path("/job/last-run", "yesterday").await.unwrap();
    let job = ScheduledJob::every(&client, "/job", MINUTE).unwrap();
    let error = soon(job.run(|_, _| async {})).await.unwrap_err();
    assert!(matches!(error.kind(), Some(ErrorKind::InvalidData(_))), "{error}");
    assert_eq!(client.get_data().for_path("/job/last-run").await.unwrap().data, "yesterday");
    fixture.assert_no_leaks().await;
}

#[tokio::test(start_paused = true)]
async fn a_run_costs_three_requests_however_many_replicas_wait() {
    for count in [3, 30] {
        let fixture = Fixture::in_memory().await;
        let mut replicas = Replicas::new();
        for _ in 0..count {
            let client = fixture.client_with(|builder| builder.session_timeout(MINUTE * 10)).await;
            replicas.spawn(replicas.job(&client), "any", Duration::ZERO).await;
        }
        replicas.until(59).await;
        fixture.cluster().reset_request_counts();
        assert_eq!(replicas.until(61).await.len(), 1);
        assert_eq!(fixture.cluster().traffic().requests, 3);
    }
}

#[cfg(feature = "cron")]
#[tokio::test(start_paused = true)]
async fn a_cron_job_runs_at_its_local_time_and_ends_with_its_last_date() {
    let fixture = Fixture::in_memory().await;
    let origin = Instant::now();
    // India was five and a half hours ahead of UTC.
    let job =
        ScheduledJob::cron(&fixture.client().await, "/job", "0 31,33 5 1 1 * 1970", "Asia/Kolkata").unwrap();
    let mut dues = Vec::new();
    let task = |due, _| {
        dues.push(due);
        async {}
    };
    job.with_clock(move || UNIX_EPOCH + origin.elapsed()).run(task).await.unwrap();
    assert_eq!(dues, [UNIX_EPOCH + MINUTE, UNIX_EPOCH + MINUTE * 3]);
}
