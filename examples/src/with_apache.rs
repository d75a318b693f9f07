//! Runs a command with `ZK_CONNECT` naming a temporary Apache ZooKeeper, as in
//! `cargo run --bin with-apache -- cargo run --example locked_counter`.

use std::process::Command;

use examples::Outcome;
use zk_testserver::ApacheServer;

#[tokio::main]
async fn main() -> Outcome {
    let mut words = std::env::args_os().skip(1);
    let program = words.next().ok_or("usage: with-apache COMMAND...")?;
    let server = ApacheServer::start().await?;
    let status = Command::new(program).args(words).env("ZK_CONNECT", server.connect_string()).status()?;
    if status.success() { Ok(()) } else { Err(format!("the command ended with {status}").into()) }
}
