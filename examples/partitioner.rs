//! Three replicas join a group one by one and share twelve shards. Then they leave one by one.

use std::collections::BTreeMap;

use examples::{Ensemble, Outcome};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use zk_recipes::{Lease, Partitioner};

const SHARDS: usize = 12;

/// The shards that each replica is working on.
type Shares = BTreeMap<&'static str, Vec<String>>;

/// The work on one shard. A real one would consume messages until it is asked to stop.
async fn consume(replica: &'static str, shard: String, lease: Lease, shares: watch::Sender<Shares>) {
    shares.send_modify(|shares| shares.entry(replica).or_default().push(shard.clone()));
    lease.revoke_requested().await;
    shares.send_modify(|shares| shares.entry(replica).or_default().retain(|owned| *owned != shard));
}

async fn show_when_balanced(shares: &watch::Sender<Shares>, replicas: usize) -> Outcome {
    let is_balanced = |shares: &Shares| {
        shares.values().filter(|share| share.len() == SHARDS / replicas).count() == replicas
    };
    println!("{:?}", *shares.subscribe().wait_for(is_balanced).await?);
    Ok(())
}

#[tokio::main]
async fn main() -> Outcome {
    let ensemble = Ensemble::start().await?;
    let shares = watch::Sender::new(Shares::new());
    let mut replicas = Vec::new();

    for id in ["pod-1", "pod-2", "pod-3"] {
        let client = ensemble.client().await?;
        let partitioner = Partitioner::new(&client, "/shards", id, 0..SHARDS)?;
        let shutdown = CancellationToken::new();
        let reported = shares.clone();
        let task = move |shard, lease| consume(id, shard, lease, reported.clone());
        let running = tokio::spawn(partitioner.run_until(shutdown.clone().cancelled_owned(), task));
        replicas.push((client, shutdown, running));
        show_when_balanced(&shares, replicas.len()).await?;
    }

    while let Some((client, shutdown, running)) = replicas.pop() {
        shutdown.cancel();
        running.await??;
        client.close().await;
        if !replicas.is_empty() {
            show_when_balanced(&shares, replicas.len()).await?;
        }
    }
    Ok(())
}
