//! The two ways into a proxy: loopback ports, and an in-memory dialer.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::pump::ProxiedConnection;
use super::{Aftermath, FaultProxy, ProxyCore, Upstream};
use crate::accept::accept_loop;

const IN_MEMORY_BUFFER: usize = 256 << 10;

/// What the handles own together; the proxy closes with it.
pub(super) struct Frontend {
    pub(super) core: Arc<ProxyCore>,
    /// Each upstream, and the port in front of it.
    ports: Vec<(Arc<str>, SocketAddr)>,
    chroot: String,
    listeners: JoinSet<()>,
}

impl Frontend {
    fn new<S>(dial: impl Fn(String) -> BoxFuture<'static, io::Result<S>> + Send + Sync + 'static) -> Self
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let dial =
            Box::new(move |address| dial(address).map_ok(|stream| Box::new(stream) as Upstream).boxed());
        let core = Arc::new(ProxyCore { state: Default::default(), dial });
        Self { core, ports: Vec::new(), chroot: String::new(), listeners: JoinSet::new() }
    }

    fn into_proxy(self) -> FaultProxy {
        FaultProxy { front: Arc::new(self), scope: None, aftermath: Aftermath::Cut }
    }
}

impl Drop for Frontend {
    fn drop(&mut self) {
        let mut state = self.core.state.lock();
        state.set_conditions(&None, |link| link.refuses = true);
        state.cut(&None);
    }
}

impl FaultProxy {
    /// Opens a free loopback port in front of each `host:port` of a connect string, or of one address.
    ///
    /// # Errors
    /// If a host has no port, or no loopback port can be opened.
    ///
    /// # Cancel safety
    /// Dropping the future closes the ports.
    pub async fn start(upstream: impl ToString) -> io::Result<Self> {
        let text = upstream.to_string();
        let (hosts, chroot) = text.split_at(text.find('/').unwrap_or(text.len()));
        let mut front = Frontend::new(|address| dial_tcp(address).boxed());
        front.chroot = chroot.trim().to_owned();
        let hosts: Vec<_> = hosts.split(',').map(str::trim).filter(|host| !host.is_empty()).collect();
        let has_port =
            |host: &&str| host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        if hosts.is_empty() || !hosts.iter().all(has_port) {
            let problem = format!("a proxy needs a host:port for each upstream server, but got {text:?}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        for host in hosts {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            front.ports.push((host.into(), listener.local_addr()?));
            front.listeners.spawn(accept(listener, front.core.clone(), host.into()));
        }
        Ok(front.into_proxy())
    }

    /// Wraps a dialer, which turns a `host:port` into a stream. Clients use the dialer that comes back, with
    /// the upstream's own addresses, and it keeps the proxy open.
    ///
    /// It uses no sockets and no randomness, so under a paused clock a run repeats exactly.
    pub fn in_memory<D, S>(
        dialer: D,
    ) -> (Self, impl Fn(String) -> BoxFuture<'static, io::Result<DuplexStream>> + Clone + Send + Sync + 'static)
    where
        D: Fn(String) -> BoxFuture<'static, io::Result<S>> + Send + Sync + 'static,
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let proxy = Frontend::new(dialer).into_proxy();
        let front = proxy.front.clone();
        (proxy, move |address: String| dial_in_memory(front.core.clone(), address).boxed())
    }

    /// What clients connect to: the upstream's connect string, with the proxy's ports in place of its hosts.
    /// It is empty for an in-memory proxy.
    pub fn connect_string(&self) -> String {
        let addresses: Vec<_> = self.addresses().iter().map(SocketAddr::to_string).collect();
        addresses.join(",") + &self.front.chroot
    }

    /// The proxy's ports, in the order of the upstream's hosts.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        let ports = self.front.ports.iter().filter(|(upstream, _)| super::covers(&self.scope, upstream));
        ports.map(|(_, address)| *address).collect()
    }
}

async fn dial_tcp(address: String) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn dial_in_memory(core: Arc<ProxyCore>, address: String) -> io::Result<DuplexStream> {
    let (link, server) = ProxiedConnection::dial(core, address.into()).await?;
    let (near, far) = tokio::io::duplex(IN_MEMORY_BUFFER);
    tokio::spawn(link.run(far, server));
    Ok(near)
}

async fn accept(listener: TcpListener, core: Arc<ProxyCore>, upstream: Arc<str>) {
    let serve = |client, _| {
        let dialing = ProxiedConnection::dial(core.clone(), upstream.clone());
        tokio::spawn(async move {
            if let Ok((link, server)) = dialing.await {
                link.run(client, server).await;
            }
        });
    };
    accept_loop(|context| listener.poll_accept(context), serve).await;
}
