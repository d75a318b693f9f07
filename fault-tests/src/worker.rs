//! One client, and the workloads that share it.

use std::time::Duration;

use fastrand::Rng;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use zk_client::{Client, ConnectionState};

use crate::record::{Journal, Record};
use crate::round::PATIENCE;
use crate::tree::Tree;
use crate::workload::{self, Actor, Workload};
use crate::{Check, Count};

/// What every worker does in a round.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) seed: u64,
    pub(crate) namespace: String,
    /// Each runs in a task of its own. One that is named twice also contends within the client.
    pub(crate) workloads: Vec<Workload>,
    /// The longest rest between two steps.
    pub(crate) longest_rest: Duration,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Order {
    Start(Plan),
    /// All is healed: let each workload succeed once more, and stop it.
    Finish,
    /// Wait until the caches show this, and drop them.
    Compare(Tree),
}

/// Whether this worker's client is to have `ClientBuilder::quorum_check`. Every round has both kinds.
pub(crate) fn has_quorum_check(worker: usize) -> bool {
    worker % 2 == 1
}

type Tasks = Vec<(String, JoinHandle<()>)>;

/// Carries out orders until there are no more.
pub(crate) async fn serve(
    index: usize,
    client: Client,
    journal: Journal,
    orders: mpsc::UnboundedReceiver<Order>,
) {
    let count_states = client.states().for_each(async |state| match state {
        ConnectionState::Lost => journal.count(Count::Expiries),
        ConnectionState::Reconnected => journal.count(Count::Reconnects),
        _ => {}
    });
    tokio::select! {
        biased;
        () = obey(index, &client, &journal, orders) => {}
        () = count_states => {}
    }
    client.close().await;
}

async fn obey(index: usize, client: &Client, journal: &Journal, mut orders: mpsc::UnboundedReceiver<Order>) {
    let mut actors = Tasks::new();
    let mut subscribers = Tasks::new();
    let mut healed = CancellationToken::new();
    let mut truths = Vec::new();
    while let Some(order) = orders.recv().await {
        match order {
            Order::Start(plan) => {
                healed = CancellationToken::new();
                let client = client.using_namespace(&plan.namespace).expect("the namespace is valid");
                let mut rng = Rng::with_seed(plan.seed.wrapping_add(index as u64));
                for (slot, workload) in plan.workloads.iter().copied().enumerate() {
                    let name = format!("w{index}-{workload:?}{slot}");
                    let mut actor = || {
                        let client = client.clone();
                        let journal = journal.clone();
                        Actor::new(index, &name, client, journal, rng.fork(), &plan, healed.clone())
                    };
                    actors.push((name.clone(), tokio::spawn(workload.run(actor()))));
                    if workload == Workload::Config {
                        let (tell, truth) = oneshot::channel();
                        truths.push(tell);
                        let subscriber = workload::subscribe(actor(), truth);
                        subscribers.push((format!("the subscriber of {name}"), tokio::spawn(subscriber)));
                    }
                }
            }
            Order::Finish => {
                healed.cancel();
                join(&mut actors, journal).await;
            }
            Order::Compare(tree) => {
                for tell in truths.drain(..) {
                    drop(tell.send(tree.clone()));
                }
                join(&mut subscribers, journal).await;
            }
        }
        journal.record(Record::Done);
    }
}

async fn join(tasks: &mut Tasks, journal: &Journal) {
    let deadline = Instant::now() + PATIENCE;
    let mut stuck = Vec::new();
    for (name, mut task) in tasks.drain(..) {
        match timeout_at(deadline, &mut task).await {
            Ok(Ok(())) => {}
            Ok(Err(panic)) => journal.violation(Check::Progress, format!("{name}: {panic}")),
            Err(_) => {
                journal.violation(Check::Progress, format!("{name} is stuck, long after healing"));
                stuck.push(task);
            }
        }
    }
    stuck.iter().for_each(JoinHandle::abort);
}
