//! An account that any number of instances can serve. Its limit is config, and its balance is behind a lock.

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use examples::{Outcome, read_number};
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use zk_client::Client;
use zk_recipes::format::Json;
use zk_recipes::{Config, InterProcessMutex, Lease};

pub(crate) const LIMITS: &str = "/bank/limits";
pub(crate) const BALANCE: &str = "/bank/balance";
pub(crate) const LOCK: &str = "/bank/lock";

const LONGEST_WAIT: std::time::Duration = std::time::Duration::from_secs(30);

#[derive(Deserialize)]
struct Limits {
    max_withdrawal: u32,
}

#[derive(Clone)]
struct Bank {
    client: Client,
    limits: Config<Limits>,
    lock: InterProcessMutex,
}

type Answer = (StatusCode, String);

/// Serves until `shutdown`, then finishes the requests under way and only then ends the session.
pub(crate) async fn serve(client: Client, listener: TcpListener, shutdown: CancellationToken) -> Outcome {
    let limits = Config::subscribe(&client, LIMITS, Json).await?;
    limits.state().require()?;
    let bank = Bank { lock: InterProcessMutex::new(&client, LOCK)?, client: client.clone(), limits };
    let routes = Router::new().route("/limit", get(limit)).route("/withdraw/{amount}", post(withdraw));
    let served = axum::serve(listener, routes.with_state(bank))
        .with_graceful_shutdown(shutdown.cancelled_owned())
        .await;
    client.close().await;
    Ok(served?)
}

async fn limit(State(bank): State<Bank>) -> Answer {
    match bank.limits.current() {
        Some(limits) if !bank.limits.is_stale() => (StatusCode::OK, limits.max_withdrawal.to_string()),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the limit is not known for sure".into()),
    }
}

async fn withdraw(State(bank): State<Bank>, Path(amount): Path<u32>) -> Answer {
    if bank.limits.current().is_none_or(|limits| amount > limits.max_withdrawal) {
        return (StatusCode::FORBIDDEN, "above the limit".into());
    }
    let locked = async {
        let guard = bank.lock.acquire_timeout(LONGEST_WAIT).await?.ok_or("the account is busy")?;
        guard.run(|lease| debit(&bank.client, lease, amount)).await?
    };
    // The write may have been applied before the failure, so the caller must look before trying again.
    locked.await.unwrap_or_else(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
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
