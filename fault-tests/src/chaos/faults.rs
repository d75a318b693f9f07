//! The faults of a round on Apache ZooKeeper.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use futures::future::{join_all, join3};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use zk_testserver::ApacheEnsemble;

use super::process::Process;
use crate::Count;
use crate::link::Link;
use crate::record::{Journal, Record};
use crate::round::{Environment, RunError};
use crate::schedule::{FaultSchedule, RngExt};

/// Servers miss each other after 10 s. Outages are measured against this, so that some end sooner and some later.
const SERVER_PATIENCE: Duration = Duration::from_secs(8);

/// A server that is cut off drops its clients after `syncLimit` ticks, and a leader up to a tick later.
const LONGEST_CUT_OFF: Duration = Duration::from_secs(12);

/// Time for the others to miss a member, elect a leader, and expire the sessions that it still serves.
const LONG_PARTITION: Duration = Duration::from_secs(22);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ServerFault {
    KillLeader,
    KillFollower,
    PauseLeader,
    PauseFollower,
    IsolateLeader,
    IsolateFollower,
    /// A follower hears nothing from the leader, and then the other way round.
    OneWayLinks,
    RestartInTurn,
}

pub(super) struct ChaosEnvironment {
    pub(super) processes: Vec<Process>,
    pub(super) fault_period: Duration,
    ensemble: ApacheEnsemble,
    links: Vec<Link>,
    journal: Journal,
    rng: Rng,
    /// How often each has struck. The next is one of the rarest, so that a short run sees several kinds.
    server_faults: Mutex<BTreeMap<ServerFault, u64>>,
}

impl ChaosEnvironment {
    pub(super) fn new(
        ensemble: ApacheEnsemble,
        processes: Vec<Process>,
        links: Vec<Link>,
        journal: Journal,
        rng: Rng,
    ) -> Self {
        use ServerFault::*;
        let kinds = [
            KillLeader,
            KillFollower,
            PauseLeader,
            PauseFollower,
            IsolateLeader,
            IsolateFollower,
            OneWayLinks,
            RestartInTurn,
        ];
        let server_faults = Mutex::new(kinds.map(|kind| (kind, 0)).into());
        Self { processes, fault_period: Duration::ZERO, ensemble, links, journal, rng, server_faults }
    }

    pub(super) fn server_faults(&self) -> BTreeMap<ServerFault, u64> {
        self.server_faults.lock().clone()
    }

    pub(super) async fn watch_count(&self) -> Result<u64, RunError> {
        self.ensemble.wait_until_serving().await?;
        let mut total = 0;
        for member in self.ensemble.members() {
            let metrics = member.four_letter_word("mntr").await?;
            let count = metrics.lines().find_map(|line| line.strip_prefix("zk_watch_count"));
            total += count.ok_or("a server does not count its watches")?.trim().parse::<u64>()?;
        }
        Ok(total)
    }

    fn draw(&self, rng: &mut Rng) -> ServerFault {
        let mut counts = self.server_faults.lock();
        let least = counts.values().min().copied();
        let rarest: Vec<_> =
            counts.iter().filter(|(_, count)| Some(**count) == least).map(|(kind, _)| *kind).collect();
        let fault = rng.pick(&rarest);
        *counts.entry(fault).or_default() += 1;
        fault
    }

    async fn disrupt_servers(&self, mut schedule: FaultSchedule) -> Result<(), RunError> {
        use ServerFault::*;
        let ensemble = &self.ensemble;
        while schedule.next().await {
            let (fault, outage, leader) =
                (self.draw(&mut schedule.rng), schedule.outage(), ensemble.leader().await?);
            let index = match fault {
                KillLeader | PauseLeader | IsolateLeader => leader,
                _ => (leader + schedule.rng.usize(1..=2)) % 3,
            };
            let outage = match fault {
                IsolateLeader | IsolateFollower => {
                    schedule.rng.pick(&[SERVER_PATIENCE, LONG_PARTITION]).max(outage)
                }
                _ => outage,
            };
            let member = &ensemble.members()[index];
            self.journal.fault(Count::ServerFaults, format!("{fault:?}: {member:?}, {outage:?}"));
            let from = self.journal.now();
            match fault {
                KillLeader | KillFollower => {
                    member.kill();
                    sleep(outage).await;
                    member.restart().await?;
                }
                PauseLeader | PauseFollower => {
                    member.pause()?;
                    sleep(outage).await;
                    member.resume()?;
                }
                IsolateLeader | IsolateFollower => {
                    let stranded: Vec<_> = self.links.iter().filter(|_| schedule.rng.one_in(3)).collect();
                    for link in stranded.iter() {
                        link.strand();
                    }
                    ensemble.isolate(index)?;
                    sleep(outage).await;
                    ensemble.heal();
                    for link in stranded.iter() {
                        link.rejoin();
                    }
                }
                OneWayLinks => {
                    ensemble.hold(leader, index)?;
                    sleep(outage / 2).await;
                    ensemble.hold(index, leader)?;
                    ensemble.release(leader, index)?;
                    sleep(outage).await;
                    ensemble.heal();
                }
                RestartInTurn => {
                    for member in ensemble.members() {
                        member.stop().await?;
                        member.restart().await?;
                        ensemble.wait_until_serving().await?;
                    }
                }
            }
            ensemble.wait_until_serving().await?;
            let until = match fault {
                IsolateLeader | IsolateFollower => self.journal.now().min(from + LONGEST_CUT_OFF),
                _ => self.journal.now(),
            };
            self.journal.record(Record::Behind { from, until });
        }
        Ok(())
    }

    async fn pause_worker(&self, worker: usize, mut schedule: FaultSchedule) -> Result<(), RunError> {
        while schedule.next().await {
            let outage = schedule.outage();
            self.journal.fault(Count::Pauses, format!("worker {worker} pauses, {outage:?}"));
            self.processes[worker].pause(outage).await?;
        }
        Ok(())
    }
}

impl Environment for ChaosEnvironment {
    async fn inject_faults(&mut self) -> Result<(), RunError> {
        let mut rng = self.rng.fork();
        let end = Instant::now() + self.fault_period;
        let mut schedule = |gap, timeout, may_be_mild| FaultSchedule {
            is_mild: may_be_mild && rng.one_in(3),
            rng: rng.fork(),
            longest_gap: Duration::from_secs(gap).min(self.fault_period),
            end,
            timeout,
        };
        let servers = self.disrupt_servers(schedule(8, SERVER_PATIENCE, false));
        let links = join_all(
            self.links
                .iter()
                .map(|link| link.disrupt(schedule(10, link.session_timeout, true), &self.journal)),
        );
        let pauses = self
            .links
            .iter()
            .map(|link| self.pause_worker(link.worker, schedule(60, link.session_timeout, true)));
        let (servers, _, pauses) = join3(servers, links, join_all(pauses)).await;
        pauses.into_iter().chain([servers]).collect()
    }

    async fn leaks(&self) -> Result<Vec<String>, RunError> {
        let watches = self.watch_count().await?;
        let tasks = self.processes.iter().enumerate().filter_map(|(worker, process)| {
            let alive = process.footprint().tasks;
            let idle = process.idle_tasks;
            (alive > idle).then(|| format!("worker {worker} has {alive} tasks, after {idle} at the start"))
        });
        Ok(tasks.chain((watches > 0).then(|| format!("{watches} watches are left"))).collect())
    }
}
