//! The builder's settings for TLS and SASL.

#[cfg(feature = "tls")]
use std::{io, sync::Arc};

#[cfg(feature = "tls")]
use rustls::ClientConfig;

use super::ClientBuilder;
use crate::sasl::{Sasl, SaslMechanism};
#[cfg(feature = "tls")]
use crate::tls::{Tls, TlsFiles};

/// # TLS
/// These need the feature `tls`. The server's certificate must name the host as the connect string spells it, which
/// is also sent as SNI.
#[cfg(feature = "tls")]
impl ClientBuilder {
    /// Speaks TLS 1.2 or 1.3 on every connection, and reads the files afresh for each.
    /// Files that cannot be used at the start are an error at once.
    pub fn tls(mut self, files: TlsFiles) -> Self {
        self.access.network.tls = Some(Tls::from_files(files));
        self
    }

    /// Speaks TLS with your own settings. `provide` runs for each connection, on a thread that may block;
    /// if it fails, so does that try. ZooKeeper 3.8 offers only TLS 1.2 by default.
    pub fn tls_provider(
        mut self,
        provide: impl Fn() -> io::Result<Arc<ClientConfig>> + Send + Sync + 'static,
    ) -> Self {
        self.access.network.tls = Some(Tls::Provider(Arc::new(provide)));
        self
    }
}

/// # SASL
impl ClientBuilder {
    /// Authenticates every connection with this mechanism; the feature `sasl` brings `DigestMd5`, and the feature
    /// `kerberos` brings `Kerberos`. If a server rejects the login or is not set up for SASL, the client tries the
    /// others. It stops with [`AuthFailed`](crate::ErrorKind::AuthFailed) once that is true of all of them.
    pub fn sasl(mut self, mechanism: impl SaslMechanism) -> Self {
        self.access.sasl = Some(Sasl::new(mechanism));
        self
    }
}
