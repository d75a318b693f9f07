//! Two replicas share a job that is due five times a second. Each shuts down after three runs, so the second
//! takes over where the first has stopped.

use std::time::{Duration, SystemTime};

use examples::{Ensemble, Outcome};
use tokio_util::sync::CancellationToken;
use zk_recipes::ScheduledJob;

const RUNS: usize = 3;

/// Returns the due times that this replica ran.
async fn replica(ensemble: &Ensemble, path: &str, name: &'static str) -> Outcome<Vec<SystemTime>> {
    let client = ensemble.client().await?;
    let job = ScheduledJob::every(&client, path, Duration::from_millis(200))?;
    let shutdown = CancellationToken::new();
    let mut ran = Vec::new();
    job.run_until(shutdown.cancelled(), |due, lease| {
        ran.push(due);
        if ran.len() == RUNS {
            shutdown.cancel();
        }
        async move { println!("{name} runs {due:?} with token {}", lease.fencing_token()) }
    })
    .await?;
    client.close().await;
    Ok(ran)
}

#[tokio::main]
async fn main() -> Outcome {
    let ensemble = Ensemble::start().await?;
    let operator = ensemble.client().await?;
    let path = format!("/job-{}", operator.unique_id());
    let (one, other) =
        tokio::try_join!(replica(&ensemble, &path, "pod-1"), replica(&ensemble, &path, "pod-2"))?;
    operator.delete().deleting_children_if_needed().for_path(&path).await?;
    operator.close().await;
    if one.iter().any(|due| other.contains(due)) { Err("a due time ran twice".into()) } else { Ok(()) }
}
