//! A guaranteed delete: of the node that the caller meant, and not of a later one with its name.

use std::sync::atomic::Ordering;
use std::time::{SystemTime, UNIX_EPOCH};

use zk_proto::{ErrorCode, Request, Response, Stat};

use super::{Progress, Task, submit};
use crate::ops::delete_descendants;
use crate::retry::Call;
use crate::scope::ServerPath;
use crate::{Client, ErrorKind, Result, SessionId};

const MAX_PENDING: usize = 100_000;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Guaranteed {
    version: i32,
    recursive: bool,
    owner: Option<SessionId>,
    /// What the client had seen when the call was made: a zxid, its session, and the wall clock in milliseconds.
    seen_zxid: i64,
    session: Option<SessionId>,
    called_at: i64,
    /// The `czxid` of the node that is meant.
    pinned: Option<i64>,
}

impl Guaranteed {
    pub(crate) fn start(
        client: &Client,
        path: &ServerPath,
        version: i32,
        recursive: bool,
        owner: Option<SessionId>,
    ) -> Result<Progress> {
        let shared = client.shared();
        let refuse = |kind| Err(client.0.scope.error("delete", Some(path), kind));
        if shared.closing.is_cancelled() {
            return refuse(shared.stop_reason());
        }
        // A delete by owner cleans up after a node that was made, so those are bounded already.
        if owner.is_none() && shared.cleanups.count() >= MAX_PENDING {
            return refuse(ErrorKind::QueueFull { limit: MAX_PENDING });
        }
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let delete = Self {
            version,
            recursive,
            owner,
            seen_zxid: shared.seen_zxid.load(Ordering::Relaxed),
            session: client.session_id(),
            called_at: i64::try_from(since_epoch.as_millis()).unwrap_or(i64::MAX),
            pinned: None,
        };
        Ok(submit(client, path.clone(), Task::Guaranteed(delete)))
    }

    /// Equal for deletes that mean the same node in the same way.
    pub(super) fn as_key(&self) -> Self {
        Self { called_at: 0, ..self.clone() }
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.pinned.is_some()
    }

    /// For a node that an outage kept the client from looking at when the call was made.
    fn is_newer_than_call(&self, client: &Client, stat: &Stat) -> bool {
        let is_of_later_session =
            Some(stat.ephemeral_owner) == client.session_id().filter(|id| Some(*id) != self.session);
        self.seen_zxid > 0
            && stat.czxid > self.seen_zxid
            && (stat.ctime > self.called_at || is_of_later_session)
    }

    /// Whether the node at `path` is still the one that is meant.
    async fn is_there(&mut self, call: &mut Call<'_>, path: &str, delayed: bool) -> Result<bool> {
        let stat = match call.read(&Request::Exists { path: path.to_owned(), watch: false }).await?.result {
            Ok(Response::Stat(stat)) => stat,
            Err(ErrorCode::NoNode) => return Ok(false),
            // Deleting takes no right to read, so this node cannot be told from its successors.
            Err(ErrorCode::NoAuth) => return Ok(true),
            Err(code) => return Err(call.refused(code)),
            Ok(_) => return Err(call.error(ErrorKind::BadReply)),
        };
        if let Some(owner) = self.owner.filter(|owner| *owner != stat.ephemeral_owner) {
            tracing::debug!(path, owner, "sparing a node of another session");
            return Ok(false);
        }
        if self.pinned.is_none()
            && self.owner.is_none()
            && delayed
            && self.is_newer_than_call(call.client, &stat)
        {
            return Err(call.error(ErrorKind::Superseded));
        }
        Ok(*self.pinned.get_or_insert(stat.czxid) == stat.czxid)
    }

    pub(super) async fn try_once(&mut self, call: &mut Call<'_>, path: &str, delayed: bool) -> Result<bool> {
        let request = Request::Delete { path: path.to_owned(), version: self.version };
        while self.is_there(call, path, delayed).await? {
            match call.write_settled(&request, false).await?.result {
                Ok(_) => return Ok(true),
                Err(ErrorCode::NoNode) => break,
                Err(ErrorCode::NotEmpty) if self.recursive => delete_descendants(call, path).await?,
                Err(code) => return Err(call.refused(code)),
            }
        }
        Ok(false)
    }
}
