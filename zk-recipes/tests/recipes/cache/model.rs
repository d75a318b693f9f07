//! Random histories, after which every cache and every subscriber must equal the server's tree.

use std::any::Any;
use std::time::Duration;

use fastrand::Rng;
use testkit::{FaultProxy, Fixture, Match, eventually};
use zk_client::{CreateMode, Op};
use zk_recipes::InterProcessMutex;

use super::*;

const NAMES: [&str; 3] = ["a", "a-1", "b"];

/// A root, a depth, and a name that the filter rejects.
const SHAPES: [(&str, usize, &str); 5] =
    [("/m", usize::MAX, ""), ("/m", 0, ""), ("/m", 1, ""), ("/m/a", usize::MAX, ""), ("/m", usize::MAX, "b")];

struct World<'a> {
    fixture: &'a Fixture,
    random: Rng,
    writer: Client,
    tenant: Client,
    client: Client,
    proxy: FaultProxy,
    /// Whether ACLs change. If not, the caches never recheck, which would hide a lost event.
    with_acls: bool,
    /// Other uses of the same paths on the caches' client.
    neighbours: Vec<tokio::task::JoinHandle<Box<dyn Any + Send>>>,
}

impl World<'_> {
    fn path(&mut self) -> String {
        let depth = self.random.choice([0, 1, 1, 2, 2, 2, 3, 3]).unwrap();
        (0..depth).fold("/m".to_owned(), |parent, _| path::child(&parent, self.random.choice(NAMES).unwrap()))
    }

    /// Many of these are refused, as under an ephemeral parent, which is part of the history.
    async fn write(&mut self) {
        let path = self.path();
        let data = self.random.u32(..3).to_string().repeat(if self.random.u8(..8) == 0 { 5000 } else { 1 });
        let writer = &self.writer;
        let _ = match self.random.u8(..12) {
            0..5 => writer
                .create()
                .creating_parents_if_needed()
                .or_set_data()
                .for_path(path, data)
                .await
                .map(drop),
            5 | 6 => writer.delete().deleting_children_if_needed().for_path(path).await,
            7 => writer.transaction().delete(&path).op(Op::create(&path, data)).commit().await.map(drop),
            8 => self.tenant.create().with_mode(CreateMode::Ephemeral).for_path(path, data).await.map(drop),
            9 if self.random.u8(..4) == 0 => {
                std::mem::replace(&mut self.tenant, self.fixture.client().await).close().await;
                Ok(())
            }
            10 if self.with_acls => writer.set_acl().for_path(path, acl(self.random.bool())).await.map(drop),
            _ => writer.set_data().for_path(path, data).await.map(drop),
        };
    }

    async fn fault(&mut self) {
        match self.random.u8(..8) {
            0 => self.proxy.cut(),
            1 => self.proxy.refuse(),
            2 => drop(self.proxy.expire_sessions().await),
            3 => drop(self.proxy.lose_reply(Match::get_data())),
            4 => drop(self.proxy.lose_notification(|_| true)),
            5 => self.proxy.delay(Duration::from_millis(self.random.u64(1..4))),
            _ => self.proxy.heal(),
        }
    }

    fn neighbour(&mut self) {
        if self.neighbours.len() > 3 {
            self.neighbours.swap_remove(self.random.usize(..4)).abort();
        }
        let path =
            if self.random.bool() { self.random.choice(SHAPES).unwrap().0.to_owned() } else { self.path() };
        let (client, kind) = (self.client.clone(), self.random.u8(..8));
        self.neighbours.push(tokio::spawn(async move {
            match kind {
                0 => Box::new(client.get_data().watched().for_path(path).await) as Box<dyn Any + Send>,
                1 => Box::new(client.check_exists().watched().for_path(path).await),
                2 => Box::new(client.get_children().watched().for_path(path).await),
                3 => Box::new(client.watch().for_path(path).await),
                4 => Box::new(client.watch().recursive().for_path(path).await),
                5 | 6 => Box::new(InterProcessMutex::new(&client, path).unwrap().acquire().await),
                _ => Box::new(Cache::builder(&client, path).start().await),
            }
        }));
    }
}

async fn run(fixture: &Fixture, seed: u64, steps: usize) {
    println!("seed {seed}");
    let (client, proxy) = fixture.proxied_client().await;
    let (writer, tenant, with_acls) = (fixture.client().await, fixture.client().await, seed % 4 == 3);
    let random = Rng::with_seed(seed);
    let mut world =
        World { fixture, random, writer, tenant, client, proxy, with_acls, neighbours: Vec::new() };
    let caches = SHAPES.map(|(root, depth, rejected)| {
        let builder = Cache::builder(&world.client, root).max_depth(depth);
        let builder = builder.filter(move |path| path::split(path).1 != rejected);
        let interval = if with_acls { Duration::from_millis(100) } else { Duration::MAX };
        builder.recheck_interval(interval).start_in_background().unwrap()
    });
    let mut replays: Vec<_> = (0..).zip(caches.iter().map(Replay::new)).collect();
    for step in 1..=steps {
        match world.random.u8(..20) {
            0 => world.fault().await,
            1 | 2 => world.neighbour(),
            3 if replays.len() < 15 => {
                let index = world.random.usize(..SHAPES.len());
                replays.push((index, Replay::new(&caches[index])));
            }
            4..8 => world.random.choice(&mut replays).unwrap().1.read(world.random.usize(1..10)),
            8 | 9 => tokio::time::sleep(Duration::from_millis(world.random.u64(..5))).await,
            _ => world.write().await,
        }
        if step % 50 == 0 {
            world.proxy.disarm();
            world.proxy.heal();
            eventually(&format!("seed {seed} converges at step {step}"), async || {
                have_converged(&world.writer, &caches, &mut replays, with_acls).await
            })
            .await;
        }
    }
    world.neighbours.drain(..).for_each(|neighbour| neighbour.abort());
    drop((caches, replays));
    world.tenant.close().await;
    world.client.sync().for_path("/").await.unwrap();
    fixture.assert_no_leaks().await;
}

async fn have_converged(
    writer: &Client,
    caches: &[Cache],
    replays: &mut [(usize, Replay)],
    with_acls: bool,
) -> bool {
    for (index, (cache, (root, depth, rejected))) in caches.iter().zip(SHAPES).enumerate() {
        let mut expected = on_server(writer, root).await;
        expected.retain(|path, _| {
            let mut below = path[root.len()..].split('/').skip(1);
            below.clone().count() <= depth && below.all(|name| name != rejected)
        });
        if cache.is_stale() || nodes(&cache.snapshot()) != expected {
            return false;
        }
        assert!(with_acls || cache.snapshot().unreadable().count() == 0);
        for (_, replay) in replays.iter_mut().filter(|(own, _)| *own == index) {
            replay.read(usize::MAX);
            if !replay.loaded || replay.stale || !replay.shows(&expected) {
                return false;
            }
        }
    }
    true
}

#[tokio::test(start_paused = true)]
async fn simulated_histories_converge() {
    let seeds = std::env::var("ZK_TEST_SEEDS").map_or(24, |count| count.parse().unwrap());
    for seed in 0..seeds {
        run(&Fixture::in_memory().await, seed, 300).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn histories_over_sockets_converge() {
    for seed in 100..104 {
        run(&Fixture::start().await, seed, 250).await;
    }
}
