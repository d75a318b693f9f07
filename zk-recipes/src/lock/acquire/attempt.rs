//! The retry loop of an acquire, the order of a multi-lock's members, and the wait for the session's lease.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::join_all;
use zk_client::{Error, ErrorKind, RecipeExt, Result, SessionLease};

use super::grant::Hold;
use super::part::Part;
use super::round::{Retry, Round, Step, WaitMode};
use crate::lock::queue::{Contender, Directory, EarlierDeletes};
use crate::steps::{failure, patient};
use crate::telemetry::LockKind;

/// Takes all of `parts`. Returns `None` if somebody is in the way and `mode` does not wait.
pub(crate) async fn acquire(
    home: &Directory,
    parts: &[Part],
    mode: WaitMode,
    kind: LockKind,
) -> Result<Option<Hold>> {
    // Whatever a lost create did is undone, so its outcome is no concern of the caller's.
    retry(home, parts, mode, kind).await.map_err(|error: Error| match error.path() {
        Some(_) if !error.is_outcome_unknown() => error,
        _ => failure("acquire", &home.path, error.kind().clone()),
    })
}

async fn retry(home: &Directory, parts: &[Part], mode: WaitMode, kind: LockKind) -> Result<Option<Hold>> {
    let bounded = home.client.as_one_call();
    let has_waited = AtomicBool::new(mode == WaitMode::Forever);
    let mode = if mode == WaitMode::Forever { WaitMode::Wait } else { mode };
    let mut earlier_deletes = Vec::new();
    if mode == WaitMode::Try {
        earlier_deletes.extend(parts.iter().map(|part| part.home().unfinished_deletes()));
    }
    loop {
        let connecting = if has_waited.load(Ordering::Relaxed) { patient(&bounded) } else { bounded.clone() };
        let session = connecting.wait_connected().await?;
        let round = Round { session, mode, bounded: bounded.clone(), has_waited: &has_waited };
        match take_all(parts, &round, kind).await {
            Ok(hold) => return Ok(Some(hold)),
            // What was in the way may be a node that this client had given up before the call. So it tries once more.
            Err(Retry::Busy) if earlier_deletes.iter().any(EarlierDeletes::may_have_blocked) => {
                for deletes in std::mem::take(&mut earlier_deletes) {
                    bounded.wait_for("acquire", &home.path, deletes.ended()).await?;
                }
            }
            Err(Retry::Busy) => return Ok(None),
            Err(Retry::Failed(error)) => return Err(error),
            Err(Retry::NodeLost) if has_waited.load(Ordering::Relaxed) => {}
            Err(Retry::NodeLost) => {
                let is_same_session = bounded.session_id() == Some(session);
                let cause =
                    if is_same_session { ErrorKind::RequiredNodeGone } else { ErrorKind::SessionLost };
                bounded.back_off(failure("acquire", &home.path, cause)).await?;
            }
        }
    }
}

/// One attempt. Whoever waits for a part holds only earlier ones, which is why multi-locks cannot deadlock.
async fn take_all(parts: &[Part], round: &Round<'_>, kind: LockKind) -> Step<Hold> {
    let is_multi = parts.len() > 1;
    // Two callers who do not wait could each get one part at once, and then both give up. So they go in order.
    let mut taken =
        if is_multi && round.waits() { Box::pin(take_free(parts, round)).await? } else { Vec::new() };
    for part in parts.iter().skip(taken.len()) {
        let member_round = is_multi.then(|| round.for_member(&part.home().client, round.mode));
        match part.take(member_round.as_ref().unwrap_or(round)).await {
            Err(Retry::Busy) => return round.withdraw(taken.into_iter().rev().flatten()).await,
            contenders => taken.push(contenders?),
        }
    }
    confirm_stale_nodes(&taken, round).await?;
    let lease = session_lease(&taken, round).await?;
    // Checked before the grant exists, so that a node lost while waiting is not logged as a lost lock.
    for contender in taken.iter().flatten() {
        if !contender.state.is_alive()? {
            return Err(Retry::NodeLost);
        }
    }
    let hold = Hold::new(parts, taken, lease, kind).ok_or(Retry::NodeLost)?;
    if hold.grant.state.remaining().is_ok() { Ok(hold) } else { Err(Retry::NodeLost) }
}

/// Tries all parts at once, and keeps those before the first that is busy.
async fn take_free(parts: &[Part], round: &Round<'_>) -> Step<Vec<Vec<Contender>>> {
    let mut probes = Vec::new();
    for part in parts {
        probes.push(async move { part.take(&round.for_member(&part.home().client, WaitMode::Probe)).await });
    }
    join_all(probes).await.into_iter().take_while(|taken| !matches!(taken, Err(Retry::Busy))).collect()
}

/// Has the quorum confirm that the contender's node exists. As a write, it also renews the session's lease.
async fn confirm_node(contender: &Contender, round: &Round<'_>) -> Result<()> {
    round.client().transaction().requiring(contender.path()).commit().await?;
    Ok(())
}

/// Confirms the nodes that were last seen too long ago, as when the caller was not polled.
async fn confirm_stale_nodes(taken: &[Vec<Contender>], round: &Round<'_>) -> Result<()> {
    let stale = taken.iter().flatten().filter(|contender| contender.is_stale());
    let checks: Vec<_> = stale.map(|contender| confirm_node(contender, round)).collect();
    join_all(checks).await.into_iter().collect()
}

/// Waits for a lease of the round's session. There is none if it ran out in an outage, or if the client was idle.
async fn session_lease(taken: &[Vec<Contender>], round: &Round<'_>) -> Step<SessionLease> {
    let first = taken.iter().flatten().next().ok_or(Retry::NodeLost)?;
    let client = &round.bounded;
    let keeper = client.lease_keeper();
    // For a waiter, the watcher has as a rule asked for a heartbeat already, which brings the lease.
    let mut is_lease_coming = first.has_waited();
    loop {
        match keeper.current() {
            Some(lease) if lease.session_id() == round.session => return Ok(lease),
            Some(_) => return Err(Retry::NodeLost),
            None if is_lease_coming => is_lease_coming = false,
            None => confirm_node(first, round).await?,
        }
        if let Ok(lease) = client.timeout(client.session_timeout() / 6, keeper.lease()).await {
            lease?;
        }
    }
}
