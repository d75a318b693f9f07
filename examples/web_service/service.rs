//! An account that any number of instances can serve. Its limit is config, and its balance is behind a lock.

use std::sync::OnceLock;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use examples::{Outcome, read_number};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use zk_client::Client;
use zk_recipes::format::Json;
use zk_recipes::{Config, InterProcessMutex, Lease};

pub(crate) const LIMITS: &str = "/bank/limits";
pub(crate) const BALANCE: &str = "/bank/balance";
pub(crate) const LOCK: &str = "/bank/lock";

const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct Limits {
    max_withdrawal: u32,
}

#[derive(Clone)]
struct Bank {
    client: Client,
    limits: Config<Limits>,
    lock: InterProcessMutex,
    /// The critical sections under way. One whose caller has hung up is unknown to axum.
    sections: TaskTracker,
}

type Answer = (StatusCode, String);

/// The process's metrics recorder. Call this before the first client connects, or its connection is not counted.
pub(crate) fn prometheus() -> &'static PrometheusHandle {
    static RECORDER: OnceLock<PrometheusHandle> = OnceLock::new();
    RECORDER.get_or_init(|| {
        let seconds = PrometheusBuilder::new().set_buckets(&[0.001, 0.01, 0.1, 1.0, 10.0, 60.0]);
        let recorder =
            seconds.and_then(PrometheusBuilder::install_recorder).expect("it is the only recorder");
        // Without upkeep, samples would pile up while nobody scrapes.
        let upkeep = recorder.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(Duration::from_secs(5));
                upkeep.run_upkeep();
            }
        });
        recorder
    })
}

/// Serves until `shutdown`, then finishes the requests and sections under way, and only then ends the session.
pub(crate) async fn serve(client: Client, listener: TcpListener, shutdown: CancellationToken) -> Outcome {
    let limits = Config::subscribe(&client, LIMITS, Json).await?;
    limits.state().require()?;
    let lock = InterProcessMutex::new(&client, LOCK)?;
    let bank = Bank { client, limits, lock, sections: TaskTracker::new() };
    let routes = Router::new()
        .route("/withdraw/{amount}", post(withdraw))
        .route("/limit", get(limit))
        .route("/ready", get(ready))
        .route("/metrics", get(async || prometheus().render()))
        .with_state(bank.clone());
    let served = axum::serve(listener, routes).with_graceful_shutdown(shutdown.cancelled_owned()).await;
    bank.sections.close();
    bank.sections.wait().await;
    bank.client.close().await;
    Ok(served?)
}

async fn withdraw(State(bank): State<Bank>, Path(amount): Path<u32>) -> Answer {
    if bank.limits.current().is_none_or(|limits| amount > limits.max_withdrawal) {
        return (StatusCode::FORBIDDEN, "above the limit".into());
    }
    let guard = match bank.lock.acquire_timeout(LONGEST_WAIT).await {
        Ok(Some(guard)) => guard,
        // The section has not run, so the caller can safely try again.
        Ok(None) => return (StatusCode::SERVICE_UNAVAILABLE, "the account is busy".into()),
        Err(error) => return (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    };
    // axum drops this handler if the caller hangs up. A spawned section that has begun still runs to its end.
    let under_way = bank.sections.token();
    let section = guard.try_run_spawned(move |lease| async move {
        let _under_way = under_way;
        debit(&bank.client, lease, amount).await
    });
    // The write may have been applied before the failure, so the caller must check before trying again.
    section.await.unwrap_or_else(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

/// The critical section. Its write commits only while the lock is held.
async fn debit(client: &Client, lease: Lease, amount: u32) -> Outcome<Answer> {
    let balance = read_number(client, BALANCE).await? - i64::from(amount);
    if balance < 0 {
        return Ok((StatusCode::CONFLICT, "not enough money".into()));
    }
    lease.transaction().set_data(BALANCE, balance.to_string()).commit().await?;
    Ok((StatusCode::OK, balance.to_string()))
}

async fn limit(State(bank): State<Bank>) -> Answer {
    match bank.limits.current() {
        Some(limits) if !bank.limits.is_stale() => (StatusCode::OK, limits.max_withdrawal.to_string()),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the limit is not known for sure".into()),
    }
}

/// The readiness probe. It sends nothing to ZooKeeper.
async fn ready(State(bank): State<Bank>) -> Answer {
    let health = bank.client.health();
    let status = if health.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, health.to_string())
}
