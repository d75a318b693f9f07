//! The API at a glance: nodes, a lock and a cache. It needs only our crates, tokio and futures.

use std::time::Duration;

use futures::StreamExt;
use zk_client::{Client, CreateMode, RetryPolicy};
use zk_recipes::{Cache, CacheEvent, InterProcessMutex};

async fn charge(fencing_token: i64) -> String {
    format!("charged with token {fencing_token}")
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = zk_testserver::TestServer::start().await?;
    let named = std::env::var("ZK_CONNECT").ok().filter(|named| !named.is_empty());
    let client = Client::builder()
        .connect_string(named.unwrap_or(server.connect_string()))
        .session_timeout(Duration::from_secs(60))
        .connection_timeout(Duration::from_secs(15))
        .retry_policy(RetryPolicy::exponential_backoff(Duration::from_millis(300), 10))
        .namespace("rust-examples/tour")
        .connect()
        .await?;

    let create = client.create().creating_parents_if_needed().with_mode(CreateMode::Ephemeral);
    let created = create.for_path("/app/child", "hi").await?;
    let node = client.get_data().for_path(&created.path).await?;
    client.set_data().with_version(node.stat.version).for_path("/app/child", "你好").await?;
    let names: Vec<String> = client.get_children().for_path("/app").await?;
    assert_eq!(names, ["child"]);
    client.delete().guaranteed().deleting_children_if_needed().for_path("/app").await?;
    assert_eq!(client.check_exists().for_path("/app").await?, None);

    let mutex = InterProcessMutex::new(&client, "/locks/invoice-42")?;
    let guard = mutex.acquire().await?;
    assert!(guard.is_held() && mutex.try_acquire().await?.is_none());
    println!("{}", charge(guard.fencing_token()).await);
    guard.release().await?;
    println!("{}", mutex.with_lock(|lease| async move { charge(lease.fencing_token()).await }).await?);

    let create = client.create().creating_parent_containers_if_needed().with_mode(CreateMode::Ephemeral);
    create.for_path("/config/db", "db1").await?;
    let cache = Cache::builder(&client, "/config").start().await?;
    assert!(cache.get("/config/db").is_some_and(|node| node.data == "db1") && cache.len() == 2);
    let mut events = cache.subscribe();
    client.set_data().for_path("/config/db", "db2").await?;
    while let Some(event) = events.next().await {
        if let CacheEvent::Changed { old, new } = event {
            println!("{} went from {:?} to {:?}", new.path(), old.data, new.data);
            break;
        }
    }
    client.close().await;
    Ok(())
}
