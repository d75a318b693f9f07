//! Everything that is measured, and its goals.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::goal::Baseline::{self, BestPeer};
use crate::goal::Goal::{self, AtMost, Cpu, Growth, Heap, HeapGrowth, LoadGrowth, Share, Speed};
use crate::implementation::Implementation;
use crate::job::{Lock, Runtime, Work};
use crate::load::Figure::{Bytes, Failures, Notifications, PeakMemory, Reconnects, Requests, Transactions};
use crate::scenario::{Clients, Event, Fleet, Link, Scenario, Servers};
use crate::tree::Shape;
use Metric::{Latency, Load, Rate, Time};

const CURATOR: Baseline = Baseline::The(Implementation::Curator);
const APACHE: Baseline = Baseline::The(Implementation::Apache);
const FLOOR: Baseline = Baseline::The(Implementation::Floor);
const UNBATCHED: Baseline = Baseline::The(Implementation::OursUnbatched);
const NO_PEER_AHEAD: Goal = Speed(1.0, BestPeer);

/// Bounds the transaction log that a trial with large values leaves.
const MOST_BYTES_WRITTEN: usize = 32_000_000;
const QUICK_DIVISOR: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Group {
    Main,
    Bulk,
    Fleet,
    Wide,
    Scaling,
    Recipes,
    Tools,
}

impl Group {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Main => "main",
            Self::Bulk => "bulk",
            Self::Fleet => "fleet",
            Self::Wide => "wide",
            Self::Scaling => "scaling",
            Self::Recipes => "recipes",
            Self::Tools => "tools",
        }
    }

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Main => "Reads, writes, locks and caches",
            Self::Bulk => "Bulk work and heavy contention",
            Self::Fleet => "What a fleet costs the servers",
            Self::Wide => "Other sizes, shapes and settings",
            Self::Scaling => "The cache as the tree grows",
            Self::Recipes => "Election, discovery and queues",
            Self::Tools => "The test server and the command",
        }
    }
}

/// The figure that a row is judged by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Metric {
    /// Operations a second.
    Rate,
    /// The median time of one operation.
    Latency,
    /// The time for the whole work.
    Time,
    /// What the work costs the servers, however long it takes.
    Load,
}

#[derive(Debug, Clone)]
pub(crate) struct Row {
    pub(crate) group: Group,
    pub(crate) name: String,
    pub(crate) title: String,
    pub(crate) metric: Metric,
    pub(crate) scenario: Scenario,
    pub(crate) goals: Vec<Goal>,
    /// Whether it gets few trials and a short warm-up.
    pub(crate) is_brief: bool,
}

pub(crate) fn all(quick: bool) -> Vec<Row> {
    let mut table = Table { quick, group: Group::Main, rows: Vec::new() };
    table.main();
    table.bulk();
    table.fleet();
    table.wide();
    table.scaling();
    table.recipes();
    table.tools();
    table.rows
}

/// The name of a selection for a short run: these rows as its first table, and the groups `bulk` and `fleet`.
pub(crate) const SUMMARY: &str = "summary";
const HEADLINES: [&str; 12] = [
    "reads",
    "read-one",
    "writes",
    "creates",
    "lock-free",
    "semaphore",
    "lock-per-key",
    "lock-sessions",
    "lock-tasks",
    "cache-load",
    "failover",
    "queue-drain",
];

fn summary(rows: Vec<Row>) -> Vec<Row> {
    let place = |row: &Row| HEADLINES.iter().position(|name| *name == row.name);
    let mut chosen = Vec::new();
    for mut row in rows {
        if place(&row).is_some() {
            row.group = Group::Main;
        } else if !matches!(row.group, Group::Bulk | Group::Fleet) {
            continue;
        }
        chosen.push(Row { is_brief: true, ..row });
    }
    chosen.sort_by_key(|row| place(row).unwrap_or(HEADLINES.len()));
    chosen
}

/// The rows that the names choose. After [`SUMMARY`], further names choose among its rows.
pub(crate) fn select(mut rows: Vec<Row>, names: &[String]) -> Result<Vec<Row>> {
    if let [first, others @ ..] = names
        && first == SUMMARY
    {
        return select(summary(rows), others);
    }
    let picks = |name: &str, row: &Row| match name.strip_suffix('*') {
        Some(prefix) => row.name.starts_with(prefix),
        None => name == row.name || name == row.group.name(),
    };
    for name in names {
        ensure!(rows.iter().any(|row| picks(name, row)), "no row or group is called {name:?}; see --list");
    }
    rows.retain(|row| names.is_empty() || names.iter().any(|name| picks(name, row)));
    Ok(rows)
}

fn clients(work: Work) -> Clients {
    Clients { work, tree: None, link: Link::Direct, runtime: Runtime::MultiThread }
}

impl Clients {
    fn on(self, tree: Shape) -> Self {
        Self { tree: Some(tree), ..self }
    }

    fn over(self, link: Link) -> Self {
        Self { link, ..self }
    }

    fn run_on(self, runtime: Runtime) -> Self {
        Self { runtime, ..self }
    }
}

impl From<Clients> for Scenario {
    fn from(clients: Clients) -> Self {
        Self::Clients(clients)
    }
}

impl From<Fleet> for Scenario {
    fn from(fleet: Fleet) -> Self {
        Self::Fleet(fleet)
    }
}

fn delayed(work: Work) -> Clients {
    clients(work).over(Link::Delayed)
}

fn free(lock: Lock) -> Clients {
    delayed(Work::FreeLock { lock, new_paths: false })
}

fn contend(tasks_by_session: &[usize]) -> Clients {
    delayed(Work::Contend { tasks_by_session: tasks_by_session.to_vec() })
}

struct Table {
    quick: bool,
    group: Group,
    rows: Vec<Row>,
}

#[rustfmt::skip]
impl Table {
    fn main(&mut self) {
        self.group = Group::Main;
        self.add("reads", "Reads of distinct nodes from 256 tasks", Rate,
            self.requests(256, 0, 100), &[Speed(10.0, BestPeer), Cpu(0.25, BestPeer)]);
        self.add("read-one", "One read at a time", Latency,
            self.requests(1, 0, 100), &[Speed(0.91, CURATOR), Cpu(1.0, BestPeer)]);
        self.add("writes", "256 writes in flight", Rate,
            self.requests(256, 10, 100), &[Speed(0.9, FLOOR), Cpu(0.5, Baseline::The(Implementation::ZookeeperClient))]);
        self.add("lock-free", "Free lock, acquire, delayed", Latency,
            free(Lock::Mutex), &[Speed(2.0, CURATOR), Speed(0.87, FLOOR)]);
        self.add("lock-new-path", "Free lock on a new path, acquire, delayed", Latency,
            delayed(Work::FreeLock { lock: Lock::Mutex, new_paths: true }), &[Speed(3.0, CURATOR)]);
        self.add("semaphore", "Free semaphore, acquire, delayed", Latency,
            free(Lock::Semaphore), &[Speed(3.0, CURATOR)]);
        self.add("multi-lock", "Multi-lock of 8 free paths, acquire, delayed", Latency,
            free(Lock::Multi), &[Speed(2.0, CURATOR)]);
        self.add("lock-sessions", "One lock, 8 sessions, delayed", Rate,
            contend(&[1; 8]), &[Speed(1.8, BestPeer)]);
        self.add("lock-tasks", "One lock, 64 tasks of one client, delayed", Rate,
            contend(&[64]), &[Speed(5.0, BestPeer)]);
        self.add("cache-load", "Cache load, 50,000 nodes of 100 bytes", Time,
            self.load(50_000, 1_000), &[Speed(20.0, CURATOR), Heap(300.0)]);
        self.add("cache-resync", "Cache resync after a reconnect, 50,000 nodes", Time,
            self.follow(50_000, 1_000, true), &[Speed(5.0, CURATOR)]);
        self.add("cache-catch-up", "Cache catching up with 10,000 changes", Time,
            self.follow(50_000, 10_000, false), &[Speed(5.0, CURATOR)]);
        self.add("delete-tree", "Recursive delete of 10,000 nodes, delayed", Time,
            delayed(Work::DeleteTree).on(self.tree(10_000, 100)), &[Speed(10.0, CURATOR)]);
    }

    fn bulk(&mut self) {
        self.group = Group::Bulk;
        let variants = [
            ("", "", Link::Direct, false),
            ("-failing", ", 1 in 20 refused", Link::Direct, true),
            ("-fsync", ", three servers with fsync", Link::Ensemble, false),
        ];
        for (suffix, words, link, some_fail) in variants {
            let goal = if suffix.is_empty() { Speed(8.0, BestPeer) } else { NO_PEER_AHEAD };
            self.add(&format!("lock-per-key{suffix}"), &format!("256 tasks take and release a lock for each key{words}"),
                Rate, clients(Work::LockPerKey { tasks: 256, some_fail }).over(link), &[goal]);
        }
        for (suffix, words, link, some_fail) in variants {
            let goal = if suffix.is_empty() { Speed(5.0, BestPeer) } else { Speed(1.0, UNBATCHED) };
            self.add(&format!("creates{suffix}"), &format!("12,800 independent creates{words}"),
                Time, clients(Work::CreateAll { nodes: self.size(12_800), some_fail }).over(link), &[goal]);
        }
        self.add("lock-many", "64 tasks take 10,000 locks and hold them", Time,
            clients(Work::Hold { tasks: 64, locks: self.size(10_000) }), &[Speed(4.0, BestPeer)]);
        self.add("lock-queue", "2,000 waiters on 100 sessions pass one mutex", Time,
            clients(self.long_lock_queue()), &[Speed(2.0, CURATOR)]);
        self.add("counter", "200 sessions increment one counter", Rate,
            clients(Work::Increment { sessions: self.size(200) }), &[Speed(1.0, CURATOR), AtMost(0.0, Failures)]);
        self.add("queue-drain-delayed", "One consumer drains 300 items, delayed", Time,
            delayed(Work::Drain { items: self.size(300), overlaps: false }), &[Speed(2.0, CURATOR)]);
        let tree = self.tree(100_000, 1_000);
        self.add("cli-export", "`zk export` of 100,000 nodes, beside a read of their ACLs", Time,
            Scenario::Export(tree), &[Speed(1.0, UNBATCHED)]);
        self.add("cli-import", "`zk import` of 100,000 nodes, beside single creates", Time,
            Scenario::Import(tree), &[Speed(5.0, UNBATCHED)]);
    }

    fn fleet(&mut self) {
        self.group = Group::Fleet;
        let sessions = self.size(200);
        let seconds = |full| Duration::from_secs(full) / if self.quick { 10 } else { 1 };
        let recovery = seconds(2);
        let idle = Event::Idle(seconds(15));
        let stall = Event::LeaderStall(seconds(4));
        let subscribers = |nodes, reads, event| Fleet {
            work: Work::Subscribe { sessions, reads },
            tree: Shape { nodes, fanout: nodes, ..Shape::EMPTY },
            servers: Servers::Three,
            event: Some(event),
            recovery,
        };
        self.add("fleet-idle", "200 subscribers idle for 15 s", Load,
            subscribers(1, false, idle), &[AtMost(0.0, Transactions)]);
        self.add("fleet-fan-out", "200 subscribers follow 50 writes", Load,
            subscribers(1, false, Event::Writes(self.size(50))), &[]);
        self.add("fleet-stall", "200 subscribers on followers go on reading, and the leader stalls for 4 s", Load,
            subscribers(1, true, stall), &[AtMost(0.0, Reconnects), AtMost(0.0, Failures)]);
        self.add("fleet-restart", "200 caches of 100 nodes through a rolling restart", Load,
            subscribers(100, false, Event::RollingRestart), &[]);

        let on_one_server = |work| Fleet { work, tree: Shape::EMPTY, servers: Servers::One, event: None, recovery };
        let grants = self.size(2_000) as f64;
        self.add("fleet-waiters", "2,000 waiters on 100 sessions pass one mutex", Load,
            on_one_server(self.long_lock_queue()),
            &[AtMost(4.0 * grants, Requests), AtMost(3.0 * grants, Notifications), Share(0.5, Bytes)]);
        for (name, consumers, goal) in [
            ("fleet-consumers", 50, Share(0.25, Requests)),
            ("fleet-consumers-200", 200, LoadGrowth(1.2, Requests, "fleet-consumers")),
        ] {
            self.add(name, &format!("{consumers} idle consumers take 50 items"), Load,
                on_one_server(Work::IdleConsumers { consumers: self.size(consumers), items: self.size(50) }), &[goal]);
        }
        self.add("fleet-long-queue", "A consumer starts on 100,000 items of 800 bytes", Load,
            on_one_server(Work::TakeOne { items: self.size(100_000), item_size: 800 }), &[AtMost(5e6, Bytes)]);

        let tasks = self.size(2_000);
        let value_size = self.size(1_000_000);
        let large = |nodes| Shape { nodes, fanout: nodes, value_size, small_nodes: 0 };
        for (name, title, work, tree) in [
            ("memory-one-node", "2,000 tasks read one node of 1 MB", Work::ReadOnce { tasks }, large(1)),
            ("memory-many-nodes", "2,000 tasks read 32 nodes of 1 MB", Work::ReadOnce { tasks }, large(32)),
            ("memory-caches", "32 caches load 32 nodes of 1 MB below small nodes",
                Work::LoadCaches { caches: self.size(32) }, Shape { nodes: 64, small_nodes: 32, ..large(32) }),
            ("memory-worst", "A cache loads 32 nodes of 1 MB that follow 2,048 small nodes",
                Work::LoadCaches { caches: 1 }, Shape { nodes: 2048 + 32, fanout: 64, small_nodes: 2048, value_size }),
        ] {
            self.add(name, &format!("{title}, at 1 Gbit/s"), Load,
                Fleet { work, tree, servers: Servers::OneOverGigabit, event: None, recovery }, &[AtMost(400e6, PeakMemory)]);
        }
    }

    fn wide(&mut self) {
        self.group = Group::Wide;
        let goals = &[NO_PEER_AHEAD];
        for (name, values, size, tasks) in [
            ("empty", "empty", 0, 256), ("10k", "10 kB", 10_000, 256), ("1m", "1 MB", 1_000_000, 8),
        ] {
            self.add(&format!("reads-{name}"), &format!("Reads of {values} values from {tasks} tasks"), Rate,
                self.requests(tasks, 0, size), goals);
            self.add(&format!("writes-{name}"), &format!("Writes of {values} values from {tasks} tasks"), Rate,
                self.requests(tasks, 10, size), goals);
        }
        self.add("mixed-10", "9 reads to 1 write from 256 tasks", Rate, self.requests(256, 1, 100), goals);
        self.add("mixed-50", "As many reads as writes from 256 tasks", Rate, self.requests(256, 5, 100), goals);
        let batches = Work::Requests { tasks: 4, writes_in_ten: 0, batch: 64, most: u32::MAX as usize };
        self.add("reads-batched", "Reads in explicit batches of 64, from 4 tasks (batches)", Rate,
            Clients { work: batches, ..self.requests(4, 0, 100) }, goals);
        self.add("reads-delayed", "Reads from 256 tasks, delayed", Rate,
            self.requests(256, 0, 100).over(Link::Delayed), goals);
        self.add("reads-one-thread", "Reads from 256 tasks, current-thread runtime", Rate,
            self.requests(256, 0, 100).run_on(Runtime::CurrentThread), goals);
        self.add("read-one-one-thread", "One read at a time, current-thread runtime", Latency,
            self.requests(1, 0, 100).run_on(Runtime::CurrentThread), goals);
        self.add("read-one-main", "One read at a time, from `main`", Latency,
            self.requests(1, 0, 100).run_on(Runtime::Main), goals);
        self.add("writes-one-thread", "256 writes in flight, current-thread runtime", Rate,
            self.requests(256, 10, 100).run_on(Runtime::CurrentThread), goals);
        self.add("reads-tls", "Reads from 256 tasks, TLS", Rate, self.requests(256, 0, 100).over(Link::Tls), goals);
        self.add("read-one-tls", "One read at a time, TLS", Latency, self.requests(1, 0, 100).over(Link::Tls), goals);
        self.add("writes-tls", "256 writes in flight, TLS", Rate, self.requests(256, 10, 100).over(Link::Tls), goals);
        self.add("lock-rival", "One lock, 64 tasks of one client and 1 of another, delayed", Rate,
            contend(&[64, 1]), goals);
        self.add("lock-waiters", "1,000 waiters of 8 sessions take one lock", Time,
            clients(Work::Waiters { sessions: 8, waiters: self.size(1_000) }), goals);
        self.add("cache-flat", "Cache load, 20,000 children of one node", Time, self.load(20_000, 20_000), goals);
        self.add("cache-deep", "Cache load, 20,000 nodes on 14 levels", Time, self.load(20_000, 2), goals);
        self.add("delete-deep", "Recursive delete of 10,000 nodes on 13 levels", Time,
            clients(Work::DeleteTree).on(self.tree(10_000, 2)), goals);
        self.add("watches-5k", "5,000 watches across a reconnect, 50 of them due", Time,
            clients(Work::Watches { changes: self.size(50) }).on(self.tree(5_000, 1_000)), goals);
        self.add("watches", "100,000 watches across a reconnect, 1,000 of them due", Time,
            clients(Work::Watches { changes: self.size(1_000) }).on(self.tree(100_000, 1_000)), goals);
    }

    fn scaling(&mut self) {
        self.group = Group::Scaling;
        self.add("change-50k", "From a write to its event, 50,000 nodes", Latency,
            clients(Work::CacheChange).on(self.tree(50_000, 1_000)), &[NO_PEER_AHEAD]);
        for (name, count, nodes) in [("150k", "150,000", 150_000), ("500k", "500,000", 500_000)] {
            self.add(&format!("load-{name}"), &format!("Cache load, {count} nodes"), Time,
                self.load(nodes, 1_000), &[Growth(1.5, "cache-load"), HeapGrowth(1.2, "cache-load")]);
            self.add(&format!("resync-{name}"), &format!("Cache resync after a reconnect, {count} nodes"), Time,
                self.follow(nodes, 1_000, true), &[Growth(1.5, "cache-resync")]);
            self.add(&format!("change-{name}"), &format!("From a write to its event, {count} nodes"), Latency,
                clients(Work::CacheChange).on(self.tree(nodes, 1_000)), &[Growth(1.5, "change-50k")]);
        }
    }

    fn recipes(&mut self) {
        self.group = Group::Recipes;
        let goals = &[Speed(2.0, CURATOR)];
        self.add("failover", "From a leader's resigning to the next one's leading, delayed", Latency,
            delayed(Work::Failover), goals);
        self.add("discovery-query", "Listing a service's 20 instances, delayed", Latency,
            delayed(Work::Discover { instances: 20, cached: false }), goals);
        self.add("discovery-pick", "Picking one of 20 instances from a provider", Rate,
            clients(Work::Discover { instances: 20, cached: true }), goals);
        self.add("queue-drain", "One consumer drains 2,000 items", Time,
            clients(Work::Drain { items: self.size(2_000), overlaps: false }), goals);
        self.add("queue-drain-overlapped", "One consumer drains 300 items, delayed, with each acknowledgement beside the next take", Time,
            delayed(Work::Drain { items: self.size(300), overlaps: true }), goals);
    }

    fn tools(&mut self) {
        self.group = Group::Tools;
        self.add("server-start", "Server: start, connect and first reply", Time,
            Scenario::ServerStart, &[Speed(50.0, APACHE)]);
        self.add("server-reads", "Server: reads, 256 in flight", Rate,
            Scenario::ServerRate(self.requests(256, 0, 100)), &[Speed(2.0, APACHE)]);
        self.add("server-writes", "Server: writes, 256 in flight", Rate,
            Scenario::ServerRate(self.requests(256, 10, 100)), &[Speed(2.0, APACHE)]);
        let populate = Work::Populate { sessions: self.size(1_000), nodes: self.size(1_000_000) };
        self.add("server-scale", "Server: 1,000 sessions create 1,000,000 nodes", Time,
            Scenario::ServerScale(clients(populate)), &[Speed(1.0, APACHE)]);
        self.add("cli-get", "Command: one `get`, from start to exit", Time,
            Scenario::OneShotGet, &[Speed(20.0, APACHE)]);
    }
}

impl Table {
    fn add(
        &mut self,
        name: &str,
        title: &str,
        metric: Metric,
        scenario: impl Into<Scenario>,
        goals: &[Goal],
    ) {
        let (name, title, scenario, goals) =
            (name.to_owned(), title.to_owned(), scenario.into(), goals.to_vec());
        self.rows.push(Row { group: self.group, name, title, metric, scenario, goals, is_brief: false });
    }

    fn size(&self, full: usize) -> usize {
        if self.quick { full.div_ceil(QUICK_DIVISOR).max(2) } else { full }
    }

    fn tree(&self, nodes: usize, fanout: usize) -> Shape {
        Shape { nodes: self.size(nodes), fanout: self.size(fanout), ..Shape::EMPTY }
    }

    fn long_lock_queue(&self) -> Work {
        Work::Waiters { sessions: self.size(100), waiters: self.size(2_000) }
    }

    fn requests(&self, tasks: usize, writes_in_ten: usize, value_size: usize) -> Clients {
        let values_in_budget = MOST_BYTES_WRITTEN / value_size.max(1);
        let most = if writes_in_ten > 0 { values_in_budget } else { u32::MAX as usize };
        let tree = Shape { value_size, ..self.tree(values_in_budget.min(4_096), 4_096) };
        clients(Work::Requests { tasks, writes_in_ten, batch: 1, most }).on(tree)
    }

    fn load(&self, nodes: usize, fanout: usize) -> Clients {
        clients(Work::CacheLoad).on(self.tree(nodes, fanout))
    }

    fn follow(&self, nodes: usize, changes: usize, reconnect: bool) -> Clients {
        clients(Work::CacheFollow { changes: self.size(changes), reconnect }).on(self.tree(nodes, 1_000))
    }
}
