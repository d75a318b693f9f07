//! The task that joins the session to a socket, a timer and its callers. No user code runs on it.

mod socket;

use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use socket::Socket;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::Sleep;

use crate::clock::{self, Moment};
use crate::connect::{self, Connection, Found};
use crate::session::Session;
use crate::shared::{Command, Shared};

/// How many commands one turn takes, so that callers cannot starve the socket.
const COMMANDS_PER_TURN: usize = 1024;

/// A search for a server, which ends when this is dropped.
struct Search(JoinHandle<Found>);

impl Drop for Search {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Starts the task, which runs until the session is finished.
pub(crate) fn spawn(shared: &Arc<Shared>, inbox: mpsc::UnboundedReceiver<Command>) {
    let mut driver = Driver::new(shared.clone(), inbox);
    shared.runtime.spawn(async move {
        loop {
            driver.resume();
            match poll_fn(|cx| driver.poll_turns(cx)).await {
                Break::Yield => tokio::task::yield_now().await,
                Break::End => return,
            }
        }
    });
}

/// Why the task steps aside.
enum Break {
    /// The callers that are ready run first, so that their requests share a write and a batch.
    Yield,
    End,
}

struct Driver {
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
    fn new(shared: Arc<Shared>, inbox: mpsc::UnboundedReceiver<Command>) -> Self {
        let session = Session::new(shared.clone());
        Self { shared, session, inbox, commands: Vec::new(), socket: None, search: None, timer: None }
    }

    fn poll_turns(&mut self, cx: &mut Context<'_>) -> Poll<Break> {
        while let Poll::Ready(now) = self.poll_turn(cx) {
            if self.session.is_finished() {
                return Poll::Ready(Break::End);
            } else if self.session.expects_more_calls() {
                return Poll::Ready(Break::Yield);
            }
            self.act(now);
        }
        Poll::Pending
    }

    /// Takes in what was posted during a break.
    fn resume(&mut self) {
        let now = self.shared.clock.now();
        for command in std::iter::from_fn(|| self.inbox.try_recv().ok()).take(COMMANDS_PER_TURN) {
            self.session.handle_command(now, command);
        }
        self.act(now);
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
            drained = socket.write(cx) && socket.backlogged;
            // Replies that have arrived count even if writing fails.
            read = match socket.poll_read(cx) {
                Poll::Pending => socket.broken.take().map_or(Poll::Pending, |cause| Poll::Ready(Err(cause))),
                read => read,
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
                self.socket = Some(Socket::new(stream, input));
                self.session.handle_connected(now, grant);
            }
            Found::SessionGone => self.session.handle_session_gone(),
            Found::AuthFailed(cause) => self.session.handle_auth_failed(cause),
        }
    }
}
