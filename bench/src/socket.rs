//! A session on a blocking socket, with no heartbeat, retry or reconnect.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Result, bail, ensure};
use bytes::{Bytes, BytesMut};
use zk_proto::{
    ConnectRequest, ConnectResponse, OpCode, Reader, Record, ReplyHeader, Request, Response, Secret, frame,
    xid,
};

const MAX_REPLY: usize = 16 << 20;
const READ_SIZE: usize = 64 << 10;

#[derive(Debug)]
pub(crate) struct Socket {
    stream: TcpStream,
    outgoing: BytesMut,
    incoming: BytesMut,
    chunk: Vec<u8>,
    sent: i32,
    answered: i32,
}

impl Socket {
    pub(crate) fn connect(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        let mut socket = Self {
            stream,
            outgoing: BytesMut::new(),
            incoming: BytesMut::new(),
            chunk: vec![0; READ_SIZE],
            sent: 0,
            answered: 0,
        };
        let hello = ConnectRequest {
            last_zxid_seen: 0,
            timeout_ms: 600_000,
            session_id: 0,
            password: Secret(Bytes::from_static(&[0; 16])),
            read_only: Some(false),
        };
        frame::write(&mut socket.outgoing, |out| hello.write(out));
        ensure!(socket.frame()?.read::<ConnectResponse>()?.timeout_ms > 0, "the server gave no session");
        Ok(socket)
    }

    /// Queues a request. It leaves, with all others queued, when a reply has to be waited for.
    pub(crate) fn send(&mut self, request: &Request) {
        self.sent += 1;
        request.write_frame(self.sent, &mut self.outgoing);
    }

    /// The reply to the oldest unanswered request, which had this opcode. Notifications before it are skipped.
    pub(crate) fn receive(&mut self, opcode: OpCode) -> Result<Response> {
        let mut reply = self.frame()?;
        let mut header: ReplyHeader = reply.read()?;
        while header.xid == xid::NOTIFICATION {
            reply = self.frame()?;
            header = reply.read()?;
        }
        self.answered += 1;
        ensure!(header.xid == self.answered, "reply {} came in place of {}", header.xid, self.answered);
        if let Some(error) = header.error {
            bail!("{opcode:?} failed: {error:?}");
        }
        Ok(Response::decode(opcode, &mut reply)?)
    }

    pub(crate) fn ask(&mut self, request: &Request) -> Result<Response> {
        self.send(request);
        self.receive(request.opcode())
    }

    pub(crate) fn close(mut self) -> Result<()> {
        self.ask(&Request::CloseSession).map(drop)
    }

    fn frame(&mut self) -> Result<Reader> {
        loop {
            if let Some(frame) = frame::split(&mut self.incoming, MAX_REPLY)? {
                return Ok(Reader::new(frame));
            }
            self.stream.write_all(&self.outgoing)?;
            self.outgoing.clear();
            let length = self.stream.read(&mut self.chunk)?;
            ensure!(length > 0, "the server closed the connection");
            self.incoming.extend_from_slice(&self.chunk[..length]);
        }
    }
}
