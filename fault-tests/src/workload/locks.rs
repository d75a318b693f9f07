//! Locks of each kind, and elections.
//!
//! A holder claims the time from its grant until it lets go, or until the end of the last lease that it saw.
//! The start is read from the clock after the grant, and each lease is counted from a reading before it was asked
//! for. So a pause can only shorten a claim, and two claims that overlap are a real fault.

use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use zk_client::{CreateMode, ErrorKind, Op, RecipeExt, path};
use zk_recipes::{
    Acquire, InterProcessMultiLock, InterProcessMutex, InterProcessReadWriteLock, InterProcessSemaphore,
    InterProcessSemaphoreMutex, LeaderLatch, LeaderSelector, Lease, Lock, LockGuard, LockLost, lock_kind,
};

use super::actor::Actor;
use super::writes::LEDGER;
use crate::record::{Hold, Journal, Record};
use crate::schedule::RngExt;
use crate::{Check, Count};

/// What holders write through their guards: sequential nodes, named for the lock, with the token as data.
pub(crate) const FENCED: &str = "/fenced";

const MUTEXES: [&str; 2] = ["/locks/mutex", "/locks/other-mutex"];
const READ_WRITE: &str = "/locks/read-write";
const SEMAPHORE: &str = "/locks/semaphore";
const SEMAPHORE_MUTEX: &str = "/locks/semaphore-mutex";
const ELECTIONS: [&str; 2] = ["/elections/latch", "/elections/selector"];

const LEASES: u32 = 3;
/// More than there can be readers.
const ALL_READERS: u32 = 1000;

/// What a grant takes of one lock.
#[derive(Clone, Copy)]
pub(super) struct Share {
    lock: &'static str,
    amount: u32,
    token: Option<i64>,
}

impl Share {
    pub(super) fn part(lock: &'static str, amount: u32) -> Self {
        Self { lock, amount, token: None }
    }

    pub(super) fn whole(lock: &'static str, token: i64) -> Self {
        Self { lock, amount: capacity(lock), token: Some(token) }
    }
}

fn capacity(lock: &str) -> u32 {
    match lock {
        READ_WRITE => ALL_READERS,
        SEMAPHORE => LEASES,
        _ => 1,
    }
}

/// A holder's claim, which is recorded when this is dropped. That must come before the release.
pub(super) struct Tenure<K> {
    lease: Lease<K>,
    token: CancellationToken,
    shares: Vec<Share>,
    journal: Journal,
    worker: usize,
    from: Duration,
    until: Option<Duration>,
    is_lost: bool,
}

impl<K> Tenure<K> {
    pub(super) fn begin(actor: &Actor, lease: Lease<K>, shares: Vec<Share>) -> Self {
        let journal = actor.journal.clone();
        let worker = actor.worker;
        journal.count(Count::Grants);
        if !actor.is_healed() {
            journal.count(Count::GrantsUnderFaults);
        }
        let mut tenure = Self {
            token: lease.cancellation_token(),
            lease,
            shares,
            from: journal.now(),
            journal,
            worker,
            until: None,
            is_lost: false,
        };
        tenure.look();
        tenure
    }

    pub(super) fn look(&mut self) -> bool {
        let now = self.journal.now();
        let remaining = self.lease.lease_remaining();
        let is_held = self.lease.is_held();
        if is_held && self.is_lost {
            self.journal.violation(Check::Exclusion, format!("held again after a loss: {:?}", self.lease));
        }
        if !is_held && !self.token.is_cancelled() {
            self.journal.violation(Check::Exclusion, format!("lost, and not cancelled: {:?}", self.lease));
        }
        if is_held || !remaining.is_zero() {
            self.until = self.until.max(Some(now + remaining));
        }
        self.is_lost |= !is_held;
        is_held
    }

    /// Holds on for a while. Now and then it writes through the guard, even after a loss, as a stale holder would.
    async fn work(&mut self, actor: &mut Actor) {
        let session_timeout = actor.client.session_timeout();
        let length = match actor.rng.u8(..8) {
            0 | 1 => Duration::ZERO,
            2 => actor.rng.up_to(session_timeout * 2),
            _ => actor.rng.up_to(actor.longest_rest),
        };
        let end = self.journal.now() + length;
        while self.look()
            && !actor.is_healed()
            && let Some(left) = end.checked_sub(self.journal.now())
        {
            let _ = timeout(left.min(session_timeout / 8), self.lease.lost()).await;
        }
        if self.is_lost && actor.rng.bool() {
            tokio::time::sleep(actor.rng.up_to(session_timeout)).await;
        }
        if self.is_lost || actor.rng.one_in(3) {
            self.write(actor).await;
        }
    }

    async fn write(&mut self, actor: &mut Actor) {
        let entries = self.shares.iter().filter_map(|share| {
            let entry = path::child(FENCED, &format!("{}-", path::split(share.lock).1));
            Some(Op::create(entry, share.token?.to_string()).with_mode(CreateMode::PersistentSequential))
        });
        let mark = actor.new_mark();
        let marked = Op::create(path::child(LEDGER, "entry-"), mark.clone())
            .with_mode(CreateMode::PersistentSequential);
        // A section that loses its lock is dropped right here.
        actor.wrote::<()>(mark.clone(), None);
        let committed = actor.attempt(self.lease.transaction().ops(entries).op(marked).commit()).await;
        if let Some(Err(error)) = &committed
            && error.client_error().is_some_and(|error| *error.kind() == ErrorKind::RequiredNodeGone)
        {
            self.journal.count(Count::FencedOff);
        }
        actor.wrote(mark, committed);
    }
}

impl<K> Drop for Tenure<K> {
    fn drop(&mut self) {
        if !self.look() {
            self.journal.count(Count::LostLeases);
        }
        let Some(until) = self.until else { return };
        let session = self.lease.session_id();
        self.journal.record(Record::Promised { session, until });
        let until = until.min(self.journal.now());
        for Share { lock, amount, token } in self.shares.iter().copied() {
            let capacity = capacity(lock);
            let lock = lock.to_owned();
            let worker = self.worker;
            let from = self.from;
            self.journal.record(Record::Held(Hold {
                lock,
                worker,
                session,
                share: amount,
                capacity,
                token,
                from,
                until,
            }));
        }
    }
}

/// Waits, tries, or waits for a while. After healing it waits, since every waiter has to proceed.
async fn take_by<G>(
    actor: &mut Actor,
    wait: impl FnOnce() -> Acquire<G>,
    wait_for: impl FnOnce(Duration) -> Acquire<Option<G>>,
) -> Option<G> {
    let limit = match actor.rng.u8(..8) {
        0 if !actor.is_healed() => Duration::ZERO,
        1 if !actor.is_healed() => actor.rng.up_to(actor.client.session_timeout()),
        _ => return actor.attempt(wait()).await?.ok(),
    };
    actor.attempt(wait_for(limit)).await?.ok()?
}

async fn take<K: 'static>(actor: &mut Actor, lock: &Lock<K>) -> Option<LockGuard<K>> {
    take_by(actor, || lock.acquire(), |limit| lock.acquire_timeout(limit)).await
}

/// Works under the guard, and lets go in one of the three ways, or is dismissed.
async fn hold<K>(actor: &mut Actor, guard: LockGuard<K>, shares: Vec<Share>) -> Option<()> {
    let mut tenure = Tenure::begin(actor, guard.lease(), shares);
    if actor.rng.one_in(4) && guard.is_held() {
        return guard
            .run(|_| async move {
                tenure.work(actor).await;
                drop(tenure)
            })
            .await
            .ok();
    }
    tenure.work(actor).await;
    drop(tenure);
    match actor.rng.u8(..12) {
        0 => dismiss(actor, &guard).await,
        1..5 => Some(()),
        _ => actor.attempt(guard.release()).await?.ok(),
    }
}

/// Deletes one of a holder's nodes, as an operator would. A holder that is never told is stuck.
async fn dismiss<K>(actor: &mut Actor, guard: &LockGuard<K>) -> Option<()> {
    let node = actor.rng.pick(&guard.node_paths().collect::<Vec<_>>());
    actor.client.delete().for_path(node).await.ok()?;
    (guard.lost().await == LockLost::NodeDeleted).then(|| actor.journal.count(Count::Dismissals))
}

async fn hold_whole<K: lock_kind::Fenced>(
    actor: &mut Actor,
    guard: LockGuard<K>,
    lock: &'static str,
) -> Option<()> {
    let share = Share::whole(lock, guard.fencing_token());
    hold(actor, guard, vec![share]).await
}

pub(super) async fn mutex(actor: &mut Actor) -> Option<()> {
    let mutex = InterProcessMutex::new(&actor.view(), MUTEXES[0]).ok()?;
    let mut guard = take(actor, &mutex).await?;
    // The lock stays with the inner guard when the outer one goes.
    if actor.rng.one_in(5) {
        guard = actor.attempt(mutex.acquire_as(&guard.owner())).await?.ok()?;
    }
    hold_whole(actor, guard, MUTEXES[0]).await
}

pub(super) async fn semaphore_mutex(actor: &mut Actor) -> Option<()> {
    let mutex = InterProcessSemaphoreMutex::new(&actor.view(), SEMAPHORE_MUTEX).ok()?;
    let guard = take(actor, &mutex).await?;
    hold_whole(actor, guard, SEMAPHORE_MUTEX).await
}

pub(super) async fn semaphore(actor: &mut Actor) -> Option<()> {
    let count = actor.rng.pick(&[1, 1, 1, 2, 2, LEASES]);
    let semaphore = InterProcessSemaphore::new(&actor.view(), SEMAPHORE, LEASES as usize).ok()?;
    let guard = take(actor, &semaphore.leases(count as usize).ok()?).await?;
    hold(actor, guard, vec![Share::part(SEMAPHORE, count)]).await
}

pub(super) async fn read_write(actor: &mut Actor) -> Option<()> {
    let lock = InterProcessReadWriteLock::new(&actor.view(), READ_WRITE).ok()?;
    let reading = vec![Share::part(READ_WRITE, 1)];
    if actor.rng.bool() {
        let guard = take(actor, lock.read_lock()).await?;
        return hold(actor, guard, reading).await;
    }
    let writer = take(actor, lock.write_lock()).await?;
    if actor.rng.bool() {
        return hold_whole(actor, writer, READ_WRITE).await;
    }
    Tenure::begin(actor, writer.lease(), vec![Share::whole(READ_WRITE, writer.fencing_token())])
        .work(actor)
        .await;
    let began = actor.journal.now();
    let reader = actor.attempt(writer.downgrade()).await?.ok()?;
    // No writer may have come between.
    let mut between = Tenure::begin(actor, reader.lease(), reading.clone());
    between.from = began;
    drop(between);
    hold(actor, reader, reading).await
}

/// Takes some of the other workloads' locks together.
pub(super) async fn multi_lock(actor: &mut Actor) -> Option<()> {
    let client = actor.view();
    let mut members = [MUTEXES[0], MUTEXES[1], READ_WRITE, SEMAPHORE, SEMAPHORE_MUTEX];
    actor.rng.shuffle(&mut members);
    let members = &members[..actor.rng.usize(2..=3)];
    let mut builder = InterProcessMultiLock::builder();
    let reads = actor.rng.bool();
    for member in members {
        builder = match *member {
            READ_WRITE if reads => {
                builder.with(InterProcessReadWriteLock::new(&client, member).ok()?.read_lock())
            }
            READ_WRITE => builder.with(InterProcessReadWriteLock::new(&client, member).ok()?.write_lock()),
            SEMAPHORE => builder.with(&*InterProcessSemaphore::new(&client, member, LEASES as usize).ok()?),
            SEMAPHORE_MUTEX => builder.with(&*InterProcessSemaphoreMutex::new(&client, member).ok()?),
            _ => builder.with(&*InterProcessMutex::new(&client, member).ok()?),
        };
    }
    let guard = take(actor, &*builder.build().ok()?).await?;
    let share = |lock: &&'static str| match *lock {
        SEMAPHORE => Share::part(lock, 1),
        READ_WRITE if reads => Share::part(lock, 1),
        _ => Share::whole(lock, guard.fencing_token_of(lock).expect("an exclusive member has a token")),
    };
    let shares = members.iter().map(share).collect();
    hold(actor, guard, shares).await
}

pub(super) async fn election(actor: &mut Actor) -> Option<()> {
    let client = actor.view();
    let path = actor.rng.pick(&[ELECTIONS[0], ELECTIONS[0], ELECTIONS[1]]);
    let election = match path == ELECTIONS[0] {
        true => (*LeaderLatch::new(&client, path, &actor.name).ok()?).clone(),
        false => (*LeaderSelector::new(&client, path, &actor.name).ok()?).clone(),
    };
    let leadership = take_by(actor, || election.lead(), |limit| election.lead_timeout(limit)).await?;
    hold_whole(actor, leadership, path).await
}

/// Keeps the session's lease for a while, with nothing but heartbeats to renew it.
pub(super) async fn lease(actor: &mut Actor) -> Option<()> {
    let keeper = actor.client.lease_keeper();
    let session_timeout = actor.client.session_timeout();
    let lease = actor.attempt(keeper.lease()).await?.ok()?;
    let mut until = Duration::ZERO;
    let odds = actor.rng.pick(&[2, 50]);
    while let (now, Ok(remaining)) = (actor.journal.now(), lease.remaining()) {
        until = until.max(now + remaining);
        if actor.is_healed() || actor.rng.one_in(odds) {
            break;
        }
        tokio::time::sleep(session_timeout / 8).await;
    }
    actor.journal.record(Record::Promised { session: lease.session_id(), until });
    Some(())
}
