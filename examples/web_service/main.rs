//! A small axum service that reloads its config, guards a critical section, serves Prometheus metrics and a
//! readiness probe, and shuts down cleanly. It sends itself a few requests and ends; with `-- --serve` it
//! goes on until Ctrl-C.

mod service;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;

use examples::{Ensemble, Outcome};
use minreq::Method;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use zk_client::Client;

/// One instance of the service, on a free loopback port.
struct Instance {
    address: SocketAddr,
    shutdown: CancellationToken,
    task: JoinHandle<Outcome>,
}

impl Instance {
    async fn start(client: Client) -> Outcome<Self> {
        let (listener, shutdown) = (TcpListener::bind("127.0.0.1:0").await?, CancellationToken::new());
        let address = listener.local_addr()?;
        Ok(Self { address, task: tokio::spawn(service::serve(client, listener, shutdown.clone())), shutdown })
    }

    /// Sends the request at once, and gives the status and body.
    fn ask(&self, method: Method, path: &str) -> impl Future<Output = Outcome<String>> + use<> {
        let request = minreq::Request::new(method, format!("http://{}{path}", self.address));
        let response = tokio::task::spawn_blocking(|| request.send());
        async {
            let response = response.await??;
            Ok(format!("{} {}", response.status_code, response.as_str()?))
        }
    }

    async fn wait_for(&self, path: &str, answer: &str) -> Outcome {
        while !self.ask(Method::Get, path).await?.starts_with(answer) {}
        Ok(())
    }

    async fn stop(self) -> Outcome {
        self.shutdown.cancel();
        self.task.await?
    }
}

async fn put(operator: &Client, path: &str, value: &str) -> Outcome {
    operator.create().creating_parents_if_needed().or_set_data().for_path(path, value).await?;
    Ok(())
}

async fn open_account(operator: &Client) -> Outcome {
    put(operator, service::BALANCE, "100").await?;
    put(operator, service::LIMITS, r#"{"max_withdrawal": 10}"#).await
}

#[tokio::main]
async fn main() -> Outcome {
    service::prometheus();
    let ensemble = Ensemble::start().await?;
    let operator = ensemble.client().await?;
    open_account(&operator).await?;
    let instance = Instance::start(ensemble.client().await?).await?;

    println!("withdraw 30: {}", instance.ask(Method::Post, "/withdraw/30").await?);
    put(&operator, service::LIMITS, r#"{"max_withdrawal": 50}"#).await?;
    instance.wait_for("/limit", "200 50").await?;
    let answer = instance.ask(Method::Post, "/withdraw/30").await?;
    println!("withdraw 30, with the limit raised: {answer}");
    println!("readiness: {}", instance.ask(Method::Get, "/ready").await?);
    let metrics = instance.ask(Method::Get, "/metrics").await?;
    for line in metrics.lines().filter(|line| line.starts_with("zk_recipes") && !line.contains("_bucket")) {
        println!("{line}");
    }

    if std::env::args().any(|argument| argument == "--serve") {
        println!("try: curl -X POST http://{}/withdraw/5", instance.address);
        tokio::signal::ctrl_c().await?;
    }
    instance.stop().await?;
    operator.delete().deleting_children_if_needed().for_path("/bank").await?;
    operator.close().await;
    if answer == "200 70" { Ok(()) } else { Err("the withdrawal went wrong".into()) }
}
