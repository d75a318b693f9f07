//! A service's own test of a long outage. The server is in memory and the clock is paused, so it takes no time.

use std::error::Error;
use std::time::Duration;

use tokio::time::Instant;
use zk_client::{Client, CreateMode};
use zk_testserver::TestCluster;

#[tokio::test(start_paused = true)]
async fn a_worker_that_is_cut_off_loses_its_registration() -> Result<(), Box<dyn Error>> {
    let cluster = TestCluster::builder(3).in_memory().start().await?;
    let member = &cluster.members()[0];
    let worker = Client::builder()
        .connect_string(member.connect_string())
        .dialer(cluster.dialer())
        .session_timeout(Duration::from_secs(30))
        .connect()
        .await?;
    worker.create().with_mode(CreateMode::Ephemeral).for_path("/worker", "ready").await?;

    let outage = Instant::now();
    member.cut_off();
    cluster.wait_until(|cluster| cluster.node("/worker").is_none()).await;
    assert_eq!(outage.elapsed().as_secs(), 30);

    // Once the member is back, the same client goes on in a new session.
    member.heal();
    cluster.wait_until(|cluster| !cluster.sessions().is_empty()).await;
    assert!(worker.check_exists().for_path("/worker").await?.is_none());
    Ok(())
}
