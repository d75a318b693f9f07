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
        let provider = provider(&client, strategy).await;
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
    let provider = provider(&client, ProviderStrategy::RoundRobin).await;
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
