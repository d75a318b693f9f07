//! SASL: a mechanism's exchange with the server, at the start of every connection.

use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use zk_proto::{ErrorCode, Request, Response, Secret};

use crate::IntoData;
use crate::wire::{SETUP_XID, Wire};

/// A way to prove who the client is, such as DIGEST-MD5 or Kerberos. The protocol does not name the mechanism,
/// so it must be the one that the servers are set up for. Traffic is not wrapped afterwards.
///
/// ```
/// use zk_client::{SaslChannel, SaslError, SaslMechanism};
///
/// struct Echo;
///
/// impl SaslMechanism for Echo {
///     async fn authenticate(&self, server: &mut SaslChannel<'_>) -> Result<(), SaslError> {
///         let challenge = server.exchange("").await?.unwrap_or_default();
///         server.exchange(challenge).await.map(drop)
///     }
/// }
/// ```
pub trait SaslMechanism: Send + Sync + 'static {
    /// Runs the whole exchange on one connection, before watches are restored and requests sent.
    ///
    /// # Cancel safety
    /// It is dropped when the try times out or another server answers first. Several can run at once.
    fn authenticate(
        &self,
        server: &mut SaslChannel<'_>,
    ) -> impl Future<Output = Result<(), SaslError>> + Send;
}

/// Why an exchange failed. Both texts reach logs and errors, so keep secrets out of them.
#[derive(Debug, thiserror::Error)]
pub enum SaslError {
    /// Trying again would not help. The client stops, with [`AuthFailed`](crate::ErrorKind::AuthFailed).
    #[error("{0}")]
    Rejected(String),
    /// The failure can pass. The client gives up this connection and tries another.
    #[error(transparent)]
    Interrupted(#[from] io::Error),
}

/// A [`SaslMechanism`]'s line to one server.
pub struct SaslChannel<'a> {
    wire: &'a mut Wire,
    host: &'a str,
    is_opening: bool,
}

impl SaslChannel<'_> {
    /// The server's name, as the connect string spells it.
    pub fn host(&self) -> &str {
        self.host
    }

    /// Sends a token and returns the server's, if it has one. The first token is empty where the server speaks
    /// first; no token in answer to it means that the server has no SASL setup, which is an error.
    ///
    /// # Cancel safety
    /// After dropping the future, the mechanism must fail.
    pub async fn exchange(&mut self, token: impl IntoData) -> Result<Option<Bytes>, SaslError> {
        let request = Request::Sasl { token: Secret(token.into_data()) };
        let is_opening = std::mem::take(&mut self.is_opening);
        // Tokens go one at a time and are never committed, so they can share an xid.
        match self.wire.call(SETUP_XID, &request).await? {
            Ok(Response::Sasl(Some(token))) => Ok(Some(token.0)),
            Ok(_) if is_opening => Err(SaslError::Rejected(format!(
                "the server {} is not set up for SASL; it needs a JAAS file with a Server section",
                self.host
            ))),
            Ok(_) => Ok(None),
            Err(ErrorCode::AuthFailed | ErrorCode::SessionClosedRequireSaslAuth) => Err(self.rejection()),
            Err(code) => Err(io::Error::other(code).into()),
        }
    }

    pub(super) fn rejection(&self) -> SaslError {
        SaslError::Rejected(format!("the server {} rejected the SASL credentials", self.host))
    }
}

impl fmt::Debug for SaslChannel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SaslChannel").field("host", &self.host).finish_non_exhaustive()
    }
}

trait BoxedMechanism: Send + Sync {
    fn run<'a>(&'a self, server: SaslChannel<'a>) -> BoxFuture<'a, Result<(), SaslError>>;
}

impl<M: SaslMechanism> BoxedMechanism for M {
    fn run<'a>(&'a self, mut server: SaslChannel<'a>) -> BoxFuture<'a, Result<(), SaslError>> {
        async move { self.authenticate(&mut server).await }.boxed()
    }
}

/// The mechanism that a client was given.
#[derive(Clone)]
pub(crate) struct Sasl(Arc<dyn BoxedMechanism>);

impl Sasl {
    pub(crate) fn new(mechanism: impl SaslMechanism) -> Self {
        Self(Arc::new(mechanism))
    }

    /// The inner error is a rejection, which trying again would not change.
    pub(crate) async fn run(&self, wire: &mut Wire, host: &str) -> io::Result<Result<(), String>> {
        match self.0.run(SaslChannel { wire, host, is_opening: true }).await {
            Ok(()) => Ok(Ok(())),
            Err(SaslError::Rejected(reason)) => Ok(Err(reason)),
            Err(SaslError::Interrupted(cause)) => Err(io::Error::new(cause.kind(), format!("SASL: {cause}"))),
        }
    }
}

impl fmt::Debug for Sasl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sasl").finish_non_exhaustive()
    }
}
