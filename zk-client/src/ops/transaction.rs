//! Several writes that are applied all or not at all.

use zk_proto::{CreateMode, ErrorCode, MultiOp, MultiResult, Request, Response};

use super::{op, parents};
use crate::call::{Call, Doubt};
use crate::{Client, Error, ErrorKind, IntoData, Op, OpResult, Pending, Result};

/// Writes that are applied all or not at all; from [`Client::transaction`].
///
/// If the reply is lost, it is retried only where a node shows that it was not applied. Otherwise the
/// [outcome is unknown](Error::is_outcome_unknown). All of it must fit in one request.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let failed = client.transaction().create("/order", "new").delete("/missing").commit().await.unwrap_err();
/// assert_eq!(failed.failed_index(), Some(1));
/// assert_eq!(client.check_exists().for_path("/order").await?, None);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use = "call commit to run it"]
pub struct Transaction {
    pub(super) client: Client,
    required: Vec<Op>,
    ops: Vec<Op>,
    is_batched: bool,
}

impl Client {
    /// Starts a transaction.
    #[doc(alias = "multi")]
    pub fn transaction(&self) -> Transaction {
        Transaction { client: self.clone(), required: Vec::new(), ops: Vec::new(), is_batched: false }
    }
}

impl Transaction {
    /// Adds an operation with options.
    pub fn op(mut self, op: Op) -> Self {
        self.ops.push(op);
        self
    }

    /// Adds several operations.
    pub fn ops(mut self, ops: impl IntoIterator<Item = Op>) -> Self {
        self.ops.extend(ops);
        self
    }

    /// Creates a persistent node.
    pub fn create(self, path: impl AsRef<str>, data: impl IntoData) -> Self {
        self.op(Op::create(path, data))
    }

    /// Writes a node's data, whatever its version.
    pub fn set_data(self, path: impl AsRef<str>, data: impl IntoData) -> Self {
        self.op(Op::set_data(path, data))
    }

    /// Deletes a node, whatever its version.
    pub fn delete(self, path: impl AsRef<str>) -> Self {
        self.op(Op::delete(path))
    }

    /// Checks that a node has this version.
    pub fn check(self, path: impl AsRef<str>, version: i32) -> Self {
        self.op(Op::check(path).with_version(version))
    }

    /// Commits only while this node exists, and otherwise fails with
    /// [`RequiredNodeGone`](ErrorKind::RequiredNodeGone). It has no result and takes no index.
    pub fn requiring(mut self, path: impl AsRef<str>) -> Self {
        self.required.push(Op::check(path));
        self
    }

    /// Lets it share a `multi` with other batched calls that wait beside it, which spares the servers most of their
    /// work. It is never delayed for that, and its result is the same as alone, except that others may have its zxid.
    /// If another member fails, it is sent again behind the calls that were made meanwhile.
    pub fn batched(self) -> Self {
        Self { is_batched: true, ..self }
    }

    /// The request, and how many of its entries are requirements.
    pub(super) fn prepare(self) -> Result<(Request, usize)> {
        let required = self.required.len();
        let prepare = |(position, op): (usize, Op)| {
            op.prepare(&self.client).map_err(|error| at_position(error, position, required))
        };
        let ops =
            self.required.into_iter().chain(self.ops).enumerate().map(prepare).collect::<Result<_>>()?;
        Ok((Request::Multi(ops), required))
    }

    /// Runs the transaction, and returns a result for each operation. An error names the one that failed.
    ///
    /// # Errors
    /// Fails with the refusal of the first operation that fails, whose position is
    /// [`failed_index`](Error::failed_index), or [as any call can](crate#how-calls-fail).
    ///
    /// # Cancel safety
    /// A transaction that was already sent may still be applied.
    pub fn commit(self) -> Pending<Vec<OpResult>> {
        let (client, is_batched) = (self.client.clone(), self.is_batched);
        let prepared = self.prepare();
        Box::pin(async move {
            let (request, required) = prepared?;
            let mut call = Call::new(&client, "transaction", None);
            call.options.shares_transaction = is_batched;
            commit(&mut call, &request, required).await
        })
    }
}

/// Runs a multi or a single write, and makes the namespace if a create needs it.
pub(super) async fn commit(call: &mut Call<'_>, request: &Request, required: usize) -> Result<Vec<OpResult>> {
    let client = call.client;
    loop {
        let result = call.write_settled(request, false).await?.result;
        let without_parent = match (request, &result) {
            (Request::Create(create), Err(ErrorCode::NoNode)) => Some(&create.path),
            (_, Ok(response)) => match culprit(request, response) {
                Some((_, MultiOp::Create(create), ErrorCode::NoNode)) => Some(&create.path),
                _ => None,
            },
            _ => None,
        };
        match without_parent {
            Some(path)
                if parents::is_top_of_namespace(client, path) && !deletes_namespace(client, request) =>
            {
                Box::pin(parents::create(call, path, CreateMode::Container)).await?;
            }
            _ => return conclude(client, request, required, result.map_err(|code| call.refused(code))?),
        }
    }
}

/// Then making the namespace again would not help the create that follows.
fn deletes_namespace(client: &Client, request: &Request) -> bool {
    let is_its_delete =
        |op: &MultiOp| matches!(op, MultiOp::Delete { path, .. } if client.0.scope.is_namespace_root(path));
    matches!(request, Request::Multi(ops) if ops.iter().any(is_its_delete))
}

fn at_position(error: Error, position: usize, required: usize) -> Error {
    match position.checked_sub(required) {
        Some(index) => error.at_index(index),
        None => error,
    }
}

fn culprit<'a>(request: &'a Request, response: &Response) -> Option<(usize, &'a MultiOp, ErrorCode)> {
    let (Request::Multi(ops), Response::Multi(entries)) = (request, response) else { return None };
    ops.iter().zip(entries).enumerate().find_map(|(position, (op, entry))| match entry {
        MultiResult::Failed(Some(code)) => Some((position, op, *code)),
        _ => None,
    })
}

/// The error for a write whose reply says that it ran, and not what came of it.
pub(super) fn bad_reply() -> Error {
    Doubt::UNFINISHED.mark(Error::new("transaction", None, ErrorKind::BadReply))
}

/// The results of a multi or a single write, or the error of the entry that failed it.
pub(super) fn conclude(
    client: &Client,
    request: &Request,
    required: usize,
    response: Response,
) -> Result<Vec<OpResult>> {
    let scope = &client.0.scope;
    if let Some((position, op, code)) = culprit(request, &response) {
        let is_requirement = position < required && code == ErrorCode::NoNode;
        let kind = if is_requirement { ErrorKind::RequiredNodeGone } else { ErrorKind::Refused(code) };
        return Err(at_position(
            scope.error(op::operation_name(op), Some(op.path()), kind),
            position,
            required,
        ));
    }
    let result = |entry| match entry {
        MultiResult::Created(path, stat) => Some(OpResult::Created { path: scope.user_path(path), stat }),
        MultiResult::DataSet(stat) => Some(OpResult::DataSet(stat)),
        MultiResult::Deleted => Some(OpResult::Deleted),
        MultiResult::Checked => Some(OpResult::Checked),
        _ => None,
    };
    let one = |result| vec![result];
    let results = match (request, response) {
        (Request::Multi(ops), Response::Multi(entries)) if ops.len() == entries.len() => {
            entries.into_iter().skip(required).map(result).collect()
        }
        (Request::Create(_), Response::Created(path, stat)) => {
            result(MultiResult::Created(path, Some(stat))).map(one)
        }
        // In a shared transaction, older servers give no stat.
        (Request::Create(_), Response::Path(path)) => result(MultiResult::Created(path, None)).map(one),
        (Request::SetData { .. }, Response::Stat(stat)) => Some(one(OpResult::DataSet(stat))),
        (Request::Delete { .. }, Response::Empty) => Some(one(OpResult::Deleted)),
        _ => None,
    };
    results.ok_or_else(bad_reply)
}
