//! A bare client that never retries or pings, so that tests see exactly what a link does.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use zk_proto::*;

const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Peer<S> {
    stream: S,
    input: BytesMut,
    asked: VecDeque<OpCode>,
    last_xid: i32,
    pub(crate) hello: ConnectRequest,
    pub(crate) events: Vec<WatcherEvent>,
}

pub(crate) fn create(path: &str) -> Request {
    create_kind(path, CreateMode::Persistent)
}

pub(crate) fn create_kind(path: &str, mode: CreateMode) -> Request {
    let acl = vec![Acl::anyone(Perms::ALL)];
    Request::Create(CreateRequest {
        path: path.into(),
        data: None,
        acl,
        kind: CreateKind::Create2(mode.is_ephemeral().into()),
    })
}

pub(crate) async fn until(mut condition: impl FnMut() -> bool) {
    let wait = async {
        while !condition() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, wait).await.expect("the condition never held");
}

impl Peer<TcpStream> {
    pub(crate) async fn tcp(address: SocketAddr) -> Self {
        Self::open(TcpStream::connect(address).await.unwrap()).await
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Peer<S> {
    pub(crate) fn over(stream: S) -> Self {
        let password = Secret::default();
        let hello = ConnectRequest {
            last_zxid_seen: 0,
            timeout_ms: 600_000,
            session_id: 0,
            password,
            read_only: None,
        };
        Self {
            stream,
            input: BytesMut::new(),
            asked: VecDeque::new(),
            last_xid: 0,
            hello,
            events: Vec::new(),
        }
    }

    pub(crate) async fn open(stream: S) -> Self {
        let mut peer = Self::over(stream);
        assert_eq!(peer.shake_hands().await, Some(true));
        peer
    }

    /// Whether the session is alive; `None` if the connection closed first.
    pub(crate) async fn shake_hands(&mut self) -> Option<bool> {
        let mut out = BytesMut::new();
        frame::write(&mut out, |out| self.hello.write(out));
        self.stream.write_all(&out).await.ok()?;
        let granted: ConnectResponse = Reader::new(self.frame().await?).read().unwrap();
        (self.hello.session_id, self.hello.password) = (granted.session_id, granted.password);
        Some(granted.timeout_ms > 0)
    }

    pub(crate) async fn send(&mut self, request: Request) {
        let mut out = BytesMut::new();
        self.last_xid += 1;
        request.write_frame(self.last_xid, &mut out);
        self.asked.push_back(request.opcode());
        // A closed connection shows when reading.
        let _ = self.stream.write_all(&out).await;
    }

    /// The next reply, with notifications set aside; a closed connection is `ConnectionLoss`.
    pub(crate) async fn reply(&mut self) -> Result<Response, ErrorCode> {
        loop {
            let mut reader = Reader::new(self.frame().await.ok_or(ErrorCode::ConnectionLoss)?);
            let header: ReplyHeader = reader.read().unwrap();
            if header.xid == xid::NOTIFICATION {
                self.events.push(reader.read().unwrap());
                continue;
            }
            let opcode = self.asked.pop_front().unwrap();
            return header.error.map_or_else(|| Ok(Response::decode(opcode, &mut reader).unwrap()), Err);
        }
    }

    pub(crate) async fn call(&mut self, request: Request) -> Result<Response, ErrorCode> {
        self.send(request).await;
        self.reply().await
    }

    pub(crate) async fn create(&mut self, path: &str) {
        self.call(create(path)).await.unwrap();
    }

    pub(crate) async fn exists(&mut self, path: &str) -> bool {
        let found = self.call(Request::Exists { path: path.into(), watch: false }).await;
        assert!(matches!(found, Ok(_) | Err(ErrorCode::NoNode)), "{found:?}");
        found.is_ok()
    }

    /// Waits for the close, which must come before any frame.
    pub(crate) async fn is_closed(&mut self) -> bool {
        self.frame().await.is_none()
    }

    async fn frame(&mut self) -> Option<Bytes> {
        loop {
            if let Some(frame) = frame::split(&mut self.input, usize::MAX).unwrap() {
                return Some(frame);
            }
            let read = timeout(PATIENCE, self.stream.read_buf(&mut self.input)).await;
            read.expect("neither a frame nor a close came").ok().filter(|count| *count > 0)?;
        }
    }
}
