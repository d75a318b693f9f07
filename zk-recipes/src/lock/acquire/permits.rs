//! Admission to a semaphore, in Curator's layout. In this file a *lease* is Curator's word for one permit's node.
//!
//! Leases are admitted if a listing after their creation shows no more than the limit. That alone is what makes the
//! semaphore safe: of any leases that are held together, the last to be created has counted all the others.
//!
//! The mutex in `locks` is the *gate*, which makes it fair and live. It keeps waiters in order, and only its holder
//! may keep leases that are not admitted yet. Anybody else must delete theirs at once, since they count against the
//! gate's holder. That is done in the background, so that it does not depend on the caller being polled.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::{OptionFuture, try_join};
use zk_client::{Bytes, Client, ErrorCode, ErrorKind, IntoData, RecipeExt, Result, SessionId, Watch, path};

use super::background::in_background;
use super::place::{Arrival, contenders, waiter_slot};
use super::round::{Retry, Round, Step, WaitMode};
use crate::lock::queue::{
    Contender, Directory, Enqueue, Listing, LocalQueue, Role, SequenceNode, enqueue, is_removal_marker,
    lease_limit, lease_marker, leases_wanted, with_lease_count,
};
use crate::steps::{failure, is_refusal, list_or_watch, tolerate};

/// How long a caller who does not wait stays at a gate whose queue does not move.
const GATE_GRACE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Limit {
    Fixed(usize),
    /// The path of a shared count.
    Shared(String),
}

/// The directories and the limit of one semaphore.
#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) home: Arc<Directory>,
    pub(crate) gate: Arc<Directory>,
    pub(crate) leases: Arc<Directory>,
    pub(crate) limit: Limit,
    data: Bytes,
    /// Whether the last caller found others at the gate.
    is_contended: AtomicBool,
}

/// Some of a semaphore's leases, not yet taken.
#[derive(Debug, Clone)]
pub(crate) struct Permits {
    pub(crate) layout: Arc<Layout>,
    pub(crate) count: usize,
    pub(crate) is_exclusive: bool,
}

/// The leases and the limit at one time, perhaps with watches on both.
struct PermitSnapshot {
    listing: Listing,
    limit: usize,
    limit_watch: Option<Watch>,
}

/// Leases that have been created, and what was read behind them.
struct Candidates {
    leases: Vec<Contender>,
    snapshot: PermitSnapshot,
}

/// How a caller got past the gate. Each has the caller's node in the gate's queue.
enum Passage {
    /// It holds the gate.
    Turn(Contender),
    /// It does not hold the gate, but there is room both for it and for all who are ahead of it.
    RoomForAll(Contender),
}

impl Candidates {
    fn admit(mut self) -> Vec<Contender> {
        let listing = &self.snapshot.listing;
        for lease in &mut self.leases {
            lease.join_as_holder(listing.directory_czxid, listing.asked_at);
        }
        self.leases
    }
}

impl Layout {
    pub(crate) fn new(client: &Client, path: &str, limit: Limit) -> Result<Arc<Self>> {
        let home = Directory::new(client, path)?;
        Ok(Arc::new(Self {
            // The gate's node is created first, and so its first use also creates the semaphore's own node.
            gate: home.subdirectory("locks", 2)?,
            leases: home.subdirectory("leases", 1)?,
            home,
            limit,
            data: client.identity().into_data(),
            is_contended: AtomicBool::new(false),
        }))
    }

    /// Reads the limit, with a watch if it is a shared count and `watches` is set. A count below zero admits nobody.
    pub(crate) async fn read_limit(&self, client: &Client, watches: bool) -> Result<(usize, Option<Watch>)> {
        let path = match &self.limit {
            Limit::Fixed(limit) => return Ok((*limit, None)),
            Limit::Shared(path) => path,
        };
        let (node, watch) = if watches {
            let (node, watch) = client.get_data().watched().for_path(path).await?;
            (node, Some(watch))
        } else {
            (client.get_data().for_path(path).await?, None)
        };
        let count = i32::from_be_bytes(crate::value::number_bytes(path, &node.data)?);
        Ok((usize::try_from(count).unwrap_or(0), watch))
    }

    /// Whether the shared count is the semaphore's own node or one of its ancestors.
    fn is_count_above(&self) -> bool {
        matches!(&self.limit, Limit::Shared(count) if path::relative_to(&self.home.path, count).is_some())
    }

    async fn snapshot(&self, client: &Client, watches: bool) -> Result<PermitSnapshot> {
        let asked_at = client.now();
        let list = async {
            if watches {
                let (children, watch) = list_or_watch(client, &self.leases.path).await?;
                return Ok(Listing::of_children(children, Some(watch), asked_at));
            }
            let children = client.get_children().with_stat().for_path(&self.leases.path).await;
            Ok(Listing::of_children(tolerate(children, ErrorCode::NoNode)?, None, asked_at))
        };
        let (listing, (limit, limit_watch)) = try_join(list, self.read_limit(client, watches)).await?;
        Ok(PermitSnapshot { listing, limit, limit_watch })
    }

    /// The leases that count against the limit.
    fn present<'a>(&self, snapshot: &'a PermitSnapshot) -> BTreeSet<&'a str> {
        let names = snapshot.listing.names.iter().flatten().map(String::as_str);
        names.filter(|name| !self.leases.has_departed(name) && !is_removal_marker(name)).collect()
    }

    fn admits(&self, candidates: &Candidates) -> Step<bool> {
        let limit = candidates.snapshot.limit;
        let present = self.present(&candidates.snapshot);
        if !candidates.leases.iter().all(|lease| present.contains(lease.name())) {
            return Err(Retry::NodeLost);
        }
        if self.limit == Limit::Fixed(limit)
            && let Some(theirs) =
                present.iter().filter_map(|name| lease_limit(name)).find(|theirs| *theirs != limit)
        {
            let problem = format!(
                "the limit is {limit} here, but {theirs} for another client that has a lease; \
                 give all the same limit, or use a shared count to change it while running"
            );
            return Err(failure("acquire", &self.home.path, ErrorKind::InvalidArgument(problem)).into());
        }
        Ok(present.len() <= limit)
    }

    /// Creates the node at the gate, and `leases` in the same round trip. Those are kept only if the gate was free.
    async fn join_gate(
        &self,
        client: &Client,
        mut gate: Enqueue,
        mut leases: Option<Enqueue>,
    ) -> Step<(Arrival, Option<Candidates>)> {
        // A missing count must not come into being as an empty parent.
        if self.is_count_above() && gate.creates_parents() {
            self.read_limit(client, false).await?;
        }
        let create = async {
            if let Some(early) = &mut leases {
                match enqueue(client, &mut [&mut gate, early]).await {
                    // A quota can have room for a waiter's node at the gate, and for its leases only later.
                    Err(error) if is_refusal(&error, ErrorCode::QuotaExceeded) => leases = None,
                    result => return result,
                }
            }
            enqueue(client, &mut [&mut gate]).await
        };
        let ((), (limit, limit_watch)) = try_join(create, self.read_limit(client, false)).await?;
        let arrival = Arrival::of(gate)?;
        self.is_contended.store(!arrival.is_unblocked, Ordering::Relaxed);
        let candidates =
            leases.filter(|_| arrival.is_unblocked).map(|Enqueue { contenders, listing, .. }| Candidates {
                leases: contenders,
                snapshot: PermitSnapshot { listing, limit, limit_watch },
            });
        Ok((arrival, candidates))
    }
}

/// How many leases are wanted by the callers that are ahead of `own` at the gate.
fn wanted_ahead(gate: &[SequenceNode], own: &SequenceNode) -> usize {
    gate.iter()
        .filter(|other| other.blocks(own))
        .map(|other| leases_wanted(&other.name))
        .fold(0, usize::saturating_add)
}

impl Permits {
    pub(super) async fn take(&self, round: &Round<'_>) -> Step<Vec<Contender>> {
        let queue = LocalQueue::of(&self.layout.gate);
        let _slot = waiter_slot(&queue, round, self.is_exclusive).await?;
        let (arrival, early) = self.join_gate(&queue, round).await?;
        if let Some(candidates) = early {
            if self.layout.admits(&candidates)? {
                return Ok(candidates.admit());
            }
            return self.wait_for_room(arrival.turn(round).await?, candidates, round).await;
        }

        // One who had to wait for the gate will probably have to wait for room too.
        let watches = round.waits() && !arrival.is_unblocked;
        match self.pass_gate(arrival, round).await? {
            Passage::Turn(gate) => {
                let candidates = self.create_leases(&round.client(), round.session, watches).await?;
                self.wait_for_room(gate, candidates, round).await
            }
            Passage::RoomForAll(gate) => match self.take_without_gate(round).await? {
                Some(leases) => Ok(leases),
                None => round.withdraw([gate]).await,
            },
        }
    }

    fn prepare_leases(&self, session: SessionId) -> Result<Enqueue> {
        let layout = &self.layout;
        let fixed_limit = if let Limit::Fixed(limit) = layout.limit { Some(limit) } else { None };
        Enqueue::leases(
            &layout.leases,
            &lease_marker(fixed_limit, self.count),
            &layout.data,
            session,
            self.count,
        )
    }

    async fn create_leases(&self, client: &Client, session: SessionId, watches: bool) -> Result<Candidates> {
        let mut leases = self.prepare_leases(session)?;
        if watches {
            leases.watch_children();
        }
        let ((), (limit, limit_watch)) =
            try_join(enqueue(client, &mut [&mut leases]), self.layout.read_limit(client, watches)).await?;
        let snapshot = PermitSnapshot { listing: leases.listing, limit, limit_watch };
        Ok(Candidates { leases: leases.contenders, snapshot })
    }

    async fn join_gate(
        &self,
        queue: &Arc<LocalQueue>,
        round: &Round<'_>,
    ) -> Step<(Arrival, Option<Candidates>)> {
        let layout = self.layout.clone();
        // Where the gate is likely to be free, the leases go in the same round trip. For that moment they count
        // against others, so two callers who do not wait could turn each other away, and never send theirs early.
        let sends_leases_early = round.mode != WaitMode::Try
            && !layout.is_contended.load(Ordering::Relaxed)
            && queue.contender_count() == 0;
        let marker = with_lease_count(self.count, Role::Mutex.marker());
        let gate =
            Enqueue::contender(&layout.gate, queue, &marker, &layout.data, round.session, round.waits())?;
        let client = round.client();
        if !sends_leases_early {
            return layout.join_gate(&client, gate, None).await;
        }
        let leases = self.prepare_leases(round.session)?;
        in_background(&round.bounded, async move { layout.join_gate(&client, gate, Some(leases)).await })
            .await?
    }

    async fn pass_gate(&self, arrival: Arrival, round: &Round<'_>) -> Step<Passage> {
        match round.mode {
            WaitMode::Probe if !arrival.is_unblocked => Err(Retry::Busy),
            WaitMode::Try if !arrival.is_unblocked => self.try_to_pass_gate(arrival, round).await,
            _ => arrival.turn(round).await.map(Passage::Turn),
        }
    }

    /// Decides for a caller who does not wait, and finds others at the gate. It sets no watch on the leases, since
    /// each new one would wake every such caller.
    ///
    /// Some of those ahead may have created their leases already, and are then counted twice. If the answer depends
    /// on that, the caller queues for the gate for as long as that queue moves.
    async fn try_to_pass_gate(&self, arrival: Arrival, round: &Round<'_>) -> Step<Passage> {
        let client = round.client();
        let own = arrival.contender.sequence_node();
        let mut ahead = wanted_ahead(arrival.listing.as_deref().unwrap_or_default(), &own);
        let mut has_room = self.has_room(&client, ahead).await?;
        let mut gate = if has_room.is_some() { arrival.contender } else { arrival.into_waiter() };
        while has_room.is_none() {
            if let Ok(has_turn) = client.timeout(GATE_GRACE, gate.turn()).await {
                return if has_turn? { Ok(Passage::Turn(gate)) } else { Err(Retry::NodeLost) };
            }
            let names =
                tolerate(client.get_children().for_path(&self.layout.gate.path).await, ErrorCode::NoNode)?;
            let still_ahead = wanted_ahead(&contenders(&self.layout.gate, &names.unwrap_or_default()), &own);
            has_room =
                if still_ahead < ahead { self.has_room(&client, still_ahead).await? } else { Some(false) };
            ahead = still_ahead;
        }
        if has_room == Some(true) { Ok(Passage::RoomForAll(gate)) } else { round.withdraw([gate]).await }
    }

    /// Whether there is room for these leases beside the `ahead` that others want. `None` if that cannot be told.
    async fn has_room(&self, client: &Client, ahead: usize) -> Result<Option<bool>> {
        let snapshot = self.layout.snapshot(client, false).await?;
        let present = self.layout.present(&snapshot).len();
        let Some(room_for_others) = snapshot.limit.checked_sub(self.count) else { return Ok(Some(false)) };
        if present.max(ahead) > room_for_others {
            return Ok(Some(false));
        }
        Ok((present.saturating_add(ahead) <= room_for_others).then_some(true))
    }

    /// Creates and counts the leases without holding the gate. Returns `None` if they are not admitted.
    async fn take_without_gate(&self, round: &Round<'_>) -> Step<Option<Vec<Contender>>> {
        let permits = self.clone();
        let client = round.client();
        let session = round.session;
        let step = async move {
            let candidates = permits.create_leases(&client, session, false).await?;
            Ok(permits.layout.admits(&candidates)?.then(|| candidates.admit()))
        };
        in_background(&round.bounded, step).await?
    }

    /// Holds the gate until the leases are admitted.
    async fn wait_for_room(
        &self,
        gate: Contender,
        mut candidates: Candidates,
        round: &Round<'_>,
    ) -> Step<Vec<Contender>> {
        while !self.layout.admits(&candidates)? {
            if !round.waits() {
                return round.withdraw(candidates.leases.into_iter().chain([gate])).await;
            }
            round.begin_waiting();
            let lease_watch = candidates.snapshot.listing.watch.take();
            let was_watching = lease_watch.is_some();
            if let Some(lease_watch) = lease_watch {
                tokio::select! {
                    biased;
                    () = gate.state.ended() => {}
                    _ = lease_watch => {}
                    Some(_) = OptionFuture::from(candidates.snapshot.limit_watch.take()) => {}
                }
            }
            if !gate.state.is_alive()? {
                return Err(Retry::NodeLost);
            }
            // A change usually makes room, and a watch that was set then would cost a request to remove.
            candidates.snapshot = self.layout.snapshot(&round.client(), !was_watching).await?;
        }
        Ok(candidates.admit())
    }
}
