//! A write's way: from a member to the leader, and back to every member as a commit.

use std::sync::Arc;

use zk_proto::{ErrorCode, Perms, Request, Response};

use super::auth::{Credentials, MAX_FILLED_IN};
use super::connection::{Answer, MAX_UNSENT, Slot};
use super::member::Link;
use super::tree::Znode;
use super::txn::{Draft, Txn};
use super::write::Writer;
use super::{ConnId, Engine};
use crate::config::Version;

/// A request that only the leader can answer. It outlives its connection.
pub(crate) struct Proposal {
    pub conn: ConnId,
    pub session: i64,
    pub credentials: Credentials,
    pub xid: i32,
    /// A write that could not be decoded can still take its turn, and a zxid.
    pub request: Result<Request, ErrorCode>,
}

impl Engine {
    /// Starts the next transaction.
    pub(super) fn draft(&mut self) -> Draft<'_> {
        let zxid = self.tree.zxid.saturating_add(1);
        let time = self.wall_time();
        Draft::new(&mut self.tree, zxid, time)
    }

    /// Runs a proposal from member `from` on the leader.
    pub(super) fn decide(&mut self, from: usize, proposal: Proposal) {
        let Proposal { conn, session, credentials, xid, request } = proposal;
        let owner = self.sessions.get(session).map(|session| session.owner);
        let zxid = self.tree.zxid.saturating_add(1);
        let time = self.wall_time();
        let mut draft = Draft::new(&mut self.tree, zxid, time);
        let is_sync = matches!(request, Ok(Request::Sync { .. }));
        let answer = match request {
            Ok(Request::Sync { path }) => Answer::Reply(xid, Ok(Response::Path(path))),
            Ok(Request::CloseSession) => {
                self.sessions.remove(session);
                draft.close_session(session);
                Answer::Reply(xid, Ok(Response::Empty))
            }
            _ if owner.is_none() => Answer::Reply(xid, Err(ErrorCode::SessionExpired)),
            _ if owner != Some(from) => Answer::HangUp,
            request => {
                let config = &self.config;
                let mut writer = Writer {
                    draft: &mut draft,
                    config,
                    session,
                    credentials: &credentials,
                    is_from_follower: self.leader != Some(from),
                    acl_room: MAX_FILLED_IN,
                };
                Answer::Reply(xid, request.and_then(|request| writer.run(&request)))
            }
        };
        let txn = (!is_sync).then(|| draft.commit());
        if let Some(conn) = self.connections.get_mut(&conn)
            && let Some(slot) = conn.queue.iter_mut().find(|slot| matches!(slot, Slot::Unsent))
        {
            *slot = Slot::Decided(self.tree.zxid, answer);
        }
        if let Some(txn) = txn {
            self.publish(txn, Some(conn));
        }
        self.answer_in_order(conn);
    }

    /// Hands a commit to every member. `author` is the connection that waits for it.
    pub(super) fn publish(&mut self, txn: Txn, author: Option<ConnId>) {
        let author = author.and_then(|id| self.connections.get(&id)).map(|conn| (conn.member, conn.id));
        if let Some((member, id)) = author.filter(|_| txn.closed_session.is_some()) {
            // Its reply has to go out before the commit closes it.
            self.members[member].waiting.insert(id);
        }
        self.traffic.transactions += 1;
        let txn = Arc::new(txn);
        for index in 0..self.members.len() {
            let member = &mut self.members[index];
            match member.view {
                Some(_) => member.backlog.push_back((self.now, txn.clone())),
                None => self.announce(index, &txn),
            }
        }
    }

    /// Applies the oldest commit that the member lacks, if there is one.
    pub(super) fn apply_next(&mut self, index: usize) -> bool {
        let member = &mut self.members[index];
        let (Some(view), Some((_, txn))) = (&mut member.view, member.backlog.pop_front()) else {
            return false;
        };
        txn.replay(view);
        self.announce(index, &txn);
        true
    }

    /// Tells a member's clients of a commit that it has just applied: events first, then replies.
    fn announce(&mut self, index: usize, txn: &Txn) {
        let zxid = if self.config.version >= Version::V3_9 { txn.zxid } else { -1 };
        for event in &txn.events {
            for id in self.members[index].watches.trigger(event.kind, &event.path) {
                let Some(conn) = self.connections.get_mut(&id) else { continue };
                if conn.output.len() > MAX_UNSENT {
                    tracing::warn!(peer = %conn.peer, "closing a connection that does not read its events");
                    self.close(id);
                } else if conn.credentials.require(Perms::READ, &event.acl).is_ok() {
                    conn.notify(event.kind, &event.path, zxid);
                    self.ready.insert(id);
                }
            }
        }
        for id in std::mem::take(&mut self.members[index].waiting) {
            self.send_answers(id);
        }
        if let Some(id) = txn.closed_session.and_then(|session| self.members[index].by_session.get(&session))
        {
            self.close(*id);
        }
    }

    /// Sends the answers that are due, and makes a lagging member catch up as far as they need.
    pub(super) fn answer_in_order(&mut self, id: ConnId) {
        self.send_answers(id);
        while let Some(conn) = self.connections.get(&id)
            && matches!(conn.queue.front(), Some(Slot::Decided(..)))
            && self.members[conn.member].link == Link::Lagging
            && self.apply_next(conn.member)
        {}
    }

    /// Ends a session as its timeout would. Returns whether it was open.
    pub(crate) fn expire(&mut self, session: i64) -> bool {
        if self.sessions.remove(session) {
            let mut draft = self.draft();
            draft.close_session(session);
            let txn = draft.commit();
            self.publish(txn, None);
            return true;
        }
        let is_local = self.members.iter_mut().any(|member| member.local_sessions.remove(session));
        if is_local {
            self.close_where(|_, id| id == Some(session));
        }
        is_local
    }

    /// One pass over the container and TTL nodes. Returns how many it deleted.
    pub(crate) fn sweep(&mut self) -> usize {
        let now = self.wall_time();
        let due: Vec<_> = self.tree.reapable().take_while(|(due, _)| *due < now).cloned().collect();
        for (_, path) in &due {
            let mut draft = self.draft();
            draft.delete(path);
            let txn = draft.commit();
            self.publish(txn, None);
        }
        due.len()
    }

    /// Edits a node on every member, with no event and no new zxid. Returns whether it exists.
    pub(crate) fn preset(&mut self, path: &str, edit: impl FnOnce(&mut Znode)) -> bool {
        let zxid = self.tree.zxid;
        let mut draft = Draft::new(&mut self.tree, zxid, 0);
        draft.edit(path, None, edit);
        let txn = draft.commit();
        self.publish(txn, None);
        self.tree.get(path).is_some()
    }

    pub(crate) fn skip_to_zxid(&mut self, zxid: i64) {
        let txn = Draft::new(&mut self.tree, zxid, 0).commit();
        self.publish(txn, None);
    }
}
