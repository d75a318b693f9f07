//! One deadline and one set of retries, and the waits that they bound.

use std::pin::pin;
use std::time::Duration;

use tokio::time::Instant;

use crate::clock::FOREVER;
use crate::error::{Error, ErrorKind, Result};
use crate::handle::Client;
use crate::status::{SessionId, Status};
use crate::telemetry;

pub(crate) struct Limits<'a> {
    client: &'a Client,
    operation: &'static str,
    pub(super) started: Instant,
    pub(super) deadline: Instant,
    retries: u32,
}

pub(super) enum Waited<T> {
    Done(T),
    /// The connection timeout passed, and there is no connection.
    Disconnected,
    Deadline,
}

impl<'a> Limits<'a> {
    /// Starts the deadline of `client`'s view.
    pub(crate) fn new(client: &'a Client, operation: &'static str) -> Self {
        let view = &client.0;
        let started = view.core.runtimes.now();
        let timeout = started + view.timeout.min(FOREVER);
        let deadline = view.deadline.map_or(timeout, |deadline| deadline.min(timeout));
        Self { client, operation, started, deadline, retries: 0 }
    }

    /// Uses one retry and sleeps its delay. With no retry or time left, fails with `cause`.
    pub(crate) async fn pause(&mut self, cause: ErrorKind) -> Result<(), ErrorKind> {
        self.pause_within(&tracing::Span::none(), cause).await
    }

    /// As [`pause`](Self::pause), and logs the retry in the call's span.
    pub(super) async fn pause_within(
        &mut self,
        span: &tracing::Span,
        cause: ErrorKind,
    ) -> Result<(), ErrorKind> {
        let view = &self.client.0;
        let (used, since) = view
            .shared_retries
            .as_ref()
            .map_or((self.retries, self.started), |budget| budget.draw(self.started));
        self.retries = self.retries.saturating_add(1);
        let refuses_to_wait = view.fail_fast && matches!(cause, ErrorKind::NotConnected(_));
        let delay = view.retry_policy.next_delay(used, view.core.runtimes.now() - since);
        let Some(mut delay) = delay.filter(|_| !refuses_to_wait) else { return Err(cause) };
        if view.retry_policy.has_jitter() {
            delay = view.core.random.jitter(delay);
        }
        if telemetry::may_log() {
            tracing::debug!(parent: span, %cause, ?delay, retry = used.saturating_add(1), "retrying");
        }
        if telemetry::may_count() {
            telemetry::note_retry(self.operation);
        }
        self.sleep(delay, cause).await
    }

    /// Sleeps, and fails with `cause` if that takes the rest of the time.
    pub(super) async fn sleep(&self, delay: Duration, cause: ErrorKind) -> Result<(), ErrorKind> {
        let core = self.client.core();
        let wake = core.runtimes.after(delay).min(self.deadline);
        tokio::select! {
            biased;
            () = core.driver.published.closing.cancelled() => Err(core.driver.published.stop_reason()),
            () = core.runtimes.sleep_until(wake) => if wake == self.deadline { Err(cause) } else { Ok(()) },
        }
    }

    /// Waits for `future` until the deadline, or for one connection timeout if there is then no connection.
    pub(super) async fn wait<F: Future + Unpin>(&self, future: &mut F) -> Waited<F::Output> {
        let core = self.client.core();
        loop {
            let limit = core.runtimes.after(core.settings.connection_timeout).min(self.deadline);
            match core.runtimes.timeout_at(limit, &mut *future).await {
                Ok(output) => return Waited::Done(output),
                Err(_) if limit == self.deadline => return Waited::Deadline,
                Err(_) if !self.client.status().is_connected() => return Waited::Disconnected,
                Err(_) => {}
            }
        }
    }

    /// The cause to give when the deadline has passed.
    pub(super) fn timed_out(&self) -> ErrorKind {
        if self.client.status().is_connected() {
            ErrorKind::Timeout
        } else {
            self.client.core().not_connected()
        }
    }

    /// Waits for work that goes on elsewhere, for as long as a request would be waited for.
    pub(crate) async fn wait_for<T>(&mut self, work: impl Future<Output = T>) -> Result<T, ErrorKind> {
        let mut work = pin!(work);
        loop {
            if !self.client.0.fail_fast || self.client.status().is_connected() {
                match self.wait(&mut work).await {
                    Waited::Done(output) => return Ok(output),
                    Waited::Deadline => return Err(self.timed_out()),
                    Waited::Disconnected => {}
                }
            }
            tokio::select! {
                biased;
                output = &mut work => return Ok(output),
                paused = self.pause(self.client.core().not_connected()) => paused?,
            }
        }
    }
}

impl Client {
    /// Waits for a connection as a call would, and returns the session.
    ///
    /// # Errors
    /// Fails with each host's cause when this view's deadline or retries run out, or when the client stops.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn wait_connected(&self) -> Result<SessionId> {
        let failed = |kind| Error::new("connect", None, kind);
        let mut status = self.status();
        if !status.is_connected() {
            let connected = self.wait_for_status(Status::is_connected);
            status = Box::pin(Limits::new(self, "connect").wait_for(connected)).await.map_err(failed)?;
        }
        status.session_id.ok_or_else(|| failed(self.core().driver.published.stop_reason()))
    }
}
