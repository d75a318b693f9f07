//! Trying the servers in turn. A slow one is not given up, but the next is started beside it, so a silent host
//! costs a moment and a distant one still gets through.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Connector, Endpoint, Found, Host, Plan, handshake};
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

enum Progress {
    Resolved(Vec<Endpoint>),
    Found(Found),
}

struct Try {
    target: Target,
    started: Instant,
    result: io::Result<Progress>,
}

struct Search<'a> {
    connector: &'a Connector,
    plan: &'a Plan,
    waiting: VecDeque<Target>,
    /// What is being tried, in the order started.
    busy: Vec<Target>,
    running: FuturesUnordered<BoxFuture<'a, Try>>,
    rounds: u32,
    timeouts: u32,
}

/// Runs until a server gives a definite answer.
pub(crate) async fn search(connector: Arc<Connector>, plan: Plan) -> Found {
    let (waiting, busy, running) = Default::default();
    let search = Search {
        connector: &connector,
        plan: &plan,
        waiting,
        busy,
        running,
        rounds: plan.consecutive_failures,
        timeouts: 0,
    };
    let found = search.run().await;
    connector.causes.lock().clear();
    found
}

impl Search<'_> {
    async fn run(mut self) -> Found {
        if self.rounds > 0 {
            sleep(self.pause()).await;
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
        let longest = (self.plan.timeout / 10).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.connector.random.jitter(exponential(FIRST_PAUSE, longest, self.rounds.saturating_sub(1)))
    }

    fn begin_round(&mut self) {
        self.rounds = self.rounds.saturating_add(1);
        let mut hosts = self.connector.shuffled_hosts();
        hosts.sort_by_key(|host| self.plan.avoid.as_ref().is_some_and(|avoid| avoid.host == *host));
        self.waiting.extend(hosts.into_iter().map(Target::Name));
    }

    /// Starts the first target that is not being tried already.
    fn start_next(&mut self) -> bool {
        let Some(target) =
            std::iter::from_fn(|| self.waiting.pop_front()).find(|target| !self.busy.contains(target))
        else {
            return false;
        };
        let (connector, plan) = (self.connector, self.plan);
        // Short enough to try again within the session, and longer each time in case the network is just slow.
        let time_limit = exponential(
            (plan.timeout / 3).max(SHORTEST_TIME_LIMIT),
            connector.connection_timeout,
            self.timeouts,
        );
        connector.causes.lock().entry(target.host().to_string()).or_insert_with(|| "no answer".to_owned());
        self.busy.push(target.clone());
        let started = Instant::now();
        let work = async move {
            let step = async {
                match &target {
                    Target::Name(host) => connector.network.resolve(host).await.map(Progress::Resolved),
                    Target::Address(endpoint) => {
                        handshake::attempt(connector, plan, endpoint).await.map(Progress::Found)
                    }
                }
            };
            let result = timeout(time_limit, step).await;
            let result = result.unwrap_or_else(|_| Err(io::Error::new(io::ErrorKind::TimedOut, "no answer")));
            Try { target, started, result }
        };
        self.running.push(work.boxed());
        true
    }

    async fn conclude(&mut self, Try { target, started, result }: Try) -> Option<Found> {
        let position = self.busy.iter().position(|busy| *busy == target).unwrap_or_default();
        self.busy.retain(|busy| *busy != target);
        match result {
            Ok(Progress::Found(found)) => {
                let overtaken = position < self.busy.len() && matches!(self.plan.goal, Goal::Resume { .. });
                return Some(if overtaken { self.prefer_latest(found, started).await } else { found });
            }
            Ok(Progress::Resolved(mut endpoints)) => {
                self.connector.random.shuffle(&mut endpoints);
                endpoints.sort_by_key(|endpoint| Some(endpoint) != self.plan.avoid.as_ref());
                for endpoint in endpoints {
                    self.waiting.push_front(Target::Address(endpoint));
                }
            }
            Err(cause) => {
                let (host, text) = (target.host().to_string(), cause.to_string());
                self.connector
                    .runtimes
                    .report(move || tracing::debug!(%host, cause = %text, "cannot connect"));
                self.timeouts =
                    self.timeouts.saturating_add((cause.kind() == io::ErrorKind::TimedOut).into());
                self.connector.causes.lock().insert(target.host().to_string(), cause.to_string());
            }
        }
        None
    }

    /// A session belongs to the server that resumed it last, so tries that began after the winner get as long
    /// as the winner took. Otherwise a slow network would lose every connection to its own runner-up.
    async fn prefer_latest(&mut self, mut found: Found, mut started: Instant) -> Found {
        let grace = started.elapsed();
        let collect = async {
            while let Some(later) = self.running.next().await {
                if let (Ok(Progress::Found(better)), true) = (later.result, later.started > started) {
                    (found, started) = (better, later.started);
                }
            }
        };
        let _ = timeout(grace, collect).await;
        found
    }
}

impl Target {
    fn host(&self) -> &Host {
        match self {
            Self::Name(host) | Self::Address(Endpoint { host, .. }) => host,
        }
    }
}
