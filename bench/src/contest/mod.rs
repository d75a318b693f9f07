//! The kinds of row. Each can run one trial of one contestant, and checks its result.

mod clients;
mod command;
mod servers;

use std::time::Duration;

use anyhow::Result;
pub(crate) use clients::{Clients, Link};

use crate::contestant::Who;
use crate::measure::Sample;
use crate::rig::Rig;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Pace {
    /// How long to go on with work that has no end of its own.
    pub(crate) length: Duration,
    /// Warming up skips the delay, so that a JIT compiler sees many more operations.
    pub(crate) warming_up: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Contest {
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

impl Contest {
    pub(crate) fn entrants(&self) -> &'static [Who] {
        const CLIENTS: &[Who] =
            &[Who::Floor, Who::Ours, Who::Curator, Who::ZookeeperClient, Who::ZookeeperAsync];
        match self {
            Self::Clients(clients) if Who::has_floor(&clients.work) && clients.link != Link::Tls => CLIENTS,
            Self::Clients(_) => &CLIENTS[1..],
            _ => &[Who::Ours, Who::Apache],
        }
    }

    /// Why an entrant cannot take part.
    pub(crate) fn excuse(&self, who: Who) -> Option<&'static str> {
        match self {
            Self::Clients(clients) => who.cannot(&clients.work, clients.tree, clients.link == Link::Tls),
            _ => None,
        }
    }

    /// Whether each trial starts its contestant anew, so that there is nothing to warm up.
    pub(crate) fn starts_cold(&self) -> bool {
        matches!(self, Self::ServerStart | Self::ServerScale(_) | Self::OneShotGet)
    }

    /// Compiles what the contest needs, before anything is timed.
    pub(crate) async fn build(&self) -> Result<()> {
        match self {
            Self::OneShotGet => command::build_zk().await,
            _ => Ok(()),
        }
    }

    pub(crate) async fn trial(&self, rig: &mut Rig, who: Who, pace: Pace) -> Result<Sample> {
        match self {
            Self::Clients(clients) => clients.trial(rig, who, pace).await,
            Self::ServerStart => servers::start(who).await,
            Self::ServerRate(load) => servers::serve(rig, who, load, pace, false).await,
            Self::ServerScale(load) => servers::serve(rig, who, load, pace, true).await,
            Self::OneShotGet => command::get(rig, who).await,
        }
    }
}
