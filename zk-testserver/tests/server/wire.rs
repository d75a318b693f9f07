//! A client with no logic of its own: it sends what it is told to, and shows what comes back.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use zk_proto::{
    Acl, ConnectRequest, ConnectResponse, CreateKind, CreateMode, CreateRequest, ErrorCode, EventType,
    OpCode, Perms, Reader, Record, ReplyHeader, Request, Response, Secret, Stat, WatcherEvent, frame, xid,
};
use zk_testserver::Control;

/// How long to wait for something that is sure to come.
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) type Outcome = Result<Response, ErrorCode>;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Reply {
    pub xid: i32,
    pub zxid: i64,
    pub outcome: Outcome,
}

pub(crate) struct Wire {
    stream: Box<dyn Stream>,
    input: BytesMut,
    last_xid: i32,
    opcodes: HashMap<i32, OpCode>,
    /// The notifications read so far, each with its zxid.
    pub events: VecDeque<(WatcherEvent, i64)>,
    /// The handshake that resumes this session.
    pub ticket: ConnectRequest,
}

/// The handshake for a new session.
pub(crate) fn hello(timeout_ms: i32) -> ConnectRequest {
    let password = Secret(vec![0; 16].into());
    ConnectRequest { last_zxid_seen: 0, timeout_ms, session_id: 0, password, read_only: Some(false) }
}

impl Wire {
    pub(crate) fn over(stream: impl Stream + 'static) -> Self {
        let (input, opcodes, events) = Default::default();
        Self { stream: Box::new(stream), input, last_xid: 0, opcodes, events, ticket: hello(0) }
    }

    pub(crate) async fn tcp(address: &str) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self::over(stream)
    }

    /// An in-memory link to the member at this place in the connect string.
    pub(crate) async fn link(server: &Control, member: usize) -> Self {
        let address = server.connect_string().split(',').nth(member).unwrap().to_owned();
        Self::over(server.dialer()(address).await.unwrap())
    }

    /// A session of 30 s, in memory.
    pub(crate) async fn session(server: &Control) -> Self {
        Self::link(server, 0).await.opened(&hello(30_000)).await
    }

    pub(crate) async fn opened(mut self, request: &ConnectRequest) -> Self {
        assert!(self.handshake(request).await.expect("the server hung up").timeout_ms > 0, "expired");
        self
    }

    pub(crate) fn id(&self) -> i64 {
        self.ticket.session_id
    }

    pub(crate) async fn send_handshake(&mut self, request: &ConnectRequest) {
        let mut bytes = BytesMut::new();
        frame::write(&mut bytes, |out| request.write(out));
        self.send_bytes(&bytes).await;
    }

    /// `None` if the server hangs up.
    pub(crate) async fn handshake(&mut self, request: &ConnectRequest) -> Option<ConnectResponse> {
        self.send_handshake(request).await;
        let response: ConnectResponse = Reader::new(self.frame().await?).read().unwrap();
        let (session_id, password) = (response.session_id, response.password.clone());
        self.ticket = ConnectRequest { session_id, password, ..request.clone() };
        Some(response)
    }

    /// A server that has hung up shows at the next read.
    pub(crate) async fn send_bytes(&mut self, bytes: &[u8]) {
        let _ = self.stream.write_all(bytes).await;
    }

    /// Sends any body under any opcode.
    pub(crate) async fn send_raw(&mut self, opcode: i32, body: &[u8]) {
        self.last_xid += 1;
        self.opcodes.insert(self.last_xid, OpCode::from_code(opcode).unwrap_or(OpCode::Error));
        let mut bytes = BytesMut::new();
        frame::write(&mut bytes, |out| {
            [self.last_xid, opcode].iter().for_each(|field| field.write(out));
            out.extend_from_slice(body);
        });
        self.send_bytes(&bytes).await;
    }

    pub(crate) async fn send(&mut self, request: &Request) {
        self.send_raw(request.opcode().code(), &body_of(request)).await;
    }

    /// The next frame; `None` once the server has hung up.
    pub(crate) async fn frame(&mut self) -> Option<Bytes> {
        loop {
            if let Some(frame) = frame::split(&mut self.input, usize::MAX).unwrap() {
                return Some(frame);
            }
            self.fill().await?;
        }
    }

    async fn fill(&mut self) -> Option<usize> {
        self.input.reserve(4096);
        let read = tokio::time::timeout(PATIENCE, self.stream.read_buf(&mut self.input));
        read.await.expect("the server stays silent").ok().filter(|length| *length > 0)
    }

    /// Everything up to the close.
    pub(crate) async fn rest(&mut self) -> Bytes {
        while self.fill().await.is_some() {}
        self.input.split().freeze()
    }

    /// Reads one frame. A notification is kept in `events`, and gives `Some(None)`.
    async fn reply_or_event(&mut self) -> Option<Option<Reply>> {
        let mut reader = Reader::new(self.frame().await?);
        let ReplyHeader { xid, zxid, error } = reader.read().unwrap();
        if xid == xid::NOTIFICATION {
            self.events.push_back((reader.read().unwrap(), zxid));
            return Some(None);
        }
        let opcode = self.opcodes.remove(&xid).unwrap_or(OpCode::Ping);
        let outcome = error.map_or_else(|| Ok(Response::decode(opcode, &mut reader).unwrap()), Err);
        assert!(outcome.is_err() || reader.remaining() == 0, "bytes follow {outcome:?}");
        Some(Some(Reply { xid, zxid, outcome }))
    }

    /// The next reply; `None` once the server has hung up.
    pub(crate) async fn reply(&mut self) -> Option<Reply> {
        loop {
            if let Some(reply) = self.reply_or_event().await? {
                return Some(reply);
            }
        }
    }

    pub(crate) async fn outcome(&mut self) -> Outcome {
        self.reply().await.expect("the server hung up").outcome
    }

    pub(crate) async fn call(&mut self, request: Request) -> Outcome {
        self.send(&request).await;
        self.outcome().await
    }

    #[track_caller]
    pub(crate) fn ok(&mut self, request: Request) -> impl Future<Output = Response> {
        let caller = std::panic::Location::caller();
        async move { self.call(request).await.unwrap_or_else(|error| panic!("{error} at {caller}")) }
    }

    pub(crate) async fn stat(&mut self, path: &str) -> Option<Stat> {
        match self.call(exists(path, false)).await {
            Ok(Response::Stat(stat)) => Some(stat),
            Err(ErrorCode::NoNode) => None,
            other => panic!("exists gave {other:?}"),
        }
    }

    /// The events that the server has sent so far. A ping makes sure that they have all arrived.
    pub(crate) async fn take_events(&mut self) -> Vec<(EventType, String)> {
        self.ok(Request::Ping).await;
        self.events.drain(..).map(|(event, _)| (event.kind, event.path)).collect()
    }

    /// Whether nothing at all, not even a close, comes for this long. For use under a paused clock.
    pub(crate) async fn is_silent_for(&mut self, span: Duration) -> bool {
        self.input.is_empty() && tokio::time::timeout(span, self.fill()).await.is_err()
    }

    /// Whether the server hangs up with no further reply.
    pub(crate) async fn is_closed(&mut self) -> bool {
        self.reply().await.is_none()
    }
}

pub(crate) fn body_of(request: &Request) -> Bytes {
    let mut bytes = BytesMut::new();
    request.write_frame(0, &mut bytes);
    bytes.freeze().slice(frame::PREFIX + 8..)
}

pub(crate) fn new_node(path: &str, kind: impl Into<CreateKind>) -> CreateRequest {
    CreateRequest {
        path: path.into(),
        data: Some(Bytes::new()),
        acl: vec![Acl::anyone(Perms::ALL)],
        kind: kind.into(),
    }
}

pub(crate) fn create_as(path: &str, mode: CreateMode) -> Request {
    Request::Create(new_node(path, mode))
}

pub(crate) fn create(path: &str) -> Request {
    create_as(path, CreateMode::Persistent)
}

pub(crate) fn ephemeral(path: &str) -> Request {
    create_as(path, CreateMode::Ephemeral)
}

pub(crate) fn delete(path: &str) -> Request {
    Request::Delete { path: path.into(), version: -1 }
}

pub(crate) fn set(path: &str, data: impl Into<Bytes>) -> Request {
    Request::SetData { path: path.into(), data: Some(data.into()), version: -1 }
}

pub(crate) fn exists(path: &str, watch: bool) -> Request {
    Request::Exists { path: path.into(), watch }
}

pub(crate) fn get(path: &str, watch: bool) -> Request {
    Request::GetData { path: path.into(), watch }
}

pub(crate) fn list(path: &str, watch: bool) -> Request {
    Request::GetChildren { path: path.into(), watch }
}

pub(crate) fn sync() -> Request {
    Request::Sync { path: "/".into() }
}

pub(crate) fn login(credentials: &'static str) -> Request {
    Request::Auth { scheme: "digest".into(), credentials: Secret(credentials.into()) }
}

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
