//! Opening and resuming sessions.

use bytes::Bytes;
use zk_proto::{ConnectRequest, ConnectResponse, ErrorCode, Reader, Secret, frame};

use super::connection::{Answer, HangUp, Slot};
use super::member::Service;

use super::{ConnId, Engine};
use crate::config::Millis;

const PASSWORD_LENGTH: usize = 16;

impl Engine {
    pub(super) fn handle_handshake(&mut self, id: ConnId, frame: Bytes) -> Result<(), HangUp> {
        let request: ConnectRequest = Reader::new(frame).read().map_err(|_| HangUp)?;
        let conn = self.connections.get_mut(&id).ok_or(HangUp)?;
        let index = conn.member;
        let member = &self.members[index];
        let read_only = member.service == Service::ReadOnly;
        let is_new = request.session_id == 0;
        let is_local = is_new || member.local_sessions.get(request.session_id).is_some();
        if member.service == Service::None
            || request.last_zxid_seen > member.view.as_ref().unwrap_or(&self.tree).zxid
            || (read_only && !(request.read_only == Some(true) && is_local))
        {
            return Err(HangUp);
        }
        if read_only && !self.config.local_sessions {
            conn.reply(0, 0, Err(ErrorCode::NotReadOnly));
            return Err(HangUp);
        }
        // Even a wrong password costs the session its connection to this member.
        if let Some(older) = member.by_session.get(&request.session_id) {
            self.close(*older);
        }
        let (session_id, password) = match is_new {
            true => self.new_identity(index),
            false => (request.session_id, Secret(Bytes::copy_from_slice(&request.password.0))),
        };
        let (min, max) = self.config.session_timeouts();
        let timeout = Millis::try_from(request.timeout_ms).unwrap_or(0).clamp(min, max);
        let conn = self.connections.get_mut(&id).ok_or(HangUp)?;
        let member = &mut self.members[index];
        let sessions = if read_only { &mut member.local_sessions } else { &mut self.sessions };
        let flag = request.read_only.map(|_| read_only);
        if !is_new && sessions.get(session_id).is_none_or(|session| session.password != password) {
            let password = Secret(Bytes::from_static(&[0; PASSWORD_LENGTH]));
            conn.send(&ConnectResponse { timeout_ms: 0, session_id: 0, password, read_only: flag });
            return Err(HangUp);
        }
        sessions.open(session_id, password.clone(), timeout, index, self.now);
        member.by_session.insert(session_id, id);
        conn.session = Some(session_id);

        let is_transaction = is_new && !read_only;
        let after = if is_transaction { self.tree.zxid.saturating_add(1) } else { i64::MIN };
        let timeout_ms = i32::try_from(timeout).unwrap_or(i32::MAX);
        let response = ConnectResponse { timeout_ms, session_id, password, read_only: flag };
        conn.queue.push_back(Slot::Decided(after, Answer::Handshake(response)));
        if is_transaction {
            self.skip_to_zxid(after);
        }
        self.answer_in_order(id);
        Ok(())
    }

    /// Makes the member the owner of each session whose handshake waits there, even if its client has given up.
    pub(super) fn move_waiting_sessions_to(&mut self, index: usize) {
        let waiting = self.connections.values().filter(|conn| conn.member == index && conn.session.is_none());
        for conn in waiting {
            if let Ok(Some(frame)) = frame::split(&mut conn.input.clone(), self.config.max_request)
                && let Ok(request) = Reader::new(frame).read::<ConnectRequest>()
            {
                self.sessions.set_owner(request.session_id, &request.password, index);
            }
        }
    }

    /// As on Apache ZooKeeper, an id is the member's number in the top byte, the start time and a count.
    fn new_identity(&mut self, member: usize) -> (i64, Secret) {
        self.sessions_opened += 1;
        let serial =
            (self.started.cast_unsigned() << 16).wrapping_add(self.sessions_opened) & (u64::MAX >> 8);
        let mut password = vec![0; PASSWORD_LENGTH];
        self.random.fill(&mut password);
        (((member as u64 + 1) << 56 | serial).cast_signed(), Secret(password.into()))
    }
}
