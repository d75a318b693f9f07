//! Deciding whether to trust a server's certificate.
//!
//! A certificate that an authority signed is checked by rustls's usual rules. One that is itself in the trust
//! store needs no issuer, and may name its host in the common name alone. ZooKeeper's admin guide makes such
//! certificates. The server must prove that it holds the key in either case.
//!
//! rustls lets every certificate in a trust store sign others. Here, as in Java, only an authority's may. A store
//! often holds the own certificates of all servers and clients, and none of those may pose as another host.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_parser::certificate::X509Certificate;
use x509_parser::time::ASN1Time;
use x509_parser::x509::X509Version;

#[derive(Debug)]
pub(super) struct ServerVerifier {
    trusted: Vec<CertificateDer<'static>>,
    /// Takes every trusted certificate as an issuer. It checks signatures, and gives the most exact errors.
    standard: Arc<WebPkiServerVerifier>,
    /// Takes only authorities as issuers. It is `None` if the store has none.
    authorities: Option<Arc<WebPkiServerVerifier>>,
}

impl ServerVerifier {
    pub(super) fn new(
        trusted: Vec<CertificateDer<'static>>,
        crypto: Arc<CryptoProvider>,
    ) -> Result<Self, String> {
        let standard = with_issuers(trusted.iter(), &crypto).ok_or("none of its certificates can be read")?;
        let authorities = with_issuers(trusted.iter().filter(|der| is_authority(der)), &crypto);
        Ok(Self { trusted, standard, authorities })
    }
}

fn with_issuers<'a>(
    issuers: impl Iterator<Item = &'a CertificateDer<'static>>,
    crypto: &Arc<CryptoProvider>,
) -> Option<Arc<WebPkiServerVerifier>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(issuers.cloned());
    WebPkiServerVerifier::builder_with_provider(Arc::new(roots), crypto.clone()).build().ok()
}

/// A version 1 certificate cannot be marked, so it counts as an authority's if it is its own issuer.
fn is_authority(der: &CertificateDer<'_>) -> bool {
    let Ok((_, certificate)) = x509_parser::parse_x509_certificate(der) else { return false };
    certificate.is_ca()
        || (certificate.version() == X509Version::V1 && certificate.subject() == certificate.issuer())
}

/// Checks the dates, the purpose and the name of a certificate that is itself in the trust store.
fn verify_trusted(der: &CertificateDer<'_>, host: &ServerName<'_>, now: UnixTime) -> Result<(), Error> {
    let parsed = ParsedCertificate::try_from(der)?;
    let (_, certificate) =
        x509_parser::parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?;
    let not_before = unix_time(certificate.validity().not_before);
    let not_after = unix_time(certificate.validity().not_after);
    if now < not_before {
        return Err(CertificateError::NotValidYetContext { time: now, not_before }.into());
    }
    if now > not_after {
        return Err(CertificateError::ExpiredContext { time: now, not_after }.into());
    }
    let purposes = certificate.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    if purposes.is_some_and(|purposes| !purposes.value.server_auth && !purposes.value.any) {
        return Err(CertificateError::InvalidPurpose.into());
    }
    if has_common_name(&certificate, host) { Ok(()) } else { verify_server_name(&parsed, host) }
}

fn unix_time(time: ASN1Time) -> UnixTime {
    UnixTime::since_unix_epoch(Duration::from_secs(time.timestamp().try_into().unwrap_or_default()))
}

fn has_common_name(certificate: &X509Certificate<'_>, host: &ServerName<'_>) -> bool {
    let mut names = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
    names.any(|name| match host {
        ServerName::DnsName(host) => {
            name.trim_end_matches('.').eq_ignore_ascii_case(host.as_ref().trim_end_matches('.'))
        }
        ServerName::IpAddress(address) => name.parse() == Ok(IpAddr::from(*address)),
        _ => false,
    })
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.trusted.iter().any(|trusted| trusted[..] == certificate[..]) {
            verify_trusted(certificate, host, now)?;
            return Ok(ServerCertVerified::assertion());
        }
        let verify = |verifier: &WebPkiServerVerifier| {
            verifier.verify_server_cert(certificate, issuers, host, ocsp_response, now)
        };
        if let Some(Ok(verified)) = self.authorities.as_deref().map(verify) {
            return Ok(verified);
        }
        verify(&self.standard)?;
        Err(Error::General(
            "the trusted certificate that signed the server's is not marked CA:TRUE; issue it anew with that mark \
             (keytool -ext bc:c), or add the server's own certificate to the trust store"
                .to_owned(),
        ))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
