//! Finding a server and getting a session from it. This runs in a task of its own, away from the driver,
//! because it calls users' code.

mod connect_string;
mod handshake;
mod network;
mod search;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
pub(crate) use connect_string::{ConnectString, Host};
pub(crate) use network::{Endpoint, Network};
use parking_lot::Mutex;
pub(crate) use search::search;

use crate::clock::Clock;
use crate::random::Random;
use crate::runtime::Runtimes;
use crate::sasl::Sasl;
use crate::session::{Credentials, Goal, Grant};
use crate::wire::Transport;

/// A search for a server.
#[derive(Debug, Clone)]
pub(crate) struct Plan {
    pub(crate) goal: Goal,
    pub(crate) timeout: Duration,
    pub(crate) accept_read_only: bool,
    /// The server that failed last, which is tried last.
    pub(crate) avoid: Option<Endpoint>,
    /// How many connections in a row broke before they were of use.
    pub(crate) consecutive_failures: u32,
}

/// A stream that is past the handshake and authentication.
pub(crate) struct Connection {
    pub(crate) stream: Box<dyn Transport>,
    /// Bytes that were read beyond the last frame of the handshake.
    pub(crate) input: BytesMut,
    pub(crate) endpoint: Endpoint,
    pub(crate) grant: Grant,
}

/// How a search ends.
pub(crate) enum Found {
    Connected(Box<Connection>),
    /// The session to resume or retire is no more.
    SessionGone,
    AuthFailed(String),
}

/// How to reach the servers and prove who the client is, as the builder was told.
#[derive(Debug, Clone, Default)]
pub(crate) struct Access {
    pub(crate) network: Network,
    pub(crate) sasl: Option<Sasl>,
    pub(crate) credentials: Vec<Credentials>,
}

/// What connecting needs to know and remember.
#[derive(Debug)]
pub(crate) struct Connector {
    hosts: Vec<Host>,
    /// The members that the ensemble lists, if it is tracked.
    advertised: Mutex<Vec<Host>>,
    network: Network,
    sasl: Option<Sasl>,
    credentials: Mutex<Vec<Credentials>>,
    /// Why each host failed last, since the last connection.
    causes: Mutex<BTreeMap<String, String>>,
    connection_timeout: Duration,
    runtimes: Runtimes,
    clock: Arc<Clock>,
    random: Arc<Random>,
}

impl Connector {
    pub(crate) fn new(
        hosts: Vec<Host>,
        access: Access,
        connection_timeout: Duration,
        runtimes: Runtimes,
        clock: Arc<Clock>,
        random: Arc<Random>,
    ) -> Self {
        Self {
            hosts,
            advertised: Mutex::default(),
            network: access.network,
            sasl: access.sasl,
            credentials: Mutex::new(access.credentials),
            causes: Mutex::default(),
            connection_timeout,
            runtimes,
            clock,
            random,
        }
    }

    pub(crate) fn own_hosts(&self) -> &[Host] {
        &self.hosts
    }

    pub(crate) fn uses_tls(&self) -> bool {
        self.network.uses_tls()
    }

    pub(crate) fn advertise(&self, hosts: Vec<Host>) {
        if std::mem::replace(&mut *self.advertised.lock(), hosts.clone()) != hosts {
            let servers = hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(",");
            tracing::info!(servers, "following the ensemble's members");
        }
    }

    /// The hosts for one round: the ensemble's own list, then the rest of the user's, each in random order.
    fn shuffled_hosts(&self) -> Vec<Host> {
        let mut hosts = self.advertised.lock().clone();
        let mut fallback: Vec<_> = self.hosts.iter().filter(|host| !hosts.contains(host)).cloned().collect();
        self.random.shuffle(&mut hosts);
        self.random.shuffle(&mut fallback);
        hosts.append(&mut fallback);
        hosts
    }

    /// Sends these on every later connection too.
    pub(crate) fn remember(&self, credentials: Credentials) {
        let mut known = self.credentials.lock();
        if !known.contains(&credentials) {
            known.push(credentials);
        }
    }

    pub(crate) fn causes(&self) -> String {
        self.causes
            .lock()
            .iter()
            .map(|(host, cause)| format!("{host}: {cause}"))
            .collect::<Vec<_>>()
            .join("; ")
    }
}
