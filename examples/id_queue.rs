//! Orders wait in a queue under their ids, and one is cancelled before a worker gets to it.

use examples::{Ensemble, Outcome};
use zk_recipes::DistributedIdQueue;

#[tokio::main]
async fn main() -> Outcome {
    let ensemble = Ensemble::start().await?;
    let client = ensemble.client().await?;
    let base = format!("/shop-{}", client.unique_id());
    let queue = DistributedIdQueue::new(&client, format!("{base}/shipments"))?;
    queue.put_all([("two books", "order-1"), ("a lamp", "order-2"), ("a chair", "order-3")]).await?;

    let mut worker = queue.consumer_with(|item| String::from_utf8(item.to_vec())).await?;
    let first = worker.take().await?;
    for id in ["order-1", "order-2"] {
        // An item that a worker holds is not removed.
        let outcome = if queue.remove(id).await? > 0 { "cancelled" } else { "too late to cancel" };
        println!("{id}: {outcome}");
    }

    let second = worker.take().await?;
    assert_eq!((first.id(), second.id()), (Some("order-1"), Some("order-3")));
    for shipment in [first, second] {
        println!("{}: shipped {}", shipment.id().unwrap_or_default(), shipment.item());
        shipment.ack().await?;
    }

    client.delete().deleting_children_if_needed().for_path(&base).await?;
    client.close().await;
    Ok(())
}
