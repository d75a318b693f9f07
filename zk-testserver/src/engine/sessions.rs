//! Sessions and their deadlines.

use std::collections::{BTreeMap, BTreeSet};

use zk_proto::Secret;

use crate::config::{Millis, next_multiple};

pub(crate) struct Session {
    pub password: Secret,
    pub timeout: Millis,
    /// The member that the session last shook hands with. Only that one may write for it.
    pub owner: usize,
    deadline: Millis,
}

pub(crate) struct Sessions {
    tick: Millis,
    all: BTreeMap<i64, Session>,
    by_deadline: BTreeSet<(Millis, i64)>,
}

impl Sessions {
    pub(crate) fn new(tick: Millis) -> Self {
        Self { tick, all: BTreeMap::new(), by_deadline: BTreeSet::new() }
    }

    pub(crate) fn get(&self, id: i64) -> Option<&Session> {
        self.all.get(&id)
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (i64, &Session)> {
        self.all.iter().map(|(id, session)| (*id, session))
    }

    /// Opens a session, or resumes it with a new timeout and owner.
    pub(crate) fn open(&mut self, id: i64, password: Secret, timeout: Millis, owner: usize, now: Millis) {
        self.remove(id);
        self.all.insert(id, Session { password, timeout, owner, deadline: 0 });
        self.touch(id, now);
    }

    /// Gives the session to another member, if the password is right.
    pub(crate) fn set_owner(&mut self, id: i64, password: &Secret, owner: usize) {
        if let Some(session) = self.all.get_mut(&id).filter(|session| session.password == *password) {
            session.owner = owner;
        }
    }

    pub(crate) fn remove(&mut self, id: i64) -> bool {
        self.all.remove(&id).is_some_and(|session| self.by_deadline.remove(&(session.deadline, id)))
    }

    pub(crate) fn touch(&mut self, id: i64, now: Millis) {
        let Some(session) = self.all.get_mut(&id) else { return };
        let deadline = next_multiple(now.saturating_add(session.timeout), self.tick);
        if deadline != session.deadline {
            self.by_deadline.remove(&(session.deadline, id));
            self.by_deadline.insert((deadline, id));
            session.deadline = deadline;
        }
    }

    pub(crate) fn touch_all(&mut self, now: Millis) {
        for id in self.all.keys().copied().collect::<Vec<_>>() {
            self.touch(id, now);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Millis> {
        self.by_deadline.first().map(|(deadline, _)| *deadline)
    }

    pub(crate) fn first_expired(&self, now: Millis) -> Option<i64> {
        self.by_deadline.first().filter(|(deadline, _)| *deadline <= now).map(|(_, id)| *id)
    }
}
