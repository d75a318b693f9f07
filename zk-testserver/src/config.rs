//! The settings that a builder collects.

use std::collections::BTreeMap;
use std::time::Duration;

use zk_proto::Secret;

/// A time or a span in milliseconds. Times count from the server's start.
pub(crate) type Millis = u64;

pub(crate) fn millis(duration: Duration) -> Millis {
    Millis::try_from(duration.as_millis()).unwrap_or(Millis::MAX)
}

/// The first multiple of `period` after `time`.
pub(crate) fn next_multiple(time: Millis, period: Millis) -> Millis {
    (time / period).saturating_add(1).saturating_mul(period)
}

/// The release of Apache ZooKeeper to act as.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Version {
    /// 3.8.0: a connection has one watch mode per path, and the last one set wins.
    V3_8,
    /// 3.9.5: watch modes coexist, events carry a zxid, and `exists` needs the READ permission.
    #[default]
    V3_9,
}

#[derive(Debug, Clone)]
pub(crate) struct Config {
    pub version: Version,
    pub tick: Millis,
    pub min_session_timeout: Option<Millis>,
    pub max_session_timeout: Option<Millis>,
    pub sweep_interval: Millis,
    pub sync_limit: Millis,
    pub max_request: usize,
    pub ttl_nodes: bool,
    pub read_only: bool,
    pub read_only_without_quorum: bool,
    pub local_sessions: bool,
    pub enforce_quotas: bool,
    pub eager_acl_check: bool,
    /// Off where sessions are local and cannot be upgraded.
    pub ephemeral_nodes: bool,
    pub persistent_watches: bool,
    /// For each address and member; 0 means no limit.
    pub max_client_connections: usize,
    pub sasl_users: BTreeMap<String, Secret>,
    /// The binary's options, if it runs this server. Only then are its own four letter words obeyed.
    pub command_line: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            version: Version::default(),
            tick: 100,
            min_session_timeout: None,
            max_session_timeout: None,
            sweep_interval: 60_000,
            sync_limit: 10_000,
            max_request: zk_proto::frame::DEFAULT_MAX_REQUEST,
            ttl_nodes: true,
            read_only: false,
            read_only_without_quorum: false,
            local_sessions: true,
            enforce_quotas: false,
            eager_acl_check: false,
            ephemeral_nodes: true,
            persistent_watches: true,
            max_client_connections: 0,
            sasl_users: BTreeMap::new(),
            command_line: None,
        }
    }
}

impl Config {
    /// The shortest and longest session timeout. A default gives way to a bound that was set.
    pub(crate) fn session_timeouts(&self) -> (Millis, Millis) {
        const HOUR: Millis = 3_600_000;
        let two_ticks = self.tick.saturating_mul(2).min(self.max_session_timeout.unwrap_or(Millis::MAX));
        let min = self.min_session_timeout.unwrap_or(two_ticks);
        (min, self.max_session_timeout.unwrap_or(HOUR.max(min)))
    }

    pub(crate) fn validate(&self) -> Result<(), &'static str> {
        let (min, max) = self.session_timeouts();
        if self.tick == 0 {
            Err("the tick time must be at least 1 ms")
        } else if self.sweep_interval == 0 {
            Err("the container sweep interval must be at least 1 ms")
        } else if min == 0 {
            Err("session timeouts must be at least 1 ms")
        } else if min > max {
            Err("the minimum session timeout is above the maximum")
        } else {
            Ok(())
        }
    }
}
