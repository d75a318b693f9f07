//! Free loopback ports for another process to listen on.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

/// How often a start is tried when another process takes one of its ports first.
const ATTEMPTS: usize = 5;

#[derive(Debug)]
pub(super) struct Port {
    pub(super) address: SocketAddr,
    /// Linux lets the JVM listen beside a socket that is only bound, and gives the port to nobody who
    /// asks for a free one. So it stays ours even while the server is stopped.
    _reservation: Option<TcpSocket>,
}

impl Port {
    pub(super) fn reserve() -> io::Result<Self> {
        let socket = crate::port::bind((Ipv4Addr::LOCALHOST, 0).into())?;
        Ok(Self { address: socket.local_addr()?, _reservation: cfg!(target_os = "linux").then_some(socket) })
    }
}

/// Runs `start`, which picks its own ports, again if it lost one of them.
pub(super) async fn retry_races<T, F: Future<Output = io::Result<T>>>(
    start: impl Fn() -> F,
) -> io::Result<T> {
    for _ in 1..ATTEMPTS {
        match start().await {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            outcome => return outcome,
        }
    }
    start().await
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn only_a_lost_port_is_tried_again() {
        for (kind, expected) in [(io::ErrorKind::AddrInUse, ATTEMPTS), (io::ErrorKind::NotFound, 1)] {
            let tries = Cell::new(0);
            let outcome = retry_races(|| async {
                tries.set(tries.get() + 1);
                io::Result::<()>::Err(kind.into())
            });
            assert_eq!((outcome.await.unwrap_err().kind(), tries.get()), (kind, expected));
        }
    }
}
