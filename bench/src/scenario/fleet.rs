//! One trial on new servers, which count what the work costs them.

use std::slice;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;
use zk_testserver::{ApacheEnsemble, ApacheServer, FaultProxy};

use crate::harness::{self, Workers};
use crate::implementation::Implementation;
use crate::job::{Job, LAST_VALUE, Work};
use crate::load::{Figure, Meter};
use crate::measure::{Sample, timed};
use crate::target::Target;
use crate::tree::{Shape, Tree};

const HEAP_MEGABYTES: u32 = 1024;
const GIGABIT: u64 = 125_000_000;
/// Short, so that a row sees several heartbeats.
const SUBSCRIBERS_TIMEOUT: Duration = Duration::from_secs(10);
const WRITE_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Servers {
    One,
    /// One, behind a link of 1 Gbit/s.
    OneOverGigabit,
    Three,
}

/// What the harness does while subscribers listen.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Event {
    Idle(Duration),
    /// Writes a node this often.
    Writes(usize),
    /// Pauses the leader. The clients are all on followers.
    LeaderStall(Duration),
    RollingRestart,
}

#[derive(Debug, Clone)]
pub(crate) struct Fleet {
    pub(crate) work: Work,
    pub(crate) tree: Shape,
    pub(crate) servers: Servers,
    pub(crate) event: Option<Event>,
    /// Time for clients to finish what their start or an event has made them do.
    pub(crate) recovery: Duration,
}

impl Fleet {
    pub(super) async fn trial(
        &self,
        workers: &mut Workers,
        implementation: Implementation,
    ) -> Result<Sample> {
        // The launcher's serial collector grows the heap past its first size only as far as live data needs.
        let mut settings = harness::apache_with_quick_start().max_heap(HEAP_MEGABYTES);
        if self.event.is_some() {
            settings = settings.session_timeout_bounds(SUBSCRIBERS_TIMEOUT, SUBSCRIBERS_TIMEOUT);
        }
        if self.servers != Servers::Three {
            let server = settings.start().await?;
            return self.run(workers, implementation, slice::from_ref(&server), None).await;
        }
        let ensemble = harness::start_ensemble(settings).await?;
        self.run(workers, implementation, ensemble.members(), Some(&ensemble)).await
    }

    async fn run(
        &self,
        workers: &mut Workers,
        implementation: Implementation,
        servers: &[ApacheServer],
        ensemble: Option<&ApacheEnsemble>,
    ) -> Result<Sample> {
        let mut addresses: Vec<_> = servers.iter().map(ApacheServer::connect_string).collect();
        if let (Some(Event::LeaderStall(_)), Some(ensemble)) = (self.event, ensemble) {
            addresses.remove(ensemble.leader().await?);
        }
        let mut target = Target::connect(addresses.join(","), None).await?;
        let mut tree = target.take_tree(self.tree).await?;
        let mut job = Job::new(&self.work, target.address.clone(), &tree);
        let mut proxy = None;
        if ensemble.is_none() {
            let link = proxy.insert(FaultProxy::start(&target.address).await?);
            if self.servers == Servers::OneOverGigabit {
                link.limit_bandwidth(GIGABIT);
            }
            job.address = link.connect_string();
        }
        let mut worker = workers.take(implementation).await?;
        worker.prepare(&job).await?;
        if self.event.is_some() {
            sleep(self.recovery).await;
        }

        let mut meter = Meter::start(servers).await?;
        if let Some(proxy) = &proxy {
            proxy.clear_log();
        }
        let ((), elapsed) = timed(worker.pid(), async {
            let Some(event) = self.event else {
                worker.go().await?;
                return meter.read().await;
            };
            let conduct = async {
                let ensemble = ensemble.context("an event needs three servers")?;
                event.happen(ensemble, &mut tree, &mut meter, self.recovery).await?;
                // The write that ends the trial is not counted.
                meter.read().await?;
                target.client.set_data().for_path(&tree.root, LAST_VALUE).await?;
                Ok(())
            };
            tokio::try_join!(worker.go(), conduct).map(drop)
        })
        .await?;
        // Servers count a deletion twice for a persistent watch, so the rows that delete nodes use the proxy's count.
        if let Some(proxy) = &proxy {
            meter.total.insert(Figure::Notifications, proxy.traffic().notifications);
        }
        let report = worker.report().await?;
        workers.put_back(implementation, worker);
        target.client.close().await;
        let is_in_sync = report.digest.is_none_or(|digest| digest == tree.contents.digest);
        ensure!(is_in_sync, "a cache differs from the server's tree");
        Ok(Sample { elapsed, report, load: meter.total })
    }
}

impl Event {
    async fn happen(
        self,
        ensemble: &ApacheEnsemble,
        tree: &mut Tree,
        meter: &mut Meter<'_>,
        recovery: Duration,
    ) -> Result<()> {
        match self {
            Self::Idle(length) => sleep(length).await,
            Self::Writes(count) => {
                for _ in 0..count {
                    tree.change(1).await?;
                    sleep(WRITE_INTERVAL).await;
                }
                sleep(recovery).await;
            }
            Self::LeaderStall(length) => {
                let leader = &ensemble.members()[ensemble.leader().await?];
                leader.pause()?;
                sleep(length).await;
                leader.resume()?;
                sleep(recovery).await;
            }
            Self::RollingRestart => {
                // The leader goes last, as operators do it, so there is one election.
                let leader = ensemble.leader().await?;
                let members = ensemble.members().len();
                for step in 1..=members {
                    meter.restart((leader + step) % members).await?;
                    ensemble.wait_until_serving().await?;
                    sleep(recovery).await;
                }
                // Java's client waits for up to a second before each server that it tries.
                sleep(recovery).await;
            }
        }
        Ok(())
    }
}
