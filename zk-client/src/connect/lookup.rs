//! DNS lookups, and the addresses that they found last.
//!
//! A lookup is a task of its own, which outlives the try and the search that started it. A DNS server that
//! takes 5 s would otherwise never get to answer a client with a short session.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::connect_string::Host;
use super::network::{Endpoint, Network};
use crate::runtime::Runtimes;

/// How long a lookup can run before it is started anew. System resolvers give up sooner by default.
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub(super) const NO_ANSWER_FROM_DNS: &str = "no answer from DNS";

type Lookup = Shared<BoxFuture<'static, Result<Vec<Endpoint>, String>>>;

#[derive(Debug, Default)]
struct Record {
    last_known: Vec<Endpoint>,
    /// There is at most one lookup for each host, so that a slow DNS server gets no extra load.
    running: Option<Lookup>,
}

/// One client's lookups. Dropping it ends those that nobody waits for.
#[derive(Debug)]
pub(super) struct Lookups {
    records: Arc<Mutex<BTreeMap<Host, Record>>>,
    network: Network,
    runtimes: Runtimes,
}

impl Lookups {
    pub(super) fn new(network: Network, runtimes: Runtimes) -> Self {
        Self { records: Arc::default(), network, runtimes }
    }

    /// Returns what the last successful lookup of `host` found.
    pub(super) fn last_known(&self, host: &Host) -> Vec<Endpoint> {
        self.records.lock().get(host).map(|record| record.last_known.clone()).unwrap_or_default()
    }

    /// Forgets the hosts that are no longer members, and looks up those whose addresses are still unknown.
    /// The client then has addresses to fail over to if DNS is slow later.
    pub(super) fn prefetch(&self, hosts: &[Host]) {
        self.records.lock().retain(|host, _| hosts.contains(host));
        for host in hosts {
            if self.network.without_lookup(host).is_none() && self.last_known(host).is_empty() {
                drop(self.start_or_join(host));
            }
        }
    }

    /// Returns the host's current addresses. Dropping the future leaves the lookup running.
    pub(super) async fn resolve(&self, host: &Host) -> io::Result<Vec<Endpoint>> {
        match self.network.without_lookup(host) {
            Some(endpoint) => Ok(vec![endpoint]),
            None => self.start_or_join(host).await.map_err(io::Error::other),
        }
    }

    fn start_or_join(&self, host: &Host) -> Lookup {
        let mut records = self.records.lock();
        let record = records.entry(host.clone()).or_default();
        record.running.get_or_insert_with(|| self.start(host.clone())).clone()
    }

    fn start(&self, host: Host) -> Lookup {
        let records = Arc::downgrade(&self.records);
        let lookup = self.network.look_up(&host, &self.runtimes);
        let task = self.runtimes.spawn(async move {
            let result = match timeout(TIME_LIMIT, lookup).await {
                Ok(result) => result.map_err(|cause| cause.to_string()),
                Err(_) => Err(NO_ANSWER_FROM_DNS.to_owned()),
            };
            if let Some(records) = records.upgrade()
                && let Some(record) = records.lock().get_mut(&host)
            {
                record.running = None;
                if let Ok(endpoints) = &result {
                    record.last_known.clone_from(endpoints);
                }
            }
            result
        });
        let task = AbortOnDropHandle::new(task);
        task.map(|ended| ended.unwrap_or_else(|cause| Err(cause.to_string()))).boxed().shared()
    }
}
