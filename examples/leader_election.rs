//! Three candidates take turns to lead, while an observer that does not stand reports who does.

use std::ops::ControlFlow;
use std::sync::Mutex;
use std::time::Duration;

use examples::{Ensemble, Outcome};
use futures::TryStreamExt;
use futures::future::try_join_all;
use zk_recipes::LeaderSelector;

const CANDIDATES: [&str; 3] = ["ann", "bob", "cat"];
const TERMS: usize = 2;

#[tokio::main]
async fn main() -> Outcome {
    let ensemble = Ensemble::start().await?;
    let client = ensemble.client().await?;
    let path = format!("/election-{}", client.unique_id());
    // Each leader notes its token when it starts and when it stops.
    let log = &Mutex::new(Vec::new());
    let note = |token| log.lock().expect("no task panics").push(token);

    let stand = async |id: &str| -> Outcome {
        let selector = LeaderSelector::new(&ensemble.client().await?, &path, id)?;
        let mut terms = 0;
        let leading = selector.lead_repeatedly(|lease| {
            terms += 1;
            // If leadership is lost, this is dropped at its next await, and the candidate queues again.
            async move {
                println!("{id} leads, with token {}", lease.fencing_token());
                note(lease.fencing_token());
                tokio::time::sleep(Duration::from_millis(50)).await;
                note(lease.fencing_token());
                if terms < TERMS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            }
        });
        Ok(leading.await?)
    };
    let observe =
        LeaderSelector::new(&client, &path, "observer")?.watch_leader().try_for_each(async |leader| {
            println!("  the observer sees {}", leader.as_ref().map_or("no leader", |leader| &leader.id));
            Ok(())
        });
    tokio::select! {
        served = try_join_all(CANDIDATES.map(stand)) => drop(served?),
        ended = observe => ended?,
    }

    client.delete().quietly().for_path(&path).await?;
    client.close().await;
    let log = log.lock().expect("no task panics");
    if log.len() == 2 * TERMS * CANDIDATES.len() && log.is_sorted() {
        Ok(())
    } else {
        Err("terms overlapped".into())
    }
}
