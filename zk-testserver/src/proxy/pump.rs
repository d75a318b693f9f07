//! Moves the frames of one connection.

use std::collections::VecDeque;
use std::future::pending;
use std::io;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use zk_proto::frame;

use super::bandwidth::Pacer;
use super::rule::FrameKind;
use super::state::{Direction, Signals, State, Verdict};
use super::{ProxyCore, Upstream};

/// A longer frame is passed on unread. The first bytes of TLS and of four letter words read as longer.
pub(super) const MAX_FRAME: usize = 256 << 20;
/// With this much waiting in one direction, the proxy stops reading, as a full socket buffer would.
const MAX_WAITING: usize = 8 << 20;
/// The same under a bandwidth limit, so that replies back up in the server as they would on a slow link.
const MAX_WAITING_WHEN_LIMITED: usize = 64 << 10;
const READ_BUFFER: usize = 32 << 10;

/// A connection's entry in the state, which goes when this does.
pub(super) struct ProxiedConnection {
    core: Arc<ProxyCore>,
    id: u64,
    signals: Arc<Signals>,
}

impl ProxiedConnection {
    pub(super) async fn dial(core: Arc<ProxyCore>, upstream: Arc<str>) -> io::Result<(Self, Upstream)> {
        let (id, signals) = core.state.lock().admit(&upstream).ok_or(io::ErrorKind::ConnectionRefused)?;
        let link = Self { core, id, signals };
        let dialed = (link.core.dial)(upstream.to_string()).await;
        let is_silent = link.core.state.lock().connections.get(&id).is_some_and(|open| open.is_silent);
        match dialed {
            // Silence hides a dead server too.
            Err(_) if is_silent => Ok((link, Box::new(tokio::io::empty()))),
            dialed => Ok((link, dialed?)),
        }
    }

    pub(super) async fn run(self, client: impl AsyncRead + AsyncWrite, server: Upstream) {
        let ((from_client, to_client), (from_server, to_server)) =
            (tokio::io::split(client), tokio::io::split(server));
        tokio::select! {
            biased;
            () = self.signals.cut.cancelled() => {}
            () = Pump::new(&self, Direction::ToServer).run(from_client, to_server) => {}
            () = Pump::new(&self, Direction::ToClient).run(from_server, to_client) => {}
        }
    }
}

impl Drop for ProxiedConnection {
    fn drop(&mut self) {
        self.core.state.lock().connections.remove(&self.id);
    }
}

struct Waiting {
    /// With its length prefix.
    bytes: Bytes,
    subject: FrameKind,
    arrived: Instant,
    held_until: Option<CancellationToken>,
}

/// What keeps a pump's next frame, or the end of its stream, from going on.
enum BlockedBy {
    /// Nothing is waiting, or only a change of conditions can help.
    Idle,
    Delay(Duration),
    Hold(CancellationToken),
    /// Nothing: the stream is over.
    Ended,
}

/// One direction of a connection.
struct Pump<'a> {
    link: &'a ProxiedConnection,
    direction: Direction,
    input: BytesMut,
    waiting: VecDeque<Waiting>,
    waiting_bytes: usize,
    output: BytesMut,
    needs_flush: bool,
    saw_handshake: bool,
    source_ended: bool,
    is_cut: bool,
    bandwidth: Option<NonZeroU64>,
    pacer: Pacer,
}

impl<'a> Pump<'a> {
    fn new(link: &'a ProxiedConnection, direction: Direction) -> Self {
        Self {
            link,
            direction,
            input: BytesMut::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            output: BytesMut::new(),
            needs_flush: false,
            saw_handshake: false,
            source_ended: false,
            is_cut: false,
            bandwidth: None,
            pacer: Pacer::new(),
        }
    }

    /// Returns when the whole connection is over.
    async fn run(mut self, mut source: impl AsyncRead + Unpin, mut sink: impl AsyncWrite + Unpin) {
        let link = self.link;
        loop {
            let obstacle = self.advance(&mut link.core.state.lock());
            if matches!(obstacle, BlockedBy::Ended) && !self.needs_flush {
                break;
            }
            // The bandwidth limit applies on the client's side, where requests are read and replies written.
            let allowance = self.pacer.allowance(self.bandwidth);
            let (may_read, may_write) = match self.direction {
                Direction::ToServer => (allowance, usize::MAX),
                Direction::ToClient => (usize::MAX, allowance),
            };
            let reads = may_read > 0 && self.has_room() && !self.source_ended;
            if self.input.capacity() - self.input.len() < READ_BUFFER / 8 {
                self.input.reserve(READ_BUFFER);
            }
            let mut source = (&mut source).take(may_read as u64);
            let unwritten = self.output.len();
            tokio::select! {
                biased;
                () = deliver(&mut sink, &mut self.output, may_write), if self.needs_flush && may_write > 0 => {
                    self.needs_flush = !self.output.is_empty();
                }
                () = link.signals.changed[self.direction as usize].notified() => {}
                () = obstacle.cleared() => {}
                () = sleep_until(self.pacer.busy_until), if allowance == 0 => {}
                read = source.read_buf(&mut self.input), if reads => match read {
                    Ok(length @ 1..) => self.receive(length, &mut link.core.state.lock()),
                    Ok(0) | Err(_) => self.end_source(&mut link.core.state.lock()),
                },
            }
            if self.direction == Direction::ToClient {
                self.pacer.record(unwritten - self.output.len(), self.bandwidth);
            }
        }
        if self.direction == Direction::ToServer && !self.is_cut {
            // The client may have closed only its sending half. The server ends the connection.
            let _ = sink.shutdown().await;
            pending::<()>().await;
        }
    }

    fn has_room(&self) -> bool {
        match self.bandwidth {
            Some(_) if self.output.len() >= MAX_WAITING_WHEN_LIMITED => false,
            _ => self.waiting_bytes + self.output.len() < MAX_WAITING,
        }
    }

    /// Counts the bytes that have just been read, and queues the frames that they complete.
    fn receive(&mut self, length: usize, state: &mut State) {
        match self.direction {
            Direction::ToServer => {
                state.log.traffic.bytes_to_server += length as u64;
                self.pacer.record(length, self.bandwidth);
            }
            Direction::ToClient => state.log.traffic.bytes_to_client += length as u64,
        }
        self.take_frames(state);
    }

    fn take_frames(&mut self, state: &mut State) {
        let id = self.link.id;
        let arrived = Instant::now();
        while let Some(connection) = state.connections.get_mut(&id).filter(|_| !self.input.is_empty()) {
            let length = frame::peek_length(&self.input, MAX_FRAME);
            connection.is_opaque |= length.is_err();
            let (bytes, subject) = match length {
                _ if connection.is_opaque => (self.input.split().freeze(), FrameKind::Unknown),
                Ok(Some(length)) if self.input.len() >= frame::PREFIX + length => {
                    let bytes = self.input.split_to(frame::PREFIX + length).freeze();
                    let subject = self.identify(state, bytes.slice(frame::PREFIX..));
                    (bytes, subject)
                }
                _ => return,
            };
            self.waiting_bytes += bytes.len();
            self.waiting.push_back(Waiting { bytes, subject, arrived, held_until: None });
        }
    }

    fn identify(&mut self, state: &mut State, body: Bytes) -> FrameKind {
        if std::mem::replace(&mut self.saw_handshake, true) {
            return state.observe(self.link.id, self.direction, body).unwrap_or(FrameKind::Unknown);
        }
        // A copy, or the session's password would pin the whole read buffer.
        state.observe_handshake(self.link.id, self.direction, Bytes::copy_from_slice(&body));
        FrameKind::Handshake
    }

    fn end_source(&mut self, state: &mut State) {
        self.source_ended = true;
        let Some(connection) = state.connections.get_mut(&self.link.id) else { return };
        if self.direction == Direction::ToServer {
            connection.has_client = false;
            // What a client sent into the silence and then gave up on never arrives.
            connection.is_damaged |= connection.is_silent;
        }
    }

    /// Moves every frame that may go on to the output.
    fn advance(&mut self, state: &mut State) -> BlockedBy {
        while !self.is_cut {
            let Some(connection) = state.connections.get(&self.link.id) else { break };
            let conditions = state.conditions(&connection.upstream);
            self.bandwidth = conditions.bandwidth;
            if connection.is_silent {
                return BlockedBy::Idle;
            }
            let Some(next) = self.waiting.front_mut() else {
                let ends = self.source_ended && !conditions.loses[self.direction as usize];
                return if ends { BlockedBy::Ended } else { BlockedBy::Idle };
            };
            if let Some(released) = next.held_until.as_ref().filter(|released| !released.is_cancelled()) {
                return BlockedBy::Hold(released.clone());
            }
            if state.expiries_running > 0 && matches!(next.subject, FrameKind::Handshake) {
                return BlockedBy::Idle;
            }
            if !conditions.delay.is_zero() {
                let left = conditions.delay.saturating_sub(next.arrived.elapsed());
                if !left.is_zero() {
                    return BlockedBy::Delay(left);
                }
            }
            match state.decide(self.link.id, self.direction, &next.subject, next.held_until.is_some()) {
                Verdict::HoldUntil(released) => {
                    next.held_until = Some(released);
                    continue;
                }
                Verdict::Pass => {
                    self.output.extend_from_slice(&next.bytes);
                    self.needs_flush = true;
                }
                Verdict::Replace(frame) => {
                    self.output.extend_from_slice(&frame);
                    self.needs_flush = true;
                }
                Verdict::Discard => {}
                Verdict::Cut => self.is_cut = true,
            }
            self.waiting_bytes -= next.bytes.len();
            self.waiting.pop_front();
        }
        BlockedBy::Ended
    }
}

impl BlockedBy {
    async fn cleared(self) {
        match self {
            Self::Idle | Self::Ended => pending().await,
            Self::Delay(left) => sleep(left).await,
            Self::Hold(released) => released.cancelled().await,
        }
    }
}

/// Writes up to `limit` bytes of the output. A peer that has gone gets nothing; the other pump, which reads
/// from that peer, ends the connection.
async fn deliver(sink: &mut (impl AsyncWrite + Unpin), output: &mut BytesMut, limit: usize) {
    let written = sink.write_all_buf(&mut Buf::take(&mut *output, limit)).await;
    if written.is_err() || sink.flush().await.is_err() {
        output.clear();
    }
}
