//! Each recipe with Java Curator on the other side. They share one test, and so one JVM.

use std::time::UNIX_EPOCH;

use futures::future::{join, try_join_all};
use testkit::{JavaProcess, JavaProgram, NAMESPACE};
use zk_recipes::*;

use super::queue::{consumer_of, drain, queue, take};
use super::*;

struct Java(JavaProcess);

impl Java {
    async fn ask(&mut self, line: &str) -> String {
        soon(self.0.ask(line)).await.unwrap()
    }

    async fn run(&mut self, line: &str) {
        assert!(matches!(&*self.ask(line).await, "ok" | "true"), "{line}");
    }

    async fn expect_consumed(&mut self, items: &[&str]) {
        for item in items {
            assert_eq!(self.ask("consumed -").await, *item);
        }
    }
}

#[tokio::test]
#[ignore = "needs a JDK and Apache Curator"]
async fn every_recipe_is_shared_with_curator() {
    let fixture = Fixture::start().await;
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recipes/coordination/Coordinator.java");
    let program = JavaProgram::compile(source).await.unwrap();
    let java = &mut Java(program.spawn([&fixture.connect_string(), NAMESPACE]).unwrap());
    let client = &fixture.client().await;
    counters_and_values(client, java).await;
    integers_bytes_and_ids(client, java).await;
    barrier(client, java).await;
    double_barrier(client, java).await;
    persistent_nodes(client, java).await;
    group(client, java).await;
    discovery(client, java).await;
    plain_queue(client, java).await;
    ordered_queues(client, java).await;
}

async fn counters_and_values(client: &Client, java: &mut Java) {
    let hits = DistributedAtomicLong::new(client, "/hits").unwrap();
    java.run("increment /hits 1").await;
    join(java.run("increment /hits 50"), try_join_all((0..50).map(|_| hits.increment()))).await.1.unwrap();
    assert_eq!(hits.get().await.unwrap(), 101);

    let count = SharedCount::start(client, "/count", -258).await.unwrap();
    assert_eq!(java.ask("count /count 70000").await, "-258");
    let value = SharedValue::start(client, "/value", "你好").await.unwrap();
    assert_eq!(java.ask("value /value grüß").await, "你好");
    eventually("Java's writes", async || count.get().unwrap() == 70_000 && value.get().unwrap() == "grüß")
        .await;
}

async fn integers_bytes_and_ids(client: &Client, java: &mut Java) {
    let small = DistributedAtomicInteger::new(client, "/small").unwrap();
    small.subtract(258).await.unwrap();
    assert_eq!(java.ask("add-integer /small 70258").await, "70000");
    assert_eq!(small.increment().await.unwrap().before, 70_000);

    let phase = DistributedAtomicValue::new(client, "/atomic").unwrap();
    phase.set("你好").await.unwrap();
    assert_eq!(java.ask("swap /atomic grüß").await, "你好");
    assert!(phase.compare_and_set("grüß", "").await.unwrap());

    let ids = CachedAtomicLong::new(DistributedAtomicLong::new(client, "/ids").unwrap(), 4).unwrap();
    let (theirs, ours) = join(java.ask("ids /ids 100"), try_join_all((0..100).map(|_| ids.next()))).await;
    let mut all: Vec<i64> = theirs.split(',').map(|id| id.parse().unwrap()).chain(ours.unwrap()).collect();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(1..=200));
}

async fn barrier(client: &Client, java: &mut Java) {
    let gate = DistributedBarrier::new(client, "/gate").unwrap();
    gate.set().await.unwrap();
    assert_eq!(java.ask("wait /gate 100").await, "false");
    join(java.run("wait /gate 60000"), gate.remove()).await.1.unwrap();
    java.run("set-barrier /gate").await;
    assert!(!gate.wait_timeout(A_MOMENT).await.unwrap());
    soon(join(gate.wait(), java.run("remove-barrier /gate"))).await.0.unwrap();
}

/// Java's name is random, so over the rounds each side is likely to be the one that leaves last.
async fn double_barrier(client: &Client, java: &mut Java) {
    for round in 0..8 {
        let path = format!("/phase-{round}");
        let barrier = DistributedDoubleBarrier::new(client, &path, 2).unwrap();
        let member = soon(join(barrier.enter(), java.run(&format!("enter {path} 2")))).await.0.unwrap();
        let leave = format!("leave {path}");
        let mut ours = Box::pin(member.leave());
        if round % 2 == 0 {
            assert!(tokio::time::timeout(A_MOMENT, &mut ours).await.is_err());
        }
        soon(join(ours, java.run(&leave))).await.0.unwrap();
        assert!(children(client, &path).await.is_empty());
    }
}

async fn persistent_nodes(client: &Client, java: &mut Java) {
    java.run("node /host from-java").await;
    let node = PersistentNode::builder(client, "/host", "").spawn().unwrap();
    assert!(node.set_data("from-rust").await.is_err());
    assert_eq!(data(client, "/host").await.unwrap(), "from-java");
    java.run("close /host").await;
    soon(node.wait_created()).await.unwrap();
    assert_eq!(data(client, "/host").await.unwrap(), "from-rust");

    let start =
        async || PersistentTtlNode::start(client, "/ttl", testkit::PATIENCE, "from-rust").await.unwrap();
    drop(start().await);
    let created = stat(client, "/ttl").await.unwrap().czxid;
    java.run("ttl-node /ttl from-java").await;
    java.run("close /ttl").await;
    drop(start().await);
    assert_eq!(stat(client, "/ttl").await.unwrap().czxid, created);
    assert_eq!(children(client, "/ttl").await, ["touch"]);
}

async fn group(client: &Client, java: &mut Java) {
    let member = GroupMember::join(client, "/group", "rust", "from-rust").await.unwrap();
    java.run("join /group java").await;
    let both = "{java=from-java, rust=from-rust}";
    eventually("Java's view", async || java.ask("members /group").await == both).await;
    eventually("our view", async || member.members()[0].data == "from-java").await;
    java.run("close /group").await;
    eventually("Java to leave", async || member.members().len() == 1).await;
}

async fn discovery(client: &Client, java: &mut Java) {
    let discovery = ServiceDiscovery::new(client, "/services").unwrap();
    let provider = discovery.provider("web").start().await.unwrap();
    java.run("register /services java").await;
    let theirs = soon(provider.wait_for_instance()).await.unwrap();
    assert_eq!(theirs.uri().unwrap(), "https://127.0.0.1:443");
    assert_eq!(theirs.payload_as::<Vec<String>>().unwrap(), ["eu"]);

    let payloads =
        serde_json::json!({"a": null, "b": {"zone": "eu"}, "c": ["x", "y"], "d": 1_i64 << 40, "e": u64::MAX});
    let mut registrations = Vec::new();
    for (id, payload) in payloads.as_object().unwrap() {
        let mut instance = ServiceInstance::new("web", "h", 80).with_id(id).with_payload(payload).unwrap();
        instance.uri_spec = Some("{address}:{port}".parse().unwrap());
        instance.service_type = if id == "b" { ServiceType::DynamicSequential } else { ServiceType::Dynamic };
        registrations.push(discovery.register(instance).await.unwrap());
    }
    registrations[0].update(|instance| instance.enabled = false).await.unwrap();
    write(
        client,
        "/services/web/f",
        br#"{"name":"web","id":"f","port":"81","sslPort":82.0,"serviceType":"STATIC"}"#,
    )
    .await;
    let expected = "[a:null:false:h:80, b:{zone=eu}:true:h:80, c:[x, y]:true:h:80, d:1099511627776:true:h:80, \
                    e:18446744073709551615:true:h:80, f:null:true:, java:[eu]:true:https://127.0.0.1:443]";
    assert_eq!(java.ask("instances /services").await, expected);
}

async fn plain_queue(client: &Client, java: &mut Java) {
    java.run("put /jobs a,b").await;
    let mut consumer = consumer_of(client, &["c"]).await;
    assert_eq!(drain(&mut consumer).await, "abc");
    queue(client).put_all(["held", "d", "你好"]).await.unwrap();
    let held = take(&mut consumer, "held").await;
    java.run("consume /jobs plain").await;
    java.expect_consumed(&["d", "你好"]).await;
    held.ack().await.unwrap();
}

async fn ordered_queues(client: &Client, java: &mut Java) {
    let ranked = DistributedPriorityQueue::new(client, "/ranked").unwrap();
    ranked.put_all([("10", 10), ("-20", -20)]).await.unwrap();
    java.run("put-priority /ranked -1").await;
    assert_eq!(drain(&mut ranked.consumer().await.unwrap()).await, "-20-110");
    ranked.put_all([("low", 10), ("high", -20)]).await.unwrap();
    java.run("consume /ranked priority").await;
    java.expect_consumed(&["high", "low"]).await;

    let delayed = DistributedDelayQueue::new(client, "/delayed").unwrap();
    let at = |millis| UNIX_EPOCH + Duration::from_millis(millis);
    delayed.put_all([("c", at(1 << 36)), ("a", at(1))]).await.unwrap();
    java.run("put-due /delayed 255").await;
    assert_eq!(drain(&mut delayed.consumer().await.unwrap()).await, "a255c");
    delayed.put_after("tomorrow", Duration::from_secs(86_400)).await.unwrap();
    delayed.put_after("soon", A_MOMENT).await.unwrap();
    java.run("consume /delayed delay").await;
    java.expect_consumed(&["soon"]).await;
}
