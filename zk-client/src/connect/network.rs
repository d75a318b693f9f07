//! From a host's name to a stream of bytes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::{fmt, io};

use futures::future::BoxFuture;
use tokio::net::TcpStream;
use tokio_util::context::TokioContext;

use super::Host;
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
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub(crate) host: Host,
    pub(crate) address: String,
}

impl Network {
    pub(super) async fn resolve(&self, host: &Host) -> io::Result<Vec<Endpoint>> {
        let endpoint = |address: &dyn ToString| Endpoint { host: host.clone(), address: address.to_string() };
        let addresses = match (&self.resolver, &self.dialer) {
            (Some(resolve), _) => resolve(host.name.clone(), host.port).await?,
            (None, Some(_)) => return Ok(vec![endpoint(host)]),
            (None, None) => tokio::net::lookup_host((host.name.as_str(), host.port)).await?.collect(),
        };
        if addresses.is_empty() {
            return Err(io::Error::other("the name has no address"));
        }
        Ok(addresses.iter().map(|address| endpoint(address)).collect())
    }

    /// Finds the mistakes that would otherwise show only when connecting times out.
    pub(crate) fn check(&self) -> io::Result<()> {
        #[cfg(feature = "tls")]
        self.tls.iter().try_for_each(crate::tls::Tls::check)?;
        Ok(())
    }

    pub(super) fn uses_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    pub(super) async fn dial(
        &self,
        endpoint: &Endpoint,
        runtimes: &Runtimes,
    ) -> io::Result<Box<dyn Transport>> {
        let stream = self.dial_plain(endpoint, runtimes).await?;
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.secure(&endpoint.host.name, stream).await;
        }
        Ok(stream)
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
