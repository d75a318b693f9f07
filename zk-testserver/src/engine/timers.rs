//! What happens by itself as time passes. Nothing ticks: an idle server has no deadline.

use super::Engine;
use super::member::{Link, Service};
use crate::config::{Millis, next_multiple};

impl Engine {
    pub(crate) fn next_deadline(&self) -> Option<Millis> {
        let of_members = self.members.iter().enumerate().flat_map(|(index, member)| {
            [self.gives_up_at(index), member.next_apply(), member.local_sessions.next_deadline()]
        });
        let expiry = self.leader.and(self.sessions.next_deadline());
        of_members.chain([expiry, self.next_sweep(), self.next_report()]).flatten().min()
    }

    /// Moves the clock to `now`, through each deadline on the way.
    pub(crate) fn advance(&mut self, now: Millis) {
        while let Some(deadline) = self.next_deadline().filter(|deadline| *deadline <= now) {
            let sweep = self.next_sweep();
            let report = self.next_report();
            self.now = self.now.max(deadline);
            if report == Some(deadline) {
                self.report_touches();
            }
            while let Some(session) = self.leader.and(self.sessions.first_expired(self.now)) {
                self.expire(session);
            }
            if sweep == Some(deadline) {
                self.sweep();
            }
            for index in 0..self.members.len() {
                self.advance_member(index);
            }
        }
        self.now = self.now.max(now);
    }

    fn advance_member(&mut self, index: usize) {
        let now = self.now;
        while self.members[index].next_apply().is_some_and(|due| due <= now) && self.apply_next(index) {}
        while let Some(session) = self.members[index].local_sessions.first_expired(now) {
            self.expire(session);
        }
        if self.gives_up_at(index).is_some_and(|limit| limit <= now) {
            self.set_link(index, Link::Alone);
        }
    }

    fn next_sweep(&self) -> Option<Millis> {
        let (due, _) = self.leader.and(self.tree.reapable().next())?;
        let due = Millis::try_from(due.saturating_sub(self.started)).unwrap_or(0);
        Some(next_multiple(due.max(self.now), self.config.sweep_interval))
    }

    /// Followers tell the leader every half tick which sessions they have heard from. On real servers that has
    /// any phase. Here it comes just before a tick, so that rounding an expiry up adds no time to spare.
    fn next_report(&self) -> Option<Millis> {
        let mut followers = self.members.iter().filter(|member| member.link.is_up());
        let has_news = followers.any(|member| member.service == Service::Full && !member.touched.is_empty());
        has_news.then(|| next_multiple(self.now.saturating_add(1), self.config.tick.div_ceil(2)) - 1)
    }

    fn report_touches(&mut self) {
        for index in 0..self.members.len() {
            self.report_touches_of(index);
        }
    }

    pub(super) fn report_touches_of(&mut self, index: usize) {
        let member = &mut self.members[index];
        if member.link.is_up() {
            for session in std::mem::take(&mut member.touched) {
                self.sessions.touch(session, self.now);
            }
        }
    }
}
