//! One trial of a worker, with the harness's part in it and its checks.

use anyhow::{Result, ensure};
use zk_client::{Acl, Client, Perms};

use super::TrialOptions;
use crate::harness::{Harness, Workers};
use crate::implementation::Implementation;
use crate::job::{Job, READ_ONLY_NODE, Report, Runtime, Work, is_to_fail};
use crate::measure::{Sample, timed};
use crate::relay::Relay;
use crate::target::Target;
use crate::tree::{Shape, Tree};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Link {
    Direct,
    Delayed,
    Tls,
    /// Direct, to a follower of three servers that wait for the disk.
    Ensemble,
}

#[derive(Debug, Clone)]
pub(crate) struct Clients {
    pub(crate) work: Work,
    pub(crate) tree: Option<Shape>,
    pub(crate) link: Link,
    pub(crate) runtime: Runtime,
}

/// Where a trial takes place.
pub(super) struct Environment<'a> {
    pub(super) workers: &'a mut Workers,
    pub(super) target: &'a mut Target,
    /// What stands between the worker and the target.
    pub(super) relay: Option<&'a Relay>,
    /// The process whose CPU time counts, if it is not the worker.
    pub(super) measured: Option<u32>,
}

impl Clients {
    pub(super) async fn trial(
        &self,
        harness: &mut Harness,
        implementation: Implementation,
        options: TrialOptions,
    ) -> Result<Sample> {
        if self.link == Link::Tls && harness.secure.is_none() {
            harness.start_secure().await?;
        }
        if self.link == Link::Ensemble && harness.durable.is_none() {
            harness.start_durable().await?;
        }
        let target = match (self.link, &mut harness.secure, &mut harness.durable) {
            (Link::Tls, Some(secure), _) => &mut secure.target,
            (Link::Ensemble, _, Some(durable)) => &mut durable.target,
            _ => &mut harness.target,
        };
        let relay = match self.link {
            _ if self.outage().is_some() => Some(&harness.faulty),
            Link::Delayed if !options.warming_up => Some(&harness.delayed),
            _ => None,
        };
        self.run(
            Environment { workers: &mut harness.workers, target, relay, measured: None },
            implementation,
            options,
        )
        .await
    }

    /// How many nodes change while the worker is held up, and whether its connection is cut too.
    fn outage(&self) -> Option<(usize, bool)> {
        match self.work {
            Work::Watches { changes } => Some((changes, true)),
            Work::CacheFollow { changes, reconnect } => Some((changes, reconnect)),
            _ => None,
        }
    }

    pub(super) async fn run(
        &self,
        environment: Environment<'_>,
        implementation: Implementation,
        options: TrialOptions,
    ) -> Result<Sample> {
        let Environment { workers, target, relay, measured } = environment;
        let mut tree = target.take_tree(self.tree.unwrap_or(Shape::EMPTY)).await?;
        if matches!(self.work, Work::LockPerKey { some_fail: true, .. }) {
            let create = target.client.create().with_acl([Acl::anyone(Perms::READ)]);
            create.for_path(format!("{}/{READ_ONLY_NODE}", tree.root), "").await?;
        }
        let address = relay.map_or_else(|| target.address.clone(), |relay| relay.address.to_string());
        let job = Job {
            tls: target.tls.clone(),
            runtime: self.runtime,
            millis: options.length.as_millis() as u64,
            warming_up: options.warming_up,
            ..Job::new(&self.work, address, &tree)
        };
        let mut worker = workers.take(implementation).await?;
        worker.prepare(&job).await?;
        let mut hold = None;
        if let Some(((changes, cut), relay)) = self.outage().zip(relay) {
            hold = Some(relay.hold());
            if cut {
                relay.cut();
            }
            tree.change(changes).await?;
            // The clock starts once the client is back, so that its pause before dialling does not count.
            relay.connected().await;
        }
        let ((), elapsed) = timed(measured.or(worker.pid()), async {
            drop(hold);
            worker.go().await
        })
        .await?;
        self.check_server(&target.client, &tree).await?;
        let mut report = worker.report().await?;
        workers.put_back(implementation, worker);

        check_report(&report, &mut tree).await?;
        if matches!(self.work, Work::CacheLoad | Work::DeleteTree)
            || self.outage().is_some_and(|(_, cut)| cut)
        {
            report.operations = tree.shape.nodes;
        }
        if !matches!(self.work, Work::DeleteTree) {
            target.put_back(tree);
        }
        Ok(Sample::new(elapsed, report))
    }

    /// Checks what the timed work has left on the server, before the worker cleans up.
    async fn check_server(&self, client: &Client, tree: &Tree) -> Result<()> {
        let due = match self.work {
            Work::DeleteTree => {
                ensure!(
                    client.check_exists().for_path(&tree.root).await?.is_none(),
                    "the tree is still there"
                );
                return Ok(());
            }
            // A folder and a contender for each.
            Work::Hold { locks, .. } => 2 * locks,
            Work::CreateAll { nodes, some_fail } => {
                (0..nodes).filter(|node| !is_to_fail(*node, some_fail)).count()
            }
            Work::Populate { sessions, nodes } => sessions + nodes,
            _ => return Ok(()),
        };
        let found = client.count_descendants().for_path(&tree.root).await?;
        ensure!(found == due, "the server has {found} nodes, not {due}");
        Ok(())
    }
}

async fn check_report(report: &Report, tree: &mut Tree) -> Result<()> {
    if report.writes > 0 {
        let before = tree.contents.writes;
        tree.read_back().await?;
        let applied = tree.contents.writes - before;
        ensure!(applied == report.writes, "{} writes succeeded, but {applied} were applied", report.writes);
    }
    let is_in_sync = report.digest.is_none_or(|digest| digest == tree.contents.digest);
    ensure!(is_in_sync, "the cache differs from the server's tree");
    Ok(())
}
