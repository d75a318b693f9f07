//! Independent writes that wait side by side, sent as one `multi`. A server spends far more on a transaction than
//! on a write in it.
//!
//! A *member* is one request group. Nobody can tell the result from that of going alone: if the transaction fails,
//! nothing was applied and no member gets its error. All are sent again, and the one that caused it goes alone.

use zk_proto::{ErrorCode, MultiOp, MultiResult, Request, Response, path};

use super::ephemerals::creates;
use super::group::{Answers, Failure, Reply, plain_answer};

/// The limits of one shared transaction. Servers expand `auth` ACLs, so its log record can be far larger.
pub(crate) const MAX_WRITES: usize = 128;
pub(crate) const MAX_BYTES: usize = 128_000;

/// A member with this many writing requests sends them as one transaction even if nobody joins it.
const MANY_REQUESTS: usize = 8;

/// The bytes of a multi that are no entry's.
const MULTI_OVERHEAD: usize = 17;

/// What a group adds to a shared transaction.
#[derive(Debug, Clone, Copy)]
pub(super) struct Share {
    /// How many of its first requests are writes.
    pub(super) requests: usize,
    writes: usize,
    bytes: usize,
}

/// The parents of the ephemeral sequential nodes that the requests create. Such nodes are locks' contenders,
/// whose zxids are their fencing tokens, so two with one parent must not share a transaction.
fn contended_parents(requests: &[Request]) -> impl Iterator<Item = &str> {
    let all = requests.iter().flat_map(creates);
    let contenders = all.filter(|create| create.kind.is_ephemeral() && create.kind.is_sequential());
    contenders.map(|create| path::split(&create.path).0)
}

impl Share {
    /// Measures a group that has the form "writes, then reads", and fits in one shared transaction.
    pub(super) fn of(requests: &[Request]) -> Option<Self> {
        let (writes, reads) =
            requests.split_at(requests.iter().take_while(|request| request.is_write()).count());
        let mut share = Self { requests: writes.len(), writes: 0, bytes: 0 };
        for request in writes {
            share.writes += match request {
                Request::Create(_) | Request::Delete { .. } | Request::SetData { .. } => 1,
                Request::Multi(ops) if !ops.is_empty() => ops.len(),
                _ => return None,
            };
            // An entry's header is one byte longer than a request's.
            share.bytes += request.frame_length() + 1;
        }
        let is_read = |request: &Request| !request.is_write() && !matches!(request, Request::Auth { .. });
        if writes.is_empty() || share.writes > MAX_WRITES || !reads.iter().all(is_read) {
            return None;
        }
        let parents: Vec<_> = contended_parents(writes).collect();
        let has_rivals = parents.iter().enumerate().any(|(index, parent)| parents[..index].contains(parent));
        (!has_rivals).then_some(share)
    }
}

/// How many members the next transaction may have. One failing member costs all the others a round trip, so the
/// limit falls where many writes fail, down to sending each alone, and rises again while they succeed.
#[derive(Debug)]
pub(super) struct MemberLimit {
    limit: usize,
    successes: usize,
}

impl Default for MemberLimit {
    fn default() -> Self {
        Self { limit: MAX_WRITES, successes: 0 }
    }
}

impl MemberLimit {
    /// The fewest successes in a row that raise the limit.
    const STREAK: usize = 8;

    pub(super) fn get(&self) -> usize {
        self.limit
    }

    pub(super) fn record(&mut self, members: usize, succeeded: bool) {
        if !succeeded {
            self.successes = 0;
            self.limit = (members / 2).max(self.limit / 4).clamp(1, self.limit);
            return;
        }
        self.successes += members;
        if self.successes >= self.limit.max(Self::STREAK) {
            self.successes = 0;
            self.limit = (self.limit + self.limit.div_ceil(2)).min(MAX_WRITES);
        }
    }
}

/// What a request was before it joined the transaction, which is the form that its answer must have.
#[derive(Debug, Clone, Copy)]
enum Form {
    Single,
    Multi { writes: usize },
}

impl Form {
    fn writes(self) -> usize {
        match self {
            Self::Single => 1,
            Self::Multi { writes } => writes,
        }
    }
}

/// A shared transaction while members join it.
#[derive(Debug)]
pub(super) struct WriteBatchBuilder {
    requests: Vec<Request>,
    requests_of_member: Vec<usize>,
    contended_parents: Vec<String>,
    writes_left: usize,
    bytes_left: usize,
}

impl WriteBatchBuilder {
    pub(super) fn new(max_request_size: usize) -> Self {
        Self {
            requests: Vec::new(),
            requests_of_member: Vec::new(),
            contended_parents: Vec::new(),
            writes_left: MAX_WRITES,
            bytes_left: MAX_BYTES.min(max_request_size).saturating_sub(MULTI_OVERHEAD),
        }
    }

    pub(super) fn members(&self) -> usize {
        self.requests_of_member.len()
    }

    /// Whether a group with these requests can join. The first always can, since it may end up alone.
    pub(super) fn has_room_for(&self, share: Share, requests: &[Request]) -> bool {
        self.members() == 0
            || (share.writes <= self.writes_left
                && share.bytes <= self.bytes_left
                && !contended_parents(requests)
                    .any(|parent| self.contended_parents.iter().any(|known| known == parent)))
    }

    pub(super) fn add(&mut self, share: Share, writes: impl Iterator<Item = Request>) -> &[Request] {
        let start = self.requests.len();
        self.requests.extend(writes);
        self.requests_of_member.push(share.requests);
        self.writes_left = self.writes_left.saturating_sub(share.writes);
        self.bytes_left = self.bytes_left.saturating_sub(share.bytes);
        let added = &self.requests[start..];
        self.contended_parents.extend(contended_parents(added).map(str::to_owned));
        added
    }

    /// Whether to send one transaction. A lone member gains from that only if it has many requests, and loses a round
    /// trip if one of them fails. It may also be too large.
    pub(super) fn is_worth_joining(&self) -> bool {
        self.members() > 1 || (self.requests.len() >= MANY_REQUESTS && self.bytes_left > 0)
    }

    /// The requests as they came, for a member that nobody joined.
    pub(super) fn into_requests(self) -> Vec<Request> {
        self.requests
    }

    pub(super) fn join(self) -> (Request, WriteBatch) {
        let mut ops = Vec::with_capacity(MAX_WRITES - self.writes_left);
        let mut forms = Vec::with_capacity(self.requests.len());
        for request in self.requests {
            let mut form = Form::Single;
            match request {
                Request::Create(create) => ops.push(MultiOp::Create(create)),
                Request::Delete { path, version } => ops.push(MultiOp::Delete { path, version }),
                Request::SetData { path, data, version } => {
                    ops.push(MultiOp::SetData { path, data, version })
                }
                Request::Multi(own) => {
                    form = Form::Multi { writes: own.len() };
                    ops.extend(own);
                }
                _ => {}
            }
            forms.push(form);
        }
        let batch = WriteBatch { writes: ops.len(), forms, requests_of_member: self.requests_of_member };
        (Request::Multi(ops), batch)
    }
}

/// Which entries of a shared transaction are whose.
#[derive(Debug)]
pub(super) struct WriteBatch {
    forms: Vec<Form>,
    requests_of_member: Vec<usize>,
    pub(super) writes: usize,
}

impl WriteBatch {
    pub(super) fn members(&self) -> usize {
        self.requests_of_member.len()
    }

    pub(super) fn requests(&self) -> usize {
        self.forms.len()
    }

    /// Returns the answers of each member. `reply` is the transaction's, with an entry for each write.
    pub(super) fn split(
        self,
        reply: Result<Result<Vec<MultiResult>, ErrorCode>, Failure>,
        zxid: i64,
    ) -> Vec<Answers> {
        let entries = match reply {
            Ok(Ok(entries)) => entries,
            Ok(Err(ErrorCode::Throttled)) => {
                return self.answer_each(|_, _| plain_answer(Err(ErrorCode::Throttled)));
            }
            Ok(Err(_)) => return self.answer_each(|_, _| Err(Failure::RolledBack { may_be_cause: true })),
            Err(failure) => return self.answer_each(|_, _| Err(failure)),
        };
        if entries.iter().any(|entry| matches!(entry, MultiResult::Failed(_))) {
            let cause = entries.iter().position(|entry| matches!(entry, MultiResult::Failed(Some(_))));
            return self.answer_each(|first, form| {
                let may_be_cause = cause.is_none_or(|cause| (first..first + form.writes()).contains(&cause));
                Err(Failure::RolledBack { may_be_cause })
            });
        }
        let mut entries = entries.into_iter();
        self.answer_each(|_, form| {
            let response = match form {
                Form::Multi { writes } => Response::Multi(entries.by_ref().take(writes).collect()),
                Form::Single => match entries.next() {
                    Some(MultiResult::Created(path, Some(stat))) => Response::Created(path, stat),
                    Some(MultiResult::Created(path, None)) => Response::Path(path),
                    Some(MultiResult::DataSet(stat)) => Response::Stat(stat),
                    _ => Response::Empty,
                },
            };
            Ok(Reply { result: Ok(response), watch: None, zxid })
        })
    }

    /// Calls `answer` for each request, with the position of its first entry.
    fn answer_each(self, mut answer: impl FnMut(usize, Form) -> Result<Reply, Failure>) -> Vec<Answers> {
        let mut forms = self.forms.into_iter();
        let mut first = 0;
        let mut members = Vec::with_capacity(self.requests_of_member.len());
        for requests in self.requests_of_member {
            let mut answers = Answers::with_capacity(requests);
            for form in forms.by_ref().take(requests) {
                answers.push(answer(first, form));
                first += form.writes();
            }
            members.push(answers);
        }
        members
    }
}
