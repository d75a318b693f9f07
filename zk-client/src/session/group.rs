//! Requests that are sent together, and what becomes of each.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::oneshot;
use zk_proto::{ErrorCode, Request, Response};

use super::ephemerals;
use super::write_batch::Share;
use crate::status::SessionId;
use crate::watch::Subscription;

/// The server's answer to one request.
#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) result: Result<Response, ErrorCode>,
    pub(crate) watch: Option<Subscription>,
    /// For a write that succeeded, the zxid of its transaction.
    pub(crate) zxid: i64,
}

/// Why a request has no reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Failure {
    /// Not sent, because there is no connection.
    NotConnected,
    /// Not sent, because its session has ended.
    SessionLost,
    /// Not sent, because the client is closing.
    Closed,
    /// Not sent, because the session has too many ephemeral nodes.
    TooManyEphemerals,
    /// Sent, and then the connection broke. If it was applied, its zxid is above `last_seen_zxid`.
    Lost { last_seen_zxid: i64 },
    /// The reply had this size, and was discarded.
    TooLarge(usize),
    /// The read's batch failed as a whole; it may succeed alone.
    ReadBatchFailed,
    /// The write's shared transaction failed, so it was not applied. If it may have been the cause, only sending
    /// it alone gives its own result.
    RolledBack { may_be_cause: bool },
}

pub(crate) type Answer = Result<Reply, Failure>;
pub(crate) type Answers = Vec<Answer>;

/// Returns an answer that has nothing but its result.
pub(super) fn plain_answer(result: Result<Response, ErrorCode>) -> Answer {
    Ok(Reply { result, watch: None, zxid: 0 })
}

/// Which unwatched reads of a group may join a `multiRead`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Batching {
    Off,
    /// A listing can have any size, so it joins only on request.
    #[default]
    Data,
    DataAndListings,
    /// Both kinds, where the caller vouches that the replies are small. They share a batch with no other kind.
    SmallReplies,
}

/// The conditions under which a group is sent.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct SendOptions {
    pub(crate) fail_fast: bool,
    pub(crate) session: Option<SessionId>,
    /// The group checks on a lost write, of which a read-only server knows nothing.
    pub(crate) needs_quorum: bool,
    /// The group is still sent while the client closes.
    pub(crate) cleanup: bool,
    /// The group was accepted before, and its batch failed. It too is still sent while the client closes.
    pub(crate) is_resend: bool,
    pub(crate) batching: Batching,
    /// The group's writes may share a transaction with those of other groups.
    pub(crate) shares_transaction: bool,
}

/// One caller's requests, which go out in order and are answered together.
#[derive(Debug)]
pub(crate) struct RequestGroup {
    unsent: std::vec::IntoIter<Request>,
    unanswered: usize,
    answers: Answers,
    pub(super) options: SendOptions,
    /// What the group adds to a shared transaction, if it can join one.
    pub(super) share: Option<Share>,
    /// What its creates add to the session's ephemeral nodes.
    pub(super) ephemeral_bytes: usize,
    taken: Option<Arc<AtomicBool>>,
    recipient: Recipient,
}

/// Who gets a group's answers.
enum Recipient {
    Caller(oneshot::Sender<Answers>),
    Callback(Box<dyn FnOnce(Answers) + Send>),
}

impl fmt::Debug for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recipient").finish_non_exhaustive()
    }
}

/// The caller's end of a group. Dropping it withdraws a group that has not started.
#[derive(Debug)]
pub(crate) struct PendingReplies {
    pub(crate) answers: oneshot::Receiver<Answers>,
    /// For writes: set by whichever comes first, the session that sends them or the caller that gives up.
    taken: Option<Arc<AtomicBool>>,
}

impl PendingReplies {
    /// Makes sure that no write of the group is sent from now on. Returns false if one already was.
    pub(crate) fn withdraw(&self) -> bool {
        take_first(self.taken.as_deref())
    }
}

fn take_first(taken: Option<&AtomicBool>) -> bool {
    taken.is_none_or(|taken| !taken.swap(true, Ordering::AcqRel))
}

impl RequestGroup {
    pub(crate) fn new(requests: Vec<Request>, options: SendOptions) -> (Self, PendingReplies) {
        let taken = requests.iter().any(Request::is_write).then(Arc::default);
        let (caller, answers) = oneshot::channel();
        let pending = PendingReplies { answers, taken: taken.clone() };
        (Self::for_recipient(requests, options, taken, Recipient::Caller(caller)), pending)
    }

    /// A group that cannot be withdrawn, and whose answers wake no task. `callback` runs on the session's thread, so
    /// it must be short and must not log. It is dropped if the driver ends first.
    pub(crate) fn with_callback(
        requests: Vec<Request>,
        options: SendOptions,
        callback: impl FnOnce(Answers) + Send + 'static,
    ) -> Self {
        Self::for_recipient(requests, options, None, Recipient::Callback(Box::new(callback)))
    }

    fn for_recipient(
        requests: Vec<Request>,
        options: SendOptions,
        taken: Option<Arc<AtomicBool>>,
        recipient: Recipient,
    ) -> Self {
        Self {
            share: if options.shares_transaction { Share::of(&requests) } else { None },
            ephemeral_bytes: requests.iter().map(ephemerals::bytes_created).sum(),
            answers: Answers::with_capacity(requests.len()),
            unsent: requests.into_iter(),
            unanswered: 0,
            options,
            taken,
            recipient,
        }
    }

    pub(super) fn unsent(&self) -> &[Request] {
        self.unsent.as_slice()
    }

    pub(super) fn is_wanted(&self) -> bool {
        !matches!(&self.recipient, Recipient::Caller(caller) if caller.is_closed())
    }

    /// Commits to sending the group. Returns false if its caller has withdrawn it.
    pub(super) fn start(&self) -> bool {
        take_first(self.taken.as_deref())
    }

    pub(super) fn take_request(&mut self) -> Option<Request> {
        let request = self.unsent.next()?;
        self.unanswered += 1;
        Some(request)
    }

    /// Answers the oldest request that was sent.
    pub(super) fn answer(&mut self, answer: Answer) {
        self.unanswered = self.unanswered.saturating_sub(1);
        self.answers.push(answer);
    }

    pub(super) fn is_answered(&self) -> bool {
        self.unanswered == 0 && self.unsent().is_empty()
    }

    /// Hands the answers to the caller. If the caller has left, dropping them removes any watches in them.
    pub(super) fn deliver(self) {
        match self.recipient {
            Recipient::Caller(caller) => drop(caller.send(self.answers)),
            Recipient::Callback(callback) => callback(self.answers),
        }
    }

    /// Ends a group whose connection broke.
    pub(super) fn interrupt(mut self, last_seen_zxid: i64) {
        for _ in 0..self.unanswered {
            self.answers.push(Err(Failure::Lost { last_seen_zxid }));
        }
        self.reject(|| Err(Failure::NotConnected));
    }

    /// Gives every unsent request this answer, and ends the group.
    pub(super) fn reject(mut self, answer: impl Fn() -> Answer) {
        for _ in 0..self.unsent.len() {
            self.answers.push(answer());
        }
        self.deliver();
    }
}
