//! The task that joins the session to a socket, a timer and its callers. No user code runs here.

use std::future::{Future, poll_fn};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::AsyncWrite;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::Sleep;

use crate::clock::{self, Moment};
use crate::connect::{self, Connection, Found, Transport};
use crate::session::Session;
use crate::shared::{Command, Shared};

/// The input buffer grows by this much, once less than `MIN_READ` is free.
const READ_CHUNK: usize = 64 << 10;
const MIN_READ: usize = 4 << 10;

/// The most that a frame's announced length reserves ahead of its bytes.
const MAX_RESERVE: usize = 2 << 20;

/// How many commands one turn takes, so that callers cannot starve the socket.
const COMMANDS_PER_TURN: usize = 1024;

/// tokio rounds this up to its next millisecond.
const NAP: Duration = Duration::from_micros(1);

struct Socket {
    stream: Box<dyn Transport>,
    input: BytesMut,
    output: BytesMut,
    /// The bytes that the frame being read still lacks.
    missing: usize,
    unflushed: bool,
    /// The session has more to send once `output` is written.
    backlogged: bool,
}

impl Socket {
    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.output))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.output.advance(written),
            }
            self.unflushed = true;
        }
        if self.unflushed {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let wanted = self.missing.clamp(MIN_READ, MAX_RESERVE);
        if self.input.capacity() - self.input.len() < wanted {
            self.input.reserve(wanted.max(READ_CHUNK).max(self.missing.min(self.input.len())));
        }
        Poll::Ready(
            match ready!(tokio_util::io::poll_read_buf(Pin::new(&mut self.stream), cx, &mut self.input))? {
                0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server hung up")),
                _ => Ok(()),
            },
        )
    }
}

/// A search for a server, which ends when this is dropped.
struct Search(JoinHandle<Found>);

impl Drop for Search {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(crate) struct Driver {
    shared: Arc<Shared>,
    session: Session,
    inbox: mpsc::UnboundedReceiver<Command>,
    commands: Vec<Command>,
    socket: Option<Socket>,
    search: Option<Search>,
    /// The timer and when it fires. A later deadline leaves it alone: firing early costs less than resetting often.
    timer: Option<(Pin<Box<Sleep>>, Moment)>,
}

impl Driver {
    pub(crate) fn new(shared: Arc<Shared>, inbox: mpsc::UnboundedReceiver<Command>) -> Self {
        let session = Session::new(shared.clone());
        Self { shared, session, inbox, commands: Vec::new(), socket: None, search: None, timer: None }
    }

    pub(crate) async fn run(mut self) {
        let mut now = self.shared.clock.now();
        while !self.session.is_finished() {
            if self.let_work_gather().await {
                now = self.shared.clock.now();
                for command in std::iter::from_fn(|| self.inbox.try_recv().ok()).take(COMMANDS_PER_TURN) {
                    self.session.handle_command(now, command);
                }
            }
            self.act(now);
            now = poll_fn(|cx| self.poll_turn(cx)).await;
        }
    }

    /// Steps aside where that lets more requests and replies share a system call. Returns whether it did.
    async fn let_work_gather(&mut self) -> bool {
        let is_written =
            self.socket.as_ref().is_some_and(|socket| socket.output.is_empty() && !socket.backlogged);
        if self.session.take_trickle() && is_written {
            // New requests would only join the server's queue, and a wake-up for each reply is most of the CPU.
            tokio::time::sleep(NAP).await;
        } else if self.session.expects_more_calls() {
            // The callers that are ready run first, so that their requests share a write and a batch.
            tokio::task::yield_now().await;
        } else {
            return false;
        }
        true
    }

    /// Does what the session wants done.
    fn act(&mut self, now: Moment) {
        if self.search.is_none() && self.session.wants_connection() {
            self.search =
                Some(Search(tokio::spawn(connect::search(self.shared.clone(), self.session.plan()))));
        }
        if let Some(socket) = &mut self.socket {
            socket.backlogged = self.session.transmit(now, &mut socket.output);
        }
        let deadline = self.session.next_deadline(now);
        if self.timer.as_ref().is_none_or(|(_, fires)| deadline < *fires) {
            let sleep = tokio::time::sleep_until(clock::after(deadline.saturating_sub(now)));
            self.timer = Some((Box::pin(sleep), deadline));
        }
    }

    /// Writes, then waits for anything to happen and tells the session. Returns the time at which it did.
    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<Moment> {
        let (mut drained, mut read) = (false, Poll::Pending);
        if let Some(socket) = &mut self.socket {
            let written = socket.poll_write(cx);
            drained = written.is_ready() && socket.backlogged;
            // Replies that have arrived count even if writing fails.
            read = match (socket.poll_read(cx), written) {
                (Poll::Pending, Poll::Ready(Err(cause))) => Poll::Ready(Err(cause)),
                (read, _) => read,
            };
        }
        let found = self.search.as_mut().map_or(Poll::Pending, |search| Pin::new(&mut search.0).poll(cx));
        let posted = self.inbox.poll_recv_many(cx, &mut self.commands, COMMANDS_PER_TURN).is_ready();
        let fired = self.timer.take_if(|(sleep, _)| sleep.as_mut().poll(cx).is_ready()).is_some();
        if !(drained || posted || fired || read.is_ready() || found.is_ready()) {
            return Poll::Pending;
        }

        let now = self.shared.clock.now();
        let searched_for = self.session.search_key();
        self.session.check_expiry(now);
        match (read, &mut self.socket) {
            (Poll::Ready(Ok(())), Some(socket)) => {
                socket.missing = self.session.handle_input(now, &mut socket.input)
            }
            (Poll::Ready(Err(cause)), _) => self.session.handle_disconnect(&cause),
            _ => {}
        }
        if let Poll::Ready(found) = found {
            self.search = None;
            match found {
                Ok(found) if searched_for == self.session.search_key() => self.adopt(now, found),
                Ok(_) => {}
                Err(cause) => self.session.handle_search_failed(&cause),
            }
        }
        self.commands.drain(..).for_each(|command| self.session.handle_command(now, command));
        self.session.handle_timeout(now);
        if searched_for != self.session.search_key() {
            self.search = None;
        }
        if !self.session.is_connected() {
            self.socket = None;
        }
        Poll::Ready(now)
    }

    fn adopt(&mut self, now: Moment, found: Found) {
        match found {
            Found::Connected(connection) => {
                let Connection { stream, input, grant } = *connection;
                let output = BytesMut::new();
                self.socket =
                    Some(Socket { stream, input, output, missing: 0, unflushed: false, backlogged: false });
                self.session.handle_connected(now, grant);
            }
            Found::SessionGone => self.session.handle_session_gone(),
            Found::AuthFailed(cause) => self.session.handle_auth_failed(cause),
        }
    }
}
