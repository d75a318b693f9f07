//! The links between ensemble members, through loopback relays that can stall.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;
use std::{io, thread};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Handle};
use tokio::sync::{oneshot, watch};
use tokio::time::sleep;

use crate::accept::accept_loop;

const MAX_ADDRESS_LENGTH: u32 = 2048;

/// A follower often calls just before its leader listens. It would retry a refusal, but our accept hides that.
const DIAL_RETRIES: usize = 20;
const DIAL_PAUSE: Duration = Duration::from_millis(50);

/// A port that a relay will serve.
pub(super) struct RelayPort {
    listener: std::net::TcpListener,
    pub(super) address: SocketAddr,
}

impl RelayPort {
    pub(super) fn open() -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        Ok(Self { address: listener.local_addr()?, listener })
    }
}

/// The member that sends, and the one that receives.
pub(super) type Direction = [usize; 2];

/// How one member calls one port of another.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub(super) ends: Direction,
    pub(super) target: SocketAddr,
    /// For an election port: where the callee should call back.
    pub(super) callback_address: Option<SocketAddr>,
}

/// The relays run on a thread of their own, so that they outlive any one test's runtime.
#[derive(Debug)]
pub(super) struct Relays {
    pub(super) held: watch::Sender<BTreeSet<Direction>>,
    runtime: Handle,
    _running: oneshot::Sender<()>,
}

impl Relays {
    pub(super) async fn start() -> io::Result<Self> {
        let (running, stopped) = oneshot::channel();
        let (report, started) = oneshot::channel();
        thread::Builder::new().name("zk-relays".into()).spawn(move || {
            match runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = report.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(stopped);
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        let runtime = started.await.map_err(io::Error::other)??;
        Ok(Self { held: watch::Sender::default(), runtime, _running: running })
    }

    pub(super) fn serve(&self, port: RelayPort, route: Route) -> io::Result<()> {
        let _context = self.runtime.enter();
        let listener = TcpListener::from_std(port.listener)?;
        let link = Relay { route, held: self.held.subscribe() };
        let serve = move |caller, _| {
            tokio::spawn(link.clone().relay(caller));
        };
        tokio::spawn(accept_loop(move |context| listener.poll_accept(context), serve));
        Ok(())
    }
}

#[derive(Clone)]
struct Relay {
    route: Route,
    held: watch::Receiver<BTreeSet<Direction>>,
}

impl Relay {
    async fn wait_until_open(&mut self, direction: Direction) -> io::Result<()> {
        self.held.wait_for(|held| !held.contains(&direction)).await.map(drop).map_err(io::Error::other)
    }

    async fn relay(mut self, mut caller: TcpStream) -> io::Result<()> {
        let [from, to] = self.route.ends;
        self.wait_until_open([from, to]).await?;
        let mut callee = self.dial().await?;
        callee.set_nodelay(true)?;
        if let Some(callback_address) = self.route.callback_address {
            callee.write_all(&readdress_greeting(&mut caller, callback_address).await?).await?;
        }
        let ((from_caller, to_caller), (from_callee, to_callee)) = (caller.split(), callee.split());
        tokio::select! {
            ended = self.clone().copy([from, to], from_caller, to_callee) => ended,
            ended = self.copy([to, from], from_callee, to_caller) => ended,
        }
    }

    async fn dial(&self) -> io::Result<TcpStream> {
        let retries = if self.route.callback_address.is_none() { DIAL_RETRIES } else { 0 };
        for _ in 0..retries {
            match TcpStream::connect(self.route.target).await {
                Ok(stream) => return Ok(stream),
                Err(_) => sleep(DIAL_PAUSE).await,
            }
        }
        TcpStream::connect(self.route.target).await
    }

    /// A partition holds back the end of a stream as it does the bytes.
    async fn copy(
        mut self,
        direction: Direction,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut buffer = Vec::with_capacity(64 << 10);
        loop {
            let read = from.read_buf(&mut buffer).await;
            self.wait_until_open(direction).await?;
            if read? == 0 {
                return Ok(());
            }
            to.write_all(&buffer).await?;
            buffer.clear();
        }
    }
}

/// An election call opens with a version, the caller's id and its real address. A callee with a higher id
/// hangs up and calls that address, which would go around the relays.
async fn readdress_greeting(caller: &mut TcpStream, callback_address: SocketAddr) -> io::Result<Vec<u8>> {
    let mut version_and_id = [0; 16];
    caller.read_exact(&mut version_and_id).await?;
    let length = caller.read_u32().await?;
    if length > MAX_ADDRESS_LENGTH {
        return Err(io::ErrorKind::InvalidData.into());
    }
    caller.read_exact(&mut vec![0; length as usize]).await?;
    let address = callback_address.to_string();
    Ok([&version_and_id[..], &(address.len() as u32).to_be_bytes(), address.as_bytes()].concat())
}
