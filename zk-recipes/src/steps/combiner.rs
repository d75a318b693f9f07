//! Letting calls that wait side by side share one run of the same read.

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture, Shared, WeakShared};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::error::Result;

/// Runs one batch of calls at a time. The calls that are made meanwhile form the next batch, so a lone call is never
/// delayed, and every batch starts after all of its calls were made.
///
/// There is no task. Whichever call is polled drives its own batch and the one before, so a call that is dropped or
/// not polled holds up no other.
pub(crate) struct Combiner<I, O> {
    latest: Mutex<Option<Batch<I, O>>>,
}

type Run = BoxFuture<'static, ()>;

/// The calls of a batch; `None` once it has started.
type WaitingCalls<I, O> = Mutex<Option<Vec<Call<I, O>>>>;

struct Batch<I, O> {
    calls: Arc<WaitingCalls<I, O>>,
    run: WeakShared<Run>,
}

struct Call<I, O> {
    input: I,
    /// Whether the batch runs this call's `work`, and so under its deadline.
    is_first: bool,
    /// Is dropped unused if the call is to try again alone.
    result: oneshot::Sender<Result<O>>,
}

impl<I: Clone + Send + 'static, O: Send + 'static> Combiner<I, O> {
    /// Returns what `work` makes of `input`. `work` is given the inputs of a batch in the order of their calls, and
    /// returns an output for each. It must end by this call's deadline.
    ///
    /// A batch runs the `work` of its first call. If that fails, each other call runs its own alone, because it may
    /// have more time left. A call that is dropped before its batch starts is left out.
    ///
    /// `work` must only read: it can run twice for an input, and goes on for a call that is dropped later.
    pub(crate) async fn call<W, F>(&self, input: I, work: W) -> Result<O>
    where
        W: Fn(Vec<I>) -> F + Clone + Send + 'static,
        F: Future<Output = Result<Vec<O>>> + Send + 'static,
    {
        let (result, receiver) = oneshot::channel();
        self.join(Call { input: input.clone(), is_first: false, result }, work.clone()).await;
        match receiver.await {
            Ok(result) => result,
            Err(_) => Ok(work(vec![input]).await?.remove(0)),
        }
    }

    /// Adds the call to the batch that has not started yet, or to a new one, and returns the run of that batch.
    fn join<W, F>(&self, call: Call<I, O>, work: W) -> Shared<Run>
    where
        W: Fn(Vec<I>) -> F + Send + 'static,
        F: Future<Output = Result<Vec<O>>> + Send + 'static,
    {
        let mut latest = self.latest.lock();
        let mut previous = None;
        if let Some(batch) = &*latest
            && let Some(run) = batch.run.upgrade()
        {
            if let Some(calls) = &mut *batch.calls.lock() {
                calls.push(call);
                return run;
            }
            previous = Some(run);
        }
        let calls = Arc::new(Mutex::new(Some(vec![Call { is_first: true, ..call }])));
        let waiting = calls.clone();
        let run = async move {
            OptionFuture::from(previous).await;
            let mut calls = waiting.lock().take().unwrap_or_default();
            calls.retain(|call| !call.result.is_closed());
            let outputs = work(calls.iter().map(|call| call.input.clone()).collect());
            answer(calls, outputs.await);
        };
        let run = run.boxed().shared();
        *latest = run.downgrade().map(|run| Batch { calls, run });
        run
    }
}

fn answer<I, O>(calls: Vec<Call<I, O>>, outputs: Result<Vec<O>>) {
    // Sending fails only if the call has been dropped.
    match outputs {
        Ok(outputs) => {
            for (call, output) in calls.into_iter().zip(outputs) {
                let _ = call.result.send(Ok(output));
            }
        }
        Err(error) => {
            if let Some(first) = calls.into_iter().find(|call| call.is_first) {
                let _ = first.result.send(Err(error));
            }
        }
    }
}

impl<I, O> Default for Combiner<I, O> {
    fn default() -> Self {
        Self { latest: Mutex::new(None) }
    }
}

impl<I, O> fmt::Debug for Combiner<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Combiner").finish_non_exhaustive()
    }
}
