//! Three processes take order ids from one counter, in blocks, and count and close the batch together.

use std::collections::BTreeSet;

use examples::{Ensemble, Outcome};
use futures::future::try_join_all;
use zk_client::Client;
use zk_recipes::{CachedAtomicLong, DistributedAtomicInteger, DistributedAtomicLong, DistributedAtomicValue};

const PROCESSES: i32 = 3;
const ORDERS_EACH: usize = 250;

/// One process. It returns the ids that it gave to its orders.
async fn take_orders(client: &Client, base: &str, name: &str) -> Outcome<Vec<i64>> {
    // One call in a hundred goes to the server.
    let ids = CachedAtomicLong::new(DistributedAtomicLong::new(client, format!("{base}/order-id"))?, 100)?;
    let mut taken = Vec::new();
    for _ in 0..ORDERS_EACH {
        taken.push(ids.next().await?);
    }
    println!("{name}: took ids from {:?} to {:?}", taken.first(), taken.last());

    // Each caller gets a number of its own, so exactly one of them finds that it is the last.
    let finished = DistributedAtomicInteger::new(client, format!("{base}/finished"))?;
    if finished.increment().await?.after == PROCESSES {
        let state = DistributedAtomicValue::new(client, format!("{base}/state"))?;
        assert!(state.compare_and_set("open", "closed").await?);
        println!("{name}: is the last, and closes the batch");
    }
    Ok(taken)
}

#[tokio::main]
async fn main() -> Outcome {
    let ensemble = Ensemble::start().await?;
    let operator = ensemble.client().await?;
    let base = format!("/batch-{}", operator.unique_id());
    let state = DistributedAtomicValue::new(&operator, format!("{base}/state"))?;
    state.initialize("open").await?;

    let processes = (1..=PROCESSES).map(async |number| {
        let client = ensemble.client().await?;
        let taken = take_orders(&client, &base, &format!("process {number}")).await;
        client.close().await;
        taken
    });
    let ids: BTreeSet<_> = try_join_all(processes).await?.into_iter().flatten().collect();
    println!("{} orders have an id of their own", ids.len());
    assert_eq!(ids.len(), PROCESSES as usize * ORDERS_EACH);
    assert_eq!(state.get().await?, "closed");

    operator.delete().deleting_children_if_needed().for_path(&base).await?;
    operator.close().await;
    Ok(())
}
