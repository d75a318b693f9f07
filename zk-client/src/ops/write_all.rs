//! Many independent writes, which share transactions.

use std::collections::{HashMap, VecDeque};
use std::slice;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use zk_proto::{ErrorCode, MultiOp, Request, path};

use super::{op, transaction};
use crate::call::{Call, Doubt};
use crate::session::{MAX_SHARED_BYTES, MAX_SHARED_WRITES};
use crate::{Client, Error, Op, OpResult, Pending, Result};

/// How many runs are under way at once: enough for several full transactions to be in flight.
const MAX_RUNNING: usize = 8 * MAX_SHARED_WRITES;

/// No further run starts while this many bytes are under way. A run's deadline counts from its start, so it must not
/// wait long behind others on a slow link.
const MAX_RUNNING_BYTES: usize = 4 * MAX_SHARED_BYTES;

impl Client {
    /// Applies many independent writes, and returns the result of each in the order given. The writes share
    /// transactions, which is several times faster than single calls and spares the servers most of their work.
    ///
    /// There is no atomicity and no order, except that writes to one path, and those to a parent and its children,
    /// keep theirs. A write that fails does not fail the others, and none is applied twice. Writes in one
    /// transaction have the same zxid. Each write has the deadline and retries of a call of its own.
    ///
    /// ```
    /// use zk_client::{ErrorCode, Op};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_testserver::TestServer::start().await?;
    /// # let client = zk_client::Client::connect(server.connect_string()).await?;
    /// let users = (0..1000).map(|id| Op::create(format!("/users/{id}"), "{}"));
    /// let ops = [Op::create("/users", ""), Op::delete("/missing")].into_iter().chain(users);
    /// let results = client.write_all(ops).await?;
    /// assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1001);
    /// assert_eq!(results[1].as_ref().unwrap_err().code(), Some(ErrorCode::NoNode));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// The outer error means that no connection came about, and nothing was sent. If a reply is lost, the writes
    /// in flight can have an [unknown outcome](Error::is_outcome_unknown). If an outage outlasts one write's
    /// deadline, those that have not started fail with the same cause.
    ///
    /// # Cancel safety
    /// Writes that were already sent may still be applied; no further one is started.
    pub fn write_all(&self, ops: impl IntoIterator<Item = Op>) -> Pending<Vec<Result<OpResult>>> {
        let client = self.clone();
        let prepared: Vec<_> = ops.into_iter().map(|op| op.prepare(self)).collect();
        Box::pin(async move {
            client.wait_connected().await?;
            Ok(Schedule::new(prepared, client.max_request_size()).run(&client).await)
        })
    }
}

/// Writes to one path that follow each other in the input. They go as one transaction, which keeps their order.
#[derive(Default)]
struct Run {
    first_position: usize,
    ops: Vec<MultiOp>,
    bytes: usize,
    /// How many earlier runs must finish first.
    waits_for: usize,
    /// The later runs that wait for this one.
    dependents: Vec<usize>,
}

struct Schedule {
    runs: Vec<Run>,
    results: Vec<Option<Result<OpResult>>>,
}

impl Schedule {
    fn new(prepared: Vec<Result<MultiOp>>, max_request_size: usize) -> Self {
        let max_bytes = MAX_SHARED_BYTES.min(max_request_size);
        let mut runs: Vec<Run> = Vec::with_capacity(prepared.len());
        let mut results = Vec::with_capacity(prepared.len());
        for (position, op) in prepared.into_iter().enumerate() {
            let op = match op {
                Ok(op) => op,
                Err(error) => {
                    results.push(Some(Err(error)));
                    continue;
                }
            };
            results.push(None);
            let bytes = op::encoded_size(&op);
            // An ephemeral sequential node may be a lock's contender, which needs a zxid of its own.
            let is_contender = matches!(&op, MultiOp::Create(create) if create.kind.is_ephemeral() && create.kind.is_sequential());
            let continues = |run: &&mut Run| {
                !is_contender
                    && run.first_position + run.ops.len() == position
                    && run.ops.first().is_some_and(|first| first.path() == op.path())
                    && run.ops.len() < MAX_SHARED_WRITES
                    && run.bytes + bytes <= max_bytes
            };
            match runs.last_mut().filter(continues) {
                Some(run) => {
                    run.ops.push(op);
                    run.bytes += bytes;
                }
                None => runs.push(Run { first_position: position, ops: vec![op], bytes, ..Run::default() }),
            }
        }
        for (earlier, later) in dependencies(&runs) {
            runs[earlier].dependents.push(later);
            runs[later].waits_for += 1;
        }
        Self { runs, results }
    }

    async fn run(mut self, client: &Client) -> Vec<Result<OpResult>> {
        let max_running = MAX_RUNNING.min(client.core().settings.max_pending_calls.div_ceil(2));
        let mut ready: VecDeque<_> =
            (0..self.runs.len()).filter(|index| self.runs[*index].waits_for == 0).collect();
        let mut running = FuturesUnordered::new();
        let mut running_bytes = 0;
        let mut outage: Option<Error> = None;
        loop {
            while running.len() < max_running
                && running_bytes < MAX_RUNNING_BYTES
                && let Some(index) = ready.pop_front()
            {
                let ops = std::mem::take(&mut self.runs[index].ops);
                running_bytes += self.runs[index].bytes;
                let outage = outage.clone();
                running.push(async move { (index, apply_run(client, ops, outage).await) });
            }
            let Some((index, results)) = running.next().await else { break };
            running_bytes -= self.runs[index].bytes;
            for (position, result) in (self.runs[index].first_position..).zip(results) {
                if outage.is_none() {
                    outage = result.as_ref().err().filter(|error| is_outage(client, error)).cloned();
                }
                self.results[position] = Some(result);
            }
            for later in std::mem::take(&mut self.runs[index].dependents) {
                self.runs[later].waits_for -= 1;
                if self.runs[later].waits_for == 0 {
                    ready.push_back(later);
                }
            }
        }
        self.results.into_iter().flatten().collect()
    }
}

/// Whether every further write would only wait out its own deadline.
fn is_outage(client: &Client, error: &Error) -> bool {
    error.is_transient()
        && (error.code() == Some(ErrorCode::OperationTimeout) || !client.status().is_connected())
}

/// The pairs of runs, earlier and later, that must keep their order.
fn dependencies(runs: &[Run]) -> Vec<(usize, usize)> {
    #[derive(Default)]
    struct Node {
        last_run: Option<usize>,
        /// The runs on its children since then.
        runs_below: Vec<usize>,
    }
    let mut nodes = HashMap::<&str, Node>::with_capacity(runs.len());
    let mut pairs = Vec::new();
    for (index, run) in runs.iter().enumerate() {
        let Some(path) = run.ops.first().map(MultiOp::path) else { continue };
        let node = nodes.entry(path).or_default();
        let earlier = node.last_run.replace(index).into_iter().chain(node.runs_below.drain(..));
        pairs.extend(earlier.map(|earlier| (earlier, index)));
        if path != "/" {
            let parent = nodes.entry(path::split(path).0).or_default();
            pairs.extend(parent.last_run.map(|earlier| (earlier, index)));
            parent.runs_below.push(index);
        }
    }
    pairs
}

/// Applies a run's writes in order, and returns a result for each. After an `outage` nothing is sent.
async fn apply_run(client: &Client, ops: Vec<MultiOp>, mut outage: Option<Error>) -> Vec<Result<OpResult>> {
    let mut results = Vec::with_capacity(ops.len());
    // The parts of the run that are left, the next one last.
    let mut parts = vec![&ops[..]];
    while let Some(part) = parts.pop() {
        if let Some(outage) = &outage {
            results.extend(part.iter().map(|op| Err(op_error(client, op, outage))));
            continue;
        }
        match commit(client, part).await {
            Ok(applied) => results.extend(applied.into_iter().map(Ok)),
            Err(error) => {
                match (error.failed_index().and_then(|index| part.split_at_checked(index)), part.len()) {
                    // One write failed the others, so it goes alone, between those before and after it.
                    (Some((before, [failed, after @ ..])), 2..) => {
                        parts.extend(
                            [after, slice::from_ref(failed), before]
                                .into_iter()
                                .filter(|part| !part.is_empty()),
                        );
                    }
                    (_, 1) => {
                        outage = is_outage(client, &error).then(|| error.clone());
                        results.push(Err(error.without_index()));
                    }
                    _ => {
                        let doubt = Doubt::of(&error);
                        results.extend(part.iter().map(|op| Err(doubt.mark(op_error(client, op, &error)))));
                        outage = is_outage(client, &error).then_some(error);
                    }
                }
            }
        }
    }
    results
}

/// The error of a write that has failed for the same cause as `other`.
fn op_error(client: &Client, op: &MultiOp, other: &Error) -> Error {
    client.0.scope.error(op::operation_name(op), Some(op.path()), other.kind().clone())
}

async fn commit(client: &Client, ops: &[MultiOp]) -> Result<Vec<OpResult>> {
    let Some(first) = ops.first() else { return Ok(Vec::new()) };
    let mut call = Call::new(client, op::operation_name(first), Some(first.path()));
    call.options.shares_transaction = true;
    let request = match ops {
        [op] => op::alone(op.clone()),
        _ => Request::Multi(ops.to_vec()),
    };
    transaction::commit(&mut call, &request, 0).await
}
