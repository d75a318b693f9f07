//! One public call: its deadline, its retries, and the only retry loop.

use std::future::Future;
use std::pin::pin;
use std::slice;
use std::time::Duration;

use tokio::sync::{SemaphorePermit, TryAcquireError};
use tokio::time::{Instant, sleep_until, timeout_at};
use zk_proto::{ErrorCode, Request};

use super::in_flight_creates::RegisteredCreates;
use super::lost_write;
use crate::clock::{self, FOREVER};
use crate::session::{Answer, Answers, Batching, Failure, Reply, RequestGroup, SendOptions};
use crate::shared::{Command, Shared};
use crate::telemetry::{self, CallTimer, Queued};
use crate::{Client, Error, ErrorKind, Result};

pub(crate) struct Call<'a> {
    pub(crate) client: &'a Client,
    operation: &'static str,
    server_path: Option<&'a str>,
    started: Instant,
    deadline: Instant,
    retries: u32,
    pub(crate) options: SendOptions,
    /// A write of this call may have been applied. Every error says so until that is settled.
    pub(crate) in_doubt: bool,
    claim: Option<RegisteredCreates>,
    span: tracing::Span,
    _timer: CallTimer,
}

enum Waited<T> {
    Done(T),
    /// The connection timeout passed, and there is no connection.
    Disconnected,
    Deadline,
}

pub(crate) fn failure_kind(shared: &Shared, failure: Failure) -> ErrorKind {
    match failure {
        Failure::NotConnected => shared.not_connected(),
        Failure::SessionLost => ErrorKind::SessionLost,
        Failure::Closed => shared.stop_reason(),
        Failure::Lost { .. } | Failure::Batch => ErrorKind::ConnectionLoss,
        Failure::TooLarge(size) => ErrorKind::ReplyTooLarge { size, limit: shared.settings.max_reply_size },
    }
}

fn is_throttled(answer: &Answer) -> bool {
    matches!(answer, Ok(Reply { result: Err(ErrorCode::Throttled), .. }))
}

/// Whether this is what the request comes to, however often it is sent.
fn is_final(answer: &Answer) -> bool {
    !is_throttled(answer) && matches!(answer, Ok(_) | Err(Failure::TooLarge(_)))
}

fn may_have_run(answer: &Answer) -> bool {
    is_final(answer) || matches!(answer, Err(Failure::Lost { .. }))
}

impl<'a> Call<'a> {
    pub(crate) fn new(client: &'a Client, operation: &'static str, server_path: Option<&'a str>) -> Self {
        let view = &client.0;
        let started = Instant::now();
        let timeout = started + view.timeout.min(FOREVER);
        Self {
            client,
            operation,
            server_path,
            started,
            deadline: view.deadline.map_or(timeout, |deadline| deadline.min(timeout)),
            retries: 0,
            options: SendOptions {
                fail_fast: view.fail_fast,
                session: view.session,
                ..SendOptions::default()
            },
            in_doubt: false,
            claim: None,
            span: tracing::debug_span!("zookeeper", operation, path = server_path),
            _timer: CallTimer::new(operation, started),
        }
    }

    fn shared(&self) -> &'a Shared {
        self.client.shared()
    }

    pub(crate) fn error(&self, kind: ErrorKind) -> Error {
        tracing::debug!(parent: &self.span, cause = %kind, outcome_unknown = self.in_doubt, "call failed");
        // A refusal may be the echo of our own earlier success, so it is not passed on as the cause.
        let kind = if self.in_doubt && matches!(kind, ErrorKind::Refused(_)) {
            ErrorKind::ConnectionLoss
        } else {
            kind
        };
        let error = self.client.0.scope.error(self.operation, self.server_path, kind);
        if self.in_doubt { error.with_outcome_unknown() } else { error }
    }

    pub(crate) fn refused(&self, code: ErrorCode) -> Error {
        self.error(ErrorKind::Refused(code))
    }

    pub(crate) fn failed(&self, failure: Failure) -> Error {
        self.error(failure_kind(self.shared(), failure))
    }

    /// Uses one retry and sleeps its delay. With no retry or time left, fails with `cause`.
    pub(crate) async fn pause(&mut self, cause: ErrorKind) -> Result<()> {
        let view = &self.client.0;
        let (used, since) = view
            .shared_retries
            .as_ref()
            .map_or((self.retries, self.started), |budget| budget.draw(self.started));
        self.retries = self.retries.saturating_add(1);
        let refuses_to_wait = self.options.fail_fast && matches!(cause, ErrorKind::NotConnected(_));
        let Some(delay) = view.retry_policy.next_delay(used, since.elapsed()).filter(|_| !refuses_to_wait)
        else {
            return Err(self.error(cause));
        };
        let delay = if view.retry_policy.has_jitter() { self.shared().jitter(delay) } else { delay };
        tracing::debug!(parent: &self.span, %cause, ?delay, retry = used.saturating_add(1), "retrying");
        telemetry::note_retry(self.operation);
        self.rest(delay, cause).await
    }

    /// Sleeps, and fails with `cause` if that takes the rest of the call's time.
    pub(crate) async fn rest(&self, delay: Duration, cause: ErrorKind) -> Result<()> {
        let wake = clock::after(delay).min(self.deadline);
        match self.shared().closing.run_until_cancelled(sleep_until(wake)).await {
            None => Err(self.failed(Failure::Closed)),
            Some(()) if wake == self.deadline => Err(self.error(cause)),
            Some(()) => Ok(()),
        }
    }

    async fn wait<F: Future + Unpin>(&self, future: &mut F) -> Waited<F::Output> {
        loop {
            let limit = clock::after(self.shared().settings.connection_timeout).min(self.deadline);
            match timeout_at(limit, &mut *future).await {
                Ok(output) => return Waited::Done(output),
                Err(_) if limit == self.deadline => return Waited::Deadline,
                Err(_) if !self.client.status().is_connected() => return Waited::Disconnected,
                Err(_) => {}
            }
        }
    }

    fn timed_out(&self) -> Error {
        let is_connected = self.client.status().is_connected();
        self.error(if is_connected { ErrorKind::Timeout } else { self.shared().not_connected() })
    }

    /// Waits for work that goes on elsewhere, for as long as a request of this call would be waited for.
    pub(crate) async fn outlast<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = pin!(work);
        loop {
            if !self.options.fail_fast || self.client.status().is_connected() {
                match self.wait(&mut work).await {
                    Waited::Done(output) => return Ok(output),
                    Waited::Deadline => return Err(self.timed_out()),
                    Waited::Disconnected => {}
                }
            }
            tokio::select! {
                biased;
                output = &mut work => return Ok(output),
                paused = self.pause(self.shared().not_connected()) => paused?,
            }
        }
    }

    async fn find_room(&self) -> Result<Option<SemaphorePermit<'a>>> {
        if self.options.cleanup {
            return Ok(None);
        }
        let shared = self.shared();
        let full = || self.error(ErrorKind::QueueFull { limit: shared.settings.max_pending_calls });
        let permit = match shared.room.try_acquire() {
            Err(TryAcquireError::NoPermits) if self.options.fail_fast => return Err(full()),
            Err(TryAcquireError::NoPermits) => {
                // Without the task budget, callers join the line in the order in which they were polled.
                let turn =
                    Box::pin(timeout_at(self.deadline, tokio::task::unconstrained(shared.room.acquire())));
                turn.await.map_err(|_| full())?.ok()
            }
            permit => permit.ok(),
        };
        permit.map(Some).ok_or_else(|| self.failed(Failure::Closed))
    }

    /// Sends the requests once, as one group.
    async fn attempt(&mut self, requests: &[Request]) -> Result<Answers> {
        let _queued = Queued::enter();
        let _permit = self.find_room().await?;
        if Instant::now() >= self.deadline {
            return Err(self.timed_out());
        }
        let options =
            SendOptions { needs_quorum: self.options.needs_quorum || self.in_doubt, ..self.options };
        let (group, mut pending) = RequestGroup::new(requests.to_vec(), options);
        self.shared().post(Command::Send(group));
        loop {
            let waited = self.wait(&mut pending.answers).await;
            if let Waited::Done(Ok(answers)) = waited {
                return Ok(answers);
            }
            let was_sent = !pending.withdraw();
            match waited {
                // The session is about to report the loss.
                Waited::Disconnected if was_sent => continue,
                Waited::Disconnected => {
                    return Ok(requests.iter().map(|_| Err(Failure::NotConnected)).collect());
                }
                _ => self.in_doubt |= was_sent,
            }
            return Err(if matches!(waited, Waited::Deadline) {
                self.timed_out()
            } else {
                self.failed(Failure::Closed)
            });
        }
    }

    /// Sends the requests as one group, and again as a whole until each has a final answer. Once a write may
    /// have run, the answers are returned as they are, unless the writes are `repeatable`.
    pub(crate) async fn send(&mut self, requests: &[Request], repeatable: bool) -> Result<Answers> {
        if requests.is_empty() {
            return Ok(Answers::new());
        }
        let limit = self.shared().settings.max_request_size;
        if let Some(size) = requests.iter().map(Request::frame_length).find(|size| *size > limit) {
            return Err(self.error(ErrorKind::RequestTooLarge { size, limit }));
        }
        if self.claim.is_none() {
            self.claim = self.shared().claims.register(requests);
        }
        let was_in_doubt = self.in_doubt;
        loop {
            let answers = self.attempt(requests).await?;
            let Some(setback) = answers.iter().find(|answer| !is_final(answer)) else {
                self.in_doubt = was_in_doubt;
                return Ok(answers);
            };
            if requests
                .iter()
                .zip(&answers)
                .any(|(request, answer)| request.is_write() && may_have_run(answer))
            {
                if !repeatable {
                    return Ok(answers);
                }
                self.in_doubt = true;
            }
            let cause = match setback {
                Ok(_) => ErrorKind::Refused(ErrorCode::Throttled),
                Err(failure @ (Failure::SessionLost | Failure::Closed)) => return Err(self.failed(*failure)),
                Err(Failure::Batch) => {
                    self.options.batching = Batching::Off;
                    continue;
                }
                Err(failure) => failure_kind(self.shared(), *failure),
            };
            drop(answers);
            // Boxed, so that the path without failures does not carry its size.
            Box::pin(self.pause(cause)).await?;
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
            let failure = match self.send_one(request).await? {
                Ok(reply) => return Ok(Some(reply)),
                Err(failure) => failure,
            };
            let was_in_doubt = std::mem::replace(&mut self.in_doubt, true);
            let Failure::Lost { last_seen_zxid } = failure else { return Err(self.failed(failure)) };
            Box::pin(self.pause(ErrorKind::ConnectionLoss)).await?;
            if !Box::pin(lost_write::was_not_applied(self, request, last_seen_zxid)).await? {
                return Ok(None);
            }
            self.in_doubt = was_in_doubt;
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
