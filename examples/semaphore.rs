//! Six workers share a pool of three connections; a big job takes two at once.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use examples::{Ensemble, Outcome};
use futures::future::try_join_all;
use zk_recipes::InterProcessSemaphore;

const CONNECTIONS: usize = 3;

#[tokio::main]
async fn main() -> Outcome {
    let ensemble = Ensemble::start().await?;
    let client = ensemble.client().await?;
    let pool = format!("/pool-{}", client.unique_id());
    let (in_use, most) = (AtomicUsize::new(0), AtomicUsize::new(0));

    let work = async |worker: usize| -> Outcome {
        let needed = if worker.is_multiple_of(3) { 2 } else { 1 };
        let semaphore = InterProcessSemaphore::new(&ensemble.client().await?, &pool, CONNECTIONS)?;
        let leases = semaphore.leases(needed)?.acquire().await?;
        let now = in_use.fetch_add(needed, Ordering::SeqCst) + needed;
        most.fetch_max(now, Ordering::SeqCst);
        println!("worker {worker} took {needed}; {now} of {CONNECTIONS} are in use");
        tokio::time::sleep(Duration::from_millis(50)).await;
        in_use.fetch_sub(needed, Ordering::SeqCst);
        Ok(leases.release().await?)
    };
    try_join_all((1..=6).map(work)).await?;

    client.delete().quietly().deleting_children_if_needed().for_path(&pool).await?;
    client.close().await;
    if most.into_inner() <= CONNECTIONS { Ok(()) } else { Err("the pool was overdrawn".into()) }
}
