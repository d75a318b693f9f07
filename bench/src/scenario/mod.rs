//! The kinds of row. Each can run one trial of one implementation, and checks its result.

mod clients;
mod command;
mod fleet;
mod servers;

use std::time::Duration;

use anyhow::Result;
pub(crate) use clients::{Clients, Link};
pub(crate) use command::{build_zk, find_zk};
pub(crate) use fleet::{Event, Fleet, Servers};

use crate::harness::Harness;
use crate::implementation::Implementation;
use crate::job::Work;
use crate::measure::Sample;
use crate::tree::Shape;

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
    /// Clients do the same work on new servers, which count what it costs them.
    Fleet(Fleet),
    /// Servers start, and answer a first request.
    ServerStart,
    /// Running servers take the same work from a bare socket.
    ServerRate(Clients),
    /// New servers take the same work from bare sockets.
    ServerScale(Clients),
    /// Commands start, read one node and end.
    OneShotGet,
    /// `zk export` of a tree.
    Export(Shape),
    /// `zk import` of such an export.
    Import(Shape),
}

impl Scenario {
    pub(crate) fn implementations(&self) -> Vec<Implementation> {
        use Implementation::*;
        match self {
            Self::Clients(clients) => {
                let mut all = vec![Ours, Curator, ZookeeperClient, ZookeeperAsync];
                if Implementation::has_floor(&clients.work) && clients.link != Link::Tls {
                    all.extend([OursOnRuntime, Floor]);
                }
                if matches!(clients.work, Work::CreateAll { .. }) {
                    all.push(OursUnbatched);
                }
                all
            }
            Self::Fleet(_) => vec![Ours, Curator],
            Self::Export(_) | Self::Import(_) => vec![Ours, OursUnbatched],
            _ => vec![Ours, Apache],
        }
    }

    /// Why an implementation cannot take part.
    pub(crate) fn why_not(&self, implementation: Implementation) -> Option<&'static str> {
        match self {
            Self::Clients(clients) => {
                implementation.cannot(&clients.work, clients.tree, clients.link == Link::Tls)
            }
            Self::Fleet(fleet) => implementation.cannot(&fleet.work, Some(fleet.tree), false),
            _ => None,
        }
    }

    /// Whether each trial starts its implementation anew, so that there is nothing to warm up.
    pub(crate) fn starts_cold(&self) -> bool {
        !matches!(self, Self::Clients(_) | Self::ServerRate(_))
    }

    /// Whether it runs the `zk` command.
    pub(crate) fn needs_zk(&self) -> bool {
        matches!(self, Self::OneShotGet | Self::Export(_) | Self::Import(_))
    }

    /// Whether a trial has to last a few seconds, to include the clean-up or the retries that the work causes.
    pub(crate) fn needs_long_trials(&self) -> bool {
        matches!(self, Self::Clients(Clients { work: Work::LockPerKey { .. } | Work::Increment { .. }, .. }))
    }

    pub(crate) async fn trial(
        &self,
        harness: &mut Harness,
        implementation: Implementation,
        options: TrialOptions,
    ) -> Result<Sample> {
        match self {
            Self::Clients(clients) => clients.trial(harness, implementation, options).await,
            Self::Fleet(fleet) => fleet.trial(&mut harness.workers, implementation).await,
            Self::Export(shape) => command::export(harness, implementation, *shape).await,
            Self::Import(shape) => command::import(harness, implementation, *shape).await,
            Self::ServerStart => servers::start(implementation).await,
            Self::ServerRate(load) => servers::serve(harness, implementation, load, options, false).await,
            Self::ServerScale(load) => servers::serve(harness, implementation, load, options, true).await,
            Self::OneShotGet => command::get(harness, implementation).await,
        }
    }
}
