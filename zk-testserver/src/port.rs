//! A loopback port that can refuse connections without being given up.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};

const BACKLOG: u32 = 4_096;
/// How often, a millisecond apart, a closed listener is given the chance to be gone.
const CLOSE_CHECKS: usize = 5_000;

pub(crate) struct Port {
    pub address: SocketAddr,
    listener: Option<TcpListener>,
    /// Bound but not listening: it refuses connections, and keeps a test that runs alongside off the port.
    reservation: Option<TcpSocket>,
    /// The task that waits to accept.
    acceptor: Option<Waker>,
    released: bool,
}

/// A socket that holds the address, and does not listen yet.
pub(crate) fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    // On Windows this option would let two servers share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    let context =
        |error: io::Error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"));
    socket.bind(address).map_err(context)?;
    Ok(socket)
}

impl Port {
    /// Listens on this port, or on a free one for 0.
    pub(crate) fn open(port: u16) -> io::Result<Self> {
        let listener = bind((Ipv4Addr::LOCALHOST, port).into())?.listen(BACKLOG)?;
        let address = listener.local_addr()?;
        Ok(Self { address, listener: Some(listener), reservation: None, acceptor: None, released: false })
    }

    pub(crate) fn listen(&mut self) -> io::Result<()> {
        if self.released {
            return Err(io::Error::other("the server has been dropped"));
        }
        if self.listener.is_none() {
            let socket = self.reservation.take().map_or_else(|| bind(self.address), Ok)?;
            self.listener = Some(socket.listen(BACKLOG)?);
            if let Some(acceptor) = self.acceptor.take() {
                acceptor.wake();
            }
        }
        Ok(())
    }

    pub(crate) fn refuse(&mut self) {
        if self.listener.take().is_none() {
            return;
        }
        // A child process that another thread is starting keeps the listener open until its exec.
        for _ in 0..CLOSE_CHECKS {
            match bind(self.address) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    std::thread::sleep(Duration::from_millis(1));
                }
                // If this failed, `listen` tries again and reports why.
                outcome => return self.reservation = outcome.ok(),
            }
        }
    }

    pub(crate) fn release(&mut self) {
        self.listener = None;
        self.reservation = None;
        self.acceptor = None;
        self.released = true;
    }

    pub(crate) fn poll_accept(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<(TcpStream, SocketAddr)>> {
        self.acceptor = Some(context.waker().clone());
        self.listener.as_ref().map_or(Poll::Pending, |listener| listener.poll_accept(context))
    }
}
