//! A scheduled job whose replicas have skewed clocks, and stop gracefully or are dropped.
//!
//! Each run claims the job as a lock's holder does, so runs that overlap fail the check of exclusion. It also
//! claims its due time as a prize, so one that runs twice fails the check of writes.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio_util::sync::CancellationToken;
use zk_recipes::{Lease, MissedRuns, ScheduledJob};

use super::actor::Actor;
use super::locks::{Share, Tenure};
use crate::record::Record;
use crate::schedule::RngExt;
use crate::{Check, Count};

const JOB: &str = "/job";
const INTERVAL: Duration = Duration::from_millis(700);

pub(super) async fn step(actor: &mut Actor) -> Option<()> {
    let journal = actor.journal.clone();
    let skew = actor.rng.up_to(INTERVAL * 4);
    let missed = actor.rng.pick(&[
        MissedRuns::RunLatest,
        MissedRuns::RunAll,
        MissedRuns::SkipIfLaterThan(INTERVAL / 2),
    ]);
    let job = ScheduledJob::every(&actor.view(), JOB, INTERVAL).ok()?.on_missed(missed);
    let job = job.with_clock(move || UNIX_EPOCH + journal.now() + skew);

    let stay = actor.rng.up_to(actor.client.session_timeout() * 3);
    let stops_gracefully = actor.is_healed() || actor.rng.bool();
    let ran_after_healing = CancellationToken::new();
    let observer = actor.fork();
    let shutdown = async {
        observer.sleep_until_healed(stay).await;
        // After healing, each replica in turn must get a run.
        if observer.is_healed() {
            ran_after_healing.cancelled().await;
        }
    };
    let task = |due, lease| {
        if actor.is_healed() {
            ran_after_healing.cancel();
        }
        run(actor.fork(), due, lease)
    };
    let result = if stops_gracefully {
        job.run_until(shutdown, task).await
    } else {
        tokio::select! {
            biased;
            result = job.run(task) => result,
            () = shutdown => Ok(()),
        }
    };
    if let Err(error) = result {
        actor.journal.violation(Check::Progress, format!("{} stopped: {error}", actor.name));
    }
    Some(())
}

async fn run(mut actor: Actor, due: SystemTime, lease: Lease) {
    let due = due.duration_since(UNIX_EPOCH).unwrap_or_default();
    actor.journal.record(Record::Won { prize: format!("the job's run at {due:?}") });
    actor.journal.count(Count::JobRuns);
    // One holder's runs share a fencing token, so the claim has none.
    let mut tenure = Tenure::begin(&actor, lease, vec![Share::part(JOB, 1)]);
    actor.rest().await;
    tenure.look();
}
