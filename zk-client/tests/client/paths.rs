//! Connect strings, namespaces and paths, as people type them.

use std::io;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use testkit::{Fixture, Match, eventually, soon};
use zk_client::{Client, CreateMode, ErrorKind, OpResult, WatchEvent};

use crate::support::*;

/// The addresses that a client dials, sorted, followed by its chroot.
async fn read(connect_string: &str) -> Result<String, String> {
    let dialed = Arc::new(Mutex::new(std::collections::BTreeSet::new()));
    let record = dialed.clone();
    let dialer = move |address| {
        record.lock().unwrap().insert(address);
        async { Err::<tokio::io::DuplexStream, _>(io::Error::other("refused")) }
    };
    let client = Client::builder()
        .connect_string(connect_string)
        .dialer(dialer)
        .build()
        .map_err(|error| error.to_string())?;
    tokio::time::sleep(ms(5)).await;
    let hosts: Vec<String> = dialed.lock().unwrap().iter().cloned().collect();
    Ok(hosts.join(",") + client.server_path("/").unwrap().trim_end_matches('/'))
}

#[tokio::test(start_paused = true)]
async fn ordinary_spellings_of_a_connect_string_read_like_the_clean_one() {
    let spellings: [(&str, &[&str]); 10] = [
        (
            "a:2181,b:2181/app",
            &[
                "a:2181,b:2181,/app",
                "a,\nb,\n/app\n",
                "zk:a:2181,b:2181/app",
                "zk:a,b/app",
                "a,b:2181:/app",
                "a:2181,b:2181:2181:/app",
            ],
        ),
        ("a:2182,b:2182,c:1/hbase", &["a,b,c:1:2182:/hbase"]),
        ("10.0.0.1:2181,zk:2182", &["zk:10.0.0.1,zk:2182"]),
        ("a:2181,b:2181,c:2181", &["zookeeper://a:2181?backup=b:2181,c"]),
        (
            "a:2181",
            &[
                "a",
                "a:2181,",
                ",,a",
                " a:2181\n",
                "a:2181\r\n",
                "\u{feff}a",
                "\"a:2181\"",
                "'a'",
                "a:2181/",
                "\u{a0}a",
            ],
        ),
        ("a:2181,b:2181", &["a:2181, b:2181", "a ,\tb", "a\nb\n", "a,\r\n  b", "zk://a,b", "zk://a,zk://b"]),
        ("a:2181,b:2181,c:2182", &["a,b,c:2182"]),
        ("[::1]:2181", &["[::1]", "[::1]:2181"]),
        (
            "a:2181/app",
            &["a:2181/app/", "zk://a:2181/app", "ZK://a/app", "zookeeper://a/app", "a/app,", "a /app"],
        ),
        ("a:2181,b:2181/app/x", &["a:2181,b:2181/app/x", "a:2181/app/x,b:2181/app/x/"]),
    ];
    for (clean, variants) in spellings {
        for variant in variants {
            assert_eq!(read(variant).await.as_deref(), Ok(clean), "{variant:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_ambiguous_connect_string_is_an_error_that_names_the_entry_and_the_cause() {
    let cases = [
        ("a:", "port"),
        ("a:0", "port"),
        ("a:2181app", "port"),
        ("a:70000", "port"),
        ("a:+1", "port"),
        (":2181", "host is missing"),
        ("2181", "number alone"),
        ("::1:2181", "brackets"),
        ("::1", "brackets"),
        ("[::1", "']'"),
        ("[a]:1", "IPv6"),
        ("[::1]2181", "[address]:port"),
        ("http://a", "scheme"),
        ("a:1 b:2", "commas"),
        ("a:1;b:2", "commas"),
        ("a：2181", "host name"),
        ("a/x//y", "doubled"),
        ("a/../x", "relative"),
        ("zk:2181x", "port"),
        ("a:2888:3888", "host:port,host:port/chroot"),
        ("jdbc:phoenix:a", "host:port,host:port/chroot"),
        ("a/x;b/x", "chroot"),
    ];
    for (entry, cause) in cases {
        let error = read(&format!("good,{entry}")).await.unwrap_err();
        assert!(error.contains(&format!("{entry:?}")) && error.contains(cause), "{error}");
    }
    for hostless in ["/app", "/app,good"] {
        assert!(read(hostless).await.unwrap_err().contains("\"/app\": the host is missing"));
    }
    for differing in ["a/x,b/y", "a/x,b", "a/x,/y"] {
        assert!(read(differing).await.unwrap_err().contains("\"a/x\": its chroot differs"));
    }
    for empty in ["", " \n", ",", "\"\""] {
        assert!(read(empty).await.unwrap_err().contains("empty"));
    }
    assert!(!read("a\u{1b}[2J").await.unwrap_err().contains('\u{1b}'));
}

#[tokio::test(start_paused = true)]
async fn a_secret_in_a_connect_string_is_never_shown() {
    for text in [
        "user:hunter2@a:2181",
        "zk://user:hunter2,x/y@a",
        "zk://a/app?password=hunter2",
        "a?password=x,hunter2",
        "zookeeper://a?backup=b&password=hunter2",
    ] {
        assert!(!read(text).await.unwrap_err().contains("hunter2"));
        assert!(!format!("{:?}", Client::builder().connect_string(text)).contains("hunter2"));
    }
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_is_a_connect_string_or_an_error_and_means_the_same_when_written_out(
        text in prop_oneof![r"(zk://|[ab1:,/\[\] .%]|::1|:2181){0,10}", r"\PC{0,20}", any::<String>()]
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        if let Ok(clean) = runtime.block_on(read(&text)) {
            prop_assert_eq!(runtime.block_on(read(&clean)), Ok(clean));
        }
    }
}

#[tokio::test]
async fn a_missing_chroot_is_named_and_never_created() {
    let fixture = Fixture::start().await;
    let (connect_string, chroot) =
        (format!("{}/typo", fixture.connect_string()), format!("{}/typo", fixture.chroot()));
    let missing = ErrorKind::ChrootMissing(chroot.clone());
    assert_eq!(definite(Client::connect(&connect_string).await), missing);
    for namespace in ["", "ns"] {
        let client = Client::builder().connect_string(&connect_string).namespace(namespace).build().unwrap();
        assert_eq!(
            definite(client.create().creating_parents_if_needed().for_path("/a/b", "").await),
            missing
        );
        assert_eq!(definite(client.create().creating_parents_if_needed().for_path("/a", "").await), missing);
        assert!(client.get_data().for_path("/a").await.unwrap_err().to_string().contains(&chroot));
    }
}

#[tokio::test]
async fn spellings_of_a_namespace_are_one_namespace_on_one_session() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    put(&client.using_namespace("app/x").unwrap(), "/a", "found").await;
    for spelling in ["/app/x", "/app/x/", "app/x/", " app/x\n"] {
        let view = client.using_namespace(spelling).unwrap();
        assert_eq!((text(&view, "/a").await.as_str(), view.session_id()), ("found", client.session_id()));
    }
    for none in ["", "/"] {
        assert!(exists(&client.using_namespace(none).unwrap(), "/app/x/a").await);
    }
    for bad in ["a//b", "../a", "a\0"] {
        assert!(matches!(definite(client.using_namespace(bad)), ErrorKind::InvalidPath(_)));
    }
}

#[tokio::test]
async fn a_namespace_is_added_once_and_stripped_once_on_whole_segments() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::start().await;
    let (outside, zoo) = (client.using_namespace("").unwrap(), client.using_namespace("zoo").unwrap());
    let mut events = zoo.watch().recursive().for_path("/").await.unwrap();
    put(&outside, "/zookeeper/config", "not ours").await;
    let results = zoo.transaction().create("/zoo", "").create("/zoo/a", "").commit().await.unwrap();
    assert!(matches!(&results[1], OpResult::Created { path, .. } if path == "/zoo/a"));
    assert!(exists(&outside, "/zoo/zoo/a").await && !exists(&zoo, "/zookeeper/config").await);
    let heard: Vec<_> = soon(events.by_ref().take(3).collect()).await;
    assert_eq!(heard, ["/", "/zoo", "/zoo/a"].map(|path| WatchEvent::Created(path.into())));

    proxy.lose_request(Match::delete());
    remove(&zoo, "/zoo/a").await;
    assert!(!exists(&outside, "/zoo/zoo/a").await);
}

#[tokio::test]
async fn a_namespace_that_was_swept_away_is_made_again() {
    let fixture = Fixture::start().await;
    let outside = fixture.client().await.using_namespace("").unwrap();
    let client = outside.using_namespace("two/deep").unwrap();
    for _ in 0..2 {
        assert!(children(&client, "/").await.is_empty());
        client.create().for_path("/a", "").await.unwrap();
        remove(&client, "/a").await;
        eventually("the namespace goes", async || !exists(&outside, "/two").await).await;
    }
}

#[tokio::test]
async fn a_sequential_create_that_ends_with_a_slash_makes_a_child() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await.using_namespace("fresh").unwrap();
    let create = |path| {
        client
            .create()
            .creating_parents_if_needed()
            .with_mode(CreateMode::PersistentSequential)
            .for_path(path, "")
    };
    assert_eq!(create("/").await.unwrap().path, "/0000000000");
    assert_eq!(create("/q/").await.unwrap().path, "/q/0000000000");
}

#[tokio::test]
async fn a_bad_path_is_refused_before_sending_with_the_position_or_the_fix() {
    let Scene { fixture, client, proxy, .. } = Scene::start().await;
    let cases = [
        ("a/b", "put one in front"),
        ("/a/", "remove it"),
        ("//a", "character 2"),
        ("/a/../b", "character 4"),
        ("", "empty"),
        ("/a\n", "U+000A in a path (character 3)"),
        ("/é/🙂", "U+1F642 in a path (character 4)"),
        (" /a", "start with"),
    ];
    for (path, hint) in cases {
        let errors = [
            client.get_data().for_path(path).await.unwrap_err(),
            client.create().for_path(path, "").await.unwrap_err(),
        ];
        for error in errors.map(|error| error.to_string()) {
            assert!(error.contains(hint) && error.contains(&format!("{path:?}")), "{error}");
        }
    }
    assert_eq!(proxy.count(Match::any().path_contains(fixture.chroot())), 0);
}
