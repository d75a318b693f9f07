//! The task that joins the session to a socket, a timer and its callers. It is the socket's only writer, and no
//! user code runs on it.

mod demand;
mod published;
mod socket;

use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use demand::DemandCell;
use published::{Published, Publisher};
use socket::Socket;
use tokio::sync::mpsc;
use tokio::time::Sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::clock::{Clock, Moment};
use crate::connect::{self, Connection, Connector, Endpoint, Found, LostWrites, Plan};
use crate::runtime::Runtimes;
use crate::session::{Command, Goal, Session};
use crate::settings::Settings;
use crate::watch::Unsubscribe;

/// How many commands one turn takes, so that callers cannot starve the socket.
const COMMANDS_PER_TURN: usize = 1024;

/// All that the rest of the client has of the driver.
#[derive(Debug)]
pub(crate) struct DriverHandle {
    commands: mpsc::UnboundedSender<Command>,
    pub(crate) demand: Arc<DemandCell>,
    pub(crate) published: Arc<Published>,
}

impl DriverHandle {
    /// Never blocks or fails. Once the driver has ended the command is dropped, which answers whoever waits on it.
    pub(crate) fn post(&self, command: Command) {
        let _ = self.commands.send(command);
    }
}

/// Starts the driver, which runs until the session is finished.
pub(crate) fn spawn(
    settings: Settings,
    connector: Arc<Connector>,
    runtimes: &Runtimes,
    clock: Arc<Clock>,
) -> DriverHandle {
    let (commands, inbox) = mpsc::unbounded_channel();
    let published = Arc::new(Published::new(&clock));
    let publisher =
        Publisher { published: published.clone(), connector: connector.clone(), runtimes: runtimes.clone() };
    // The session holds this sender, so the inbox stays open for as long as the driver runs.
    let own_commands = commands.clone();
    let unsubscribe =
        Unsubscribe(Arc::new(move |path, id| drop(own_commands.send(Command::Unwatch { path, id }))));
    let demand = Arc::<DemandCell>::default();
    let driver = Driver {
        session: Session::new(settings, publisher, unsubscribe),
        inbox,
        commands: Vec::new(),
        demand: demand.clone(),
        connector,
        runtimes: runtimes.clone(),
        clock,
        socket: None,
        last_endpoint: None,
        lost_writes: LostWrites::default(),
        search: None,
        timer: None,
    };
    runtimes.session().spawn(driver.run());
    DriverHandle { commands, demand, published }
}

struct Driver {
    session: Session<Publisher>,
    inbox: mpsc::UnboundedReceiver<Command>,
    commands: Vec<Command>,
    demand: Arc<DemandCell>,
    connector: Arc<Connector>,
    runtimes: Runtimes,
    clock: Arc<Clock>,
    socket: Option<Socket>,
    /// The server of the latest connection.
    last_endpoint: Option<Endpoint>,
    lost_writes: LostWrites,
    search: Option<AbortOnDropHandle<Found>>,
    /// The timer and when it fires. A later deadline leaves it alone: firing early costs less than resetting often.
    timer: Option<(Pin<Box<Sleep>>, Moment)>,
}

impl Driver {
    async fn run(mut self) {
        let mut now = self.clock.now();
        loop {
            self.act(now);
            now = poll_fn(|cx| self.poll_turn(cx)).await;
            if self.session.is_finished() {
                return;
            }
            if self.session.expects_more_calls() {
                // The callers that are ready run first, so that their requests share a write and a batch.
                tokio::task::yield_now().await;
                now = self.clock.now();
                let posted = std::iter::from_fn(|| self.inbox.try_recv().ok());
                self.commands.extend(posted.take(COMMANDS_PER_TURN));
                self.handle_commands(now);
            }
        }
    }

    /// The demand is read after the commands: a background delete that ends later sees that the client is closing,
    /// and says so with another command.
    fn handle_commands(&mut self, now: Moment) {
        for command in self.commands.drain(..) {
            self.session.handle_command(now, command);
        }
        self.session.set_demand(now, self.demand.read());
    }

    /// Does what the session wants done.
    fn act(&mut self, now: Moment) {
        if self.search.is_none() && self.session.wants_connection() {
            let plan = self.plan_search(now);
            let search = self.runtimes.spawn(connect::search(self.connector.clone(), plan));
            self.search = Some(AbortOnDropHandle::new(search));
        }
        if let Some(socket) = &mut self.socket {
            socket.backlogged = self.session.transmit(now, &mut socket.output);
        }
        let deadline = self.session.next_deadline(now);
        if self.timer.as_ref().is_none_or(|(_, fires)| deadline < *fires) {
            self.timer = Some((Box::pin(self.runtimes.sleep(deadline.saturating_sub(now))), deadline));
        }
    }

    fn plan_search(&mut self, now: Moment) -> Plan {
        let (goal, timeout) = self.session.goal();
        if self.session.take_lost_writes()
            && let Some(endpoint) = &self.last_endpoint
        {
            self.lost_writes.add(now, endpoint.clone());
        }
        self.lost_writes.forget_old(now);
        // The session that lost them has ended, and the leader accepts none of its writes.
        if matches!(goal, Goal::Open) {
            self.lost_writes = LostWrites::default();
        }
        Plan {
            goal,
            timeout,
            accept_read_only: self.session.accepts_read_only(),
            avoid: self.last_endpoint.clone(),
            lost_writes: self.lost_writes.clone(),
            consecutive_failures: self.session.consecutive_failures(),
            has_lease: self.session.has_kept_lease(),
            checks_admission: self.session.was_asked_to_log_in(),
        }
    }

    /// Writes, then waits for anything to happen and tells the session. Returns the time at which it did.
    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<Moment> {
        let mut drained = false;
        let mut read = Poll::Pending;
        if let Some(socket) = &mut self.socket {
            drained = socket.write(cx) && socket.backlogged;
            if std::mem::take(&mut socket.has_unblocked) {
                self.session.handle_upload_progress(self.clock.now());
            }
            // Replies that have arrived count even if writing fails.
            read = match socket.poll_read(cx) {
                Poll::Pending => socket.broken.take().map_or(Poll::Pending, |cause| Poll::Ready(Err(cause))),
                read => read,
            };
        }
        let found = self.search.as_mut().map_or(Poll::Pending, |search| Pin::new(search).poll(cx));
        let posted = self.inbox.poll_recv_many(cx, &mut self.commands, COMMANDS_PER_TURN).is_ready();
        let fired = self.timer.take_if(|(sleep, _)| sleep.as_mut().poll(cx).is_ready()).is_some();
        if !(drained || posted || fired || read.is_ready() || found.is_ready()) {
            return Poll::Pending;
        }

        let now = self.clock.now();
        let searched_for = self.session.search_key();
        self.session.set_demand(now, self.demand.read());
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
                Err(cause) => {
                    self.runtimes.report(move || tracing::error!(%cause, "connecting failed"));
                    self.session.handle_search_failed();
                }
            }
        }
        self.handle_commands(now);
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
                let Connection { stream, input, endpoint, grant } = *connection;
                self.socket = Some(Socket::new(stream, input));
                self.last_endpoint = Some(endpoint);
                self.session.handle_connected(now, grant);
            }
            Found::SessionGone => self.session.handle_session_gone(),
            Found::AuthFailed(cause) => self.session.handle_auth_failed(cause),
        }
    }
}
