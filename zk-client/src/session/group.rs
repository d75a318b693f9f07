//! Requests that travel together, and what becomes of each.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::oneshot;
use zk_proto::{ErrorCode, Request, Response};

use crate::SessionId;
use crate::watch::Subscription;

/// The server's answer to one request.
#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) result: Result<Response, ErrorCode>,
    pub(crate) watch: Option<Subscription>,
}

/// Why a request has no reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Failure {
    /// Not sent, for want of a connection.
    NotConnected,
    /// Not sent, because its session has ended.
    SessionLost,
    /// Not sent, because the client is closing.
    Closed,
    /// Sent, and then the connection broke. If it was applied, its zxid is above `last_seen_zxid`.
    Lost { last_seen_zxid: i64 },
    /// The reply had this size, and was discarded.
    TooLarge(usize),
    /// The read's batch failed as a whole; it may succeed alone.
    Batch,
}

pub(crate) type Answer = Result<Reply, Failure>;
pub(crate) type Answers = Vec<Answer>;

/// An answer that the client gives in the server's place.
pub(super) fn refusal(code: ErrorCode) -> Answer {
    Ok(Reply { result: Err(code), watch: None })
}

/// Which unwatched reads of a group may join a `multiRead`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Batching {
    Off,
    /// A listing can have any size, so it joins only on request.
    #[default]
    Data,
    DataAndListings,
}

/// The conditions under which a group is sent.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct SendOptions {
    pub(crate) fail_fast: bool,
    pub(crate) session: Option<SessionId>,
    /// The group looks for a lost write, of which a read-only server knows nothing.
    pub(crate) needs_quorum: bool,
    /// The group is still sent while the client closes.
    pub(crate) cleanup: bool,
    pub(crate) batching: Batching,
}

/// Requests that go out in order with nothing of another caller's between them.
#[derive(Debug)]
pub(crate) struct RequestGroup {
    unsent: std::vec::IntoIter<Request>,
    unanswered: usize,
    answers: Answers,
    pub(super) options: SendOptions,
    taken: Option<Arc<AtomicBool>>,
    caller: oneshot::Sender<Answers>,
}

/// The caller's end of a group. Dropping it withdraws a group that has not started.
#[derive(Debug)]
pub(crate) struct PendingReplies {
    pub(crate) answers: oneshot::Receiver<Answers>,
    /// For writes: set by whichever comes first, the driver that sends them or the caller that gives up.
    taken: Option<Arc<AtomicBool>>,
}

impl PendingReplies {
    /// Makes sure that no write of the group is sent from now on. Returns false if one already was.
    pub(crate) fn withdraw(&self) -> bool {
        claim(self.taken.as_deref())
    }
}

fn claim(taken: Option<&AtomicBool>) -> bool {
    taken.is_none_or(|taken| !taken.swap(true, Ordering::AcqRel))
}

impl RequestGroup {
    pub(crate) fn new(requests: Vec<Request>, options: SendOptions) -> (Self, PendingReplies) {
        let taken = requests.iter().any(Request::is_write).then(Arc::default);
        let (caller, receiver) = oneshot::channel();
        let pending = PendingReplies { answers: receiver, taken: taken.clone() };
        let answers = Answers::with_capacity(requests.len());
        (Self { unsent: requests.into_iter(), unanswered: 0, answers, options, taken, caller }, pending)
    }

    pub(super) fn unsent(&self) -> &[Request] {
        self.unsent.as_slice()
    }

    fn is_wanted(&self) -> bool {
        !self.caller.is_closed()
    }

    /// Answers all that is left, and hands the answers to the caller.
    fn land(mut self, sent: Failure, unsent: impl Fn() -> Answer) {
        self.answers.extend(std::iter::repeat_with(|| Err(sent)).take(self.unanswered));
        self.answers.extend(self.unsent.map(|_| unsent()));
        // If the caller has left, dropping the answers removes any watches in them.
        let _ = self.caller.send(self.answers);
    }

    /// Answers a group that has not started.
    pub(super) fn reject(self, answer: impl Fn() -> Answer) {
        self.land(Failure::NotConnected, answer);
    }
}

/// Every group that the session has accepted, in order.
#[derive(Debug, Default)]
pub(super) struct RequestGroups {
    /// Only the last can have unsent requests.
    started: VecDeque<RequestGroup>,
    queued: VecDeque<RequestGroup>,
    /// The length at which withdrawn groups are swept out, so that an outage does not pile them up.
    sweep_at: usize,
}

impl RequestGroups {
    pub(super) fn push(&mut self, group: RequestGroup) {
        if self.queued.len() >= self.sweep_at {
            self.queued.retain(RequestGroup::is_wanted);
            self.sweep_at = 2 * self.queued.len() + 64;
        }
        self.queued.push_back(group);
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.started.back().is_some_and(|group| !group.unsent().is_empty())
            || self.queued.iter().any(RequestGroup::is_wanted)
    }

    /// The next request to send. RequestGroups that `veto` refuses are answered here, and withdrawn ones dropped.
    pub(super) fn peek(
        &mut self,
        veto: impl Fn(&RequestGroup) -> Option<ErrorCode>,
    ) -> Option<(&Request, Batching)> {
        while self.started.back().is_none_or(|group| group.unsent().is_empty()) {
            let group = self.queued.pop_front()?;
            if let Some(code) = veto(&group) {
                group.reject(|| refusal(code));
            } else if group.is_wanted() && claim(group.taken.as_deref()) {
                self.started.push_back(group);
            }
        }
        let group = self.started.back()?;
        Some((group.unsent().first()?, group.options.batching))
    }

    /// Takes the request that `peek` showed.
    pub(super) fn take(&mut self) -> Option<Request> {
        let group = self.started.back_mut()?;
        let request = group.unsent.next()?;
        group.unanswered += 1;
        Some(request)
    }

    /// Answers the oldest request that was sent.
    pub(super) fn answer(&mut self, answer: Answer) {
        let Some(group) = self.started.front_mut() else { return };
        group.unanswered = group.unanswered.saturating_sub(1);
        group.answers.push(answer);
        if group.unanswered == 0
            && group.unsent().is_empty()
            && let Some(group) = self.started.pop_front()
        {
            let _ = group.caller.send(group.answers);
        }
    }

    /// Ends the groups that had started. `refused` is the position of one sent request that the server did answer.
    pub(super) fn on_disconnect(&mut self, last_seen_zxid: i64, refused: Option<(usize, ErrorCode)>) {
        if let Some((position, code)) = refused {
            (0..position).for_each(|_| self.answer(Err(Failure::Lost { last_seen_zxid })));
            self.answer(refusal(code));
        }
        for group in self.started.drain(..) {
            group.land(Failure::Lost { last_seen_zxid }, || Err(Failure::NotConnected));
        }
    }

    /// Fails the queued groups whose options `applies` picks.
    pub(super) fn fail_queued(&mut self, failure: Failure, applies: impl Fn(&SendOptions) -> bool) {
        for group in std::mem::take(&mut self.queued) {
            if applies(&group.options) {
                group.reject(|| Err(failure));
            } else {
                self.queued.push_back(group);
            }
        }
    }
}
