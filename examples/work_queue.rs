//! Two workers drain a queue, and take up the job of a third that dies before it is done.

use std::num::ParseIntError;

use examples::{Ensemble, Outcome};
use tokio::sync::mpsc;
use zk_client::{Bytes, Client};
use zk_recipes::{DistributedQueue, QueueConsumer};

const JOBS: u32 = 8;

fn invoice_number(item: &Bytes) -> Result<u32, ParseIntError> {
    String::from_utf8_lossy(item).parse()
}

async fn consumer(client: &Client, path: &str) -> Outcome<QueueConsumer<u32>> {
    Ok(DistributedQueue::new(client, path)?.consumer_with(invoice_number).await?)
}

async fn work(name: &str, mut jobs: QueueConsumer<u32>, done: mpsc::Sender<u32>) -> Outcome {
    loop {
        let job = jobs.take().await?;
        let invoice = *job.item();
        println!("{name}: sends invoice {invoice}");
        job.ack().await?;
        done.send(invoice).await?;
    }
}

#[tokio::main]
async fn main() -> Outcome {
    let ensemble = Ensemble::start().await?;
    let producer = ensemble.client().await?;
    let base = format!("/invoices-{}", producer.unique_id());
    let path = format!("{base}/to-send");
    let queue = DistributedQueue::new(&producer, &path)?;
    queue.put_all((1..=JOBS).map(|invoice| invoice.to_string())).await?;
    println!("producer: put {JOBS} jobs");

    let doomed = ensemble.client().await?;
    let unfinished = consumer(&doomed, &path).await?.take().await?;
    println!("doomed: takes invoice {}", unfinished.item());

    let (done, mut reports) = mpsc::channel(1);
    let mut workers = Vec::new();
    for name in ["worker 1", "worker 2"] {
        let client = ensemble.client().await?;
        workers.push((tokio::spawn(work(name, consumer(&client, &path).await?, done.clone())), client));
    }
    drop(done);

    let mut sent = Vec::new();
    for count in 1..=JOBS {
        if count == JOBS {
            println!("doomed: its session ends");
            doomed.close().await;
        }
        sent.push(reports.recv().await.ok_or("the workers have failed")?);
    }
    assert_eq!(sent.last(), Some(unfinished.item()));
    sent.sort_unstable();
    assert_eq!(sent, Vec::from_iter(1..=JOBS));
    assert_eq!(queue.count().await?, 0);

    for (worker, client) in workers {
        worker.abort();
        client.close().await;
    }
    producer.delete().deleting_children_if_needed().for_path(&base).await?;
    producer.close().await;
    Ok(())
}
