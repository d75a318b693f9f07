//! Taking a semaphore's leases, in Curator's layout.
//!
//! Leases are admitted if a listing after their creation shows no more than the limit: of any leases that are
//! held together, the last to be created has counted all the others. The mutex in `locks` is the gate. It keeps
//! waiters in order, and lets only one of them at a time have leases that are not admitted yet.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::{OptionFuture, try_join};
use tokio::time::{Instant, sleep};
use zk_client::{Children, Client, ErrorCode, ErrorKind, Result, Watch, path};

use super::{Arrival, Place, Retry, Round, Step, WaitMode};
use crate::lock::queue::{Contender, Directory, Enqueue, Listing, enter, split_sequence};
use crate::steps::{failure, tolerate};

const LEASE_MARKER: &str = "lease-";

/// Goes before the marker, where Curator ignores it, with a fixed limit after it.
const LIMIT_TAG: &str = "max";

/// Goes there too, with the number of leases that are taken together, if there are several.
const COUNT_TAG: &str = "of";

/// How long a caller who does not wait gives others to get through the gate, while there is room behind it.
const GATE_GRACE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Limit {
    Fixed(usize),
    /// The path of a shared count.
    Shared(String),
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) home: Arc<Directory>,
    pub(crate) gate: Place,
    pub(crate) leases: Arc<Directory>,
    pub(crate) limit: Limit,
    /// Whether the last caller found others at the gate.
    pub(crate) is_contended: AtomicBool,
}

/// Some of a semaphore's leases.
#[derive(Debug, Clone)]
pub(crate) struct Permits {
    pub(crate) layout: Arc<Layout>,
    pub(crate) count: usize,
    pub(crate) is_exclusive: bool,
}

/// The leases and the limit, with watches on both.
struct PermitSnapshot {
    listing: Listing,
    limit: usize,
    watches: (Watch, Option<Watch>),
}

impl PermitSnapshot {
    async fn changed(self) {
        tokio::select! {
            biased;
            _ = self.watches.0 => {}
            Some(_) = OptionFuture::from(self.watches.1) => {}
        }
    }
}

/// A count below zero admits nobody.
fn shared_limit(path: &str, data: &[u8]) -> Result<usize> {
    Ok(usize::try_from(i32::from_be_bytes(crate::value::number_bytes(path, data)?)).unwrap_or(0))
}

/// The number after `tag` in the name of a lease. No tag can be part of a UUID.
fn tagged(name: &str, tag: &str) -> Option<usize> {
    let tags = split_sequence(name)?.0.strip_suffix(LEASE_MARKER)?;
    tags.rsplit('-').find_map(|part| part.strip_prefix(tag)?.parse().ok())
}

/// How many leases were asked for together with this one.
pub(crate) fn taken_together(name: &str) -> usize {
    tagged(name, COUNT_TAG).unwrap_or(1)
}

impl Layout {
    pub(crate) async fn limit(&self, client: &Client) -> Result<usize> {
        match &self.limit {
            Limit::Fixed(limit) => Ok(*limit),
            Limit::Shared(path) => shared_limit(path, &client.get_data().for_path(path).await?.data),
        }
    }

    fn is_count_above(&self) -> bool {
        matches!(&self.limit, Limit::Shared(count) if path::relative_to(&self.home.path, count).is_some())
    }

    async fn watched_limit(&self, client: &Client) -> Result<(usize, Option<Watch>)> {
        let Limit::Shared(path) = &self.limit else { return Ok((self.limit(client).await?, None)) };
        let (node, watch) = client.get_data().watched().for_path(path).await?;
        Ok((shared_limit(path, &node.data)?, Some(watch)))
    }

    /// A listing sets no watch on a missing directory, so that is watched for its creation.
    async fn watched_leases(&self, client: &Client) -> Result<(Option<Children>, Watch)> {
        loop {
            let listing = client.get_children().watched().for_path(&self.leases.path).await;
            if let Some((children, watch)) = tolerate(listing, ErrorCode::NoNode)? {
                return Ok((Some(children), watch));
            }
            if let (None, watch) = client.check_exists().watched().for_path(&self.leases.path).await? {
                return Ok((None, watch));
            }
        }
    }

    async fn snapshot(&self, client: &Client) -> Result<PermitSnapshot> {
        let asked = Instant::now();
        let ((children, watch), (limit, limit_watch)) =
            try_join(self.watched_leases(client), self.watched_limit(client)).await?;
        Ok(PermitSnapshot { listing: Listing::listed(children, asked), limit, watches: (watch, limit_watch) })
    }

    /// The leases that count.
    fn present<'a>(&'a self, listing: &'a Listing) -> impl Iterator<Item = &'a str> {
        listing.names.iter().flatten().map(String::as_str).filter(|name| !self.leases.has_departed(name))
    }

    fn admits(&self, leases: &[Contender], listing: &Listing, limit: usize) -> Step<bool> {
        let present: std::collections::BTreeSet<_> = self.present(listing).collect();
        if !leases.iter().all(|lease| present.contains(lease.name())) {
            return Err(Retry::NodeLost);
        }
        if self.limit == Limit::Fixed(limit)
            && let Some(theirs) =
                present.iter().filter_map(|name| tagged(name, LIMIT_TAG)).find(|of| *of != limit)
        {
            let problem = format!(
                "the limit is {limit} here, but {theirs} for another client that has a lease; \
                 give all the same limit, or use a shared count to change it while running"
            );
            return Err(failure("acquire", &self.home.path, ErrorKind::InvalidArgument(problem)).into());
        }
        Ok(present.len() <= limit)
    }
}

fn admitted(mut leases: Vec<Contender>, listing: &Listing) -> Vec<Contender> {
    leases.iter_mut().for_each(|lease| lease.hold(listing));
    leases
}

impl Permits {
    fn entrance(&self, round: &Round<'_>) -> Result<Enqueue> {
        let layout = &self.layout;
        let mut marker = match layout.limit {
            Limit::Fixed(limit) => format!("{LIMIT_TAG}{limit}-{LEASE_MARKER}"),
            Limit::Shared(_) => LEASE_MARKER.to_owned(),
        };
        if self.count > 1 {
            marker = format!("{COUNT_TAG}{}-{marker}", self.count);
        }
        Enqueue::new(&layout.leases, &marker, &layout.gate.data, self.count, round.session)
    }

    pub(crate) async fn take(&self, round: &Round<'_>) -> Step<Vec<Contender>> {
        let layout = &*self.layout;
        let client = round.client();
        // Where the gate is likely to be free, the leases go in the same flight. They stay only if it was.
        // Meanwhile they count against others, so two callers who do not wait could turn each other away.
        let is_quiet = round.mode != WaitMode::Try
            && !layout.is_contended.load(Ordering::Relaxed)
            && layout.gate.directory.local_contenders() == 0;
        let mut gate = layout.gate.entrance(round)?;
        let mut early = is_quiet.then(|| self.entrance(round)).transpose()?;
        let mut entrances: Vec<_> = std::iter::once(&mut gate).chain(&mut early).collect();
        // A missing count must not come into being as an empty parent.
        if layout.is_count_above() && entrances.iter().any(|entrance| entrance.makes_parents()) {
            layout.limit(&client).await?;
        }
        let ((), limit) = try_join(enter(&client, &mut entrances), layout.limit(&client)).await?;
        let arrival = Arrival::of(gate)?;
        layout.is_contended.store(!arrival.is_first, Ordering::Relaxed);

        let (gate, leases, limit) = match early.filter(|_| arrival.is_first) {
            Some(leases) if layout.admits(&leases.contenders, &leases.listing, limit)? => {
                return Ok(admitted(leases.contenders, &leases.listing));
            }
            Some(leases) => (arrival.turn(round).await?, leases, limit),
            None => {
                let gate = self.pass_gate(arrival, round).await?;
                let (client, mut leases) = (round.client(), self.entrance(round)?);
                let ((), limit) = try_join(enter(&client, &mut [&mut leases]), layout.limit(&client)).await?;
                (gate, leases, limit)
            }
        };
        let Enqueue { contenders: leases, listing, .. } = leases;
        if layout.admits(&leases, &listing, limit)? {
            return Ok(admitted(leases, &listing));
        }
        if round.mode != WaitMode::Wait {
            return round.withdraw(leases.into_iter().chain([gate])).await;
        }
        round.begin_waiting();
        let listing = self.wait_for_room(&gate, &leases, round).await?;
        Ok(admitted(leases, &listing))
    }

    async fn wait_for_room(
        &self,
        gate: &Contender,
        leases: &[Contender],
        round: &Round<'_>,
    ) -> Step<Listing> {
        let client = round.client();
        while gate.state.is_alive()? {
            let snapshot = self.layout.snapshot(&client).await?;
            if self.layout.admits(leases, &snapshot.listing, snapshot.limit)? {
                return Ok(snapshot.listing);
            }
            tokio::select! {
                biased;
                () = gate.state.ended() => {}
                () = snapshot.changed() => {}
            }
        }
        Err(Retry::NodeLost)
    }

    async fn pass_gate(&self, arrival: Arrival, round: &Round<'_>) -> Step<Contender> {
        match round.mode {
            WaitMode::Probe if !arrival.is_first => Err(Retry::Busy),
            WaitMode::Try if !arrival.is_first => tokio::select! {
                biased;
                gate = arrival.turn(round) => gate,
                full = self.until_full(round) => Err(full.map_or_else(Retry::from, |()| Retry::Busy)),
                () = sleep(GATE_GRACE) => Err(Retry::Busy),
            },
            _ => arrival.turn(round).await,
        }
    }

    /// Those ahead at the gate are only passing through, unless there is no room.
    async fn until_full(&self, round: &Round<'_>) -> Result<()> {
        let client = round.client();
        loop {
            let snapshot = self.layout.snapshot(&client).await?;
            if self.layout.present(&snapshot.listing).count() + self.count > snapshot.limit {
                return Ok(());
            }
            snapshot.changed().await;
        }
    }
}
