//! From a host's name to a stream of bytes.

use std::net::{IpAddr, SocketAddr};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::{fmt, io};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::net::TcpStream;
use tokio_util::context::TokioContext;

use super::connect_string::Host;
use crate::runtime::Runtimes;
use crate::wire::Transport;

type Resolver = dyn Fn(String, u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> + Send + Sync;
type Dialer = dyn Fn(String) -> BoxFuture<'static, io::Result<Box<dyn Transport>>> + Send + Sync;

/// The user's replacements for name resolution and TCP, and any TLS on top.
#[derive(Clone, Default)]
pub(crate) struct Network {
    pub(crate) resolver: Option<Arc<Resolver>>,
    pub(crate) dialer: Option<Arc<Dialer>>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<crate::tls::Tls>,
}

/// One address of a host.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Endpoint {
    pub(crate) host: Host,
    pub(crate) address: String,
}

impl Endpoint {
    fn new(host: &Host, address: impl ToString) -> Self {
        Self { host: host.clone(), address: address.to_string() }
    }

    pub(super) fn is_ipv6(&self) -> bool {
        self.address.starts_with('[')
    }
}

/// A stream on which nothing of ZooKeeper's has been sent yet.
pub(super) struct Dialed {
    pub(super) stream: Box<dyn Transport>,
    /// What to change about TLS if the server breaks off before its first answer.
    pub(super) tls_advice: Option<&'static str>,
}

impl Network {
    /// Returns the host's one address if finding it takes no lookup: the host is an IP address, or the user's
    /// dialer takes names.
    pub(super) fn without_lookup(&self, host: &Host) -> Option<Endpoint> {
        let needs_none =
            self.resolver.is_none() && (self.dialer.is_some() || host.name.parse::<IpAddr>().is_ok());
        needs_none.then(|| Endpoint::new(host, host))
    }

    /// Asks the user's resolver or the system's for the host's addresses, where that can block no other task.
    pub(super) fn look_up(
        &self,
        host: &Host,
        runtimes: &Runtimes,
    ) -> impl Future<Output = io::Result<Vec<Endpoint>>> + Send + use<> {
        let (resolver, host) = (self.resolver.clone(), host.clone());
        let lookup = async move {
            let addresses: Vec<_> = match resolver {
                Some(resolve) => resolve(host.name.clone(), host.port).await?,
                None => tokio::net::lookup_host((host.name.as_str(), host.port)).await?.collect(),
            };
            if addresses.is_empty() {
                return Err(io::Error::other("the name has no address"));
            }
            Ok(addresses.iter().map(|address| Endpoint::new(&host, address)).collect())
        };
        let lookup = AssertUnwindSafe(runtimes.isolate(lookup)).catch_unwind();
        async move {
            let result = lookup.await.unwrap_or_else(|_| Err(io::Error::other("the resolver panicked")));
            result.map_err(|cause| io::Error::other(format!("DNS lookup failed: {cause}")))
        }
    }

    /// Finds the mistakes that would otherwise show only when connecting times out.
    pub(crate) fn check(&self) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            tls.check()?;
        }
        Ok(())
    }

    pub(super) fn uses_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    pub(super) async fn dial(&self, endpoint: &Endpoint, runtimes: &Runtimes) -> io::Result<Dialed> {
        let stream = self.dial_plain(endpoint, runtimes).await?;
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            let (stream, tls_advice) = tls.secure(&endpoint.host.name, stream).await?;
            return Ok(Dialed { stream, tls_advice });
        }
        Ok(Dialed { stream, tls_advice: None })
    }

    async fn dial_plain(&self, endpoint: &Endpoint, runtimes: &Runtimes) -> io::Result<Box<dyn Transport>> {
        if let Some(dial) = &self.dialer {
            return dial(endpoint.address.clone()).await;
        }
        // A socket's readiness comes from the runtime that made it, which must be the driver's.
        let stream =
            TokioContext::new(TcpStream::connect(&endpoint.address), runtimes.session().clone()).await?;
        stream.set_nodelay(true)?;
        Ok(Box::new(stream))
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network").finish_non_exhaustive()
    }
}
