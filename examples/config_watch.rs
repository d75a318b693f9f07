//! A subscriber prints a typed config as a writer changes it, and outlives a bad value and a server restart.

use examples::{Ensemble, Outcome};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use zk_recipes::format::Json;
use zk_recipes::{Config, ConfigState, ConfigStatus, ConfigStream, ConfigWriter};

#[derive(Debug, Serialize, Deserialize)]
struct Database {
    host: String,
    pool_size: u32,
}

type State = ConfigState<Database>;

fn pool_size(state: &State) -> Option<u32> {
    state.value().map(|database| database.pool_size)
}

/// Prints each state, up to the one that is waited for.
async fn print_until(
    states: &mut ConfigStream<State>,
    is_awaited: impl Fn(&State) -> bool,
) -> Outcome<State> {
    while let Some(state) = states.next().await {
        let note = match state.status() {
            _ if state.is_stale() => " (stale: out of touch with the server)".to_owned(),
            ConfigStatus::Invalid(error) => format!(" (the last good value: {error})"),
            _ => String::new(),
        };
        match state.value() {
            Some(database) => println!("subscriber: {database:?}{note}"),
            None => println!("subscriber: {:?}{note}", state.status()),
        }
        if is_awaited(&state) {
            return Ok(state);
        }
    }
    Err("the subscription ended".into())
}

#[tokio::main]
async fn main() -> Outcome {
    let ensemble = Ensemble::start().await?;
    let (service, operator) = (ensemble.client().await?, ensemble.client().await?);
    let path = format!("/config-{}", operator.unique_id());

    let config = Config::<Database>::subscribe(&service, &path, Json).await?;
    let mut states = config.stream();
    print_until(&mut states, |state| matches!(state.status(), ConfigStatus::Missing)).await?;

    println!("writer: creates the config");
    let writer = ConfigWriter::new(&operator, &path, Json)?;
    writer.create(&Database { host: "db1".into(), pool_size: 10 }).await?;
    print_until(&mut states, |state| pool_size(state) == Some(10)).await?;

    println!("writer: doubles the pool");
    writer.update(|database| database.pool_size *= 2).await?;
    print_until(&mut states, |state| pool_size(state) == Some(20)).await?;

    println!("writer: saves a typo by hand");
    let typo = operator.set_data().for_path(&path, r#"{"host": "db1", "pool_size": 3O}"#).await?;
    let state = print_until(&mut states, |state| state.error().is_some()).await?;
    assert_eq!(pool_size(&state), Some(20));

    println!("writer: corrects it, unless someone else has");
    writer.write(&Database { host: "db1".into(), pool_size: 30 }, typo).await?;
    print_until(&mut states, |state| pool_size(state) == Some(30)).await?;

    if let Some(server) = ensemble.bundled() {
        println!("server: stops");
        server.stop();
        let state = print_until(&mut states, State::is_stale).await?;
        assert_eq!(pool_size(&state), Some(30));
        println!("server: is back");
        server.restart()?;
        print_until(&mut states, |state| !state.is_stale()).await?;
    }

    println!("writer: moves the database");
    writer.overwrite(&Database { host: "db2".into(), pool_size: 40 }).await?;
    print_until(&mut states, |state| pool_size(state) == Some(40)).await?;
    assert_eq!(config.state().require()?.host, "db2");

    operator.delete().for_path(&path).await?;
    service.close().await;
    operator.close().await;
    Ok(())
}
