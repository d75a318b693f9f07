//! Several requests that do not wait for each other's replies.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use zk_proto::{CreateMode, Request, Response};

use super::decode::{self, Decoded};
use super::{op, parents, transaction};
use crate::call::{Call, Doubt, failure_kind};
use crate::session::{Answer, Batching, Reply};
use crate::{
    Client, Created, Error, ErrorKind, IntoData, Op, OpResult, Pending, ReadBuilder, Result, Transaction,
};

const MAX_REQUESTS: usize = 100_000;

/// Requests that go out together and run in order, each succeeding or failing by itself; from
/// [`Client::pipeline`]. It holds at most 100,000.
///
/// It is sent again only as a whole, and only while none of its writes can have run. Otherwise each unanswered
/// write has an [unknown outcome](Error::is_outcome_unknown), which any later read on this client can settle:
/// such a write is never applied after that read. No parents or namespace are made unasked.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// # client.create().for_path("/jobs", "").await?;
/// let mut pipeline = client.pipeline();
/// let created = pipeline.create("/jobs/job-", "spec", zk_client::CreateMode::PersistentSequential);
/// let listed = pipeline.read(client.get_children(), "/jobs");
/// let mut replies = pipeline.send().await?;
/// println!("{} is one of {}", replies.take(created)?.path, replies.take(listed)?.len());
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "call send to run it"]
pub struct Pipeline {
    id: u64,
    client: Client,
    requests: Vec<Request>,
    /// The first request that could not be made, which fails the whole.
    invalid: Option<Error>,
    is_batched: bool,
    has_small_replies: bool,
    /// A result needs the stat of a new node, which older servers leave out of a shared transaction.
    needs_stat: bool,
}

type Conclude<T> = dyn FnOnce(&[Request], Vec<Answer>) -> Result<T> + Send + Sync;

/// The claim to one result of a [`Pipeline`]; hand it to [`Replies::take`].
pub struct Slot<T> {
    pipeline: u64,
    positions: Range<usize>,
    conclude: Box<Conclude<T>>,
}

/// The results of a [`Pipeline`]. Dropping it removes the watches that were not taken.
#[derive(Debug)]
pub struct Replies {
    pipeline: u64,
    requests: Vec<Request>,
    answers: Vec<Option<Answer>>,
}

impl Client {
    /// Starts a pipeline.
    pub fn pipeline(&self) -> Pipeline {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Pipeline {
            id,
            client: self.clone(),
            requests: Vec::new(),
            invalid: None,
            is_batched: false,
            has_small_replies: false,
            needs_stat: false,
        }
    }
}

/// One answer of many, as its caller's result.
pub(super) fn conclude<T>(
    client: &Client,
    operation: &'static str,
    request: &Request,
    answer: Answer,
    decode: impl FnOnce(&Client, &Request, Reply) -> Decoded<T>,
) -> Result<T> {
    let doubt = Doubt::after(request, &answer);
    let decoded = answer
        .map_err(|failure| failure_kind(client.core(), failure))
        .and_then(|reply| decode(client, request, reply));
    decoded.map_err(|kind| doubt.mark(client.0.scope.error(operation, request.path(), kind)))
}

fn misuse(problem: &str) -> Error {
    Error::new("pipeline", None, op::invalid(problem))
}

fn foreign_slot() -> Error {
    misuse("the slot is from another pipeline")
}

fn response(_: &Client, _: &Request, reply: Reply) -> Decoded<Response> {
    reply.result.map_err(ErrorKind::Refused)
}

impl Pipeline {
    fn push<T>(
        &mut self,
        requests: Result<impl IntoIterator<Item = Request>>,
        conclude: impl FnOnce(&[Request], Vec<Answer>) -> Result<T> + Send + Sync + 'static,
    ) -> Slot<T> {
        let start = self.requests.len();
        match requests {
            Ok(requests) => self.requests.extend(requests),
            Err(error) if self.invalid.is_none() => self.invalid = Some(error),
            Err(_) => {}
        }
        Slot { pipeline: self.id, positions: start..self.requests.len(), conclude: Box::new(conclude) }
    }

    /// `client` is the view whose namespace the request is in.
    fn push_one<T>(
        &mut self,
        client: Client,
        request: Result<Request>,
        conclude: impl FnOnce(&Client, &Request, Answer) -> Result<T> + Send + Sync + 'static,
    ) -> Slot<T> {
        let request = if client.is_view_of(&self.client) {
            request
        } else {
            Err(misuse("a request is from another client"))
        };
        self.push(request.map(|request| [request]), move |requests, mut answers| {
            let (request, answer) = requests.first().zip(answers.pop()).ok_or_else(foreign_slot)?;
            conclude(&client, request, answer)
        })
    }

    /// Adds any read, such as `client.get_data().watched()`.
    pub fn read<T: Send + 'static>(&mut self, read: ReadBuilder<T>, path: impl AsRef<str>) -> Slot<T> {
        let request = read.prepare(path.as_ref());
        let ReadBuilder { client, operation, decode, .. } = read;
        self.push_one(client, request, move |client, request, answer| {
            conclude(client, operation, request, answer, decode)
        })
    }

    /// Adds the create of a node with the default ACL.
    pub fn create(&mut self, path: impl AsRef<str>, data: impl IntoData, mode: CreateMode) -> Slot<Created> {
        self.needs_stat = true;
        let request = Op::create(path, data).with_mode(mode).prepare(&self.client).map(op::alone);
        self.push_one(self.client.clone(), request, |client, request, answer| {
            conclude(client, "create", request, answer, decode::created)
        })
    }

    /// Adds any write.
    pub fn write(&mut self, op: Op) -> Slot<OpResult> {
        self.push_write(op, |result, _| result)
    }

    /// Adds any write, and gives the zxid of its transaction with its result. For a create, that is the node's
    /// `czxid`.
    pub fn write_with_zxid(&mut self, op: Op) -> Slot<(OpResult, i64)> {
        self.push_write(op, |result, zxid| (result, zxid))
    }

    fn push_write<T: 'static>(&mut self, op: Op, finish: fn(OpResult, i64) -> T) -> Slot<T> {
        let op = op.prepare(&self.client);
        let operation = op.as_ref().map_or("pipeline", op::operation_name);
        self.push_one(self.client.clone(), op.map(op::alone), move |client, request, answer| {
            let zxid = answer.as_ref().map_or(0, |reply| reply.zxid);
            let response = conclude(client, operation, request, answer, response)?;
            let result = transaction::conclude(client, request, 0, response)?
                .pop()
                .ok_or_else(transaction::bad_reply)?;
            Ok(match &result {
                OpResult::Created { stat: Some(stat), .. } => {
                    let czxid = stat.czxid;
                    finish(result, czxid)
                }
                _ => finish(result, zxid),
            })
        })
    }

    /// Lets the writes share a `multi` with other batched calls that wait beside them, as
    /// [`Transaction::batched`] does. That takes a pipeline whose writes all come before its reads, and that has no
    /// [`create`](Self::create); use [`write_with_zxid`](Self::write_with_zxid) for those. Two ephemeral sequential
    /// nodes with one parent never share a transaction, so their zxids differ.
    pub fn batched(self) -> Self {
        Self { is_batched: true, ..self }
    }

    /// Vouches that the reply to each read has only a few bytes, as the listing of an ephemeral node does. Up to 256
    /// of them then share a request, outside the bound on batched reads that protects the server's memory.
    #[doc(hidden)]
    pub fn with_small_replies(self) -> Self {
        Self { has_small_replies: true, ..self }
    }

    /// Adds a transaction.
    pub fn transaction(&mut self, transaction: Transaction) -> Slot<Vec<OpResult>> {
        let client = transaction.client.clone();
        let prepared = transaction.prepare();
        let required = prepared.as_ref().map_or(0, |(_, required)| *required);
        self.push_one(client, prepared.map(|(request, _)| request), move |client, request, answer| {
            transaction::conclude(
                client,
                request,
                required,
                conclude(client, "transaction", request, answer, response)?,
            )
        })
    }

    /// Adds the creates that make any missing ancestors of `path`, the namespace included, as containers.
    ///
    /// The result is an error where trying again cannot help, as without permission. It is no proof that the
    /// parent exists, since an empty container can vanish at any time.
    pub fn create_parent_containers(&mut self, path: impl AsRef<str>) -> Slot<()> {
        let client = self.client.clone();
        let path = client.0.scope.resolve_new("create", path.as_ref(), true);
        let requests = path.map(|path| parents::requests(&client, &path, CreateMode::Container));
        self.push(requests, move |requests, answers| {
            let error = |(request, answer)| {
                conclude(&client, "create", request, answer, |_, _, reply| Ok(reply.result.err()))
            };
            let errors = requests.iter().zip(answers).map(error).collect::<Result<Vec<_>>>()?;
            let obstacle = requests.last().zip(parents::obstacle(&client, &errors));
            obstacle.map_or(Ok(()), |(parent, kind)| Err(client.0.scope.error("create", parent.path(), kind)))
        })
    }

    /// Sends the requests. An error here without an unknown outcome means that none of the writes ran.
    ///
    /// # Errors
    /// Fails if a request is not valid, if there are too many, or [as any call can](crate#how-calls-fail). Refusals
    /// are in the replies.
    ///
    /// # Cancel safety
    /// Once the first request has been sent, all its writes may still be applied. Watches are removed.
    pub fn send(self) -> Pending<Replies> {
        Box::pin(async move {
            let Self { id, client, requests, invalid, is_batched, has_small_replies, needs_stat } = self;
            let mut call = Call::new(&client, "pipeline", None);
            if let Some(error) = invalid {
                return Err(error);
            }
            if requests.len() > MAX_REQUESTS {
                return Err(call.error(ErrorKind::TooManyRequests { limit: MAX_REQUESTS }));
            }
            call.options.shares_transaction = is_batched && !needs_stat;
            // Reads whose batch fails are sent again, which those among writes cannot be. A caller that asks for
            // batching gets a transient error for them in that rare case.
            call.options.batching = if requests.iter().any(Request::is_write) && !is_batched {
                Batching::Off
            } else if has_small_replies {
                Batching::SmallReplies
            } else {
                Batching::DataAndListings
            };
            let answers = call.send(&requests, false).await?.into_iter().map(Some).collect();
            Ok(Replies { pipeline: id, requests, answers })
        })
    }
}

impl Replies {
    /// Takes one result.
    ///
    /// # Errors
    /// Gives that request's own failure, or an error if the slot is from another pipeline.
    pub fn take<T>(&mut self, slot: Slot<T>) -> Result<T> {
        let answers = self
            .answers
            .get_mut(slot.positions.clone())
            .filter(|_| slot.pipeline == self.pipeline)
            .and_then(|answers| answers.iter_mut().map(Option::take).collect());
        let (requests, answers) = self.requests.get(slot.positions).zip(answers).ok_or_else(foreign_slot)?;
        (slot.conclude)(requests, answers)
    }
}

impl<T> fmt::Debug for Slot<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot").field("positions", &self.positions).finish_non_exhaustive()
    }
}
