//! The kinds of row. Each can run one trial of one implementation, and checks its result.

mod clients;
mod command;
mod servers;

use std::time::Duration;

use anyhow::Result;
pub(crate) use clients::{Clients, Link};

use crate::harness::Harness;
use crate::implementation::Implementation;
use crate::measure::Sample;

#[derive(Debug, Clone, Copy)]
pub(crate) struct TrialOptions {
    /// How long to go on with work that has no end of its own.
    pub(crate) length: Duration,
    /// Warming up skips the delay, so that a JIT compiler sees many more operations.
    pub(crate) warming_up: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Scenario {
    /// Clients do the same work on one Apache ZooKeeper.
    Clients(Clients),
    /// Servers start, and answer a first request.
    ServerStart,
    /// Running servers take the same work from a bare socket.
    ServerRate(Clients),
    /// New servers take the same work from bare sockets.
    ServerScale(Clients),
    /// Commands start, read one node and end.
    OneShotGet,
}

impl Scenario {
    pub(crate) fn implementations(&self) -> &'static [Implementation] {
        const CLIENTS: &[Implementation] = &[
            Implementation::Floor,
            Implementation::Ours,
            Implementation::Curator,
            Implementation::ZookeeperClient,
            Implementation::ZookeeperAsync,
        ];
        match self {
            Self::Clients(clients)
                if Implementation::has_floor(&clients.work) && clients.link != Link::Tls =>
            {
                CLIENTS
            }
            Self::Clients(_) => &CLIENTS[1..],
            _ => &[Implementation::Ours, Implementation::Apache],
        }
    }

    /// Why an implementation cannot take part.
    pub(crate) fn why_not(&self, implementation: Implementation) -> Option<&'static str> {
        match self {
            Self::Clients(clients) => {
                implementation.cannot(&clients.work, clients.tree, clients.link == Link::Tls)
            }
            _ => None,
        }
    }

    /// Whether each trial starts its implementation anew, so that there is nothing to warm up.
    pub(crate) fn starts_cold(&self) -> bool {
        matches!(self, Self::ServerStart | Self::ServerScale(_) | Self::OneShotGet)
    }

    /// Compiles what the scenario needs, before anything is timed.
    pub(crate) async fn build(&self) -> Result<()> {
        match self {
            Self::OneShotGet => command::build_zk().await,
            _ => Ok(()),
        }
    }

    pub(crate) async fn trial(
        &self,
        harness: &mut Harness,
        implementation: Implementation,
        options: TrialOptions,
    ) -> Result<Sample> {
        match self {
            Self::Clients(clients) => clients.trial(harness, implementation, options).await,
            Self::ServerStart => servers::start(implementation).await,
            Self::ServerRate(load) => servers::serve(harness, implementation, load, options, false).await,
            Self::ServerScale(load) => servers::serve(harness, implementation, load, options, true).await,
            Self::OneShotGet => command::get(harness, implementation).await,
        }
    }
}
