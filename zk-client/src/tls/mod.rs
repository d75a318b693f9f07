//! TLS over whatever stream the dialer gives.

mod files;
mod formats;
mod signing_key;
mod verifier;

use std::io;
use std::sync::Arc;

pub use files::TlsFiles;
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError, ClientConfig};
use tokio_rustls::TlsConnector;

use crate::wire::Transport;

type Provider = dyn Fn() -> io::Result<Arc<ClientConfig>> + Send + Sync;

/// Where each connection's settings come from.
#[derive(Clone)]
pub(crate) enum Tls {
    Files(TlsFiles),
    Provider(Arc<Provider>),
}

impl Tls {
    pub(crate) fn check(&self) -> io::Result<()> {
        match self {
            Self::Files(files) => files.load().map(drop),
            Self::Provider(_) => Ok(()),
        }
    }

    pub(crate) async fn secure(
        &self,
        host: &str,
        stream: Box<dyn Transport>,
    ) -> io::Result<Box<dyn Transport>> {
        let source = self.clone();
        let config = tokio::task::spawn_blocking(move || match source {
            Self::Files(files) => files.load().map(Arc::new),
            Self::Provider(provide) => provide(),
        });
        let without_zone = host.split('%').next().unwrap_or_default();
        let name = ServerName::try_from(without_zone.to_owned())
            .map_err(|_| io::Error::other("TLS: no certificate can list this host name"))?;
        Ok(Box::new(TlsConnector::from(config.await??).connect(name, stream).await.map_err(explain)?))
    }
}

/// Adds the likely remedy to the cause of a failed handshake.
fn explain(cause: io::Error) -> io::Error {
    use AlertDescription::{BadCertificate, CertificateRequired, CertificateUnknown, HandshakeFailure};
    let hint = match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "; none of the trusted authorities signed the server's certificate"
        }
        Some(rustls::Error::AlertReceived(
            BadCertificate | CertificateRequired | CertificateUnknown | HandshakeFailure,
        )) => "; the server may want a client certificate from an authority that it trusts",
        Some(rustls::Error::InvalidMessage(_)) => "; is this the secure client port?",
        Some(_) => "",
        None => "; is this the secure client port, and does it want a client certificate?",
    };
    io::Error::new(cause.kind(), format!("TLS handshake: {cause}{hint}"))
}
