//! A writer moves money between two accounts in two steps, and readers never see it halfway.

use examples::{Ensemble, Outcome, read_number};
use futures::future::try_join_all;
use zk_client::Client;
use zk_recipes::InterProcessReadWriteLock;

const TOTAL: i64 = 100;
const ROUNDS: i64 = 10;

async fn audit(client: &Client, root: &str) -> Outcome<(i64, i64)> {
    let (ann, bob) = (
        read_number(client, format!("{root}/ann")).await?,
        read_number(client, format!("{root}/bob")).await?,
    );
    if ann + bob == TOTAL { Ok((ann, bob)) } else { Err("a reader saw half a transfer".into()) }
}

async fn write(client: Client, root: &str) -> Outcome {
    let lock = InterProcessReadWriteLock::new(&client, format!("{root}/lock"))?;
    for moved in 1..=ROUNDS {
        let writing = lock.write_lock().acquire().await?;
        client.set_data().for_path(format!("{root}/ann"), (TOTAL - moved).to_string()).await?;
        client.set_data().for_path(format!("{root}/bob"), moved.to_string()).await?;

        // Readers may come in now, but no other writer can before this one has checked its work.
        let reading = writing.downgrade().await?;
        audit(&client, root).await?;
        reading.release().await?;
    }
    Ok(())
}

async fn read(client: Client, root: &str) -> Outcome {
    let lock = InterProcessReadWriteLock::new(&client, format!("{root}/lock"))?;
    let mut last = (0, 0);
    for _ in 0..ROUNDS {
        last = lock.read_lock().with_lock(|_| audit(&client, root)).await??;
    }
    println!("a reader found the total right {ROUNDS} times, last as {last:?}");
    Ok(())
}

#[tokio::main]
async fn main() -> Outcome {
    let ensemble = Ensemble::start().await?;
    let client = ensemble.client().await?;
    let root = format!("/accounts-{}", client.unique_id());
    for (name, balance) in [("ann", TOTAL), ("bob", 0)] {
        client
            .create()
            .creating_parents_if_needed()
            .for_path(format!("{root}/{name}"), balance.to_string())
            .await?;
    }

    let readers = try_join_all((0..3).map(async |_| read(ensemble.client().await?, &root).await));
    tokio::try_join!(write(ensemble.client().await?, &root), readers)?;

    client.delete().deleting_children_if_needed().for_path(&root).await?;
    client.close().await;
    Ok(())
}
