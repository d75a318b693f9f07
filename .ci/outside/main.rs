//! A user's program, which `.ci/package` builds outside the workspace against the packaged crates.

use zk_client::Client;
use zk_recipes::InterProcessMutex;
use zk_testserver::TestServer;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = TestServer::start().await?;
    let client = Client::connect(server.connect_string()).await?;
    let guard = InterProcessMutex::new(&client, "/locks/report")?.acquire().await?;
    client.create().for_path("/report", "written under the lock").await?;
    guard.release().await?;
    assert_eq!(client.get_data().for_path("/report").await?.data, "written under the lock");
    client.close().await;
    println!("the packaged crates work");
    Ok(())
}
