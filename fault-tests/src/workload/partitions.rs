//! A partitioner whose members join, leave gracefully, or are dropped.
//!
//! Each task claims its partition as a lock's holder does, so two owners fail the check of exclusion. After
//! healing, a member stays until every partition has an owner, so one that is left without fails the check of
//! progress.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use zk_recipes::{KeyedMutex, Lease, Partitioner};

use super::actor::Actor;
use super::locks::{Share, Tenure};
use crate::schedule::RngExt;
use crate::{Check, Count};

const GROUP: &str = "/partitions";
const PARTITIONS: [&str; 5] = ["shard-0", "shard-1", "shard-2", "shard-3", "shard-4"];

pub(super) async fn step(actor: &mut Actor) -> Option<()> {
    let partitioner = Partitioner::new(&actor.view(), GROUP, &actor.name, PARTITIONS).ok()?;
    let stay = actor.rng.up_to(actor.client.session_timeout() * 3);
    let leaves_gracefully = actor.is_healed() || actor.rng.bool();
    // Each task has a clone, so the count of references tells how many are running.
    let tasks = Arc::new(());
    let observer = actor.fork();
    let membership = async {
        observer.sleep_until_healed(stay).await;
        while observer.is_healed() && is_settled(&observer, &tasks).await != Some(true) {
            sleep(Duration::from_millis(250)).await;
        }
    };
    let task = |partition, lease| own(actor.fork(), partition, lease, tasks.clone());
    let result = if leaves_gracefully {
        partitioner.run_until(membership, task).await
    } else {
        tokio::select! {
            biased;
            result = partitioner.run(task) => result,
            () = membership => Ok(()),
        }
    };
    if let Err(error) = result {
        actor.journal.violation(Check::Progress, format!("{} stopped: {error}", actor.name));
    }
    Some(())
}

/// Works on a partition until it is asked to stop, and at times for a while longer.
async fn own(mut actor: Actor, partition: String, lease: Lease, _task: Arc<()>) {
    let partition = PARTITIONS.into_iter().find(|name| *name == partition).expect("it is one of them");
    let share = Share::whole(partition, lease.fencing_token());
    let mut tenure = Tenure::begin(&actor, lease.clone(), vec![share]);
    actor.journal.count(Count::PartitionsOwned);
    while timeout(actor.client.session_timeout() / 8, lease.revoke_requested()).await.is_err() {
        tenure.look();
    }
    actor.rest().await;
}

/// Whether every partition has an owner, and this member has an even share with a task for each partition.
async fn is_settled(actor: &Actor, tasks: &Arc<()>) -> Option<bool> {
    let locks = KeyedMutex::new(&actor.client, format!("{GROUP}/locks")).ok()?;
    let mut owned = 0;
    for partition in PARTITIONS {
        let owner = locks.lock_for(partition).ok()?.holder().await.ok()??;
        owned += usize::from(owner.id == actor.name);
    }
    let members = actor.client.get_children().for_path(format!("{GROUP}/members")).await.ok()?.len();
    let least = PARTITIONS.len().checked_div(members)?;
    Some(
        (least..=PARTITIONS.len().div_ceil(members)).contains(&owned)
            && owned == Arc::strong_count(tasks) - 1,
    )
}
