//! Seeded runs in which tasks of several clients contend, give up and downgrade while links break.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use testkit::{FaultProxy, Fixture, soon};
use tokio::time::{sleep, timeout};
use zk_client::Client;
use zk_recipes::{InterProcessSemaphore, Lock, LockGuard};

use super::{PATH, mutex, read_write};

/// The room that all holders together may take up.
const ROOM: usize = 100;

type IsHeld = Box<dyn Fn() -> bool + Send>;

/// Who believes that they hold the lock, and how much of the room each takes.
#[derive(Default)]
struct Room {
    inside: Mutex<Vec<(usize, IsHeld)>>,
    grants: Mutex<usize>,
}

impl Room {
    async fn stay<K: 'static>(&self, guard: &LockGuard<K>, share: usize, random: &mut Rng) {
        let lease = guard.lease();
        {
            let mut inside = self.inside.lock();
            inside.push((share, Box::new(move || lease.is_held())));
            inside.retain(|(_, is_held)| is_held());
            assert!(
                inside.iter().map(|(share, _)| share).sum::<usize>() <= ROOM,
                "{guard:?} is one too many"
            );
        }
        *self.grants.lock() += 1;
        if random.bool() {
            sleep(millis(random, 20)).await;
        }
    }
}

fn millis(random: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(random.u64(1..=most))
}

/// Errors are those of outages, and end only this turn.
async fn ask<K: 'static>(lock: &Lock<K>, random: &mut Rng) -> Option<LockGuard<K>> {
    match random.u8(..6) {
        0 => lock.try_acquire().await.ok()?,
        1 | 2 => timeout(millis(random, 60), lock.acquire()).await.ok()?.ok(),
        _ => lock.acquire().await.ok(),
    }
}

async fn take_a_turn(family: u64, client: &Client, room: &Room, random: &mut Rng) -> Option<()> {
    match family {
        0 => room.stay(&ask(&mutex(client), random).await?, ROOM, random).await,
        1 if random.bool() => room.stay(&ask(read_write(client).read_lock(), random).await?, 1, random).await,
        1 => {
            let write = ask(read_write(client).write_lock(), random).await?;
            room.stay(&write, ROOM, random).await;
            random.bool().then_some(())?;
            room.stay(&write.downgrade().await.ok()?, 1, random).await;
        }
        _ => {
            let count = random.usize(1..=3);
            let leases = InterProcessSemaphore::new(client, PATH, 4).unwrap().leases(count).unwrap();
            room.stay(&ask(&leases, random).await?, count * ROOM / 4, random).await;
        }
    }
    Some(())
}

async fn break_links(clients: &[(Client, FaultProxy)], mut random: Rng) {
    loop {
        sleep(millis(&mut random, 400)).await;
        let proxy = &clients[random.usize(..clients.len())].1;
        match random.u8(..4) {
            0 => proxy.cut(),
            1 => proxy.lose_all_replies(),
            2 => proxy.silence(),
            _ => proxy.refuse(),
        }
        let longest = if random.u8(..4) == 0 { 4000 } else { 100 };
        sleep(millis(&mut random, longest)).await;
        proxy.heal();
        proxy.delay(millis(&mut random, 4));
    }
}

async fn run(seed: u64) {
    let (fixture, mut random) = (Fixture::in_memory().await, Rng::with_seed(seed));
    let connect = |_| fixture.proxied_client_with(|builder| builder.session_timeout(Duration::from_secs(2)));
    let clients = join_all((0..3).map(connect)).await;
    clients.iter().for_each(|(_, proxy)| proxy.delay(millis(&mut random, 4)));
    let (room, faults) = (Arc::new(Room::default()), random.fork());
    // One client has enough tasks to share listings.
    let task = |number: usize| {
        let (client, room, mut random) =
            (clients[number.saturating_sub(11) % 3].0.clone(), room.clone(), random.fork());
        tokio::spawn(async move {
            for _ in 0..12 {
                take_a_turn(seed % 3, &client, &room, &mut random).await;
            }
        })
    };
    tokio::select! {
        biased;
        done = timeout(Duration::from_secs(600), try_join_all((0..18).map(task))) => {
            done.unwrap_or_else(|_| panic!("seed {seed} is stuck")).unwrap_or_else(|_| panic!("seed {seed} failed"));
        }
        () = break_links(&clients, faults) => {}
    }
    assert!(*room.grants.lock() > 50, "seed {seed}");
    clients.iter().for_each(|(_, proxy)| proxy.heal());
    sleep(Duration::from_secs(5)).await;
    fixture.assert_no_leaks().await;
}

#[tokio::test(start_paused = true)]
async fn holders_never_overlap_and_everybody_finishes() {
    for seed in 0..9 {
        run(seed).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn holders_on_several_threads_never_overlap() {
    for family in 0..3 {
        let (fixture, room) = (Fixture::start().await, Arc::new(Room::default()));
        let clients = [fixture.client().await, fixture.client().await];
        let task = |number: u64| {
            let (client, room) = (clients[usize::from(number < 3)].clone(), room.clone());
            tokio::spawn(async move {
                let mut random = Rng::with_seed(number);
                for _ in 0..6 {
                    take_a_turn(family, &client, &room, &mut random).await;
                }
            })
        };
        soon(try_join_all((0..14).map(task))).await.unwrap();
        assert!(*room.grants.lock() > 20);
        fixture.assert_no_leaks().await;
    }
}
