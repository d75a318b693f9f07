use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use futures::future::join_all;
use zk_recipes::{
    GroupEvent, ProviderStrategy, Registration, ServiceDiscovery, ServiceInstance, ServiceProvider,
    ServiceType, UriSpec,
};

use super::*;

fn discovery(client: &Client) -> ServiceDiscovery {
    ServiceDiscovery::new(client, "/services").unwrap()
}

fn web(id: &str) -> ServiceInstance {
    ServiceInstance::new("web", "127.0.0.1", 80).with_id(id)
}

async fn register(client: &Client, ids: &[&str]) -> Vec<Registration> {
    join_all(ids.iter().map(async |id| discovery(client).register(web(id)).await.unwrap())).await
}

async fn provider(client: &Client, strategy: ProviderStrategy) -> ServiceProvider {
    discovery(client).provider("web").strategy(strategy).start().await.unwrap()
}

fn picks(provider: &ServiceProvider, count: usize) -> String {
    (0..count).map(|_| provider.instance().unwrap().id.clone()).collect()
}

fn distinct(picks: &str) -> String {
    picks.chars().collect::<BTreeSet<_>>().into_iter().collect()
}

#[tokio::test]
async fn an_instance_is_stored_in_curators_json() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let mut instance = web("i1").with_payload(serde_json::json!({"@class": "a.Info", "zone": "a"})).unwrap();
    (instance.registration_time_utc, instance.uri_spec) =
        (17, Some("{scheme}://{ address }".parse().unwrap()));
    let _registration = discovery(&client).register(instance.clone()).await.unwrap();
    let stored = concat!(
        r#"{"name":"web","id":"i1","address":"127.0.0.1","port":80,"sslPort":null,"#,
        r#""payload":{"@class":"a.Info","zone":"a"},"registrationTimeUTC":17,"serviceType":"DYNAMIC","#,
        r#""uriSpec":{"parts":[{"value":"scheme","variable":true},{"value":"://","variable":false},"#,
        r#"{"value":"address","variable":true}]}}"#,
    );
    assert_eq!(data(&client, "/services/web/i1").await.unwrap(), stored);
    assert_eq!(instance.uri().unwrap(), "http://127.0.0.1");
    assert_eq!(discovery(&client).query_for_instance("web", "i1").await.unwrap(), Some(instance));
    assert_eq!(discovery(&client).query_for_names().await.unwrap(), ["web"]);
}

#[test]
fn a_list_that_looks_like_javas_wrapper_is_read_back_whole() {
    let files = ["notes.TXT", "b"];
    assert_eq!(web("a").with_payload(files).unwrap().payload_as::<Vec<String>>().unwrap(), files);
}

#[tokio::test]
async fn a_registration_survives_the_drop_of_the_one_that_it_replaces() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let old = register(&client, &["a"]).await;
    let new = discovery(&client).register(web("a").with_payload(2).unwrap()).await.unwrap();
    old.into_iter().next().unwrap().withdraw().await.unwrap();
    let stored = async || discovery(&client).query_for_instance("web", "a").await.unwrap();
    eventually("the new instance", async || stored().await.as_ref() == Some(new.instance())).await;
}

#[test]
fn a_uri_template_needs_paired_braces() {
    assert!(["{a", "a}", "{{a}}"].iter().all(|template| template.parse::<UriSpec>().is_err()));
    let spec: UriSpec = "{[}{id}{]}{ssl-port}/{zone}".parse().unwrap();
    assert_eq!(spec.build(&web("a"), &[("zone", "eu")]), "{a}/eu");
}

#[tokio::test]
async fn each_strategy_picks_as_its_name_says() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let mut registrations = register(&client, &["b", "c", "d"]).await;
    assert!("bcdbcdbcd".contains(&picks(&provider(&client, ProviderStrategy::RoundRobin).await, 6)));
    assert_eq!(distinct(&picks(&provider(&client, ProviderStrategy::Random).await, 300)), "bcd");
    let sticky = provider(&client, ProviderStrategy::Sticky).await;
    let chosen = picks(&sticky, 1);
    registrations.extend(register(&client, &["a"]).await);
    sticky.sync().await.unwrap();
    assert_eq!(distinct(&picks(&sticky, 9)), chosen);
    let at = registrations.iter().position(|registration| registration.instance().id == chosen).unwrap();
    registrations.remove(at).withdraw().await.unwrap();
    sticky.sync().await.unwrap();
    assert_ne!(picks(&sticky, 1), chosen);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_is_reported_down_is_passed_over_for_a_while() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let _registrations = register(&client, &["a", "b"]).await;
    for strategy in [ProviderStrategy::RoundRobin, ProviderStrategy::Random, ProviderStrategy::Sticky] {
        let builder = discovery(&client).provider("web").strategy(strategy);
        let provider = builder.down_after(2, Duration::from_secs(30)).start().await.unwrap();
        provider.note_error(&web("a"));
        assert_eq!(provider.instances().len(), 2);
        provider.note_error(&web("a"));
        assert_eq!(distinct(&picks(&provider, 20)), "b");
        (0..2).for_each(|_| provider.note_error(&web("b")));
        assert_eq!(provider.instance(), None);
        let since = tokio::time::Instant::now();
        soon(provider.wait_for_instance()).await.unwrap();
        assert_eq!(since.elapsed().as_secs(), 30);
    }
}

#[tokio::test]
async fn an_unreadable_instance_is_reported_and_hides_no_other() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    write(&client, "/services/web/bad", b"{\"port\":").await;
    write(
        &client,
        "/services/web/typed",
        "\u{feff}{\r\n \"address\": \"h\", \"id\": null\r\n}\r\n".as_bytes(),
    )
    .await;
    let provider = provider(&client, ProviderStrategy::RoundRobin).await;
    assert_eq!(picks(&provider, 2), "typedtyped");
    assert!(matches!(&provider.unreadable()[..], [error] if error.to_string().contains("/services/web/bad")));
    assert_eq!(discovery(&client).query_for_instances("web").await.unwrap().len(), 1);
    write(&client, "/services/web/bad", b"{\"port\":81}").await;
    provider.sync().await.unwrap();
    assert_eq!((provider.instances().len(), provider.unreadable().len()), (2, 0));
}

#[tokio::test]
async fn an_instance_does_not_flicker_on_a_lost_reply_or_a_reconnect_and_returns_after_an_expiry() {
    for service_type in [ServiceType::Dynamic, ServiceType::DynamicSequential] {
        let fixture = Fixture::start().await;
        let (client, proxy) = fixture.proxied_client().await;
        write(&client, "/services/web", b"").await;
        let provider = provider(&fixture.client().await, ProviderStrategy::RoundRobin).await;
        let mut events = provider.subscribe();
        let mut next = async || soon(events.next()).await.unwrap();
        assert_eq!(next().await, GroupEvent::InStep);
        let lost = proxy.lose_reply(Match::create());
        let mut instance = web("");
        instance.service_type = service_type;
        let mut registration = discovery(&client).register(instance).await.unwrap();
        assert!(lost.has_fired() && matches!(next().await, GroupEvent::Joined(_)));
        reconnect(&client, &proxy).await;
        registration.update(|instance| instance.port = Some(81)).await.unwrap();
        assert!(matches!(next().await, GroupEvent::Updated(_)));
        expire_during(&client, &proxy, async { assert!(matches!(next().await, GroupEvent::Left(_))) }).await;
        assert_eq!(next().await, GroupEvent::Joined(registration.instance().clone().into()));
        registration.update(|instance| instance.enabled = false).await.unwrap();
        assert!(matches!(next().await, GroupEvent::Left(_)) && provider.instance().is_none());
        assert!(registration.update(|instance| instance.id.clear()).await.is_err());
        assert!(registration.is_registered());
        registration.withdraw().await.unwrap();
        assert!(children(&client, "/services/web").await.is_empty());
    }
}

#[tokio::test]
async fn a_provider_serves_what_it_knew_during_an_outage_and_then_catches_up() {
    let fixture = Fixture::start().await;
    let ((client, proxy), other) = (fixture.proxied_client().await, fixture.client().await);
    let mut registrations = register(&other, &["a"]).await;
    let provider = provider(&client, ProviderStrategy::RoundRobin).await;
    expire_during(&client, &proxy, async {
        registrations = register(&other, &["b"]).await;
        eventually("staleness", async || provider.is_stale()).await;
        assert_eq!(picks(&provider, 2), "aa");
    })
    .await;
    eventually("the new instance", async || provider.instances().iter().map(|i| &i.id).eq(["b"])).await;
}

#[tokio::test]
async fn a_permanent_instance_stays_until_it_is_withdrawn() {
    let fixture = Fixture::start().await;
    let (client, other) = (fixture.client().await, fixture.client().await);
    let mut instance = web("a");
    instance.service_type = ServiceType::Permanent;
    drop(discovery(&client).register(instance).await.unwrap());
    client.close().await;
    assert_eq!(children(&other, "/services/web").await, ["a"]);
    discovery(&other).withdraw("web", "a").await.unwrap();
    assert!(children(&other, "/services/web").await.is_empty());
}

#[tokio::test]
async fn cancelling_a_registration_or_a_provider_leaves_nothing() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let call = async || {
        let _registration = discovery(&client).register(web("a")).await.unwrap();
        provider(&client, ProviderStrategy::Random).await.wait_for_instance().await.unwrap();
    };
    cancel_everywhere(call, async || assert_no_leaks(&fixture, &client).await).await;
}

#[test]
fn a_java_map_is_read_without_its_class() {
    let mut instance = web("a");
    instance.payload = serde_json::json!({"@class": "java.util.HashMap", "weight": 3});
    assert_eq!(instance.payload_as::<BTreeMap<String, u8>>().unwrap(), [("weight".to_owned(), 3)].into());
}

#[tokio::test]
async fn an_instance_that_moves_leaves_its_errors_behind() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let mut registration = discovery(&client).register(web("a")).await.unwrap();
    let provider = discovery(&client).provider("web").down_after(2, testkit::PATIENCE).start().await.unwrap();
    (0..2).for_each(|_| provider.note_error(&web("a")));
    registration.update(|instance| instance.port = Some(81)).await.unwrap();
    provider.sync().await.unwrap();
    assert_eq!(provider.instances().len(), 1);
}

#[tokio::test]
async fn a_port_is_read_in_each_spelling_that_java_reads() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let spellings =
        [("\"81\"", Some(81)), ("81.0", Some(81)), ("81.5", None), ("65617", None), ("\"http\"", None)];
    for (port, expected) in spellings {
        write(&client, "/services/web/a", format!(r#"{{"port":{port}}}"#).as_bytes()).await;
        let read = discovery(&client).query_for_instance("web", "a").await;
        assert_eq!(read.ok().map(|instance| instance.unwrap().port.unwrap()), expected, "{port}");
    }
}

/// Makes calls with a pause between them, notes those that `fails` picks, and counts the calls to a, b and c.
async fn call_around(
    provider: &ServiceProvider,
    calls: usize,
    pause: Duration,
    mut fails: impl FnMut(&str) -> bool,
) -> [usize; 3] {
    let mut counts = [0; 3];
    for _ in 0..calls {
        let instance = provider.instance().expect("a call went without an instance");
        counts[usize::from(instance.id.as_bytes()[0] - b'a')] += 1;
        if fails(&instance.id) {
            provider.note_error(&instance);
        }
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
    }
    counts
}

#[tokio::test(start_paused = true)]
async fn by_default_rare_errors_eject_nobody_and_a_dead_instance_gets_few_calls() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let _registrations = register(&client, &["a", "b", "c"]).await;
    let mut random = fastrand::Rng::with_seed(1);
    for (calls, pause) in [(6000, Duration::ZERO), (6000, TRIP), (1500, Duration::from_secs(1))] {
        let provider = provider(&client, ProviderStrategy::RoundRobin).await;
        let counts = call_around(&provider, calls, pause, |_| random.u32(..1000) == 0).await;
        assert_eq!(counts, [calls / 3; 3]);
        let [a, b, c] = call_around(&provider, calls, pause, |id| id == "b" || random.u32(..1000) == 0).await;
        assert!(b * 50 < calls && a.abs_diff(c) <= 1, "{a}, {b} and {c} with pauses of {pause:?}");
        tokio::time::sleep(Duration::from_secs(300)).await;
        assert_eq!(call_around(&provider, 30, pause, |_| false).await, [10; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_not_all_instances_are_ejected() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let _registrations = register(&client, &["a", "b", "c"]).await;
    for strategy in [ProviderStrategy::RoundRobin, ProviderStrategy::Random, ProviderStrategy::Sticky] {
        let provider = provider(&client, strategy).await;
        call_around(&provider, 100, TRIP, |_| true).await;
        assert_eq!(provider.instances().len(), 3);
    }
}

#[tokio::test]
async fn whatever_jackson_reads_is_an_instance() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let read = async |json: &[u8]| {
        write(&client, "/services/web/a", json).await;
        discovery(&client).query_for_instance("web", "a").await.unwrap().unwrap()
    };
    let druid =
        read(br#"{"address":"h","port":8082,"sslPort":-1,"uriSpec":"{scheme}://{address}:{port}"}"#).await;
    assert_eq!((druid.ssl_port, druid.uri().unwrap()), (None, "http://h:8082".into()));
    let tls_only = read(br#"{"port":-1,"sslPort":"8282"}"#).await;
    assert_eq!((tls_only.port, tls_only.ssl_port), (None, Some(8282)));

    let clean =
        read(br#"{"id":"7","port":80,"registrationTimeUTC":1700000000000,"serviceType":"STATIC"}"#).await;
    let loose = r#"{"id":7,"port":1,"port":" 80 ","sslPort":"","registrationTimeUTC":1.7e12,"serviceType":1,
                    "enabled":"TRUE","name":null,"uriSpec":null,"other":[]}"#;
    let utf16 = |to_bytes: fn(u16) -> [u8; 2]| loose.encode_utf16().flat_map(to_bytes).collect();
    let marked = [vec![0xff, 0xfe], utf16(u16::to_le_bytes)].concat();
    for json in [loose.into(), format!("{loose}\0").into_bytes(), utf16(u16::to_be_bytes), marked] {
        assert_eq!(read(&json).await, clean);
    }
    for off in ["0", "null", "\"false\""] {
        assert!(!read(format!(r#"{{"enabled":{off}}}"#).as_bytes()).await.enabled, "{off}");
    }
    assert_eq!(read(br#"{"uriSpec":{}}"#).await.uri().unwrap(), "");

    write(&client, "/services/web/a", &[b'['; 100_000]).await;
    let error = discovery(&client).query_for_instance("web", "a").await.unwrap_err();
    assert!(error.to_string().contains("recursion limit"), "{error}");
}

#[tokio::test]
async fn service_names_can_be_nested_as_springs_are() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let services = discovery(&client);
    let _outer = services.register(ServiceInstance::new("billing", "h", 80).with_id("a")).await.unwrap();
    let _inner =
        services.register(ServiceInstance::new("billing/invoices", "h", 81).with_id("b")).await.unwrap();
    assert!(stat(&client, "/services/billing/invoices/b").await.is_some());
    for (name, id) in [("billing", "a"), ("billing/invoices", "b"), ("/billing/invoices", "b")] {
        let provider = services.provider(name).start().await.unwrap();
        assert_eq!((distinct(&picks(&provider, 2)), provider.unreadable().len()), (id.to_owned(), 0));
        assert_eq!(services.query_for_instances(name).await.unwrap().len(), 1);
    }
    for name in ["", "/", "billing/../other", "billing//invoices"] {
        assert!(services.provider(name).start().await.is_err(), "{name:?}");
    }
}

#[cfg(feature = "tower")]
#[tokio::test]
async fn tower_follows_a_provider_that_only_its_stream_keeps_alive() {
    use tower::discover::{Change, Discover};
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let mut registration = discovery(&client).register(web("a")).await.unwrap();
    let watcher = fixture.client().await;
    let mut changes =
        provider(&watcher, ProviderStrategy::RoundRobin).await.discover(|instance| instance.port);
    drop(watcher);
    let mut next = async || {
        let change = std::future::poll_fn(|context| std::pin::Pin::new(&mut changes).poll_discover(context));
        match soon(change).await.unwrap().unwrap() {
            Change::Insert(key, port) => format!("{key}={port}"),
            Change::Remove(key) => format!("-{key}"),
        }
    };
    assert_eq!(next().await, "a=80");
    for (port, expected) in [(Some(81), "a=81"), (None, "-a"), (Some(82), "a=82")] {
        registration.update(|instance| instance.port = port).await.unwrap();
        assert_eq!(next().await, expected);
    }
    registration.withdraw().await.unwrap();
    assert_eq!(next().await, "-a");
    drop(changes);
    assert_no_leaks(&fixture, &client).await;
}

#[tokio::test(start_paused = true)]
async fn idle_recipes_cost_no_transactions_and_share_the_recheck_budget() {
    const MINUTES: u32 = 10;
    for instances in [30, 300] {
        let fixture = Fixture::in_memory().await;
        let ids: Vec<_> = (0..instances).map(|id| id.to_string()).collect();
        let _others =
            register(&fixture.client().await, &Vec::from_iter(ids.iter().map(String::as_str))).await;
        let (client, proxy) = fixture.proxied_client().await;
        let _recipes = (
            register(&client, &["own"]).await,
            provider(&client, ProviderStrategy::RoundRobin).await,
            zk_recipes::GroupMember::join(&client, "/workers", "a", "").await.unwrap(),
            zk_recipes::SharedCount::start(&client, "/limit", 1).await.unwrap(),
            zk_recipes::PersistentNode::builder(&client, "/host", "").start().await.unwrap(),
        );
        tokio::time::sleep(Duration::from_secs(1)).await;
        proxy.clear_log();
        tokio::time::sleep(Duration::from_secs(60) * MINUTES).await;
        let traffic = proxy.traffic();
        assert_eq!(traffic.transactions, 0);
        assert!(traffic.bytes() as u32 <= 22_000 * MINUTES, "{instances}: {traffic:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_registration_comes_back_after_its_runtime_has_ended_and_filters_stay_on_their_thread() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let services = discovery(&client);
    let register = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(services.register(web("a"))).unwrap()
    };
    let registration = std::thread::spawn(register).join().unwrap();
    let own_thread = std::thread::current().id();
    let builder =
        discovery(&client).provider("web").filter(move |_| std::thread::current().id() == own_thread);
    let provider = builder.start().await.unwrap();
    expire_during(&client, &proxy, async {}).await;
    let owner = async || stat(&client, "/services/web/a").await.map(|stat| stat.ephemeral_owner);
    eventually("the return", async || owner().await == client.session_id() && registration.is_registered())
        .await;
    provider.sync().await.unwrap();
    assert_eq!(picks(&provider, 1), "a");
}

#[tokio::test(flavor = "multi_thread")]
async fn these_recipes_need_no_tokio_runtime() {
    let fixture = Fixture::start().await;
    let builder = fixture.builder();
    let work = async move {
        let client = builder.connect().await?;
        let provider = discovery(&client).provider("web").down_after(1, A_MOMENT).start().await?;
        let mut registration = discovery(&client).register(web("a")).await?;
        registration.update(|instance| instance.port = Some(81)).await?;
        provider.sync().await?;
        provider.note_error(registration.instance());
        assert_eq!(provider.wait_for_instance().await?.port, Some(81));
        registration.withdraw().await?;

        let hits = zk_recipes::DistributedAtomicLong::new(&client, "/hits")?;
        futures::future::try_join_all((0..10).map(|_| hits.increment())).await?;
        zk_recipes::SharedCount::start(&client, "/limit", 1).await?.set(2).await?;
        zk_recipes::GroupMember::join(&client, "/workers", "a", "").await?.leave().await?;
        zk_recipes::PersistentTtlNode::start(&client, "/ttl", testkit::PATIENCE, "")
            .await?
            .set_data("a")
            .await?;
        hits.get().await
    };
    assert_eq!(std::thread::spawn(|| futures::executor::block_on(work)).join().unwrap().unwrap(), 10);
}
