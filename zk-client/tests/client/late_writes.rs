//! Writes that wait at a follower which is cut off from its leader, while their session goes on elsewhere. If a
//! handshake gave that follower the session back, the leader would accept them when the link heals.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use testkit::{FaultProxy, Fixture, Match, OpCode, eventually, soon};
use tokio::task::JoinHandle;
use zk_client::{Client, ClientBuilder, CreateMode, Result};
use zk_testserver::{ApacheEnsemble, ApacheServer, Member};

use crate::support::*;

/// On Apache ZooKeeper a handshake races the writes in front of it, and overtakes some of so many.
const WRITES: usize = 200;

/// An ensemble, and one of its followers.
enum Ensemble {
    InMemory(Fixture),
    Apache { ensemble: ApacheEnsemble, follower: usize, leader: usize },
}

fn follower_of(fixture: &Fixture) -> &Member {
    let leader = fixture.cluster().leader().unwrap().index();
    fixture.cluster().members().iter().find(|member| member.index() != leader).unwrap()
}

impl Ensemble {
    async fn in_memory() -> Self {
        Self::InMemory(Fixture::in_memory_cluster(3).await)
    }

    async fn apache() -> Self {
        let ensemble = ApacheServer::builder().config("syncLimit", 200).start_ensemble().await.unwrap();
        let (follower, leader) = (ensemble.follower().await.unwrap(), ensemble.leader().await.unwrap());
        Self::Apache { ensemble, follower, leader }
    }

    /// The follower's `host:port`, and the others'.
    fn addresses(&self) -> (String, Vec<String>) {
        let (follower, mut all): (_, Vec<_>) = match self {
            Self::InMemory(fixture) => (
                follower_of(fixture).index(),
                fixture.cluster().members().iter().map(Member::connect_string).collect(),
            ),
            Self::Apache { ensemble, follower, .. } => {
                (*follower, ensemble.members().iter().map(ApacheServer::connect_string).collect())
            }
        };
        (all.remove(follower), all)
    }

    async fn proxied_builder(&self) -> (ClientBuilder, FaultProxy) {
        match self {
            Self::InMemory(fixture) => fixture.proxied_builder().await,
            Self::Apache { ensemble, .. } => {
                let proxy = FaultProxy::start(ensemble.connect_string()).await.unwrap();
                (Client::builder().connect_string(proxy.connect_string()), proxy)
            }
        }
    }

    fn cut_off_follower(&self) {
        match self {
            Self::InMemory(fixture) => follower_of(fixture).cut_off(),
            Self::Apache { ensemble, follower, leader } => ensemble.hold(*follower, *leader).unwrap(),
        }
    }

    /// Heals the link, and returns once all that the follower held is decided.
    async fn heal(&self) {
        match self {
            Self::InMemory(fixture) => follower_of(fixture).heal(),
            Self::Apache { ensemble, .. } => {
                ensemble.heal();
                Client::connect(self.addresses().0).await.unwrap().close().await;
            }
        }
    }
}

/// Starts writes that leave a node each time they are applied, and returns when the follower has them all.
async fn start_writes(client: &Client, proxy: &FaultProxy) -> JoinHandle<Vec<Result<()>>> {
    proxy.clear_log();
    let create = |number| {
        let create = client.create().with_mode(CreateMode::PersistentSequential);
        let created = create.for_path(format!("/late/{number}-"), "");
        async { created.await.map(drop) }
    };
    let writes = tokio::spawn(join_all((0..WRITES).map(create)));
    eventually("the writes to be sent", async || proxy.count(Match::create()) == WRITES).await;
    writes
}

/// Checks that each success left one node, each definite error none, and each unknown outcome one at most.
async fn assert_truthful(client: &Client, results: &[Result<()>]) {
    client.sync().for_path("/late").await.unwrap();
    let names = children(client, "/late").await;
    let numbers: BTreeSet<usize> =
        names.iter().map(|name| name.split('-').next().unwrap().parse().unwrap()).collect();
    assert_eq!(names.len(), numbers.len(), "a write was applied twice");
    for (number, result) in results.iter().enumerate() {
        if !result.as_ref().is_err_and(|error| error.is_outcome_unknown()) {
            assert_eq!(numbers.contains(&number), result.is_ok(), "{number}: {result:?}");
        }
    }
}

/// When the client comes back to the follower.
#[derive(PartialEq)]
enum Return {
    /// It tries there first, and gives up for another server.
    BeforeTheVerdict,
    /// It has learned elsewhere that the writes were not applied, and then loses that server too.
    AfterTheVerdict,
}

async fn assert_no_late_write(ensemble: Ensemble, comes_back: Return) {
    let (follower, others) = ensemble.addresses();
    let (builder, proxy) = ensemble.proxied_builder().await;
    let follower = proxy.at(follower);
    let others: Vec<_> = others.iter().map(|other| proxy.at(other)).collect();
    let send_to_follower = async || {
        others.iter().for_each(FaultProxy::refuse);
        let opened = proxy.connections_opened();
        follower.heal();
        follower.cut();
        let bytes_before = proxy.traffic().bytes_to_server;
        eventually("a handshake at the follower", async || {
            proxy.connections_opened() > opened && proxy.traffic().bytes_to_server > bytes_before
        })
        .await;
    };
    others.iter().for_each(FaultProxy::refuse);
    let client = builder.session_timeout(secs(20)).connect().await.unwrap();
    let session = client.session_id();
    put(&client, "/late", "").await;

    ensemble.cut_off_follower();
    let writes = start_writes(&client, &proxy).await;
    if comes_back == Return::BeforeTheVerdict {
        send_to_follower().await;
    } else {
        follower.refuse();
    }
    others.iter().for_each(FaultProxy::heal);
    let results = soon(writes).await.unwrap();
    assert!(results.iter().any(Result::is_ok), "no write was ruled out and sent again");
    if comes_back == Return::AfterTheVerdict {
        send_to_follower().await;
    }
    ensemble.heal().await;
    client.wait_connected().await.unwrap();
    assert_truthful(&client, &results).await;
    assert_eq!(client.session_id(), session);
}

#[tokio::test(start_paused = true)]
async fn a_handshake_that_is_given_up_revives_no_lost_write() {
    assert_no_late_write(Ensemble::in_memory().await, Return::BeforeTheVerdict).await;
}

#[tokio::test(start_paused = true)]
async fn a_return_to_the_old_server_revives_no_lost_write() {
    assert_no_late_write(Ensemble::in_memory().await, Return::AfterTheVerdict).await;
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn on_apache_no_handshake_revives_a_lost_write() {
    assert_no_late_write(Ensemble::apache().await, Return::BeforeTheVerdict).await;
    assert_no_late_write(Ensemble::apache().await, Return::AfterTheVerdict).await;
}

#[tokio::test(start_paused = true)]
async fn behind_a_load_balancer_a_handshake_is_not_given_up() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let follower = follower_of(&fixture);
    let leader = fixture.cluster().leader().unwrap().connect_string();
    // Whether the client's second or third connection resumes the session, that goes to the follower.
    for third_goes_to_follower in [false, true] {
        let mut route = VecDeque::from([follower.connect_string(), follower.connect_string()]);
        if third_goes_to_follower {
            route.insert(1, leader.clone());
        }
        let route = Arc::new(Mutex::new(route));
        let (dial, leader) = (fixture.cluster().dialer(), leader.clone());
        let (proxy, balancer) =
            FaultProxy::in_memory(move |_| dial(route.lock().pop_front().unwrap_or(leader.clone())));
        let builder = fixture.builder().connect_string("balancer").dialer(balancer);
        let client = builder.session_timeout(secs(15)).call_timeout(secs(60)).connect().await.unwrap();
        put(&client, "/late", "").await;

        follower.cut_off();
        let writes = start_writes(&client, &proxy).await;
        proxy.cut();
        // Longer than a try may take, and shorter than the sync limit.
        tokio::time::sleep(secs(8)).await;
        follower.heal();
        assert_truthful(&client, &writes.await.unwrap()).await;
        client.delete().deleting_children_if_needed().for_path("/late").await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_spare_session_is_opened_only_after_a_lost_write_in_an_ensemble_and_is_closed() {
    for (members, spare_sessions) in [(1, 0), (3, 1)] {
        let fixture = Fixture::in_memory_cluster(members).await;
        let host = fixture.cluster().members()[0].connect_string() + fixture.chroot();
        let (client, proxy) = fixture.proxied_client_with(|builder| builder.connect_string(host)).await;
        let sessions = fixture.cluster().sessions().len();
        put(&client, "/n", "").await;
        reconnect(&client, async || proxy.cut()).await;
        assert_eq!(proxy.total(OpCode::CloseSession), 0);

        proxy.lose_request(Match::set_data());
        client.set_data().for_path("/n", "x").await.unwrap();
        assert_eq!(proxy.total(OpCode::CloseSession), spare_sessions);
        assert_eq!(fixture.cluster().sessions().len(), sessions);

        tokio::time::sleep(secs(600)).await;
        reconnect(&client, async || proxy.cut()).await;
        assert_eq!(proxy.total(OpCode::CloseSession), spare_sessions);
    }
}
