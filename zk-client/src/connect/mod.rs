//! Finding a server and getting a session from it. This runs in a task of its own, away from the driver,
//! because it calls users' code.

mod connect_string;
mod handshake;
mod network;
mod search;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::BytesMut;
pub(crate) use connect_string::{ConnectString, Host};
pub(crate) use handshake::{SETUP_XID, Wire};
pub(crate) use network::{Endpoint, Network, Transport};
use parking_lot::Mutex;
pub(crate) use search::search;
use zk_proto::Secret;

use crate::SessionId;
use crate::clock::Moment;
use crate::sasl::Sasl;

/// What an auth packet carries.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Credentials {
    pub(crate) scheme: String,
    pub(crate) secret: Secret,
}

/// What resuming a session takes.
#[derive(Debug, Clone)]
pub(crate) struct SessionKey {
    pub(crate) id: SessionId,
    pub(crate) password: Secret,
}

/// What the session wants from the next connection.
#[derive(Debug, Clone)]
pub(crate) enum Goal {
    Open,
    Resume {
        key: SessionKey,
        last_zxid: i64,
    },
    /// End a session that the client gave up on. Until then its lost writes could still commit, and its
    /// ephemeral nodes would stand in the way of the next session's.
    Retire(SessionKey),
}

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

/// What a server granted.
#[derive(Debug, Clone)]
pub(crate) struct Grant {
    pub(crate) key: SessionKey,
    pub(crate) timeout: Duration,
    pub(crate) read_only: bool,
    pub(crate) endpoint: Endpoint,
    /// When the handshake was sent.
    pub(crate) asked: Moment,
}

/// A stream that is past the handshake and authentication.
pub(crate) struct Connection {
    pub(crate) stream: Box<dyn Transport>,
    /// Bytes that were read beyond the last frame of the handshake.
    pub(crate) input: BytesMut,
    pub(crate) grant: Grant,
}

/// How a search ends.
pub(crate) enum Found {
    Connected(Box<Connection>),
    /// The session to resume or retire is no more.
    SessionGone,
    AuthFailed(String),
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
}

impl Connector {
    pub(crate) fn new(
        hosts: Vec<Host>,
        network: Network,
        credentials: Vec<Credentials>,
        sasl: Option<Sasl>,
    ) -> Self {
        let (advertised, causes) = Default::default();
        Self { hosts, advertised, network, sasl, credentials: Mutex::new(credentials), causes }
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
    fn shuffled_hosts(&self, random: &mut fastrand::Rng) -> Vec<Host> {
        let mut hosts = self.advertised.lock().clone();
        let mut fallback: Vec<_> = self.hosts.iter().filter(|host| !hosts.contains(host)).cloned().collect();
        random.shuffle(&mut hosts);
        random.shuffle(&mut fallback);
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
