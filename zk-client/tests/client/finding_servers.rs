//! Finding a server when DNS is slow, servers disagree about a login, or none can be reached.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::RwLock;
use testkit::{Fixture, PATIENCE, Setting, eventually, soon};
use tokio::time::{Instant, sleep};
use zk_client::{Client, ClientBuilder, ConnectionState, RecipeExt, SaslChannel, SaslError, SaslMechanism};

use crate::support::*;

/// A DNS server for an in-memory cluster: `zk<n>` is 127.0.0.<n>, which the dialer takes to member n.
#[derive(Default)]
struct Dns {
    delay_secs: AtomicUsize,
    fails: AtomicBool,
    lookups: AtomicUsize,
}

fn with_dns(fixture: &Fixture, dns: &Arc<Dns>) -> ClientBuilder {
    let members: Vec<_> = fixture.cluster().members().iter().map(|member| member.connect_string()).collect();
    let hosts: Vec<_> = (0..members.len()).map(|index| format!("zk{index}")).collect();
    let (dns, dial) = (dns.clone(), fixture.cluster().dialer());
    let resolver = move |host: String, port| {
        let dns = dns.clone();
        async move {
            dns.lookups.fetch_add(1, Ordering::SeqCst);
            sleep(secs(dns.delay_secs.load(Ordering::SeqCst) as u64)).await;
            if dns.fails.load(Ordering::SeqCst) {
                return Err(io::Error::other("no such host"));
            }
            Ok(vec![SocketAddr::from(([127, 0, 0, host[2..].parse().unwrap()], port))])
        }
    };
    let dialer = move |address: String| {
        let index: usize = address.trim_start_matches("127.0.0.").trim_end_matches(":2181").parse().unwrap();
        dial(members[index].clone())
    };
    fixture.builder().connect_string(hosts.join(",")).resolver(resolver).dialer(dialer)
}

#[tokio::test(start_paused = true)]
async fn a_slow_lookup_is_left_to_finish_and_is_not_repeated_meanwhile() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let dns = Arc::new(Dns { delay_secs: 5.into(), ..Dns::default() });
    let started = Instant::now();
    with_dns(&fixture, &dns).session_timeout(secs(6)).connect().await.unwrap();
    assert!(started.elapsed() < secs(6), "{:?}", started.elapsed());
    assert_eq!(dns.lookups.load(Ordering::SeqCst), 3);
}

#[tokio::test(start_paused = true)]
async fn a_session_fails_over_to_last_known_addresses_while_dns_is_slow_or_down() {
    for (timeout, delay, fails) in [(6, 5, false), (8, 5, false), (6, 3600, false), (6, 0, true)] {
        let fixture = Fixture::in_memory_cluster(3).await;
        let dns = Arc::<Dns>::default();
        let client = with_dns(&fixture, &dns).session_timeout(secs(timeout)).connect().await.unwrap();
        let session = client.session_id().unwrap();
        client.sync().for_path("/").await.unwrap();
        dns.delay_secs.store(delay, Ordering::SeqCst);
        dns.fails.store(fails, Ordering::SeqCst);

        let started = Instant::now();
        reconnect(&client, async || fixture.cluster().member_of(session).unwrap().stop()).await;
        assert_eq!(client.session_id(), Some(session));
        assert!(started.elapsed() < secs(2), "{:?}", started.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn no_new_session_opens_at_the_old_address_of_a_name_that_is_gone() {
    let fixture = Fixture::in_memory().await;
    let dns = Arc::<Dns>::default();
    let client = with_dns(&fixture, &dns).connect().await.unwrap();
    dns.fails.store(true, Ordering::SeqCst);
    fixture.cluster().expire_session(client.session_id().unwrap());
    until_state(&client, ConnectionState::Lost).await;
    let error = client.sync().for_path("/").await.unwrap_err().to_string();
    assert!(error.contains("zk0:2181: DNS lookup failed: no such host"), "{error}");
    dns.fails.store(false, Ordering::SeqCst);
    until_state(&client, ConnectionState::Reconnected).await;
}

#[tokio::test(start_paused = true)]
async fn the_error_names_both_slow_dns_and_the_failure_at_the_last_known_address() {
    let fixture = Fixture::in_memory().await;
    let dns = Arc::<Dns>::default();
    let client = with_dns(&fixture, &dns).connect().await.unwrap();
    dns.delay_secs.store(3600, Ordering::SeqCst);
    fixture.stop();
    let error = client.with_timeout(secs(5)).sync().for_path("/").await.unwrap_err().to_string();
    assert!(error.contains("no answer from DNS, and at its last known address: "), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_resolver_that_panics_is_asked_again() {
    let fixture = Fixture::in_memory().await;
    let calls = AtomicUsize::new(0);
    let resolver = move |_, port| {
        assert!(calls.fetch_add(1, Ordering::SeqCst) > 1, "the user's code fails");
        async move { Ok(vec![SocketAddr::from(([127, 0, 0, 0], port))]) }
    };
    let client = with_dns(&fixture, &Arc::default()).resolver(resolver).connect().await.unwrap();
    assert!(client.status().is_connected());
}

/// Blocks the thread that passes it, for as long as the test holds its lock.
#[derive(Clone, Default)]
struct Gate {
    lock: Arc<RwLock<()>>,
    arrivals: Arc<AtomicUsize>,
}

impl Gate {
    fn pass(&self) -> io::Error {
        self.arrivals.fetch_add(1, Ordering::SeqCst);
        drop(self.lock.read());
        io::Error::other("the gate has opened")
    }
}

impl SaslMechanism for Gate {
    async fn authenticate(&self, _: &mut SaslChannel<'_>) -> Result<(), SaslError> {
        Err(self.pass().into())
    }
}

#[tokio::test]
#[allow(clippy::await_holding_lock, reason = "the lock is what blocks the other threads")]
async fn blocked_resolvers_dialers_and_mechanisms_delay_no_heartbeat_no_background_task_and_no_reconnect() {
    let fixture = Fixture::start().await;
    let (healthy, proxy) = fixture.proxied_client_with(|builder| builder.session_timeout(secs(3))).await;
    let session = healthy.session_id();
    let gates: [Gate; 3] = Default::default();
    let _closed = gates.each_ref().map(|gate| gate.lock.write());
    let mut blocked = Vec::new();
    // Each kind alone is enough to take up both of the shared worker threads.
    for _ in 0..3 {
        let [resolver, dialer, mechanism] = gates.clone();
        let resolve = move |_, _| std::future::ready(Err(resolver.pass()));
        let dial = move |_| std::future::ready(Err::<tokio::io::DuplexStream, _>(dialer.pass()));
        blocked.push(fixture.builder().resolver(resolve).build().unwrap());
        blocked.push(fixture.builder().dialer(dial).background_thread().build().unwrap());
        blocked.push(fixture.builder().sasl(mechanism).build().unwrap());
    }
    eventually("all are blocked", async || {
        gates.iter().all(|gate| gate.arrivals.load(Ordering::SeqCst) >= 3)
    })
    .await;

    // Caches run on these two.
    soon(healthy.spawn_background(async {})).await.unwrap();
    assert_eq!(soon(healthy.run_blocking(|| 1)).await, Some(1));
    proxy.clear_log();
    eventually("heartbeats go on", async || proxy.traffic().pings >= 2).await;
    reconnect(&healthy, async || proxy.cut()).await;
    assert_eq!(healthy.session_id(), session);
}

#[tokio::test]
async fn a_server_at_its_limit_of_connections_is_named_as_such() {
    let fixture = Fixture::with_settings(&[Setting::MaxClientConnections(2)]).await;
    let _connected = [fixture.client().await, fixture.client().await];
    assert_fails_with(fixture.builder(), "maxClientCnxns").await;
}

#[tokio::test(start_paused = true)]
async fn a_lasting_outage_is_logged_with_each_hosts_cause_but_rarely() {
    const WARNING: &str = "not connected within the connection timeout";
    let warnings = |log: &str| log.lines().filter(|line| line.contains(WARNING)).count();
    let fixture = Fixture::in_memory_cluster(3).await;
    let client = fixture.client_with(|builder| builder.connection_timeout(secs(15))).await;
    let outage = async |length| {
        fixture.stop();
        sleep(length).await;
        fixture.restart().await;
        soon(client.wait_for_status(|status| status.is_connected())).await;
    };
    assert_eq!(warnings(&traced(outage(secs(10))).await), 0);
    // The session expires half way, which starts a new search but not a new outage.
    let log = traced(outage(secs(60))).await;
    assert_eq!(warnings(&log), 1);
    let line = log.lines().find(|line| line.contains(WARNING)).unwrap();
    assert!(line.contains("WARN") && line.contains("waited=15s"), "{line}");
    for member in fixture.cluster().members() {
        assert!(line.contains(&format!("{}: ", member.connect_string())), "{line}");
    }
    assert_eq!(warnings(&traced(outage(secs(600))).await), 4);
}

#[tokio::test]
async fn a_four_letter_word_gets_each_hosts_answer_or_cause() {
    let fixture = Fixture::start().await;
    let stopped = zk_testserver::TestServer::start().await.unwrap();
    stopped.stop();
    let hosts = [fixture.hosts(), stopped.connect_string()];
    let builder = Client::builder().connect_string(hosts.join(",")).connection_timeout(PATIENCE);
    let answers = builder.four_letter_word("ruok").await.unwrap();
    assert_eq!([&answers[0].0, &answers[1].0], hosts.each_ref());
    assert_eq!(answers[0].1.as_deref().unwrap(), "imok");
    assert!(answers[1].1.is_err());
    assert!(builder.four_letter_word("status").await.unwrap_err().to_string().contains("four letters"));
}
