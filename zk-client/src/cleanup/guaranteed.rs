//! A guaranteed delete: of the node that the caller meant, and not of a later one with its name.

use std::time::{SystemTime, UNIX_EPOCH};

use zk_proto::{ErrorCode, Request, Response, Stat};

use super::{PendingDelete, Task, send_now, submit};
use crate::call::Call;
use crate::delete_tree::delete_descendants;
use crate::scope::ServerPath;
use crate::session::{Answers, Failure, PendingReplies};
use crate::{Client, ErrorKind, Result, SessionId, Status};

const MAX_PENDING: usize = 100_000;

/// What a call asked for. Of two equal ones, the later also sees to the earlier one's node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Conditions {
    pub(crate) version: i32,
    pub(crate) recursive: bool,
    pub(crate) owner: Option<SessionId>,
    pub(crate) spares_ephemeral: bool,
}

#[derive(Debug)]
pub(crate) struct Guaranteed {
    pub(super) conditions: Conditions,
    /// What the client had seen when the call was made: a zxid, its status, and the wall clock in milliseconds.
    seen_zxid: i64,
    status: Status,
    called_at: i64,
    /// Sent in the call's own place among the client's calls, so it cannot see a node that a later one makes.
    first_read: Option<PendingReplies>,
    /// The job had to wait its turn, so the first read tells which node is meant but not that it is still there.
    pub(super) has_waited: bool,
    /// The `czxid` of the node that is meant.
    pinned: Option<i64>,
}

impl Guaranteed {
    pub(crate) fn start(client: &Client, path: &ServerPath, conditions: Conditions) -> Result<PendingDelete> {
        let core = client.core();
        let published = &core.driver.published;
        let refuse = |kind| Err(client.0.scope.error("delete", Some(path), kind));
        if published.closing.is_cancelled() {
            return refuse(published.stop_reason());
        }
        // A delete by owner cleans up after a node that was made, so those are bounded already.
        if conditions.owner.is_none() && core.driver.demand.cleanups() >= MAX_PENDING {
            return refuse(ErrorKind::QueueFull { limit: MAX_PENDING });
        }
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut delete = Self {
            conditions,
            seen_zxid: published.last_seen_zxid(),
            status: client.status(),
            called_at: i64::try_from(since_epoch.as_millis()).unwrap_or(i64::MAX),
            first_read: None,
            has_waited: false,
            pinned: None,
        };
        delete.first_read = send_now(core, Self::reads(path));
        Ok(submit(client, path.clone(), Task::Guaranteed(delete)))
    }

    /// The reads that show the node. A sync goes first, since a server that lags may not have heard of the node
    /// yet, or may still show ours when another has taken its place.
    fn reads(path: &str) -> Vec<Request> {
        vec![Request::Sync { path: "/".to_owned() }, Request::Exists { path: path.to_owned(), watch: false }]
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.pinned.is_some()
    }

    /// For a node that an outage kept the client from looking at when the call was made.
    fn is_newer_than_call(&self, client: &Client, stat: &Stat) -> bool {
        let is_of_later_session = Some(stat.ephemeral_owner)
            == client.session_id().filter(|id| Some(*id) != self.status.session_id);
        self.seen_zxid > 0
            && stat.czxid > self.seen_zxid
            && (stat.ctime > self.called_at || is_of_later_session)
    }

    /// Whether the node at `path` is still the one that is meant.
    async fn is_there(&mut self, call: &mut Call<'_>, path: &str, is_retry: bool) -> Result<bool> {
        let answers = match self.first_read.take() {
            Some(pending) => pending.answers.await.map_err(|_| call.failed(Failure::Closed))?,
            None => call.send(&Self::reads(path), false).await?,
        };
        let stat = match last_result(call, answers)? {
            Ok(Response::Stat(stat)) => stat,
            Err(ErrorCode::NoNode) => return Ok(false),
            // Deleting takes no right to read. Only an owner can tell this node from its successors.
            Err(ErrorCode::NoAuth) => match self.conditions.owner {
                Some(owner) => return is_ephemeral_of(call, path, owner).await,
                None => return Ok(true),
            },
            Err(code) => return Err(call.refused(code)),
            Ok(_) => return Err(call.error(ErrorKind::BadReply)),
        };
        if let Some(owner) = self.conditions.owner.filter(|owner| *owner != stat.ephemeral_owner) {
            let path = path.to_owned();
            call.client
                .core()
                .runtimes
                .report(move || tracing::debug!(path, owner, "sparing a node of another session"));
            return Ok(false);
        }
        if self.conditions.spares_ephemeral && stat.is_ephemeral() {
            let path = path.to_owned();
            call.client.core().runtimes.report(move || tracing::debug!(path, "sparing an ephemeral node"));
            return Ok(false);
        }
        let delayed = is_retry || call.client.status().connections != self.status.connections;
        if self.pinned.is_none()
            && self.conditions.owner.is_none()
            && delayed
            && self.is_newer_than_call(call.client, &stat)
        {
            return Err(call.error(ErrorKind::Superseded));
        }
        Ok(*self.pinned.get_or_insert(stat.czxid) == stat.czxid)
    }

    pub(super) async fn try_once(&mut self, call: &mut Call<'_>, path: &str, is_retry: bool) -> Result<bool> {
        if std::mem::take(&mut self.has_waited) && !self.is_there(call, path, is_retry).await? {
            return Ok(false);
        }
        let request = Request::Delete { path: path.to_owned(), version: self.conditions.version };
        while self.is_there(call, path, is_retry).await? {
            match call.write_settled(&request, false).await?.result {
                Ok(_) => return Ok(true),
                Err(ErrorCode::NoNode) => break,
                Err(ErrorCode::NotEmpty) if self.conditions.recursive => {
                    delete_descendants(call, path).await?
                }
                Err(code) => return Err(call.refused(code)),
            }
        }
        Ok(false)
    }
}

/// The result of a group's last request, unless an earlier one failed.
fn last_result(call: &Call<'_>, answers: Answers) -> Result<Result<Response, ErrorCode>> {
    answers.into_iter().try_fold(Ok(Response::Empty), |earlier, answer| {
        earlier.map_err(|code| call.refused(code))?;
        Ok(answer.map_err(|failure| call.failed(failure))?.result)
    })
}

/// A session can list its own ephemeral nodes whatever their ACLs.
async fn is_ephemeral_of(call: &mut Call<'_>, path: &str, owner: SessionId) -> Result<bool> {
    match call.read(&Request::GetEphemerals { prefix: path.to_owned() }).await?.result {
        Ok(Response::Names(paths)) => {
            Ok(call.client.session_id() == Some(owner) && paths.iter().any(|own| own == path))
        }
        Err(code) => Err(call.refused(code)),
        Ok(_) => Err(call.error(ErrorKind::BadReply)),
    }
}
