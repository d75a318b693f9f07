//! Several clients add to one counter with a read and an unversioned write, which only the lock makes safe.

use examples::{Ensemble, Outcome, read_number};
use futures::future::try_join_all;
use zk_client::Client;
use zk_recipes::InterProcessMutex;

const CLIENTS: i64 = 5;
const INCREMENTS: i64 = 40;

async fn count(client: Client, name: i64, counter: &str) -> Outcome {
    let mutex = InterProcessMutex::new(&client, format!("{counter}/lock"))?;
    let mut token = 0;
    for _ in 0..INCREMENTS {
        let guard = mutex.acquire().await?;
        let next = read_number(&client, counter).await? + 1;
        client.set_data().for_path(counter, next.to_string()).await?;
        token = guard.fencing_token();
        guard.release().await?;
    }
    println!("client {name} added {INCREMENTS}; its last fencing token was {token}");
    client.close().await;
    Ok(())
}

#[tokio::main]
async fn main() -> Outcome {
    let ensemble = Ensemble::start().await?;
    let client = ensemble.client().await?;
    let counter = format!("/counter-{}", client.unique_id());
    client.create().for_path(&counter, "0").await?;

    try_join_all((1..=CLIENTS).map(async |name| count(ensemble.client().await?, name, &counter).await))
        .await?;

    let total = read_number(&client, &counter).await?;
    client.delete().deleting_children_if_needed().for_path(&counter).await?;
    client.close().await;
    println!("total: {total}, expected: {}", CLIENTS * INCREMENTS);
    if total == CLIENTS * INCREMENTS { Ok(()) } else { Err("an increment was lost".into()) }
}
