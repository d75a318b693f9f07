//! The interface between a connection and a SASL mechanism.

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
/// By default a mechanism runs on threads that are kept for connecting, so one that blocks delays no heartbeat and
/// no cache. On a client that runs on [your runtime](crate::ClientBuilder::runtime), it must not block.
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
    /// Gets credentials ready for the server `host`, before the client connects to it. A failure here costs the
    /// ensemble no session. By default it does nothing.
    ///
    /// # Errors
    /// An error counts as one of [`authenticate`](Self::authenticate) does.
    ///
    /// # Cancel safety
    /// It is dropped when the try times out or another server answers first. Several can run at once.
    fn prepare(&self, host: &str) -> impl Future<Output = Result<(), SaslError>> + Send {
        let _ = host;
        async { Ok(()) }
    }

    /// Runs the whole exchange on one connection, before watches are restored and requests sent.
    ///
    /// # Errors
    /// The kind of [`SaslError`] tells the client whether to keep trying.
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
    /// Trying this server again would not help. The client tries the others, and once all have rejected it,
    /// it stops with [`AuthFailed`](crate::ErrorKind::AuthFailed).
    #[error("{0}")]
    Rejected(String),
    /// The failure can pass. The client gives up this connection and tries another.
    #[error(transparent)]
    Interrupted(#[from] io::Error),
}

/// What a server answers to a token.
pub(super) enum Answer {
    Token(Bytes),
    NoToken,
    Rejected,
}

/// A [`SaslMechanism`]'s connection to one server.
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
    /// first.
    ///
    /// # Errors
    /// Fails with [`SaslError::Rejected`] if the server rejects the token, or answers the first one with none, as a
    /// server without SASL does. Fails with [`SaslError::Interrupted`] if the connection breaks.
    ///
    /// # Cancel safety
    /// After dropping the future, the mechanism must fail.
    pub async fn exchange(&mut self, token: impl IntoData) -> Result<Option<Bytes>, SaslError> {
        let is_opening = self.is_opening;
        match self.send(token.into_data()).await? {
            Answer::Token(token) => Ok(Some(token)),
            Answer::NoToken if is_opening => Err(SaslError::Rejected(format!(
                "the server {} is not set up for SASL; it needs a JAAS file with a Server section, and after \
                 ZooKeeper 3.9.5, DIGEST-MD5 also needs zookeeper.fips-mode=false",
                self.host
            ))),
            Answer::NoToken => Ok(None),
            Answer::Rejected => Err(self.rejection()),
        }
    }

    pub(super) async fn send(&mut self, token: Bytes) -> io::Result<Answer> {
        self.is_opening = false;
        // Tokens go one at a time and are never committed, so they can share an xid.
        match self.wire.call(SETUP_XID, &Request::Sasl { token: Secret(token) }).await? {
            Ok(Response::Sasl(Some(token))) => Ok(Answer::Token(token.0)),
            Ok(_) => Ok(Answer::NoToken),
            Err(ErrorCode::AuthFailed | ErrorCode::SessionClosedRequireSaslAuth) => Ok(Answer::Rejected),
            Err(code) => Err(io::Error::other(code)),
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
    fn get_ready<'a>(&'a self, host: &'a str) -> BoxFuture<'a, Result<(), SaslError>>;

    fn run<'a>(&'a self, server: SaslChannel<'a>) -> BoxFuture<'a, Result<(), SaslError>>;
}

impl<M: SaslMechanism> BoxedMechanism for M {
    fn get_ready<'a>(&'a self, host: &'a str) -> BoxFuture<'a, Result<(), SaslError>> {
        self.prepare(host).boxed()
    }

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

    pub(crate) async fn prepare(&self, host: &str) -> Result<(), SaslError> {
        self.0.get_ready(host).await
    }

    pub(crate) async fn authenticate(&self, wire: &mut Wire, host: &str) -> Result<(), SaslError> {
        self.0.run(SaslChannel { wire, host, is_opening: true }).await
    }
}

impl fmt::Debug for Sasl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sasl").finish_non_exhaustive()
    }
}
