//! Barriers: one that holds everybody back, and one that a group enters and leaves together.

mod double;
mod single;

pub use double::{BarrierMember, DistributedDoubleBarrier};
pub use single::DistributedBarrier;
use zk_client::{Client, Status, WatchEvent};

/// Waits for a watch, and then for a connection: an outage while waiting uses up no retries.
async fn next_change(client: &Client, watch: impl Future<Output = WatchEvent>) -> WatchEvent {
    let event = watch.await;
    client.wait_for_status(Status::is_connected).await;
    event
}
