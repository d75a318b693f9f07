//! One round: workloads under faults, healing, and the verdict.

use std::error::Error;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use zk_client::Client;

use crate::record::Record;
use crate::worker::{Order, Plan};
use crate::workload::{self, CONFIG};
use crate::{Check, Tally, Violation, judge, tree};

/// How long anything may take once all is healed.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// A failure of the run itself, which says nothing about the guarantees.
pub(crate) type RunError = Box<dyn Error + Send + Sync>;

/// The servers, and all that differs between the simulation and the chaos run.
pub(crate) trait Environment {
    /// Injects faults for a while, and heals them.
    async fn inject_faults(&mut self) -> Result<(), RunError>;

    /// The watches and tasks that idle clients should not have.
    async fn leaks(&self) -> Result<Vec<String>, RunError>;
}

/// What came of a round.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// The guarantees that did not hold.
    pub violations: Vec<Violation>,
    /// What was exercised.
    pub tally: Tally,
    pub(crate) records: Vec<Record>,
    /// The round could not be played to its end, and no other can follow it.
    pub(crate) is_cut_short: bool,
}

impl Verdict {
    fn of(records: Vec<Record>, of_tree: Vec<Violation>) -> Self {
        let mut tally = Tally::default();
        for record in &records {
            if let Record::Counted(count) = record {
                tally.add(*count, 1);
            }
        }
        let violations = [judge::judge_history(&records), of_tree].concat();
        Self { violations, tally, records, is_cut_short: false }
    }

    /// What was recorded until then is still judged.
    pub(crate) fn cut_short(error: &RunError, records: Vec<Record>) -> Self {
        let stop = Violation { check: Check::Progress, detail: error.to_string() };
        Self { is_cut_short: true, ..Self::of(records, vec![stop]) }
    }
}

pub(crate) struct Coordinator {
    /// A client that no fault of a link strikes.
    pub(crate) auditor: Client,
    pub(crate) workers: Vec<mpsc::UnboundedSender<Order>>,
    pub(crate) records: mpsc::UnboundedReceiver<Record>,
}

impl Coordinator {
    pub(crate) async fn play(&mut self, plan: Plan, environment: &mut impl Environment) -> Verdict {
        let mut records = Vec::new();
        match self.run_round(plan, environment, &mut records).await {
            Ok(of_tree) => Verdict::of(records, of_tree),
            Err(error) => {
                records.extend(std::iter::from_fn(|| self.records.try_recv().ok()));
                Verdict::cut_short(&error, records)
            }
        }
    }

    /// Returns what is wrong with the tree and the clients at the end.
    async fn run_round(
        &mut self,
        plan: Plan,
        environment: &mut impl Environment,
        records: &mut Vec<Record>,
    ) -> Result<Vec<Violation>, RunError> {
        let auditor = self.auditor.using_namespace(&plan.namespace)?;
        self.auditor.create().idempotent().for_path(auditor.namespace(), "").await?;
        workload::prepare(&auditor).await?;

        self.order(&Order::Start(plan), records).await?;
        environment.inject_faults().await?;
        self.order(&Order::Finish, records).await?;
        let tree = tree::read(&auditor).await?;
        let config = tree::under(&tree, CONFIG).map(|(path, node)| (path.clone(), node.clone()));
        self.order(&Order::Compare(config.collect()), records).await?;

        // Clean-up runs in the background, so what is left counts only if it stays.
        let deadline = Instant::now() + PATIENCE;
        let mut pause = Duration::from_millis(250);
        loop {
            let tree = tree::read(&auditor).await?;
            let mut violations = judge::judge_tree(records, &tree);
            let leaks = environment.leaks().await?.into_iter();
            violations.extend(leaks.map(|detail| Violation { check: Check::Leaks, detail }));
            if violations.is_empty() || Instant::now() >= deadline {
                return Ok(violations);
            }
            sleep(pause).await;
            pause *= 2;
        }
    }

    /// Gives every worker the order, and collects records until all have carried it out.
    async fn order(&mut self, order: &Order, records: &mut Vec<Record>) -> Result<(), RunError> {
        for worker in &self.workers {
            worker.send(order.clone()).map_err(|_| "a worker has ended")?;
        }
        let mut busy = self.workers.len();
        while busy > 0 {
            match timeout(PATIENCE * 2, self.records.recv()).await.ok().flatten() {
                Some(Record::Done) => busy -= 1,
                Some(Record::Gone) => return Err("a worker has ended".into()),
                Some(record) => records.push(record),
                None => return Err("a worker does not answer".into()),
            }
        }
        Ok(())
    }
}
