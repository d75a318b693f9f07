//! The budget for a session's ephemeral nodes.
//!
//! The transaction that ends a session lists the paths of all its ephemeral nodes. Servers refuse a log record
//! above about 2 MiB, and the whole ensemble then stops and cannot load its log (ZOOKEEPER-4306). So the count
//! here never falls below the truth: a create counts from when it is sent, and a delete from when it is confirmed.

use std::collections::HashSet;
use std::time::Duration;

use zk_proto::{CreateRequest, ErrorCode, MultiOp, MultiResult, Request, Response};

use crate::clock::Moment;

/// The length in front of each path in that transaction.
const LENGTH_PREFIX: usize = size_of::<i32>();

/// The longest sequence number: ten digits, and a minus sign once the parent's counter has overflowed.
const SEQUENCE_NUMBER: usize = 11;

/// A recount's reply can be as large as the budget, so refused creates cause one at most this often.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(1);

/// The creates in a request, whether it is one itself or a multi.
pub(crate) fn creates(request: &Request) -> impl Iterator<Item = &CreateRequest> {
    let (single, ops) = match request {
        Request::Create(create) => (Some(create), &[][..]),
        Request::Multi(ops) => (None, &ops[..]),
        _ => (None, &[][..]),
    };
    let in_multi =
        ops.iter().filter_map(|op| if let MultiOp::Create(create) = op { Some(create) } else { None });
    single.into_iter().chain(in_multi)
}

/// The most that `request` adds to the transaction that ends the session.
pub(super) fn bytes_created(request: &Request) -> usize {
    let bytes = |create: &CreateRequest| {
        LENGTH_PREFIX + create.path.len() + if create.kind.is_sequential() { SEQUENCE_NUMBER } else { 0 }
    };
    creates(request).filter(|create| create.kind.is_ephemeral()).map(bytes).sum()
}

/// Whether creates may be sent.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Fits,
    /// Not by the present count, which may include nodes that others deleted and creates that were lost.
    /// The server must list the session's nodes first.
    Recount,
    /// A recount is under way.
    Wait,
    Refused,
}

#[derive(Debug, Default)]
pub(super) struct Ephemerals {
    confirmed: HashSet<Box<str>>,
    confirmed_bytes: usize,
    in_flight_bytes: usize,
    /// Of creates whose replies were lost.
    in_doubt_bytes: usize,
    is_recounting: bool,
    last_recount: Option<Moment>,
    /// Of creates that were applied, or may have been, since the last recount.
    bytes_since_recount: usize,
}

impl Ephemerals {
    /// Whether creates of `bytes` may be sent by the present count.
    pub(super) fn fits(&self, bytes: usize, budget: usize) -> bool {
        let counted = self.confirmed_bytes + self.in_flight_bytes + self.in_doubt_bytes;
        bytes == 0 || (!self.is_recounting && counted + bytes <= budget)
    }

    /// Decides on creates of `bytes`. After [`Admission::Recount`] the caller must send the recount.
    pub(super) fn admit(&mut self, now: Moment, bytes: usize, budget: usize) -> Admission {
        if self.fits(bytes, budget) {
            return Admission::Fits;
        }
        if self.is_recounting {
            return Admission::Wait;
        }
        let is_due = self.last_recount.is_none_or(|last| last + RECOUNT_INTERVAL <= now)
            || self.bytes_since_recount > budget / 8;
        if !is_due || bytes > budget {
            return Admission::Refused;
        }
        self.is_recounting = true;
        Admission::Recount
    }

    pub(super) fn on_send(&mut self, request: &Request) {
        self.in_flight_bytes += bytes_created(request);
    }

    /// Takes in the reply to a write; `None` is a reply that was too large to read.
    pub(super) fn on_reply(&mut self, request: &Request, result: Option<&Result<Response, ErrorCode>>) {
        let bytes = bytes_created(request);
        self.in_flight_bytes = self.in_flight_bytes.saturating_sub(bytes);
        match (request, result) {
            (_, None) => self.doubt(bytes),
            (Request::Create(create), Some(Ok(Response::Created(path, _)))) => self.created(create, path),
            (Request::Delete { path, .. }, Some(Ok(_) | Err(ErrorCode::NoNode))) => self.deleted(path),
            (Request::Multi(ops), Some(Ok(Response::Multi(results)))) => {
                for entry in ops.iter().zip(results) {
                    match entry {
                        (MultiOp::Create(create), MultiResult::Created(path, _)) => {
                            self.created(create, path)
                        }
                        (MultiOp::Delete { path, .. }, MultiResult::Deleted) => self.deleted(path),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }

    /// Takes in the server's list of the session's nodes, if it gave one. No create was sent behind the request
    /// for it, so the list is complete.
    pub(super) fn on_recount(&mut self, now: Moment, paths: Option<Vec<String>>) {
        self.is_recounting = false;
        self.last_recount = Some(now);
        self.bytes_since_recount = 0;
        if let Some(paths) = paths {
            self.confirmed = paths.into_iter().map(String::into_boxed_str).collect();
            self.confirmed_bytes = self.confirmed.iter().map(|path| LENGTH_PREFIX + path.len()).sum();
            self.in_doubt_bytes = 0;
        }
    }

    /// The recount got no answer that counts, so the next create that does not fit asks for another.
    pub(super) fn cancel_recount(&mut self) {
        self.is_recounting = false;
    }

    pub(super) fn on_disconnect(&mut self) {
        self.cancel_recount();
        let unanswered = std::mem::take(&mut self.in_flight_bytes);
        self.doubt(unanswered);
    }

    fn doubt(&mut self, bytes: usize) {
        self.in_doubt_bytes += bytes;
        self.bytes_since_recount += bytes;
    }

    fn created(&mut self, create: &CreateRequest, path: &str) {
        if create.kind.is_ephemeral() && self.confirmed.insert(path.into()) {
            self.confirmed_bytes += LENGTH_PREFIX + path.len();
            self.bytes_since_recount += LENGTH_PREFIX + path.len();
        }
    }

    fn deleted(&mut self, path: &str) {
        if self.confirmed.remove(path) {
            self.confirmed_bytes -= LENGTH_PREFIX + path.len();
        }
    }
}
