//! A config that is merged from several nodes.

use serde::Deserialize;
use zk_client::Client;
use zk_recipes::format::{Mergeable, Yaml};

use super::*;

#[derive(Debug, PartialEq, Deserialize)]
struct Settings {
    db: Database,
    #[serde(default)]
    tags: Vec<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Database {
    host: String,
    pool_size: u32,
}

async fn subscribe(client: &Client, format: impl Mergeable<Settings>) -> Config<Settings> {
    Config::subscribe_layers(client, ["/shared", "/own"], format).await.unwrap()
}

/// Syncs, and returns the value in short and the error.
async fn synced(config: &Config<Settings>) -> (Option<String>, Option<String>) {
    config.sync().await.unwrap();
    let state = config.state();
    let short =
        |settings: &Settings| format!("{} {} {:?}", settings.db.host, settings.db.pool_size, settings.tags);
    (state.value().map(|settings| short(settings)), state.error().map(ToString::to_string))
}

#[tokio::test]
async fn later_layers_override_key_by_key_and_missing_ones_are_skipped() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let mut config = subscribe(&client, Yaml).await;
    assert!(matches!(config.state().status(), ConfigStatus::Missing));
    put(&client, "/shared", "db: {host: db1, pool_size: 10}\ntags: [a, b]").await;
    assert_eq!(soon(config.changed()).await.unwrap().require().unwrap().db.pool_size, 10);
    for (own, expected) in [
        ("db.pool-size: 20\ntags: [c]", r#"db1 20 ["c"]"#),
        ("db:\n  # host: db2\n", r#"db1 10 ["a", "b"]"#),
        ("db: {host: db2}\ntags: []", "db2 10 []"),
        ("# nothing", r#"db1 10 ["a", "b"]"#),
        ("", r#"db1 10 ["a", "b"]"#),
    ] {
        put(&client, "/own", own).await;
        assert_eq!(synced(&config).await, (Some(expected.into()), None));
    }
    assert!(config.state().version().is_none());
    remove(&client, "/shared").await;
    assert_eq!(synced(&config).await, (None, None));
    assert!(matches!(config.state().status(), ConfigStatus::Empty));
    drop(config);
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn a_bad_layer_keeps_its_last_good_content_while_the_others_are_followed() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let has_pool = |settings: &Settings| if settings.db.pool_size > 0 { Ok(()) } else { Err("needs a pool") };
    let config = subscribe(&client, Yaml.validated(has_pool)).await;
    for (bad, cause) in
        [("db: [", "line"), ("\ndb.pool_size: many", "line 2"), ("db.pool_size: 0", "needs a pool")]
    {
        put(&client, "/shared", "db: {host: db1, pool_size: 10}").await;
        put(&client, "/own", "db.pool_size: 20").await;
        assert_eq!(synced(&config).await, (Some("db1 20 []".into()), None));
        put(&client, "/own", bad).await;
        put(&client, "/shared", "db: {host: db2, pool_size: 10}").await;
        let (value, error) = synced(&config).await;
        let error = error.unwrap();
        assert_eq!(value.unwrap(), "db2 20 []");
        assert!(error.starts_with(r#"decode "/own""#) && error.contains(cause), "{error}");
    }
    put(&client, "/own", "db.pool_size: 30").await;
    remove(&client, "/shared").await;
    let (value, error) = synced(&config).await;
    assert_eq!(value.unwrap(), "db2 30 []");
    assert_eq!(error.unwrap(), r#"decode "/shared": missing field `host` in `db`"#);
    put(&client, "/own", "db: {host: db3, pool_size: 30}").await;
    assert_eq!(synced(&config).await, (Some("db3 30 []".into()), None));
}

#[tokio::test]
async fn a_layer_that_is_bad_at_the_start_leaves_no_value() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    put(&client, "/own", "db.host: db2").await;
    for bad in ["db: [", "db.pool_size: many"] {
        put(&client, "/shared", bad).await;
        let config = subscribe(&client, Yaml).await;
        assert!(config.state().require().unwrap_err().to_string().starts_with(r#"decode "/shared""#));
        put(&client, "/shared", "db.pool_size: 10").await;
        assert_eq!(synced(&config).await, (Some("db2 10 []".into()), None));
    }
    put(&client, "/shared", "db: {host: db1, pool_size: 10}").await;
    put(&client, "/own", "db: [").await;
    assert!(subscribe(&client, Yaml).await.state().require().is_err());
}

#[tokio::test]
async fn an_unreadable_layer_is_kept_and_makes_the_config_stale() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    put(&client, "/shared", "db: {host: db1, pool_size: 10}").await;
    put(&client, "/own", "db.pool_size: 20").await;
    let config = subscribe(&client, Yaml).await;
    set_readable(&client, "/own", false).await;
    assert_eq!(config.sync().await.unwrap_err().code(), Some(ErrorCode::NoAuth));
    assert_eq!((config.current().unwrap().db.pool_size, config.is_stale()), (20, true));
    let again = Config::<Settings>::subscribe_layers(&client, ["/shared", "/own"], Yaml).await;
    assert_eq!(again.unwrap_err().code(), Some(ErrorCode::NoAuth));
}

#[cfg(all(feature = "json", feature = "toml", feature = "properties"))]
#[tokio::test(start_paused = true)]
async fn every_structured_format_has_layers_and_their_number_is_limited() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let check = async |config: Config<Settings>, shared: &str, own: &str| {
        put(&client, "/shared", shared).await;
        put(&client, "/own", own).await;
        assert_eq!(synced(&config).await, (Some("db1 20 []".into()), None));
    };
    let shared = r#"{"db": {"host": "db1", "pool_size": 10}}"#;
    check(subscribe(&client, format::Json).await, shared, r#"{"db": {"pool_size": 20}}"#).await;
    check(subscribe(&client, format::Toml).await, "[db]\nhost = 'db1'\npool_size = 10", "db.pool_size = 20")
        .await;
    check(subscribe(&client, format::Properties).await, "db.host=db1\ndb.pool_size=10", "db.poolSize=20")
        .await;
    for count in [0, 33] {
        let refused = Config::<Settings>::subscribe_layers(&client, vec!["/own"; count], Yaml).await;
        assert!(refused.unwrap_err().to_string().contains("from 1 to 32 layers"));
    }
}
