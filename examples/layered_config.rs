//! An instance's own YAML overrides the shared settings, and the same type is filled from a Java properties file and
//! from a Spring Cloud tree.

use examples::{Ensemble, Outcome};
use serde::Deserialize;
use zk_client::Client;
use zk_recipes::Config;
use zk_recipes::format::{Properties, Yaml};

#[derive(Debug, Deserialize)]
struct Settings {
    db: Database,
}

#[derive(Debug, Deserialize)]
struct Database {
    hosts: Vec<String>,
    pool_size: u32,
}

async fn save(client: &Client, path: &str, text: &str) -> Outcome {
    client.create().creating_parents_if_needed().or_set_data().for_path(path, text).await?;
    Ok(())
}

/// Prints the settings once they show the last write, and returns the size of the pool.
async fn show(title: &str, config: &Config<Settings>) -> Outcome<u32> {
    config.sync().await?;
    let state = config.state();
    let settings = state.require()?;
    println!("{title}: {} connections to {:?}", settings.db.pool_size, settings.db.hosts);
    if let Some(error) = state.error() {
        println!("  still in use, because of: {error}");
    }
    Ok(settings.db.pool_size)
}

#[tokio::main]
async fn main() -> Outcome {
    let ensemble = Ensemble::start().await?;
    let client = ensemble.client().await?;
    let root = format!("/config-{}", client.unique_id());

    let shared = format!("{root}/app");
    let own = format!("{root}/pod-1");
    save(&client, &shared, "db:\n  hosts: [db1, db2]\n  pool-size: 10\n").await?;
    let layered = Config::<Settings>::subscribe_layers(&client, [&shared, &own], Yaml).await?;
    assert_eq!(show("shared settings", &layered).await?, 10);

    save(&client, &own, "db.pool-size: 50\n").await?;
    assert_eq!(show("with this pod's override", &layered).await?, 50);

    save(&client, &own, "db.pool-size: 6O\n").await?;
    assert_eq!(show("after a typo", &layered).await?, 50);

    client.delete().for_path(&own).await?;
    assert_eq!(show("without the override", &layered).await?, 10);

    let file = format!("{root}/app.properties");
    save(&client, &file, "# Written by a Java service\r\ndb.hosts=db1,db2\r\ndb.poolSize=20\r\n").await?;
    let java = Config::<Settings>::subscribe(&client, &file, Properties).await?;
    assert_eq!(show("from a properties file", &java).await?, 20);

    let tree = format!("{root}/shop,dev");
    save(&client, &format!("{tree}/db/hosts"), "db3").await?;
    save(&client, &format!("{tree}/db/pool-size"), "30").await?;
    let spring = Config::<Settings>::subscribe_tree(&client, &tree).await?;
    assert_eq!(show("from one node for each key", &spring).await?, 30);

    client.delete().deleting_children_if_needed().for_path(&root).await?;
    client.close().await;
    Ok(())
}
