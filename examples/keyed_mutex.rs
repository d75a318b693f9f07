//! Two replicas count visits to URLs. Visits to one URL take turns, and visits to different ones do not wait.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use examples::{Ensemble, Outcome};
use futures::future::try_join_all;
use zk_recipes::KeyedMutex;

const URLS: [&str; 3] = ["https://example.com/a/b?q=100%", "https://example.com/🦀", ""];
const VISITS: u32 = 5;

#[tokio::main]
async fn main() -> Outcome {
    let ensemble = Ensemble::start().await?;
    let clients = [ensemble.client().await?, ensemble.client().await?];
    // It stands for a store that has no transactions of its own.
    let store = Arc::new(Mutex::new(BTreeMap::new()));

    let mut visits = Vec::new();
    for client in &clients {
        let pages = KeyedMutex::new(client, "/locks/pages")?;
        for url in URLS {
            for _ in 0..VISITS {
                let store = store.clone();
                visits.push(pages.lock_for(url)?.with_lock_spawned(move |_lease| async move {
                    let count = store.lock().expect("no task panics").get(url).copied().unwrap_or(0);
                    tokio::time::sleep(Duration::from_millis(2)).await;
                    store.lock().expect("no task panics").insert(url, count + 1);
                }));
            }
        }
    }
    try_join_all(visits).await?;
    for client in clients {
        client.close().await;
    }

    let counts = store.lock().expect("no task panics");
    println!("{counts:#?}");
    if counts.values().eq(&[2 * VISITS; URLS.len()]) { Ok(()) } else { Err("a visit was lost".into()) }
}
