//! The barrier and the double barrier.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::try_join;
use tokio::time::{sleep, timeout};
use zk_client::ErrorKind;
use zk_recipes::{DistributedBarrier, DistributedDoubleBarrier};

use super::actor::{Actor, story};
use crate::Check;
use crate::schedule::RngExt;

/// Far longer than any outage that a session survives.
const LONGEST_ENTRY: Duration = Duration::from_secs(60);

/// Sets a barrier of its own, and removes it.
pub(super) async fn single(actor: &mut Actor) -> Option<()> {
    let path = format!("/gates/{}", actor.new_mark());
    let barrier = DistributedBarrier::new(&actor.view(), &path).ok()?;
    let set = actor.attempt(barrier.set()).await;
    actor.expect(&set);
    set?.ok()?;

    let limit = actor.rng.up_to(actor.longest_rest);
    if matches!(actor.attempt(barrier.wait_timeout(limit)).await, Some(Ok(true))) {
        actor.journal.violation(Check::Exclusion, format!("{} passed {path}, which is up", actor.name));
    }
    // Whatever becomes of the call, the removal goes on. If it does not, this step is stuck.
    let impatient = DistributedBarrier::new(&actor.view(), &path).ok()?;
    actor.attempt(impatient.remove()).await;
    barrier.wait().await.ok()
}

/// Sends two members through a barrier for two: one that all workers share, or one of its own that a crash has
/// left open.
pub(super) async fn double(actor: &mut Actor) -> Option<()> {
    let is_shared = actor.rng.bool();
    let path = if is_shared { "/phases/shared".to_owned() } else { format!("/phases/{}", actor.name) };
    let session = actor.client.session_id();
    let is_deserted = !is_shared && leave_ready_behind(actor, &path).await.is_some();

    let barrier = DistributedDoubleBarrier::new(&actor.view(), &path, 2).ok()?;
    let arrival_gap = actor.rng.up_to(actor.longest_rest);
    let work = actor.rng.up_to(actor.longest_rest);
    let round = actor.attempt(pass_as_pair(&barrier, arrival_gap, work)).await;
    let fault = match &round {
        None => return None,
        Some(Ok(None)) => "the barrier did not open for two members".to_owned(),
        Some(Ok(Some(passage))) if passage.entered_alone && is_deserted => {
            "a member entered alone".to_owned()
        }
        Some(Ok(Some(passage))) if passage.left_early => "a member left while another worked".to_owned(),
        Some(Ok(_)) => return Some(()),
        Some(Err(error)) if error.kind() == Some(&ErrorKind::SessionLost) => story(&round),
        Some(Err(error)) => {
            actor.journal.violation(Check::Progress, format!("{} in {path}: {error}", actor.name));
            return None;
        }
    };
    // Members whose session has ended are not waited for. The client may not know of that end until it writes.
    while actor.client.sync().for_path("/").await.is_err() {
        sleep(Duration::from_millis(100)).await;
    }
    if actor.client.session_id() == session {
        actor.journal.violation(Check::Exclusion, format!("{} in {path}: {fault}", actor.name));
    }
    None
}

/// Leaves what a crashed round does. Returns `Some` if the directory is then known to have no members.
async fn leave_ready_behind(actor: &mut Actor, path: &str) -> Option<()> {
    let create = actor.client.create().creating_parents_if_needed().or_set_data();
    create.for_path(format!("{path}/ready"), "").await.ok()?;
    let children = actor.client.get_children().for_path(path).await.ok()?;
    children.iter().all(|name| name == "ready").then_some(())
}

struct Passage {
    entered_alone: bool,
    left_early: bool,
}

/// The second member arrives `arrival_gap` after the first, and leaves `work` after it. Returns `None` if
/// they do not both get in, as when the first one's session ends after it has entered.
async fn pass_as_pair(
    barrier: &DistributedDoubleBarrier,
    arrival_gap: Duration,
    work: Duration,
) -> zk_recipes::Result<Option<Passage>> {
    let has_arrived = AtomicBool::new(false);
    let first = async { Ok((barrier.enter().await?, !has_arrived.load(Ordering::Relaxed))) };
    let second = async {
        sleep(arrival_gap).await;
        has_arrived.store(true, Ordering::Relaxed);
        barrier.enter().await
    };
    let Ok(entered) = timeout(LONGEST_ENTRY, try_join(first, second)).await else { return Ok(None) };
    let ((first, entered_alone), second) = entered?;

    let is_done = AtomicBool::new(false);
    let first = async { first.leave().await.map(|()| !is_done.load(Ordering::Relaxed)) };
    let second = async {
        sleep(work).await;
        is_done.store(true, Ordering::Relaxed);
        second.leave().await
    };
    let (left_early, ()) = try_join(first, second).await?;
    Ok(Some(Passage { entered_alone, left_early }))
}
