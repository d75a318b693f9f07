//! One connection's TLS handshake.

use std::io;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

use super::advice::{CertificateRequest, explain};
use super::files::{ReloadedFiles, TlsFiles};
use crate::wire::Transport;

type Provider = dyn Fn() -> io::Result<Arc<ClientConfig>> + Send + Sync;

/// Where each connection's settings come from.
#[derive(Clone)]
pub(crate) enum Tls {
    Files(Arc<ReloadedFiles>),
    Provider(Arc<Provider>),
}

impl Tls {
    pub(crate) fn from_files(files: TlsFiles) -> Self {
        Self::Files(Arc::new(ReloadedFiles::new(files)))
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        match self {
            Self::Files(files) => files.current().map(drop),
            Self::Provider(_) => Ok(()),
        }
    }

    /// Runs the handshake. It also returns what to change if the server breaks off before its first answer,
    /// since under TLS 1.3 the client's handshake ends before the server has judged its certificate.
    pub(crate) async fn secure(
        &self,
        host: &str,
        stream: Box<dyn Transport>,
    ) -> io::Result<(Box<dyn Transport>, Option<&'static str>)> {
        let without_zone = host.split('%').next().unwrap_or_default();
        let name = ServerName::try_from(without_zone.to_owned())
            .map_err(|_| io::Error::other("TLS: no certificate can list this host name"))?;
        let source = self.clone();
        let config = tokio::task::spawn_blocking(move || match source {
            Self::Files(files) => files.current(),
            Self::Provider(provide) => provide(),
        });
        let mut config = Arc::unwrap_or_clone(config.await??);
        let request = Arc::new(CertificateRequest::new(config.client_auth_cert_resolver.clone()));
        config.client_auth_cert_resolver = request.clone();
        match TlsConnector::from(Arc::new(config)).connect(name, stream).await {
            Ok(stream) => Ok((Box::new(stream), request.advice())),
            Err(cause) => Err(explain(cause, &request)),
        }
    }
}
