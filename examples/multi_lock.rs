//! Three clients pay each other in a circle. Each locks both accounts, payer first, and none deadlocks.

use examples::{Ensemble, Outcome, read_number};
use futures::future::try_join_all;
use zk_client::Client;
use zk_recipes::InterProcessMultiLock;

const PAYMENTS: usize = 20;

async fn pay(client: Client, from: &str, to: &str) -> Outcome {
    let both = InterProcessMultiLock::new(&client, [format!("{from}/lock"), format!("{to}/lock")])?;
    for _ in 0..PAYMENTS {
        let guard = both.acquire().await?;
        let (debit, credit) = (read_number(&client, from).await? - 1, read_number(&client, to).await? + 1);
        // It commits only while both locks are still this client's.
        guard
            .transaction()
            .set_data(from, debit.to_string())
            .set_data(to, credit.to_string())
            .commit()
            .await?;
        guard.release().await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Outcome {
    let ensemble = Ensemble::start().await?;
    let client = ensemble.client().await?;
    let root = format!("/bank-{}", client.unique_id());
    let accounts = ["ann", "bob", "cat"].map(|name| format!("{root}/{name}"));
    for account in &accounts {
        client.create().creating_parents_if_needed().for_path(account, "100").await?;
    }

    let circle = accounts.iter().zip(accounts.iter().cycle().skip(1));
    try_join_all(circle.map(async |(from, to)| pay(ensemble.client().await?, from, to).await)).await?;

    let balances = try_join_all(accounts.iter().map(|account| read_number(&client, account))).await?;
    client.delete().deleting_children_if_needed().for_path(&root).await?;
    client.close().await;
    println!("after {PAYMENTS} payments each, the balances are {balances:?}");
    if balances == [100; 3] { Ok(()) } else { Err("a payment was lost".into()) }
}
