//! The time between two connections: why each host failed, and when to warn about it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

use super::connect_string::Host;
use crate::clock::FOREVER;
use crate::retry::exponential;

/// The time between the first two warnings. It doubles, so that a day's outage logs about 30 lines.
const FIRST_INTERVAL: Duration = Duration::from_secs(60);
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);

pub(super) const NO_ANSWER: &str = "no answer";

/// Why one host has given no connection.
#[derive(Debug, Default)]
pub(super) struct Cause {
    /// What is wrong with the latest DNS lookup.
    pub(super) lookup: Option<String>,
    /// What the latest try was waiting for.
    pub(super) waiting: Option<&'static str>,
    /// Why the latest try that has ended failed.
    pub(super) failure: Option<String>,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.lookup, self.failure.as_deref().or(self.waiting)) {
            (Some(lookup), Some(failure)) => write!(f, "{lookup}, and at its last known address: {failure}"),
            (Some(lookup), None) => f.write_str(lookup),
            (None, failure) => f.write_str(failure.unwrap_or(NO_ANSWER)),
        }
    }
}

/// An outage can span several searches, since the expiry of the session starts a new one.
#[derive(Debug)]
pub(super) struct Outage {
    began: Instant,
    warnings: u32,
    pub(super) next_warning: Instant,
    pub(super) causes: BTreeMap<Host, Cause>,
}

impl Outage {
    pub(super) fn new(now: Instant, connection_timeout: Duration) -> Self {
        let next_warning = now + connection_timeout.min(FOREVER);
        Self { began: now, warnings: 0, next_warning, causes: BTreeMap::new() }
    }

    pub(super) fn describe(&self) -> String {
        let causes: Vec<_> = self.causes.iter().map(|(host, cause)| format!("{host}: {cause}")).collect();
        causes.join("; ")
    }

    pub(super) fn distinct_failures(&self) -> String {
        let failures: BTreeSet<_> =
            self.causes.values().filter_map(|cause| cause.failure.as_deref()).collect();
        Vec::from_iter(failures).join("; ")
    }

    /// Schedules the next warning, and returns a closure that logs this one.
    pub(super) fn warning(&mut self, now: Instant, is_read_only: bool) -> impl FnOnce() + Send + use<> {
        self.next_warning = now + exponential(FIRST_INTERVAL, LONGEST_INTERVAL, self.warnings);
        self.warnings = self.warnings.saturating_add(1);
        let waited = now - self.began;
        let causes = self.describe();
        move || {
            if is_read_only {
                tracing::warn!(?waited, causes, "no writable server within the connection timeout");
            } else {
                tracing::warn!(?waited, causes, "not connected within the connection timeout");
            }
        }
    }
}
