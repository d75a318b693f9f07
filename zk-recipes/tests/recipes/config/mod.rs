//! Typed config.

#[cfg(all(feature = "yaml", feature = "properties"))]
mod binding;
mod formats;
#[cfg(feature = "yaml")]
mod layers;
#[cfg(feature = "serde")]
mod node_tree;
mod telemetry;

use futures::StreamExt;
use testkit::{Fixture, eventually, soon};
use zk_client::ErrorCode;
use zk_recipes::format::{self, Decode, Text};
use zk_recipes::{Config, ConfigFolder, ConfigStatus, ConfigWriter, FolderState};

use crate::cache::{put, remove, set_readable};

fn value(config: &Config<u32>) -> Option<u32> {
    config.current().as_deref().copied()
}

fn values(state: &FolderState<u32>) -> Vec<(&str, u32)> {
    state.values().map(|(name, value)| (name, **value)).collect()
}

#[tokio::test]
async fn missing_empty_and_bad_values_are_states_and_a_bad_one_keeps_the_last_good() {
    let fixture = Fixture::start().await;
    let (client, writer) = (fixture.client().await, fixture.client().await);
    let mut config = Config::<u32>::subscribe(&client, "/app/limit", Text).await.unwrap();
    assert!(matches!(config.state().status(), ConfigStatus::Missing));
    assert_eq!(config.state().require().unwrap_err().code(), Some(ErrorCode::NoNode));

    put(&writer, "/app/limit", "ten").await;
    assert!(
        soon(config.changed()).await.unwrap().require().unwrap_err().to_string().contains("invalid digit")
    );
    put(&writer, "/app/limit", "10").await;
    assert_eq!(*soon(config.changed()).await.unwrap().require().unwrap(), 10);

    put(&writer, "/app/limit", "1O").await;
    let state = soon(config.changed()).await.unwrap();
    assert_eq!(state.error().unwrap().to_string(), r#"decode "/app/limit": invalid digit found in string"#);
    assert_eq!(
        (value(&config), state.version().map(|version| version.number()), config.is_stale()),
        (Some(10), Some(2), false)
    );

    for blank in ["", "\u{feff} \r\n"] {
        put(&writer, "/app/limit", blank).await;
        assert!(matches!(soon(config.changed()).await.unwrap().status(), ConfigStatus::Empty));
        assert_eq!(value(&config), None);
    }
    remove(&writer, "/app").await;
    assert!(matches!(soon(config.changed()).await.unwrap().status(), ConfigStatus::Missing));
}

#[tokio::test]
async fn an_outage_is_a_change_and_the_value_outlives_it_and_the_client() {
    let fixture = Fixture::start().await;
    let (writer, (client, proxy)) = (fixture.client().await, fixture.proxied_client().await);
    put(&writer, "/limit", "1").await;
    let mut config = Config::<u32>::subscribe(&client, "/limit", Text).await.unwrap();
    proxy.refuse();
    assert!(soon(config.changed()).await.unwrap().is_stale());
    assert_eq!((value(&config), config.is_stale()), (Some(1), true));
    put(&writer, "/limit", "2").await;
    proxy.heal();
    assert!(!soon(config.changed()).await.unwrap().is_stale());
    assert_eq!((value(&config), config.is_stale()), (Some(2), false));

    let states = config.stream();
    client.close().await;
    assert_eq!(soon(states.map(|state| state.is_stale()).collect::<Vec<_>>()).await, [false, true]);
    assert!(config.changed().await.unwrap().is_stale());
    assert!(config.changed().await.unwrap_err().client_error().unwrap().is_closed());
    assert_eq!(value(&config), Some(2));
}

#[tokio::test]
async fn a_stream_keeps_the_subscription_until_it_is_dropped() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let mut states = Config::<u32>::subscribe(&client, "/limit", Text).await.unwrap().stream();
    assert!(soon(states.next()).await.unwrap().value().is_none());
    put(&client, "/limit", "1").await;
    assert_eq!(*soon(states.next()).await.unwrap().require().unwrap(), 1);
    drop(states);
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn a_decoder_that_panics_or_quotes_control_characters_only_gives_an_error() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let decoder = format::from_bytes(|data| match data {
        [number] => Ok(u32::from(*number)),
        b"panic" => panic!("a faulty decoder"),
        _ => Err(String::from_utf8_lossy(data).into_owned()),
    });
    let config = Config::subscribe(&client, "/byte", decoder).await.unwrap();
    for (data, cause) in
        [("\n", None), ("panic", Some("the decoder panicked")), ("\x1b[2J", Some(r"\u{1b}[2J"))]
    {
        put(&client, "/byte", data).await;
        config.sync().await.unwrap();
        assert_eq!(
            config.state().error().map(ToString::to_string),
            cause.map(|cause| format!("decode \"/byte\": {cause}"))
        );
        assert_eq!(value(&config), Some(10));
    }
}

#[tokio::test]
async fn a_folder_decodes_each_child_by_itself() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let mut folder = ConfigFolder::<u32>::subscribe(&client, "/limits", Text).await.unwrap();
    assert!(!folder.current().exists());
    for (path, data) in
        [("/limits/a", "1"), ("/limits/b", "2"), ("/limits/c", "3"), ("/limits/c/deeper", "4")]
    {
        put(&client, path, data).await;
    }
    folder.sync().await.unwrap();
    let before = soon(folder.changed()).await.unwrap();
    put(&client, "/limits/a", "bad").await;
    remove(&client, "/limits/b").await;
    put(&client, "/limits/d", "5").await;
    folder.sync().await.unwrap();

    let after = soon(folder.changed()).await.unwrap();
    assert_eq!(values(&before), [("a", 1), ("b", 2), ("c", 3)]);
    assert_eq!(values(&after), [("a", 1), ("c", 3), ("d", 5)]);
    assert_eq!(
        after.errors().map(|error| error.client_error().unwrap().path()).collect::<Vec<_>>(),
        [Some("/limits/a")]
    );
    assert!(std::sync::Arc::ptr_eq(before.get("c").unwrap(), &folder.get("c").unwrap()));
    let late = ConfigFolder::<u32>::subscribe(&client, "/limits", Text).await.unwrap();
    assert_eq!(values(&late.current()), [("c", 3), ("d", 5)]);
}

#[tokio::test(start_paused = true)]
async fn values_that_become_unreadable_are_kept_and_marked() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    put(&client, "/limits/a", "1").await;
    put(&client, "/limits/b", "2").await;
    let mut config = Config::<u32>::subscribe(&client, "/limits/a", Text).await.unwrap();
    let mut folder = ConfigFolder::<u32>::subscribe(&client, "/limits", Text).await.unwrap();
    set_readable(&client, "/limits/a", false).await;
    assert!(matches!(soon(config.changed()).await.unwrap().status(), ConfigStatus::Unreadable(_)));
    assert_eq!((value(&config), config.is_stale()), (Some(1), true));
    assert_eq!(soon(folder.changed()).await.unwrap().errors().count(), 1);

    set_readable(&client, "/limits", false).await;
    let state = soon(folder.changed()).await.unwrap();
    assert_eq!((values(&state), state.is_stale()), (vec![("a", 1), ("b", 2)], true));
    assert_eq!(state.errors().next().unwrap().client_error().unwrap().path(), Some("/limits"));
    for path in ["/limits/a", "/limits/b"] {
        client.delete().for_path(path).await.unwrap();
    }
    set_readable(&client, "/limits", true).await;
    eventually("both are in sync", async || !folder.is_stale() && !config.is_stale()).await;
    assert_eq!((folder.current().entries().count(), value(&config)), (0, None));
}

#[tokio::test]
async fn typed_writes_check_the_version_and_the_value() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let format = Text.validated(|limit: &u32| if *limit > 0 { Ok(()) } else { Err("must be above 0") });
    let writer = ConfigWriter::new(&client, "/app/limit", format).unwrap();
    let config = Config::subscribe(&client, "/app/limit", format).await.unwrap();
    writer.create(&1).await.unwrap();
    assert_eq!(writer.create(&2).await.unwrap_err().code(), Some(ErrorCode::NodeExists));
    config.sync().await.unwrap();
    let version = config.state().version().unwrap();
    writer.write(&3, version).await.unwrap();
    assert_eq!(writer.write(&4, version).await.unwrap_err().code(), Some(ErrorCode::BadVersion));
    assert!(writer.overwrite(&0).await.unwrap_err().to_string().contains("must be above 0"));

    let add_one = |writer: ConfigWriter<u32>| {
        tokio::spawn(async move { writer.update(|limit| *limit += 1).await.unwrap() })
    };
    futures::future::try_join_all(std::iter::repeat_n(writer, 5).map(add_one)).await.unwrap();
    config.sync().await.unwrap();
    assert_eq!(value(&config), Some(8));
}

#[tokio::test(start_paused = true)]
async fn a_value_that_would_be_read_as_empty_is_not_written() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let writer = ConfigWriter::<String>::new(&client, "/host", Text).unwrap();
    writer.create(&"db1".into()).await.unwrap();
    for blank in ["", " \n"] {
        assert!(writer.overwrite(&blank.into()).await.unwrap_err().to_string().contains("empty"));
    }
    assert_eq!(client.get_data().for_path("/host").await.unwrap().data, "db1");
}

#[tokio::test(start_paused = true)]
async fn a_folder_is_stale_while_it_serves_a_value_that_it_cannot_follow() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    put(&client, "/limits/a", "1").await;
    put(&client, "/limits/never-read", "2").await;
    set_readable(&client, "/limits/never-read", false).await;
    let mut folder = ConfigFolder::<u32>::subscribe(&client, "/limits", Text).await.unwrap();
    assert!(!folder.is_stale());
    set_readable(&client, "/limits/a", false).await;
    put(&client, "/limits/a", "3").await;
    let state = soon(folder.changed()).await.unwrap();
    assert_eq!((values(&state), state.is_stale(), folder.is_stale()), (vec![("a", 1)], true, true));
    set_readable(&client, "/limits/a", true).await;
    let state = soon(folder.changed()).await.unwrap();
    assert_eq!((values(&state), state.is_stale(), folder.is_stale()), (vec![("a", 3)], false, false));
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_cause_or_a_destructor_never_leaves_an_old_value_as_fresh() {
    #[derive(Debug, thiserror::Error)]
    #[error("{}", self.0[0])]
    struct Unprintable(Vec<String>);

    struct Fragile(u32);
    impl Drop for Fragile {
        fn drop(&mut self) {
            assert!(self.0 != 1 || std::thread::panicking(), "a faulty destructor");
        }
    }

    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    put(&client, "/limit", "1").await;
    let decoder = format::from_text(|text| text.parse().map(Fragile).map_err(|_| Unprintable(Vec::new())));
    let config = Config::subscribe(&client, "/limit", decoder).await.unwrap();
    put(&client, "/limit", "bad").await;
    let _ = config.sync().await;
    assert!(config.state().error().unwrap().to_string().contains("panicked"));
    put(&client, "/limit", "2").await;
    eventually("the config is stale", async || config.is_stale()).await;
}

#[tokio::test]
async fn sync_fails_and_the_value_is_stale_once_an_acl_hides_a_write() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    // More children than a plain cache rechecks in a sync.
    crate::cache::cost::fill(&client, "/limits", 300, 0).await;
    put(&client, "/limits/a", "1").await;
    let config = Config::<u32>::subscribe(&client, "/limits/a", Text).await.unwrap();
    let folder = ConfigFolder::<u32>::subscribe(&client, "/limits", Text).await.unwrap();
    set_readable(&client, "/limits/a", false).await;
    client.set_data().for_path("/limits/a", "2").await.unwrap();
    for error in [config.sync().await.unwrap_err(), folder.sync().await.unwrap_err()] {
        assert_eq!(error.code(), Some(ErrorCode::NoAuth));
    }
    assert!(config.is_stale() && folder.is_stale());
    assert_eq!((value(&config), values(&folder.current())), (Some(1), vec![("a", 1)]));

    set_readable(&client, "/limits/a", true).await;
    config.sync().await.unwrap();
    folder.sync().await.unwrap();
    assert!(!config.is_stale() && !folder.is_stale());
    assert_eq!((value(&config), values(&folder.current())), (Some(2), vec![("a", 2)]));
}

#[tokio::test(start_paused = true)]
async fn every_way_to_subscribe_and_sync_can_be_spawned() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let task = tokio::spawn(async move {
        Config::<u32>::subscribe(&client, "/c", Text).await?.sync().await?;
        ConfigFolder::<u32>::subscribe(&client, "/c", Text).await?.sync().await?;
        #[cfg(feature = "yaml")]
        {
            Config::<u32>::subscribe_layers(&client, ["/a", "/b"], format::Yaml).await?.sync().await?;
            Config::<u32>::subscribe_tree(&client, "/c").await?.sync().await?;
        }
        zk_recipes::TreeCache::start(&client, "/c").await?.refresh().await
    });
    task.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_writers_helper_nodes_are_no_settings_and_cost_subscribers_no_read() {
    let fixture = Fixture::in_memory().await;
    let (writer, (client, proxy)) = (fixture.client().await, fixture.proxied_client().await);
    put(&writer, "/limits/a", "1").await;
    let config = Config::<u32>::subscribe(&client, "/limits/a", Text).await.unwrap();
    let folder = ConfigFolder::<u32>::subscribe(&client, "/limits", Text).await.unwrap();
    proxy.clear_log();
    put(&writer, "/limits/a/_keep", "").await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(proxy.count(testkit::Match::get_data()), 0);

    put(&writer, "/limits/_keep", "").await;
    ConfigWriter::new(&writer, "/limits/a", Text)
        .unwrap()
        .update(|limit: &mut u32| *limit += 1)
        .await
        .unwrap();
    config.sync().await.unwrap();
    folder.sync().await.unwrap();
    assert_eq!((value(&config), folder.current().entries().count()), (Some(2), 1));
    #[cfg(feature = "serde")]
    {
        type Limits = std::collections::BTreeMap<String, u32>;
        let tree = Config::<Limits>::subscribe_tree(&client, "/limits").await.unwrap();
        assert_eq!(*tree.state().require().unwrap(), Limits::from([("a".into(), 2)]));
    }
}
