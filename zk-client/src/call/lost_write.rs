//! Proving that a write whose reply was lost was not applied.
//!
//! The session starts its next connection with a quorum write, and retires a session that it gave up on, so the
//! lost write is decided before these reads run. If it was applied, its zxid is above the last one seen.

use std::collections::BTreeMap;

use bytes::Bytes;
use zk_proto::{ANY_VERSION, CreateRequest, ErrorCode, MultiOp, Request, Response, Stat, path};

use crate::session::{Answer, Answers, Reply};

/// The mark that a write leaves on the tree.
enum Effect<'a> {
    Create { sequential: bool },
    Delete,
    SetData { data: &'a Option<Bytes>, version: i32 },
    SetAcl { version: i32 },
}

enum Seen {
    Missing,
    /// With its data, if that was asked for.
    Present(Stat, Option<Bytes>),
    /// The client may not read it.
    Hidden,
}

fn effects(request: &Request) -> Vec<(&str, Effect<'_>)> {
    fn create(create: &CreateRequest) -> (&str, Effect<'_>) {
        (&create.path, Effect::Create { sequential: create.kind.is_sequential() })
    }
    fn of_op(op: &MultiOp) -> Option<(&str, Effect<'_>)> {
        match op {
            MultiOp::Create(request) => Some(create(request)),
            MultiOp::Delete { path, .. } => Some((path, Effect::Delete)),
            MultiOp::SetData { path, data, version } => {
                Some((path, Effect::SetData { data, version: *version }))
            }
            _ => None,
        }
    }
    match request {
        Request::Create(request) => vec![create(request)],
        Request::Delete { path, .. } => vec![(path, Effect::Delete)],
        Request::SetData { path, data, version } => vec![(path, Effect::SetData { data, version: *version })],
        Request::SetAcl { path, version, .. } => vec![(path, Effect::SetAcl { version: *version })],
        Request::Reconfig(_) => {
            vec![("/zookeeper/config", Effect::SetData { data: &None, version: ANY_VERSION })]
        }
        Request::Multi(ops) => ops.iter().filter_map(of_op).collect(),
        _ => Vec::new(),
    }
}

impl From<Answer> for Seen {
    fn from(answer: Answer) -> Self {
        match answer.map(|Reply { result, .. }| result) {
            Ok(Ok(Response::Stat(stat))) => Self::Present(stat, None),
            Ok(Ok(Response::Data(data, stat))) => Self::Present(stat, Some(data.unwrap_or_default())),
            Ok(Err(ErrorCode::NoNode)) => Self::Missing,
            _ => Self::Hidden,
        }
    }
}

/// Once a parent's counter has stuck at its maximum, creates no longer move its `pzxid`.
fn has_overflowed(stat: &Stat) -> bool {
    stat.cversion.wrapping_add(stat.num_children) == i32::MAX.wrapping_mul(2)
}

/// The parent and its ancestors, also for a sequential create of `/`.
fn above(path: &str) -> impl Iterator<Item = &str> {
    let parent = path::split(path).0;
    std::iter::once(parent).chain(path::ancestors(parent))
}

struct Evidence<'a> {
    last_seen_zxid: i64,
    nodes: BTreeMap<&'a str, Seen>,
}

impl Evidence<'_> {
    /// Whether no node came or went beside `path`, or beside the missing ancestors that it would need.
    fn is_place_untouched(&self, path: &str) -> bool {
        let nearest = above(path)
            .map(|ancestor| self.nodes.get(ancestor))
            .find(|seen| !matches!(seen, Some(Seen::Missing)));
        matches!(nearest, Some(Some(Seen::Present(stat, _))) if stat.pzxid <= self.last_seen_zxid && !has_overflowed(stat))
    }

    fn rules_out(&self, path: &str, effect: &Effect<'_>) -> bool {
        match (self.nodes.get(path), effect) {
            (_, Effect::Create { sequential: true })
            | (Some(Seen::Missing), _)
            | (Some(Seen::Hidden), Effect::Create { .. } | Effect::Delete) => self.is_place_untouched(path),
            // Only a node that was there all along can testify.
            (Some(Seen::Present(stat, found)), _) if stat.czxid <= self.last_seen_zxid => match effect {
                Effect::Create { .. } | Effect::Delete => true,
                Effect::SetData { version: ANY_VERSION, .. } => stat.mzxid <= self.last_seen_zxid,
                Effect::SetData { data, version } => {
                    let is_anothers =
                        found.as_deref().is_some_and(|found| found != data.as_deref().unwrap_or_default());
                    let steps = stat.version.wrapping_sub(*version);
                    stat.mzxid <= self.last_seen_zxid || steps == 0 || (steps == 1 && is_anothers)
                }
                Effect::SetAcl { version } => {
                    stat.aversion == 0 || (stat.aversion == *version && *version != ANY_VERSION)
                }
            },
            _ => false,
        }
    }
}

/// The check on one lost write: which nodes to read, and what to conclude from them.
pub(super) struct Check<'a> {
    effects: Vec<(&'a str, Effect<'a>)>,
    /// The nodes to read, and for each whether its data is needed.
    needs_data: BTreeMap<&'a str, bool>,
    last_seen_zxid: i64,
}

impl<'a> Check<'a> {
    pub(super) fn new(write: &'a Request, last_seen_zxid: i64) -> Self {
        let effects = effects(write);
        let mut needs_data = BTreeMap::<&str, bool>::new();
        for (path, effect) in &effects {
            if !matches!(effect, Effect::Create { sequential: true }) {
                *needs_data.entry(path).or_default() |=
                    matches!(effect, Effect::SetData { version, .. } if *version != ANY_VERSION);
            }
            for ancestor in above(path) {
                needs_data.entry(ancestor).or_default();
            }
        }
        Self { effects, needs_data, last_seen_zxid }
    }

    /// The reads to send. Children come before parents: a child that is missing, under a parent that later shows no
    /// change, never existed.
    pub(super) fn reads(&self) -> Vec<Request> {
        let read = |(path, needs_data): (&&str, &bool)| match (path.to_string(), needs_data) {
            (path, true) => Request::GetData { path, watch: false },
            (path, false) => Request::Exists { path, watch: false },
        };
        self.needs_data.iter().rev().map(read).collect()
    }

    /// Judges the answers to the reads. A multi is all or nothing, so one effect that is ruled out settles it.
    pub(super) fn proves_not_applied(self, answers: Answers) -> bool {
        let nodes = self.needs_data.into_keys().rev().zip(answers.into_iter().map(Seen::from)).collect();
        let evidence = Evidence { last_seen_zxid: self.last_seen_zxid, nodes };
        self.effects.is_empty() || self.effects.iter().any(|(path, effect)| evidence.rules_out(path, effect))
    }
}
