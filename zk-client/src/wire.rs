//! A connection during its setup, when it carries one frame at a time.

use std::io;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use zk_proto::{
    ConnectRequest, ConnectResponse, ErrorCode, Reader, Record, ReplyHeader, Request, Response, frame,
};

/// What a connection runs over.
pub(crate) trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Transport for T {}

/// The largest frame before a connection is set up; SASL tokens stay far below it.
const MAX_SETUP_FRAME: usize = 128 << 10;

/// For requests during setup. The session's own xids start above it, so a late commit matches none of them.
pub(crate) const SETUP_XID: i32 = 1;

/// A stream that carries one frame at a time.
pub(crate) struct Wire {
    pub(crate) stream: Box<dyn Transport>,
    /// Bytes that were read beyond the last frame.
    pub(crate) input: BytesMut,
}

impl Wire {
    async fn exchange(&mut self, output: BytesMut) -> io::Result<Reader> {
        self.stream.write_all(&output).await?;
        self.stream.flush().await?;
        loop {
            let frame = frame::split(&mut self.input, MAX_SETUP_FRAME).map_err(|_| {
                io::Error::other(
                    "the answer is not ZooKeeper's; is this the client port, and does it need TLS?",
                )
            })?;
            if let Some(frame) = frame {
                return Ok(Reader::new(frame));
            }
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server hung up"));
            }
        }
    }

    pub(crate) async fn call(
        &mut self,
        xid: i32,
        request: &Request,
    ) -> io::Result<Result<Response, ErrorCode>> {
        let mut output = BytesMut::new();
        request.write_frame(xid, &mut output);
        let mut reply = self.exchange(output).await?;
        let header: ReplyHeader = reply.read().map_err(io::Error::other)?;
        match header.error {
            _ if header.xid != xid => Err(io::Error::other("the server answered another request")),
            Some(code) => Ok(Err(code)),
            None => Response::decode(request.opcode(), &mut reply).map(Ok).map_err(io::Error::other),
        }
    }

    pub(crate) async fn greet(&mut self, request: &ConnectRequest) -> io::Result<ConnectResponse> {
        let mut output = BytesMut::new();
        frame::write(&mut output, |out| request.write(out));
        let mut reply = self.exchange(output).await?;
        if reply.remaining() == ReplyHeader::SIZE {
            return Err(io::Error::other("the server is read-only and has local sessions turned off"));
        }
        // ClickHouse Keeper refuses like this when it has no leader, and still fills in a timeout.
        if reply.clone().read::<i32>().is_ok_and(|protocol_version| protocol_version != 0) {
            return Err(io::Error::other("the server refused the handshake; it may have no leader"));
        }
        reply.read().map_err(io::Error::other)
    }
}
