//! A config that has one node for each key.

use std::collections::BTreeMap;

use serde::Deserialize;
use testkit::Match;

use super::*;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Settings {
    db: Database,
    banner: Option<String>,
    hosts: Vec<String>,
    levels: BTreeMap<String, String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Database {
    host: String,
    pool_size: u32,
}

const ROOT: &str = "/config/shop,dev";

#[tokio::test]
async fn nodes_are_keys_as_spring_cloud_stores_them() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let config = Config::<Settings>::subscribe_tree(&client, ROOT).await.unwrap();
    assert!(matches!(config.state().status(), ConfigStatus::Missing));
    put(&client, ROOT, "ignored").await;
    config.sync().await.unwrap();
    assert!(matches!(config.state().status(), ConfigStatus::Empty));

    for (key, text) in [
        // Curator gives a node that is created without data the address of its host.
        ("db", "127.0.0.1"),
        ("db/host", "\u{feff}db1\r\n"),
        ("db.pool-size", "20"),
        ("banner", ""),
        ("hosts[0]", "a"),
        ("hosts[1]", "b"),
        ("levels/com/example", "debug"),
    ] {
        put(&client, &format!("{ROOT}/{key}"), text).await;
    }
    config.sync().await.unwrap();
    let expected = Settings {
        db: Database { host: "db1".into(), pool_size: 20 },
        banner: Some(String::new()),
        hosts: vec!["a".into(), "b".into()],
        levels: BTreeMap::from([("com.example".into(), "debug".into())]),
    };
    assert_eq!(*config.state().require().unwrap(), expected);

    for (data, cause) in
        [(&b"many"[..], "`db.pool_size`"), (b"\xe9", "db.pool-size\": the value is not UTF-8")]
    {
        put(&client, &format!("{ROOT}/db.pool-size"), data).await;
        config.sync().await.unwrap();
        let error = config.state().error().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(*config.current().unwrap(), expected);
    }
    remove(&client, &format!("{ROOT}/db.pool-size")).await;
    config.sync().await.unwrap();
    assert_eq!(config.current().unwrap().db.pool_size, 0);
}

#[tokio::test]
async fn an_unreadable_key_is_never_taken_for_a_missing_one() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    put(&client, "/app/db/pool_size", "20").await;
    let config = Config::<Settings>::subscribe_tree(&client, "/app").await.unwrap();
    set_readable(&client, "/app/db/pool_size", false).await;
    assert_eq!(config.sync().await.unwrap_err().code(), Some(ErrorCode::NoAuth));
    assert_eq!((config.current().unwrap().db.pool_size, config.is_stale()), (20, true));
    let again = Config::<Settings>::subscribe_tree(&client, "/app").await;
    assert_eq!(again.unwrap_err().code(), Some(ErrorCode::NoAuth));
}

#[tokio::test(start_paused = true)]
async fn a_change_to_one_key_costs_one_read_whatever_the_size_of_the_tree() {
    for keys in [100, 1000] {
        let fixture = Fixture::in_memory().await;
        let (writer, (client, proxy)) = (fixture.client().await, fixture.proxied_client().await);
        crate::cache::cost::fill(&writer, "/app/levels", keys, 5).await;
        let mut config = Config::<Settings>::subscribe_tree(&client, "/app").await.unwrap();
        proxy.clear_log();
        writer.set_data().for_path("/app/levels/00007", "warn").await.unwrap();
        let settings = soon(config.changed()).await.unwrap().require().unwrap();
        assert_eq!((settings.levels.len(), settings.levels["00007"].as_str()), (keys, "warn"));
        assert_eq!((proxy.count(Match::get_data()), proxy.count(Match::get_children())), (1, 0));
    }
}
