//! Members coming and going, and who leads. Elections take no time.

use super::Engine;
use super::member::{Link, Service};
use super::sessions::Sessions;
use crate::config::Millis;

impl Engine {
    /// When a member that goes out of reach now has been missed for too long.
    pub(crate) fn sync_deadline(&self) -> Millis {
        self.now.saturating_add(self.config.sync_limit)
    }

    pub(crate) fn set_link(&mut self, index: usize, link: Link) {
        let was_up = self.members[index].link.is_up();
        // The sync limit counts from the first of several faults in a row.
        let link = match (self.members[index].link, link) {
            (Link::CutOff(_) | Link::Alone, Link::CutOff(_)) => return,
            (Link::Stalled(limit), Link::CutOff(_)) => Link::CutOff(limit),
            (Link::Stalled(limit) | Link::CutOff(limit), Link::Stalled(_)) => Link::Stalled(limit),
            (Link::Stalled(limit), link) if link.is_up() => {
                self.wake(index, limit);
                link
            }
            _ => link,
        };
        let member = &mut self.members[index];
        member.link = link;
        if matches!(link, Link::Stopped | Link::Alone) || (link.is_up() && member.outdated) {
            self.start_afresh(index);
        }
        if matches!(link, Link::InSync | Link::Stopped) {
            while self.apply_next(index) {}
            self.members[index].view = None;
        } else {
            self.members[index].view.get_or_insert_with(|| self.tree.clone());
        }
        self.review_quorum();
        if link.is_up() {
            // The leader's pings have waited on the link too, ahead of any commit, and are answered now.
            if !was_up {
                self.report_touches_of(index);
            }
            self.deliver_to_leader(index);
        }
        self.serve_connections(index);
    }

    /// What a member has sent arrives in order, so an earlier report comes before the requests. Apache's leader
    /// queues requests and checks handshakes at once, so a handshake takes effect before requests that it followed.
    fn deliver_to_leader(&mut self, index: usize) {
        for session in std::mem::take(&mut self.members[index].told) {
            self.sessions.touch(session, self.now);
        }
        self.move_waiting_sessions_to(index);
        while let Some(proposal) = self.members[index].outbox.pop_front() {
            self.decide(index, proposal);
        }
    }

    /// The link of a member that is cut off carries what waits on it, first to the leader and then back.
    pub(crate) fn flicker(&mut self, index: usize) -> bool {
        let member = &self.members[index];
        if !matches!(member.link, Link::CutOff(_)) || member.outdated || member.outbox.is_empty() {
            return false;
        }
        self.deliver_to_leader(index);
        let member = &mut self.members[index];
        member.told = std::mem::take(&mut member.touched);
        while self.apply_next(index) {}
        self.serve_connections(index);
        true
    }

    /// A process that was paused can read its clients before it hears from its peers.
    fn wake(&mut self, index: usize, limit: Millis) {
        self.members[index].link = Link::CutOff(limit);
        self.serve_connections(index);
        self.members[index].outdated |= limit <= self.now && self.members.len() > 1;
    }

    fn serve_connections(&mut self, index: usize) {
        let of_member = self.connections.values().filter(|conn| conn.member == index);
        for id in of_member.map(|conn| conn.id).collect::<Vec<_>>() {
            self.answer_in_order(id);
            self.handle_input(id);
            self.ready.insert(id);
        }
    }

    pub(crate) fn set_read_only(&mut self, read_only: bool) {
        self.config.read_only = read_only;
        self.review_quorum();
    }

    /// What a member does when it loses its leader: it drops its clients and all that it held for them.
    fn start_afresh(&mut self, index: usize) {
        self.close_where(|member, _| member == index);
        let member = &mut self.members[index];
        member.outbox.clear();
        member.touched.clear();
        member.told.clear();
        member.local_sessions = Sessions::new(self.config.tick);
        member.leads = false;
        member.outdated = false;
        if member.link.is_up() {
            while self.apply_next(index) {}
        }
    }

    pub(super) fn review_quorum(&mut self) {
        // Nobody deposes a lone server that stalls, so its sessions get no fresh timeout.
        let counts =
            |link: Link| link.is_up() || (self.members.len() == 1 && matches!(link, Link::Stalled(_)));
        let up: Vec<_> = (0..self.members.len()).filter(|index| counts(self.members[*index].link)).collect();
        let has_quorum = up.len() * 2 > self.members.len() && !self.config.read_only;
        let leader = self.leader.filter(|leader| up.contains(leader)).or(up.last().copied());
        let leader = leader.filter(|_| has_quorum);
        if leader != self.leader {
            self.change_leader(leader, &up);
        }
        let without_leader = match self.config.read_only || self.config.read_only_without_quorum {
            true => Service::ReadOnly,
            false => Service::None,
        };
        for index in 0..self.members.len() {
            let member = &mut self.members[index];
            let service = match member.link {
                Link::Stopped => Service::None,
                Link::CutOff(_) | Link::Stalled(_) => member.service,
                link if link.is_up() && has_quorum => Service::Full,
                _ => without_leader,
            };
            if std::mem::replace(&mut member.service, service) != service {
                self.start_afresh(index);
            }
            if self.leader == Some(index) {
                self.members[index].leads = true;
            }
        }
    }

    fn change_leader(&mut self, leader: Option<usize>, up: &[usize]) {
        self.leader = leader;
        let is_ensemble = self.members.len() > 1;
        for member in &mut self.members {
            member.outdated = is_ensemble;
        }
        if is_ensemble {
            for index in up.iter() {
                self.start_afresh(*index);
            }
        }
        if leader.is_some() {
            self.sessions.touch_all(self.now);
            if is_ensemble {
                // The high half of a zxid counts the leaders.
                self.skip_to_zxid((self.tree.zxid | 0xFFFF_FFFF).saturating_add(1));
            }
        }
    }

    /// When the member finds out that it is cut off.
    pub(super) fn gives_up_at(&self, index: usize) -> Option<Millis> {
        if let Link::CutOff(limit) = self.members[index].link { Some(limit) } else { None }
    }
}
