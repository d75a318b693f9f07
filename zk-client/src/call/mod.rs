//! One public call: its deadline, the only retry loop, and what became of a write whose reply was lost.

mod doubt;
mod in_flight_creates;
mod limits;
mod lost_write;

use std::slice;
use std::time::Duration;

pub(crate) use doubt::Doubt;
pub(crate) use in_flight_creates::InFlightCreates;
use in_flight_creates::RegisteredCreates;
pub(crate) use limits::Limits;
use limits::Waited;
use tokio::sync::SemaphorePermit;
use tracing::Span;
use zk_proto::{ErrorCode, Request};

use crate::error::{Error, ErrorKind, Result};
use crate::handle::{Client, Core};
use crate::runtime::{self, ThreadKind};
use crate::session::{Answer, Answers, Batching, Command, Failure, Reply, RequestGroup, SendOptions};
use crate::telemetry::{self, CallTimer, Queued};

/// No server's `jute.maxbuffer` is likely to be lower than this, so smaller requests are not suspected of it.
const SMALLEST_SUSPECT: usize = 1024;

pub(crate) struct Call<'a> {
    pub(crate) client: &'a Client,
    operation: &'static str,
    server_path: Option<&'a str>,
    limits: Limits<'a>,
    pub(crate) options: SendOptions,
    pub(crate) doubt: Doubt,
    /// How often the connection broke under this call, and the size of the largest request that it broke under.
    connections_lost: u32,
    largest_lost: usize,
    creates: Option<RegisteredCreates>,
    span: Span,
    _timer: Option<CallTimer>,
}

pub(crate) fn failure_kind(core: &Core, failure: Failure) -> ErrorKind {
    match failure {
        Failure::NotConnected => core.not_connected(),
        Failure::SessionLost => ErrorKind::SessionLost,
        Failure::Closed => core.driver.published.stop_reason(),
        Failure::TooManyEphemerals => {
            ErrorKind::TooManyEphemerals { limit: core.settings.ephemeral_budget() }
        }
        Failure::Lost { .. } | Failure::ReadBatchFailed | Failure::RolledBack { .. } => {
            ErrorKind::ConnectionLoss
        }
        Failure::TooLarge(size) => ErrorKind::ReplyTooLarge { size, limit: core.settings.max_reply_size },
    }
}

impl<'a> Call<'a> {
    pub(crate) fn new(client: &'a Client, operation: &'static str, server_path: Option<&'a str>) -> Self {
        let view = &client.0;
        let limits = Limits::new(client, operation);
        Self {
            client,
            operation,
            server_path,
            options: SendOptions {
                fail_fast: view.fail_fast,
                session: view.session,
                ..SendOptions::default()
            },
            doubt: Doubt::default(),
            connections_lost: 0,
            largest_lost: 0,
            creates: None,
            span: if telemetry::may_log() {
                tracing::debug_span!("zookeeper", operation, path = server_path)
            } else {
                Span::none()
            },
            _timer: telemetry::may_count().then(|| CallTimer::new(operation)),
            limits,
        }
    }

    fn core(&self) -> &'a Core {
        self.client.core()
    }

    pub(crate) fn error(&self, kind: ErrorKind) -> Error {
        if telemetry::may_log() {
            tracing::debug!(parent: &self.span, cause = %kind, outcome_unknown = self.doubt.exists(), "call failed");
        }
        let kind = self.doubt.cause(kind);
        let is_suspect = self.connections_lost > 1
            && self.largest_lost > SMALLEST_SUSPECT
            && matches!(kind, ErrorKind::ConnectionLoss | ErrorKind::Timeout | ErrorKind::NotConnected(_));
        let error = self.client.0.scope.error(self.operation, self.server_path, kind);
        self.doubt.mark(error.with_suspect_size(is_suspect.then_some(self.largest_lost)))
    }

    pub(crate) fn refused(&self, code: ErrorCode) -> Error {
        self.error(ErrorKind::Refused(code))
    }

    pub(crate) fn failed(&self, failure: Failure) -> Error {
        self.error(failure_kind(self.core(), failure))
    }

    /// Uses one retry and sleeps its delay. With no retry or time left, fails with `cause`.
    async fn pause(&mut self, cause: ErrorKind) -> Result<()> {
        // Boxed, so that the path without failures does not carry its size.
        Box::pin(self.limits.pause_within(&self.span, cause)).await.map_err(|kind| self.error(kind))
    }

    /// Sleeps, and fails with `cause` if that takes the rest of the call's time.
    pub(crate) async fn sleep(&self, delay: Duration, cause: ErrorKind) -> Result<()> {
        self.limits.sleep(delay, cause).await.map_err(|kind| self.error(kind))
    }

    /// Waits for a place among the client's pending calls. Clean-up needs none, and neither do the recipes' own
    /// tasks: a blocked application keeps its places, and must not hold those up.
    async fn acquire_permit(&self) -> Result<Option<SemaphorePermit<'a>>> {
        if self.options.cleanup || runtime::this_thread() != ThreadKind::Other {
            return Ok(None);
        }
        let core = self.core();
        let closing = &core.driver.published.closing;
        let full = || self.error(ErrorKind::QueueFull { limit: core.settings.max_pending_calls });
        if let Ok(permit) = core.permits.try_acquire() {
            return Ok(Some(permit));
        }
        if self.options.fail_fast && !closing.is_cancelled() {
            return Err(full());
        }
        // Without the task budget, callers join the line in the order in which they were polled.
        let turn = closing.run_until_cancelled(tokio::task::unconstrained(core.permits.acquire()));
        match Box::pin(core.runtimes.timeout_at(self.limits.deadline, turn)).await {
            Ok(Some(Ok(permit))) => Ok(Some(permit)),
            Ok(_) => Err(self.failed(Failure::Closed)),
            Err(_) => Err(full()),
        }
    }

    /// Sends the requests once, as one group.
    async fn attempt(&mut self, requests: &[Request]) -> Result<Answers> {
        let _queued = telemetry::may_count().then(Queued::enter);
        let _permit = self.acquire_permit().await?;
        if self.core().runtimes.now() >= self.limits.deadline {
            return Err(self.error(self.limits.timed_out()));
        }
        let options =
            SendOptions { needs_quorum: self.options.needs_quorum || self.doubt.exists(), ..self.options };
        let (group, mut pending) = RequestGroup::new(requests.to_vec(), options);
        self.core().driver.post(Command::Send(group));
        loop {
            let waited = self.limits.wait(&mut pending.answers).await;
            if let Waited::Done(Ok(answers)) = waited {
                return Ok(answers);
            }
            let was_sent = !pending.withdraw();
            let cause = match waited {
                // The session is about to report the loss.
                Waited::Disconnected if was_sent => continue,
                Waited::Disconnected => {
                    return Ok(requests.iter().map(|_| Err(Failure::NotConnected)).collect());
                }
                Waited::Deadline => self.limits.timed_out(),
                Waited::Done(_) => failure_kind(self.core(), Failure::Closed),
            };
            if was_sent {
                self.doubt = Doubt::UNFINISHED;
            }
            return Err(self.error(cause));
        }
    }

    /// Sends the requests as one group, and again as a whole until each has a final answer. Once a write may
    /// have run, the answers are returned as they are, unless the writes are `repeatable`.
    pub(crate) async fn send(&mut self, requests: &[Request], repeatable: bool) -> Result<Answers> {
        if requests.is_empty() {
            return Ok(Answers::new());
        }
        let limit = self.core().settings.max_request_size;
        let size = requests.iter().map(Request::frame_length).max().unwrap_or_default();
        if size > limit {
            return Err(self.error(ErrorKind::RequestTooLarge { size, limit }));
        }
        if self.creates.is_none() {
            self.creates = InFlightCreates::register(self.core(), requests);
        }
        let earlier_doubt = self.doubt;
        loop {
            let answers = self.attempt(requests).await?;
            let Some(unfinished) = answers.iter().find(|answer| !doubt::is_final(answer)) else {
                self.doubt = earlier_doubt;
                self.options.is_resend = false;
                return Ok(answers);
            };
            self.adapt_to(&answers, size);
            let mut writes = requests.iter().zip(&answers).filter(|(request, _)| request.is_write());
            if writes.any(|(_, answer)| doubt::may_have_run(answer)) {
                if !repeatable {
                    return Ok(answers);
                }
                self.doubt = Doubt::UNFINISHED;
            }
            let cause = match unfinished {
                Ok(_) => ErrorKind::Refused(ErrorCode::Throttled),
                Err(failure @ (Failure::SessionLost | Failure::Closed | Failure::TooManyEphemerals)) => {
                    return Err(self.failed(*failure));
                }
                // Batching is the client's own choice, so its failure costs the caller no retry.
                Err(Failure::ReadBatchFailed | Failure::RolledBack { .. }) => {
                    self.options.is_resend = true;
                    continue;
                }
                Err(failure) => failure_kind(self.core(), *failure),
            };
            drop(answers);
            self.options.is_resend = false;
            self.pause(cause).await?;
        }
    }

    /// Stops batching where the batch may be why a try failed, and notes the size of a request that was lost.
    fn adapt_to(&mut self, answers: &Answers, size: usize) {
        let failures = || answers.iter().filter_map(|answer| answer.as_ref().err());
        for failure in failures() {
            match failure {
                Failure::ReadBatchFailed => self.options.batching = Batching::Off,
                Failure::RolledBack { may_be_cause: true } | Failure::Lost { .. } => {
                    self.options.shares_transaction = false;
                }
                _ => {}
            }
        }
        if size > SMALLEST_SUSPECT && failures().any(|failure| matches!(failure, Failure::Lost { .. })) {
            self.connections_lost = self.connections_lost.saturating_add(1);
            self.largest_lost = self.largest_lost.max(size);
        }
    }

    async fn send_one(&mut self, request: &Request) -> Result<Answer> {
        let answer = self.send(slice::from_ref(request), false).await?.pop();
        answer.ok_or_else(|| self.error(ErrorKind::BadReply))
    }

    /// Runs a request that changes nothing.
    pub(crate) async fn read(&mut self, request: &Request) -> Result<Reply> {
        self.send_one(request).await?.map_err(|failure| self.failed(failure))
    }

    /// Runs a write, and sends it again only where it is proven not to have been applied.
    /// `None` leaves the call in doubt: the reply was lost, and the write may have been applied.
    pub(crate) async fn write(&mut self, request: &Request) -> Result<Option<Reply>> {
        loop {
            let answer = self.send_one(request).await?;
            let earlier_doubt = self.doubt;
            self.doubt.add(Doubt::after_write(&answer));
            let last_seen_zxid = match answer {
                Ok(reply) => return Ok(Some(reply)),
                Err(Failure::Lost { last_seen_zxid }) => last_seen_zxid,
                Err(failure) => return Err(self.failed(failure)),
            };
            self.pause(ErrorKind::ConnectionLoss).await?;
            let check = lost_write::Check::new(request, last_seen_zxid);
            let answers = Box::pin(self.send(&check.reads(), false)).await?;
            if self.core().connector.has_met_session_replacement() || !check.proves_not_applied(answers) {
                return Ok(None);
            }
            self.doubt = earlier_doubt;
        }
    }

    /// As [`write`](Self::write), where doubt is an error unless the caller said that repeating is safe.
    pub(crate) async fn write_settled(&mut self, request: &Request, repeatable: bool) -> Result<Reply> {
        loop {
            match self.write(request).await? {
                Some(reply) => return Ok(reply),
                None if repeatable => {}
                None => return Err(self.error(ErrorKind::ConnectionLoss)),
            }
        }
    }
}
