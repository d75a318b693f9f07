//! What the proxy knows, and what it decides for each frame. No I/O happens here.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use zk_proto::{
    ConnectRequest, ConnectResponse, ErrorCode, Reader, ReplyHeader, Request, RequestHeader, Response, xid,
};

use super::log::{Log, SeenRequest};
use super::rule::{Aftermath, Effect, FrameKind, Rule, TrackedRequest};
use super::{Match, Scope, covers};
use crate::engine::can_be_throttled;

const MAX_SESSIONS: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    ToServer,
    ToClient,
}

/// The lasting faults on the way to one server.
#[derive(Clone, Default)]
pub(super) struct Conditions {
    pub(super) refuses: bool,
    pub(super) silences_new: bool,
    /// By [`Direction`].
    pub(super) loses: [bool; 2],
    pub(super) delay: Duration,
    /// In bytes a second.
    pub(super) bandwidth: Option<NonZeroU64>,
    pub(super) throttles: Option<Match>,
}

/// How the state reaches a connection's task. A shared `watch` would wake tasks in random order.
#[derive(Default)]
pub(super) struct Signals {
    pub(super) cut: CancellationToken,
    /// By [`Direction`].
    pub(super) changed: [Notify; 2],
}

pub(super) struct Connection {
    pub(super) upstream: Arc<str>,
    pub(super) signals: Arc<Signals>,
    pub(super) is_silent: bool,
    /// It has lost a frame, so it can never carry another.
    pub(super) is_damaged: bool,
    pub(super) has_client: bool,
    /// Its bytes are not frames: a four letter word, or TLS.
    pub(super) is_opaque: bool,
    session_id: i64,
    at_server: VecDeque<TrackedRequest>,
    unanswered: usize,
}

#[derive(Clone)]
pub(super) struct Session {
    pub(super) upstream: Arc<str>,
    pub(super) granted: ConnectResponse,
}

#[derive(Default)]
pub(super) struct State {
    everywhere: Conditions,
    by_upstream: BTreeMap<Arc<str>, Conditions>,
    pub(super) connections: BTreeMap<u64, Connection>,
    pub(super) connections_opened: u64,
    pub(super) rules: Vec<Rule>,
    pub(super) log: Log,
    pub(super) next_serial: u64,
    pub(super) sessions: BTreeMap<i64, Session>,
    /// While sessions are being expired, handshakes wait, so that no client takes its session back.
    pub(super) expiries_running: usize,
}

pub(super) enum Verdict {
    Pass,
    /// Send this frame in its place.
    Replace(BytesMut),
    Discard,
    /// Discard this frame, deliver the earlier ones, and cut.
    Cut,
    HoldUntil(CancellationToken),
}

impl State {
    pub(super) fn conditions(&self, upstream: &str) -> &Conditions {
        self.by_upstream.get(upstream).unwrap_or(&self.everywhere)
    }

    pub(super) fn set_conditions(&mut self, scope: &Scope, change: impl Fn(&mut Conditions)) {
        match scope {
            Some(upstream) => {
                change(self.by_upstream.entry(upstream.clone()).or_insert(self.everywhere.clone()))
            }
            None => self.by_upstream.values_mut().chain([&mut self.everywhere]).for_each(change),
        }
        self.change_connections(scope, |_| {});
    }

    pub(super) fn change_connections(&mut self, scope: &Scope, change: impl Fn(&mut Connection)) {
        for connection in self.connections.values_mut().filter(|open| covers(scope, &open.upstream)) {
            change(connection);
            connection.signals.changed.iter().for_each(Notify::notify_one);
        }
    }

    pub(super) fn cut(&mut self, scope: &Scope) {
        self.change_connections(scope, Connection::cut);
    }

    pub(super) fn silence(&mut self, scope: &Scope) {
        self.set_conditions(scope, |link| link.silences_new = true);
        self.change_connections(scope, |connection| connection.is_silent = true);
    }

    pub(super) fn heal(&mut self, scope: &Scope) {
        self.set_conditions(scope, |link| *link = Conditions::default());
        self.change_connections(scope, |connection| {
            if connection.is_damaged { connection.cut() } else { connection.is_silent = false }
        });
    }

    /// Registers a connection, unless it is refused.
    pub(super) fn admit(&mut self, upstream: &Arc<str>) -> Option<(u64, Arc<Signals>)> {
        let Conditions { refuses, silences_new, .. } = *self.conditions(upstream);
        if refuses {
            return None;
        }
        let id = self.connections_opened;
        let signals = Arc::<Signals>::default();
        self.connections_opened += 1;
        let connection = Connection {
            upstream: upstream.clone(),
            signals: signals.clone(),
            is_silent: silences_new,
            is_damaged: false,
            has_client: true,
            is_opaque: false,
            session_id: 0,
            at_server: VecDeque::new(),
            unanswered: 0,
        };
        self.connections.insert(id, connection);
        Some((id, signals))
    }

    pub(super) fn observe_handshake(&mut self, id: u64, direction: Direction, body: Bytes) -> Option<()> {
        let connection = self.connections.get_mut(&id)?;
        let mut reader = Reader::new(body);
        if direction == Direction::ToServer {
            connection.session_id = reader.read::<ConnectRequest>().ok()?.session_id;
            self.log.traffic.transactions += u64::from(connection.session_id == 0);
            return Some(());
        }
        let granted: ConnectResponse = reader.read().ok()?;
        self.sessions.remove(&connection.session_id);
        if granted.timeout_ms > 0 {
            if self.sessions.len() >= MAX_SESSIONS {
                self.sessions.pop_first();
            }
            connection.session_id = granted.session_id;
            self.sessions
                .insert(granted.session_id, Session { upstream: connection.upstream.clone(), granted });
        }
        Some(())
    }

    /// Decodes and records a frame as it arrives. One that makes no sense is `None`, and passes all the same.
    pub(super) fn observe(&mut self, id: u64, direction: Direction, body: Bytes) -> Option<FrameKind> {
        let connection = self.connections.get_mut(&id)?;
        let size = body.len();
        let mut reader = Reader::new(body);
        if direction == Direction::ToServer {
            let RequestHeader { xid, opcode } = reader.read().ok()?;
            let request = Arc::new(Request::decode(opcode, &mut reader).ok()?);
            let upstream = connection.upstream.clone();
            let starts_round_trip = connection.unanswered == 0;
            connection.unanswered += 1;
            let serial = self.next_serial;
            self.next_serial += 1;
            let seen = SeenRequest {
                request: request.clone(),
                xid,
                size,
                connection: id,
                upstream,
                starts_round_trip,
            };
            self.log.record(seen);
            return Some(FrameKind::Request(TrackedRequest { xid, serial, request, is_throttled: false }));
        }
        let header: ReplyHeader = reader.read().ok()?;
        if header.xid == xid::NOTIFICATION {
            self.log.traffic.notifications += 1;
            return reader.read().ok().map(FrameKind::Notification);
        }
        let position = connection.at_server.iter().position(|asked| asked.xid == header.xid)?;
        let asked = connection.at_server.remove(position)?;
        if *asked.request == Request::CloseSession {
            self.sessions.remove(&connection.session_id);
        }
        Some(FrameKind::Reply(asked))
    }

    /// Decides the fate of the frame whose turn it is. One that was held has met its rule already.
    pub(super) fn decide(
        &mut self,
        id: u64,
        direction: Direction,
        subject: &FrameKind,
        was_held: bool,
    ) -> Verdict {
        let Some(upstream) = self.connections.get(&id).map(|open| open.upstream.clone()) else {
            return Verdict::Cut;
        };
        let is_lost = self.conditions(&upstream).loses[direction as usize];
        if !is_lost
            && !was_held
            && let Some(rule) = self.take_rule(&upstream, subject)
        {
            rule.fired.cancel();
            return match rule.effect {
                Effect::HoldUntil(released) => Verdict::HoldUntil(released),
                Effect::Lose(aftermath) => self.apply_aftermath(id, aftermath, &rule.scope),
            };
        }
        let throttles = self.conditions(&upstream).throttles.clone();
        let Some(connection) = self.connections.get_mut(&id) else { return Verdict::Cut };
        if is_lost {
            connection.is_damaged = true;
            return Verdict::Discard;
        }
        match subject {
            FrameKind::Request(asked) => {
                let is_throttled = can_be_throttled(asked.request.opcode())
                    && throttles.is_some_and(|choice| choice.matches(&asked.request));
                connection.at_server.push_back(TrackedRequest { is_throttled, ..asked.clone() });
                if is_throttled {
                    return Verdict::Replace(placeholder_request(asked.xid));
                }
            }
            FrameKind::Reply(asked) => {
                connection.unanswered = connection.unanswered.saturating_sub(1);
                if asked.is_throttled {
                    return Verdict::Replace(throttled_reply(asked.xid));
                }
            }
            _ => {}
        }
        Verdict::Pass
    }

    fn take_rule(&mut self, upstream: &str, subject: &FrameKind) -> Option<Rule> {
        self.rules.retain(|rule| !rule.is_withdrawn());
        let index =
            self.rules.iter_mut().position(|rule| covers(&rule.scope, upstream) && rule.strikes(subject))?;
        Some(self.rules.remove(index))
    }

    fn apply_aftermath(&mut self, id: u64, aftermath: Aftermath, scope: &Scope) -> Verdict {
        // Set aside, so that cutting the others leaves this one to deliver its earlier frames.
        let Some(mut victim) = self.connections.remove(&id) else { return Verdict::Cut };
        match aftermath {
            Aftermath::Refuse => {
                self.set_conditions(scope, |link| link.refuses = true);
                self.cut(scope);
            }
            Aftermath::Silence => self.silence(scope),
            Aftermath::Cut | Aftermath::SilenceConnection | Aftermath::CarryOn => {}
        }
        if aftermath != Aftermath::CarryOn {
            victim.is_silent = true;
            victim.is_damaged = true;
        }
        self.connections.insert(id, victim);
        if matches!(aftermath, Aftermath::Cut | Aftermath::Refuse) { Verdict::Cut } else { Verdict::Discard }
    }
}

impl Connection {
    fn cut(&mut self) {
        // Silent too, since its task may be moving frames on another thread right now.
        self.has_client = false;
        self.is_silent = true;
        self.is_damaged = true;
        self.signals.cut.cancel();
    }
}

/// A read that changes nothing. It keeps a throttled request's place in the server's order of replies.
fn placeholder_request(xid: i32) -> BytesMut {
    let mut frame = BytesMut::new();
    Request::Exists { path: "/".into(), watch: false }.write_frame(xid, &mut frame);
    frame
}

fn throttled_reply(xid: i32) -> BytesMut {
    let mut frame = BytesMut::new();
    Response::Empty.write_frame(&ReplyHeader { xid, zxid: 0, error: Some(ErrorCode::Throttled) }, &mut frame);
    frame
}
