//! One task of a workload, which treats futures as carelessly as programs do.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use zk_client::{Client, ErrorCode, RetryPolicy};

use crate::Count;
use crate::record::{Expect, Journal, Record};
use crate::schedule::RngExt;
use crate::worker::{Plan, has_quorum_check};

const LEAST_REST: Duration = Duration::from_millis(20);

/// What came of a call; `None` if its future was dropped.
pub(super) type Attempt<T> = Option<zk_recipes::Result<T>>;

pub(crate) struct Actor {
    pub(super) worker: usize,
    pub(super) name: String,
    pub(super) client: Client,
    pub(super) journal: Journal,
    pub(super) rng: Rng,
    pub(super) longest_rest: Duration,
    healed: CancellationToken,
    marks: u64,
}

impl Actor {
    pub(crate) fn new(
        worker: usize,
        name: &str,
        client: Client,
        journal: Journal,
        rng: Rng,
        plan: &Plan,
        healed: CancellationToken,
    ) -> Self {
        let name = name.to_owned();
        let longest_rest = plan.longest_rest;
        Self { worker, name, client, journal, rng, longest_rest, healed, marks: 0 }
    }

    pub(super) fn is_healed(&self) -> bool {
        self.healed.is_cancelled()
    }

    /// An actor for a task that this one starts. It shares the name, so it must make no marks.
    pub(super) fn fork(&mut self) -> Self {
        Self {
            name: self.name.clone(),
            client: self.client.clone(),
            journal: self.journal.clone(),
            rng: self.rng.fork(),
            healed: self.healed.clone(),
            ..*self
        }
    }

    /// Sleeps for `longest`, or until all is healed.
    pub(super) async fn sleep_until_healed(&self, longest: Duration) {
        self.healed.run_until_cancelled(sleep(longest)).await;
    }

    /// Many steps follow the last at once, while its clean-up is still on the way.
    pub(super) async fn rest(&mut self) {
        let rest = if self.rng.one_in(3) { Duration::ZERO } else { self.rng.up_to(self.longest_rest) };
        self.sleep_until_healed(rest).await;
        // Steps that fail at once must not keep virtual time from passing.
        sleep(LEAST_REST * u32::from(self.is_healed())).await;
    }

    /// A name that no other write of the round has.
    pub(super) fn new_mark(&mut self) -> String {
        self.marks += 1;
        format!("{}-{}", self.name, self.marks)
    }

    /// The client, at times with little patience.
    pub(super) fn view(&mut self) -> Client {
        match self.rng.u8(..12) {
            _ if self.is_healed() => self.client.clone(),
            0 => self.client.fail_fast(),
            1 => self.client.with_retry_policy(RetryPolicy::none()),
            2 => self.client.with_timeout(self.rng.up_to(self.client.session_timeout() / 2)),
            _ => self.client.clone(),
        }
    }

    /// Runs a call. Until all is healed, it may be dropped or neglected at any await after its first poll.
    pub(super) async fn attempt<T, E>(&mut self, call: impl Future<Output = Result<T, E>>) -> Attempt<T>
    where
        zk_recipes::Error: From<E>,
    {
        let mut call = Box::pin(call);
        let polls = self.rng.u8(1..=5);
        let session_timeout = self.client.session_timeout();
        let result = match self.rng.u8(..24) {
            _ if self.is_healed() => Some(call.await),
            0 => poll_times(polls, false, &mut call).await,
            1 => poll_times(polls, true, &mut call).await,
            2 => timeout(self.rng.up_to(session_timeout), call).await.ok(),
            3 if self.rng.one_in(3) => match poll_times(polls, true, &mut call).await {
                None => {
                    sleep(self.rng.up_to(session_timeout * 3 / 2)).await;
                    Some(call.await)
                }
                finished => finished,
            },
            _ => Some(call.await),
        };
        let result = result.map(|result| result.map_err(zk_recipes::Error::from));
        tracing::debug!("{}: {}", self.name, story(&result));
        if result.is_none() {
            self.journal.count(Count::DroppedFutures);
        }
        result
    }

    /// Counts a write, and says how often it was applied if its result tells the truth.
    pub(super) fn expect<T>(&self, write: &Attempt<T>) -> Expect {
        let (count, expect) = match write {
            None => return Expect::AtMostOnce,
            Some(Ok(_)) => (Count::AcknowledgedWrites, Expect::Once),
            Some(Err(error)) if error.is_outcome_unknown() => (Count::UnknownOutcomes, Expect::AtMostOnce),
            Some(Err(_)) => (Count::RefusedWrites, Expect::Never),
        };
        self.journal.count(count);
        expect
    }

    /// Records what a cache shows of a value that only grows, while it says that it is not stale.
    pub(super) fn read_while_fresh(&self, register: &str, value: i64) {
        // The client takes up to one timeout to notice a silence, and a read of the cache's may wait another.
        let as_of = self.journal.now().saturating_sub(self.client.session_timeout() * 2);
        let register = register.to_owned();
        let by = format!("a cache of {} that is not stale", self.name);
        self.journal.record(match has_quorum_check(self.worker) {
            true => Record::Read { register, value, as_of, by },
            false => Record::ReadWithoutQuorum { register, value, as_of, by },
        });
    }

    /// Records a write that leaves `mark`, and gives its result if it succeeded.
    pub(super) fn wrote<T>(&self, mark: String, write: Attempt<T>) -> Option<T> {
        self.journal.record(Record::Wrote { mark, expect: self.expect(&write), story: story(&write) });
        write?.ok()
    }
}

pub(super) fn story<T>(attempt: &Attempt<T>) -> String {
    match attempt {
        None => "dropped".to_owned(),
        Some(Ok(_)) => "succeeded".to_owned(),
        Some(Err(error)) => error.to_string(),
    }
}

pub(super) fn code<T>(attempt: &Attempt<T>) -> Option<ErrorCode> {
    attempt.as_ref()?.as_ref().err()?.code()
}

/// Gives up after so many polls: at once, or when the future is next woken, with its news not yet taken.
async fn poll_times<F: Future + Unpin>(
    mut polls: u8,
    until_woken: bool,
    future: &mut F,
) -> Option<F::Output> {
    poll_fn(|cx| {
        let Some(left) = polls.checked_sub(1) else { return Poll::Ready(None) };
        polls = left;
        match std::pin::Pin::new(&mut *future).poll(cx) {
            Poll::Pending if polls == 0 && !until_woken => Poll::Ready(None),
            poll => poll.map(Some),
        }
    })
    .await
}
