//! Barriers, counters, persistent nodes, groups, discovery and queues.

mod barrier;
mod conditional_writes;
mod counter;
mod counter_neighbours;
#[cfg(feature = "discovery")]
mod curator;
#[cfg(feature = "discovery")]
mod discovery;
mod double_barrier;
mod group;
mod node;
mod queue;
mod queue_cost;
mod queue_executors;
mod queue_faults;
mod queue_ids;
mod queue_priority;
mod queue_refusals;
mod queue_rivals;
mod send;
mod shared;

use std::fmt::Debug;
use std::time::Duration;

use testkit::{Aftermath, FaultProxy, Fixture, Match, drop_at_pending, drop_when_woken, eventually, soon};
use zk_client::{Bytes, Client, Stat};

/// How long a test watches something not happen.
const A_MOMENT: Duration = Duration::from_millis(100);

/// The round trip of a distant client.
const TRIP: Duration = Duration::from_millis(20);

async fn distant_client(fixture: &Fixture) -> (Client, FaultProxy) {
    let (client, proxy) = fixture.proxied_client().await;
    proxy.delay(TRIP / 2);
    (client, proxy)
}

/// A client of one member of an in-memory cluster.
async fn client_on(fixture: &Fixture, member: usize) -> Client {
    let host = fixture.cluster().members()[member].connect_string();
    fixture.client_with(|builder| builder.connect_string(host + fixture.chroot())).await
}

/// A client of the leader, one of a follower, and a function that lets the follower lag until its client writes or
/// syncs.
async fn current_and_lagging_clients(fixture: &Fixture) -> (Client, Client, impl Fn()) {
    let leader = fixture.cluster().leader().unwrap().index();
    let follower = (leader + 1) % fixture.cluster().members().len();
    let lag = move || fixture.cluster().members()[follower].lag();
    (client_on(fixture, leader).await, client_on(fixture, follower).await, lag)
}

async fn stat(client: &Client, path: &str) -> Option<Stat> {
    client.check_exists().for_path(path).await.unwrap()
}

async fn data(client: &Client, path: &str) -> Option<Bytes> {
    client.get_data().for_path(path).await.ok().map(|node| node.data)
}

async fn children(client: &Client, path: &str) -> Vec<String> {
    let mut names = client.get_children().for_path(path).await.unwrap_or_default();
    names.sort();
    names
}

async fn write(client: &Client, path: &str, data: &[u8]) {
    client.create().creating_parents_if_needed().or_set_data().for_path(path, data).await.unwrap();
}

async fn await_watch(fixture: &Fixture, path: &str) {
    eventually("a watch", async || fixture.watches().await.iter().any(|watched| watched == path)).await;
}

async fn reconnect(client: &Client, proxy: &FaultProxy) {
    let before = client.status().connections;
    proxy.cut();
    soon(client.wait_for_status(|status| status.connections > before && status.is_connected())).await;
}

/// Ends the session, and keeps the client away while `meanwhile` runs.
async fn expire_during(client: &Client, proxy: &FaultProxy, meanwhile: impl Future<Output = ()>) {
    let old = client.session_id();
    proxy.refuse();
    proxy.expire_sessions().await.unwrap();
    meanwhile.await;
    proxy.heal();
    soon(client.wait_for_status(|status| status.is_connected() && status.session_id != old)).await;
}

/// Starts `call` in an outage that outlasts every deadline and retry. It needs a paused clock.
async fn through_long_outage<T>(proxy: &FaultProxy, call: impl Future<Output = T>) -> T {
    proxy.refuse();
    let outage = async {
        tokio::time::sleep(Duration::from_secs(600)).await;
        proxy.heal();
    };
    tokio::join!(call, outage).0
}

/// Loses the delete that `start` leaves to the background, and its first retries. Returns when the client is
/// connected again and that delete is in a long pause.
async fn lose_background_deletes(client: &Client, proxy: &FaultProxy, start: impl Future<Output = ()>) {
    let mut start = Some(start);
    for _ in 0..8 {
        let before = client.status().connections;
        let lost = proxy.lose_request(Match::delete());
        if let Some(start) = start.take() {
            start.await;
        }
        soon(lost).await;
        soon(client.wait_for_status(|status| status.connections > before && status.is_connected())).await;
    }
}

#[derive(Debug, Clone, Copy)]
enum Lose {
    Request,
    Reply,
}

/// Runs `call`, loses the chosen frame, and keeps the client away while `meanwhile` runs.
async fn interrupted<T>(
    proxy: &FaultProxy,
    (lose, choice): (Lose, Match),
    call: impl Future<Output = T>,
    meanwhile: impl Future<Output: Debug>,
) -> T {
    let refusing = proxy.with_aftermath(Aftermath::Refuse);
    let fault = match lose {
        Lose::Request => refusing.lose_request(choice),
        Lose::Reply => refusing.lose_reply(choice),
    };
    let outage = async {
        fault.await;
        meanwhile.await;
        proxy.heal();
    };
    soon(futures::future::join(call, outage)).await.0
}

/// Drops a call at each of its awaits, before and after it is woken, and runs `check` after each.
async fn cancel_everywhere<T>(mut call: impl AsyncFnMut() -> T, mut check: impl AsyncFnMut()) {
    for n in 0.. {
        drop(drop_at_pending(n, call()).await);
        check().await;
        let has_finished = drop_when_woken(n, call()).await.is_some();
        check().await;
        if has_finished {
            break;
        }
    }
}

/// Lets what a dropped future had sent arrive first.
async fn assert_no_leaks(fixture: &Fixture, client: &Client) {
    client.sync().for_path("/").await.unwrap();
    fixture.assert_no_leaks().await;
}
