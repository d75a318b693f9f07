//! Trying the servers in turn. A slow one is not given up, but the next is started beside it, so a silent host
//! costs a moment and a distant one still gets through. A slow DNS lookup is treated alike: the host's last
//! known addresses are tried beside it.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::connect_string::Host;
use super::connector::Connector;
use super::handshake::{self, Failure, Progress};
use super::logins::FailedLogins;
use super::network::{Dialed, Endpoint};
use super::plan::{Found, Plan};
use crate::retry::exponential;
use crate::session::Goal;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_HEAD_START: Duration = Duration::from_millis(400);
const SHORTEST_TIME_LIMIT: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Target {
    Name(Host),
    Address(Endpoint),
}

/// What became of a target.
enum Finished {
    Lookup(Host, io::Result<Vec<Endpoint>>),
    Try { endpoint: Endpoint, started: Instant, result: Result<Progress, Failure> },
}

struct Search<'a> {
    connector: &'a Arc<Connector>,
    plan: &'a Plan,
    waiting: VecDeque<Target>,
    /// What is being tried, in the order started.
    busy: Vec<Target>,
    running: FuturesUnordered<BoxFuture<'a, Finished>>,
    failed_logins: FailedLogins,
    rounds: u32,
    timeouts: u32,
}

/// Runs until a server gives a definite answer, or every server has rejected the login.
pub(crate) async fn search(connector: Arc<Connector>, plan: Plan) -> Found {
    let search = Search {
        connector: &connector,
        plan: &plan,
        waiting: VecDeque::new(),
        busy: Vec::new(),
        running: FuturesUnordered::new(),
        failed_logins: FailedLogins::default(),
        rounds: plan.consecutive_failures,
        timeouts: 0,
    };
    let found = tokio::select! {
        biased;
        found = search.run() => found,
        never = connector.warn_while_searching(&plan) => match never {},
    };
    connector.note_found(&found);
    found
}

impl Search<'_> {
    async fn run(mut self) -> Found {
        self.connector.lookups.prefetch(&self.connector.all_hosts());
        self.connector.wait_out_replaced_session().await;
        if self.rounds > 0 {
            // Servers take the session and then cannot serve it, as when they throttle the restoring of its watches.
            // Each handshake keeps the session alive, so only a lease is a reason to come back soon.
            sleep(if self.plan.has_lease { self.pause() } else { self.pause_up_to(self.plan.timeout / 4) })
                .await;
        }
        let head_start = (self.plan.timeout / 10).clamp(FIRST_PAUSE, LONGEST_HEAD_START);
        loop {
            if self.waiting.is_empty() {
                self.begin_round();
            }
            let started = self.start_next();
            let mut next_start = Instant::now() + if started { head_start } else { self.pause() };
            loop {
                let finished = tokio::select! {
                    biased;
                    Some(finished) = self.running.next() => finished,
                    () = sleep_until(next_start) => break,
                };
                match self.conclude(finished).await {
                    Some(found) => return found,
                    None if self.waiting.is_empty() => next_start = Instant::now() + self.pause(),
                    None => break,
                }
            }
        }
    }

    fn pause(&self) -> Duration {
        self.pause_up_to((self.plan.timeout / 10).clamp(FIRST_PAUSE, LONGEST_PAUSE))
    }

    fn pause_up_to(&self, longest: Duration) -> Duration {
        self.connector.random.jitter(exponential(FIRST_PAUSE, longest, self.rounds.saturating_sub(1)))
    }

    fn is_resuming(&self) -> bool {
        matches!(self.plan.goal, Goal::Resume { .. })
    }

    fn begin_round(&mut self) {
        self.rounds = self.rounds.saturating_add(1);
        let mut hosts = self.connector.shuffled_hosts();
        hosts.sort_by_key(|host| self.plan.avoid.as_ref().is_some_and(|avoid| avoid.host == *host));
        self.waiting.extend(hosts.into_iter().map(Target::Name));
    }

    /// Makes these the next targets, in place of any other addresses of the host.
    fn try_next(&mut self, host: &Host, mut endpoints: Vec<Endpoint>) {
        self.waiting.retain(|target| !matches!(target, Target::Address(known) if known.host == *host));
        if !endpoints.is_empty() {
            self.failed_logins.set_addresses(host, &endpoints);
        }
        self.connector.random.shuffle(&mut endpoints);
        endpoints.sort_by_key(|endpoint| Some(endpoint) != self.plan.avoid.as_ref());
        for endpoint in endpoints {
            self.waiting.push_front(Target::Address(endpoint));
        }
    }

    /// Starts the first target that is neither being tried already nor delayed. Returns whether there was one.
    fn start_next(&mut self) -> bool {
        while let Some(target) = self.waiting.pop_front() {
            if let Target::Name(host) = &target {
                // A lookup that ends within its head start replaces these.
                self.try_next(host, self.connector.lookups.last_known(host));
            }
            match &target {
                _ if self.busy.contains(&target) => continue,
                Target::Address(endpoint) if self.failed_logins.is_delayed(endpoint) => continue,
                Target::Address(endpoint) => self.start_try(endpoint.clone()),
                Target::Name(host) => self.start_lookup(host.clone()),
            }
            self.busy.push(target);
            return true;
        }
        false
    }

    fn start_lookup(&mut self, host: Host) {
        let connector = self.connector;
        if connector.lookups.last_known(&host).is_empty() {
            connector.note_unanswered_lookup(&host);
        }
        self.running.push(Box::pin(async move {
            let result = connector.lookups.resolve(&host).await;
            Finished::Lookup(host, result)
        }));
    }

    fn start_try(&mut self, endpoint: Endpoint) {
        // Short enough to try again within the session, and longer each time in case the network is just slow.
        let time_limit = exponential(
            (self.plan.timeout / 3).max(SHORTEST_TIME_LIMIT),
            self.connector.connection_timeout,
            self.timeouts,
        );
        if self.busy.contains(&Target::Name(endpoint.host.clone())) {
            self.connector.note_unanswered_lookup(&endpoint.host);
        }
        let work = {
            let (connector, plan, endpoint) = (self.connector.clone(), self.plan.clone(), endpoint.clone());
            async move { handshake::attempt(&connector, &plan, &endpoint).await }
        };
        let work = self.where_it_may_block(work);
        let connector = self.connector;
        let started = Instant::now();
        self.running.push(Box::pin(async move {
            let result = timeout(time_limit, work).await.unwrap_or_else(|_| {
                Err(io::Error::new(io::ErrorKind::TimedOut, connector.waiting_for(&endpoint.host)).into())
            });
            Finished::Try { endpoint, started, result }
        }));
    }

    fn where_it_may_block<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> BoxFuture<'static, T> {
        if self.connector.may_block() { self.connector.runtimes.isolate(work).boxed() } else { work.boxed() }
    }

    /// Sends a handshake with no other try beside it, and waits until the server answers or hangs up. If the
    /// session went on elsewhere, this handshake could later take it back, and let lost writes commit. The driver
    /// ends the search when the session expires.
    async fn resume_alone(&mut self, endpoint: &Endpoint, dialed: Dialed) -> Option<Found> {
        self.running.clear();
        self.busy.clear();
        let work = {
            let (connector, plan, endpoint) = (self.connector.clone(), self.plan.clone(), endpoint.clone());
            async move { handshake::establish(&connector, &plan, &endpoint, dialed).await }
        };
        match self.where_it_may_block(work).await {
            Ok(found) => Some(found),
            Err(failure) => self.conclude_failure(endpoint, failure),
        }
    }

    async fn conclude(&mut self, finished: Finished) -> Option<Found> {
        match finished {
            Finished::Lookup(host, result) => {
                self.busy.retain(|busy| !matches!(busy, Target::Name(name) if *name == host));
                self.conclude_lookup(&host, result);
                None
            }
            Finished::Try { endpoint, started, result } => {
                let target = Target::Address(endpoint.clone());
                let mut later = self.busy.iter().skip_while(|busy| **busy != target).skip(1);
                let is_overtaken = later.any(|busy| matches!(busy, Target::Address(_)));
                self.busy.retain(|busy| *busy != target);
                match result {
                    Ok(Progress::Done(found)) if is_overtaken && self.is_resuming() => {
                        Some(self.prefer_latest(found, started).await)
                    }
                    Ok(Progress::Done(found)) => Some(found),
                    Ok(Progress::Dialed(dialed)) => self.resume_alone(&endpoint, dialed).await,
                    Err(failure) => self.conclude_failure(&endpoint, failure),
                }
            }
        }
    }

    fn conclude_lookup(&mut self, host: &Host, result: io::Result<Vec<Endpoint>>) {
        self.connector.note_lookup(host, result.as_ref().err());
        match result {
            Ok(endpoints) => self.try_next(host, endpoints),
            // An old address can save a session. A new session must not open there: the name may be gone for
            // good, and the address may now be another ensemble's.
            Err(_) if self.is_resuming() => {}
            Err(_) => self.try_next(host, Vec::new()),
        }
    }

    /// Returns the end of the search if this was the last server to reject the login.
    fn conclude_failure(&mut self, endpoint: &Endpoint, failure: Failure) -> Option<Found> {
        let is_rejected = matches!(failure, Failure::LoginRejected(_));
        if let Failure::Connection(cause) = &failure {
            self.timeouts = self.timeouts.saturating_add((cause.kind() == io::ErrorKind::TimedOut).into());
            self.failed_logins.note_unreachable(endpoint);
        } else {
            self.failed_logins.note(endpoint, is_rejected, self.plan.timeout);
        }
        // A rejection says more than the failure of the host's other addresses.
        if is_rejected || !self.failed_logins.has_rejection(&endpoint.host) {
            self.connector.note_failure(&endpoint.host, failure.to_string());
        }
        let is_final = is_rejected
            && self.connector.all_hosts().iter().all(|host| self.failed_logins.is_rejected_by(host));
        is_final.then(|| Found::AuthFailed(self.connector.rejections()))
    }

    /// A session belongs to the server that resumed it last, so tries that began after the winner get as long
    /// as the winner took. Otherwise a slow network would lose every connection to its own runner-up.
    async fn prefer_latest(&mut self, mut found: Found, mut started: Instant) -> Found {
        let grace = started.elapsed();
        let collect = async {
            while let Some(later) = self.running.next().await {
                if let Finished::Try { result: Ok(Progress::Done(better)), started: later_start, .. } = later
                    && later_start > started
                {
                    found = better;
                    started = later_start;
                }
            }
        };
        let _ = timeout(grace, collect).await;
        found
    }
}
