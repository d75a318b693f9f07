//! A connection's stream and buffers.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::AsyncWrite;

use crate::wire::Transport;

/// The input buffer grows by this much, once less than `MIN_READ` is free.
const READ_CHUNK: usize = 64 << 10;
const MIN_READ: usize = 4 << 10;

/// The most that a frame's announced length reserves ahead of its bytes.
const MAX_RESERVE: usize = 2 << 20;

pub(super) struct Socket {
    stream: Box<dyn Transport>,
    pub(super) input: BytesMut,
    pub(super) output: BytesMut,
    /// The bytes that the frame being read still lacks.
    pub(super) missing: usize,
    unflushed: bool,
    /// The stream took no more at the last write.
    is_blocked: bool,
    /// The stream has taken bytes after it was blocked, which shows that an upload is making progress.
    pub(super) has_unblocked: bool,
    /// Why writing has stopped. TLS may have taken bytes that it reports as failed, so they are never tried again.
    pub(super) broken: Option<io::Error>,
    /// The session has more to send once `output` is written.
    pub(super) backlogged: bool,
}

impl Socket {
    pub(super) fn new(stream: Box<dyn Transport>, input: BytesMut) -> Self {
        Self {
            stream,
            input,
            output: BytesMut::new(),
            missing: 0,
            unflushed: false,
            is_blocked: false,
            has_unblocked: false,
            broken: None,
            backlogged: false,
        }
    }

    /// Writes as much as the stream takes. Returns whether that was all.
    pub(super) fn write(&mut self, cx: &mut Context<'_>) -> bool {
        if self.broken.is_none()
            && let Poll::Ready(written) = self.poll_write(cx)
        {
            self.broken = written.err();
            return self.broken.is_none();
        }
        false
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            let written = Pin::new(&mut self.stream).poll_write(cx, &self.output);
            self.has_unblocked |= self.is_blocked && written.is_ready();
            self.is_blocked = written.is_pending();
            match ready!(written)? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.output.advance(written),
            }
            self.unflushed = true;
        }
        if self.unflushed {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    pub(super) fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let wanted = self.missing.clamp(MIN_READ, MAX_RESERVE);
        if self.input.capacity() - self.input.len() < wanted {
            self.input.reserve(wanted.max(READ_CHUNK).max(self.missing.min(self.input.len())));
        }
        Poll::Ready(
            match ready!(tokio_util::io::poll_read_buf(Pin::new(&mut self.stream), cx, &mut self.input))? {
                0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server hung up")),
                _ => Ok(()),
            },
        )
    }
}
