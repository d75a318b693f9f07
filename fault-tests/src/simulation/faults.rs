//! The faults of a simulated round.

use std::time::Duration;

use fastrand::Rng;
use futures::future::{join, join_all, join4};
use tokio::runtime::Handle;
use tokio::time::{Instant, advance, sleep};
use zk_client::Client;
use zk_testserver::{Member, TestCluster};

use crate::Count;
use crate::link::Link;
use crate::record::{Journal, Record};
use crate::round::{Environment, RunError};
use crate::schedule::{FaultSchedule, RngExt};

/// The faults of a member that take more than a beginning and `heal`.
const STOP: &str = "stop";
const PARTITION: &str = "cut-off with its clients";
const FLICKER: &str = "cut-off with its clients, but for a few exchanges";

const FAULT_PERIOD: Duration = Duration::from_secs(15);

type MemberFault<'a> = (&'a str, &'a dyn Fn(&Member));

/// The faults that a round has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FaultMix {
    All,
    /// Only partitions strike, and often, since other faults end a lease before it is put to the test.
    Partitions,
    /// Every follower lags throughout, and containers are swept often, so that most reads are of an old tree.
    /// Links fail only briefly.
    Lag,
}

pub(super) struct SimulatedEnvironment {
    cluster: TestCluster,
    clients: Vec<Client>,
    links: Vec<Link>,
    journal: Journal,
    rng: Rng,
    idle_tasks: usize,
    mix: FaultMix,
}

fn alive_tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
}

/// Lets the next few requests for the leader through, each before its client gives up on it.
async fn flicker(member: &Member, schedule: &mut FaultSchedule) {
    let mut exchanges = schedule.rng.u8(1..=3);
    let end = Instant::now() + schedule.timeout;
    while exchanges > 0 && Instant::now() < end {
        sleep(schedule.rng.up_to(schedule.timeout / 6)).await;
        exchanges -= u8::from(member.flicker());
    }
}

impl SimulatedEnvironment {
    pub(super) fn new(
        cluster: TestCluster,
        clients: Vec<Client>,
        links: Vec<Link>,
        journal: Journal,
        rng: Rng,
        mix: FaultMix,
    ) -> Self {
        Self { cluster, clients, links, journal, rng, idle_tasks: alive_tasks(), mix }
    }

    fn links_to(&self, member: &Member) -> impl Iterator<Item = &Link> {
        let server_of = |link: &Link| self.cluster.member_of(self.clients[link.worker].session_id()?);
        self.links.iter().filter(move |link| server_of(link).map(Member::index) == Some(member.index()))
    }

    async fn disrupt_members(&self, mut schedule: FaultSchedule) -> Result<(), RunError> {
        while schedule.next().await {
            let any = &self.cluster.members()[schedule.rng.usize(..self.cluster.members().len())];
            let member = self.cluster.leader().filter(|_| schedule.rng.one_in(4)).unwrap_or(any);
            let outage = schedule.outage();
            let lag = schedule.rng.up_to(schedule.timeout / 4);
            let stranded: Vec<_> = self.links_to(member).collect();
            let partition = |member: &Member| {
                member.cut_off();
                for link in stranded.iter() {
                    link.strand();
                }
            };
            let partitions = [PARTITION, PARTITION, FLICKER, FLICKER].map(|what| (what, &partition as _));
            let others: [MemberFault<'_>; 7] = [
                (STOP, &Member::stop),
                ("lag", &Member::lag),
                ("lag by a delay", &|member| member.lag_by(lag)),
                ("cut-off", &Member::cut_off),
                ("cut-off", &Member::cut_off),
                ("stall", &Member::stall),
                // Handshakes that it reads late take sessions back, with any commit that waits behind them.
                ("stall with its clients dropped", &|member| {
                    member.drop_connections();
                    member.stall();
                }),
            ];
            let others = if self.mix == FaultMix::Partitions { &[][..] } else { &others };
            let (what, begin) = schedule.rng.pick(&[&partitions, others].concat());
            let role = if self.cluster.leader().map(Member::index) == Some(member.index()) {
                "leader"
            } else {
                "follower"
            };
            self.journal.fault(Count::ServerFaults, format!("{role} {member:?}: {what}, {outage:?}"));
            let from = self.journal.now();
            begin(member);
            if what == FLICKER {
                flicker(member, &mut schedule).await;
            }
            sleep(outage).await;
            if matches!(what, PARTITION | FLICKER) {
                for link in stranded.iter() {
                    link.rejoin();
                }
            }
            if what == STOP {
                member.restart()?
            } else {
                member.heal()
            }
            self.journal.record(Record::Behind { from, until: self.journal.now() });
        }
        Ok(())
    }

    async fn lag_followers(&self, mut sweeps: FaultSchedule) {
        let leader = self.cluster.leader().map(Member::index);
        let from = self.journal.now();
        let followers = || self.cluster.members().iter().filter(|member| Some(member.index()) != leader);
        self.journal.fault(Count::ServerFaults, "every follower lags".to_owned());
        followers().for_each(Member::lag);
        while sweeps.next().await {
            self.cluster.reap_now();
        }
        followers().for_each(Member::heal);
        self.journal.record(Record::Behind { from, until: self.journal.now() });
    }

    /// A jump of the clock is a pause of every client at once: no task of theirs runs, while the cluster goes
    /// through each of its deadlines. Clients with long timeouts live through it, and find the others expired.
    async fn pause_clients(&self, mut schedule: FaultSchedule) {
        while schedule.next().await {
            let outage = schedule.outage();
            self.journal.fault(Count::Pauses, format!("all clients pause, {outage:?}"));
            advance(outage).await;
        }
    }

    /// Ends sessions at moments when no outage would.
    async fn evict_clients(&self, mut schedule: FaultSchedule) {
        while schedule.next().await {
            let worker = schedule.rng.usize(..self.clients.len());
            let Some(session) = self.clients[worker].session_id() else { continue };
            self.journal.count(Count::ServerFaults);
            self.journal.record(Record::Evicted { session, at: self.journal.now() });
            self.cluster.expire_session(session);
        }
    }
}

impl Environment for SimulatedEnvironment {
    async fn inject_faults(&mut self) -> Result<(), RunError> {
        let mut rng = self.rng.fork();
        let end = Instant::now() + FAULT_PERIOD;
        let is_mild = match self.mix {
            FaultMix::All => rng.one_in(3),
            FaultMix::Partitions => false,
            FaultMix::Lag => true,
        };
        // Each round leaves out some kinds of fault, so that they do not always hide each other's effects.
        let mut schedule = |one_in, gaps: &[u64], timeout| FaultSchedule {
            end: if rng.one_in(one_in) { end } else { Instant::now() },
            longest_gap: Duration::from_secs(rng.pick(gaps)),
            rng: rng.fork(),
            timeout,
            is_mild,
        };
        let shortest = self.links.iter().map(|link| link.session_timeout).min().unwrap_or(FAULT_PERIOD);
        if self.mix == FaultMix::Partitions {
            return self.disrupt_members(schedule(1, &[2], shortest)).await;
        }
        let links = self
            .links
            .iter()
            .map(|link| link.disrupt(schedule(1, &[1, 4, 20], link.session_timeout), &self.journal));
        let links = join_all(links);
        if self.mix == FaultMix::Lag {
            join(links, self.lag_followers(schedule(1, &[1], shortest))).await;
            return Ok(());
        }
        let members =
            join_all([1, 3].map(|one_in| self.disrupt_members(schedule(one_in, &[2, 8, 30], shortest))));
        let pauses = self.pause_clients(schedule(3, &[15], shortest));
        let evictions = self.evict_clients(schedule(6, &[10], shortest));
        join4(members, links, pauses, evictions).await.0.into_iter().collect()
    }

    async fn leaks(&self) -> Result<Vec<String>, RunError> {
        let watches = self.cluster.watches();
        let mut leaks: Vec<_> = watches.iter().map(|watch| format!("{watch:?} is left")).collect();
        if alive_tasks() > self.idle_tasks {
            leaks.push(format!("{} tasks are alive, after {} at the start", alive_tasks(), self.idle_tasks));
        }
        Ok(leaks)
    }
}
