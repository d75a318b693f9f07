//! The accept loop of the server, the fault proxy and the relays between ensemble members.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::net::TcpStream;

/// The pause after a failed accept, which usually means that the process is out of file descriptors.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

/// Passes each new connection to `serve`, with Nagle's algorithm off. It never returns.
pub(crate) async fn accept_loop(
    mut poll_accept: impl FnMut(&mut Context<'_>) -> Poll<io::Result<(TcpStream, SocketAddr)>>,
    mut serve: impl FnMut(TcpStream, SocketAddr),
) {
    loop {
        match poll_fn(&mut poll_accept).await {
            Ok((stream, peer)) => {
                // A socket that is dead already fails here, and again at its first read.
                let _ = stream.set_nodelay(true);
                serve(stream, peer);
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}
