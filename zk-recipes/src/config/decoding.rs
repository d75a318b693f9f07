//! The task that decodes a subscription's snapshots as they come, so that the last good value is kept even while
//! nobody reads.
//!
//! Decoders and the destructors of values are the user's code, so they run on the blocking pool.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use tokio::sync::watch;
use zk_client::{Client, ErrorKind, RecipeExt};

use crate::cache::{Cache, Snapshot};
use crate::error::{Error, Result};
use crate::telemetry::{self, Counted, warn_limited};

/// How long the user's code may hold up later changes before the subscription is stale.
const LONGEST_DECODE: Duration = Duration::from_secs(1);

/// What subscribers are given.
pub(super) trait State: Clone + Send + Sync + 'static {
    fn is_stale(&self) -> bool;

    fn set_stale(&mut self, is_stale: bool);

    /// Returns the error of a node that the state depends on and that may no longer be read.
    fn why_unreadable(&self) -> Option<&Error>;
}

/// Turns the snapshots of a subscription's caches into its state.
pub(super) trait Decoder: Send + 'static {
    type State: State;

    /// Decodes what has changed since the last call, and returns whether anything has.
    fn update(&mut self, snapshots: &[Snapshot]) -> bool;

    /// Returns the state as of the last update. The caller sets whether it is stale.
    fn state(&self) -> Self::State;
}

/// What the task publishes.
#[derive(Clone)]
pub(super) struct Decoded<S> {
    pub(super) state: S,
    /// Grows when the state changes.
    pub(super) revision: u64,
    /// The latest snapshot of each cache that the state stands for.
    pub(super) snapshots: Vec<Snapshot>,
    /// Why the state is stale although its caches may not be.
    pub(super) fault: Option<Error>,
    /// Counts the subscription as a stale cache while it has a fault.
    stale_gauge: Option<Arc<Counted>>,
}

struct Task<S> {
    client: Client,
    path: String,
    decoded: watch::Sender<Decoded<S>>,
    /// Each cache's snapshots, with its index.
    updates: SelectAll<BoxStream<'static, (usize, Snapshot)>>,
    latest: Vec<Snapshot>,
}

fn panicked(path: &str) -> Error {
    let cause =
        ErrorKind::InvalidArgument("a value's destructor panicked, or the runtime has stopped".into());
    zk_client::Error::new("config", Some(path), cause).into()
}

/// Decodes the first state within `caller`'s deadline for a call, and starts the task. The task ends with the
/// caches, which it does not keep alive.
pub(super) async fn start<D: Decoder>(
    caller: &Client,
    path: &str,
    caches: &[Cache],
    mut decoder: D,
) -> Result<watch::Receiver<Decoded<D::State>>> {
    let snapshots: Vec<_> = caches.iter().map(Cache::snapshot).collect();
    let first = caller.run_blocking(move || {
        decoder.update(&snapshots);
        (decoder, snapshots)
    });
    let (decoder, snapshots) = caller.wait_for("decode", path, first).await?.ok_or_else(|| panicked(path))?;
    let mut state = decoder.state();
    if let Some(error) = state.why_unreadable() {
        return Err(error.clone());
    }
    state.set_stale(snapshots.iter().any(Snapshot::is_stale));

    let latest = snapshots.clone();
    let (decoded, receiver) =
        watch::channel(Decoded { state, revision: 0, snapshots, fault: None, stale_gauge: None });
    let numbered =
        |(index, cache): (usize, &Cache)| cache.snapshots().map(move |snapshot| (index, snapshot)).boxed();
    let updates = stream::select_all(caches.iter().enumerate().map(numbered));
    let task = Task { client: caller.for_background(), path: path.to_owned(), decoded, updates, latest };
    caller.spawn_background(task.run(decoder));
    Ok(receiver)
}

impl<S: State> Task<S> {
    async fn run(mut self, decoder: impl Decoder<State = S>) {
        let decoder = self.follow(decoder).await;
        if decoder.is_none() {
            self.mark_stale(panicked(&self.path));
        }
        // These may hold the last references to values.
        let Self { client, decoded, .. } = self;
        client.run_blocking(move || drop((decoded, decoder))).await;
    }

    /// Decodes until the caches have stopped, and gives the decoder back. Returns `None` after a panic.
    async fn follow<D: Decoder<State = S>>(&mut self, mut decoder: D) -> Option<D> {
        let mut is_behind = false;
        loop {
            if !is_behind {
                let Some((index, snapshot)) = self.updates.next().await else { return Some(decoder) };
                self.latest[index] = snapshot;
            }
            self.take_ready_updates();
            let began = self.client.now();
            let snapshots = self.latest.clone();
            let update = move || (decoder.update(&snapshots), decoder, snapshots);
            let (has_changed, returned, snapshots) = self.run_user_code(update).await?;
            decoder = returned;
            // After a slow decode, the state stays stale until the changes that it held up are decoded too.
            is_behind = self.client.now() - began >= LONGEST_DECODE && self.take_ready_updates();

            let mut next = self.decoded.borrow().clone();
            next.state = decoder.state();
            next.snapshots = snapshots;
            next.fault = if is_behind { Some(self.too_slow()) } else { next.state.why_unreadable().cloned() };
            let replaced = self.publish(next, has_changed);
            if has_changed {
                let began = self.client.now();
                self.run_user_code(move || drop(replaced)).await?;
                // A slow destructor has made the state stale, which only the next decode can undo.
                is_behind |= self.client.now() - began >= LONGEST_DECODE;
            }
        }
    }

    /// Takes the snapshots that have come, and returns whether there were any.
    fn take_ready_updates(&mut self) -> bool {
        let mut has_taken = false;
        while let Some(Some((index, snapshot))) =
            tokio::task::unconstrained(self.updates.next()).now_or_never()
        {
            self.latest[index] = snapshot;
            has_taken = true;
        }
        has_taken
    }

    /// Runs `code` on the blocking pool, and marks the state stale if it takes long. Returns `None` after a panic.
    async fn run_user_code<T: Send + 'static>(
        &mut self,
        code: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let client = self.client.clone();
        let mut done = std::pin::pin!(client.run_blocking(code));
        if let Ok(outcome) = client.timeout(LONGEST_DECODE, &mut done).await {
            return outcome;
        }
        self.mark_stale(self.too_slow());
        done.await
    }

    fn too_slow(&self) -> Error {
        zk_client::Error::new("decode", Some(&self.path), ErrorKind::Timeout).into()
    }

    fn mark_stale(&self, fault: Error) {
        let mut next = self.decoded.borrow().clone();
        next.fault = Some(fault);
        self.publish(next, false);
    }

    /// Publishes `next`, as stale if it has a fault or a stale snapshot. Returns what it replaces.
    fn publish(&self, mut next: Decoded<S>, has_changed: bool) -> Decoded<S> {
        let is_stale = next.fault.is_some() || next.snapshots.iter().any(Snapshot::is_stale);
        next.state.set_stale(is_stale);
        if has_changed || is_stale != self.decoded.borrow().state.is_stale() {
            next.revision += 1;
        }
        match next.fault.clone() {
            Some(cause) if next.stale_gauge.is_none() => {
                next.stale_gauge = Some(Arc::new(telemetry::cache_stale()));
                let path = self.path.clone();
                warn_limited!(&self.client, "cache is stale", ?path, %cause);
            }
            Some(_) => {}
            None => next.stale_gauge = None,
        }
        self.decoded.send_replace(next)
    }
}
