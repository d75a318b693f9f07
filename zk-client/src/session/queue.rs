//! Every request group that the session has accepted, in order.

use std::collections::VecDeque;

use zk_proto::{ErrorCode, Request};

use super::group::{Answer, Answers, Failure, RequestGroup, SendOptions, plain_answer};

#[derive(Debug, Default)]
pub(super) struct RequestQueue {
    /// Groups that have had a request sent. Several can still have unsent ones, since the writes of a shared
    /// transaction go ahead of all their groups' reads.
    started: VecDeque<RequestGroup>,
    /// This many of the first started groups are known to have nothing left to send.
    fully_sent: usize,
    waiting: VecDeque<RequestGroup>,
    /// The length at which withdrawn groups are swept out, so that an outage does not pile them up.
    sweep_at: usize,
}

impl RequestQueue {
    pub(super) fn push(&mut self, group: RequestGroup) {
        if self.waiting.len() >= self.sweep_at {
            self.waiting.retain(RequestGroup::is_wanted);
            self.sweep_at = 2 * self.waiting.len() + 64;
        }
        self.waiting.push_back(group);
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.started.range(self.fully_sent..).any(|group| !group.unsent().is_empty())
            || self.waiting.iter().any(RequestGroup::is_wanted)
    }

    /// The first started group that has more to send.
    pub(super) fn partly_sent(&mut self) -> Option<&mut RequestGroup> {
        while self.started.get(self.fully_sent)?.unsent().is_empty() {
            self.fully_sent += 1;
        }
        self.started.get_mut(self.fully_sent)
    }

    /// The groups that have not started.
    pub(super) fn waiting(&self) -> impl Iterator<Item = &RequestGroup> {
        self.waiting.iter()
    }

    /// The first group that has not started. Those whose callers have left are dropped.
    pub(super) fn first_waiting(&mut self) -> Option<&RequestGroup> {
        while !self.waiting.front()?.is_wanted() {
            self.waiting.pop_front();
        }
        self.waiting.front()
    }

    pub(super) fn reject_first_waiting(&mut self, answer: impl Fn() -> Answer) {
        if let Some(group) = self.waiting.pop_front() {
            group.reject(answer);
        }
    }

    /// Starts the first waiting group. Returns `None` if its caller has just withdrawn it.
    pub(super) fn start_first_waiting(&mut self) -> Option<&mut RequestGroup> {
        let group = self.waiting.pop_front().filter(RequestGroup::start)?;
        self.started.push_back(group);
        self.started.back_mut()
    }

    /// Takes the next request of a started group, or else starts the first waiting group.
    pub(super) fn take_request(&mut self) -> Option<Request> {
        match self.partly_sent() {
            Some(group) => group.take_request(),
            None => self.start_first_waiting()?.take_request(),
        }
    }

    /// Answers the oldest request that was sent.
    pub(super) fn answer(&mut self, answer: Answer) {
        let Some(group) = self.started.front_mut() else { return };
        group.answer(answer);
        if group.is_answered()
            && let Some(group) = self.started.pop_front()
        {
            self.fully_sent = self.fully_sent.saturating_sub(1);
            group.deliver();
        }
    }

    /// Answers the writes of a shared transaction, given for each of the oldest groups in turn.
    pub(super) fn answer_shared(&mut self, answers: Vec<Answers>) {
        self.fully_sent = self.fully_sent.saturating_sub(answers.len());
        let mut awaiting_reads = Vec::new();
        for answers in answers {
            let Some(mut group) = self.started.pop_front() else { break };
            for answer in answers {
                group.answer(answer);
            }
            if group.is_answered() {
                group.deliver();
            } else {
                awaiting_reads.push(group);
            }
        }
        for group in awaiting_reads.into_iter().rev() {
            self.started.push_front(group);
            self.fully_sent = 0;
        }
    }

    /// Ends the groups that had started. `refused` is the position of one sent request that the server did answer.
    pub(super) fn on_disconnect(&mut self, last_seen_zxid: i64, refused: Option<(usize, ErrorCode)>) {
        if let Some((position, code)) = refused {
            for _ in 0..position {
                self.answer(Err(Failure::Lost { last_seen_zxid }));
            }
            self.answer(plain_answer(Err(code)));
        }
        self.fully_sent = 0;
        for group in self.started.drain(..) {
            group.interrupt(last_seen_zxid);
        }
    }

    /// Fails the waiting groups whose options `applies` picks.
    pub(super) fn fail_waiting(&mut self, failure: Failure, applies: impl Fn(&SendOptions) -> bool) {
        for group in std::mem::take(&mut self.waiting) {
            if applies(&group.options) {
                group.reject(|| Err(failure));
            } else {
                self.waiting.push_back(group);
            }
        }
    }
}
