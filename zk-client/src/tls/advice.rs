//! What to change when a TLS handshake fails.

use std::io;
use std::sync::{Arc, OnceLock};

use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;
use rustls::{AlertDescription, CertificateError, Error, SignatureScheme};

const NO_COMMON_ALGORITHM: &str = "the server has no algorithm in common with this client; its key must be RSA, \
    ECDSA on P-256 or P-384, or Ed25519 (not P-521 or DSA), and it must offer TLS 1.2 or 1.3 with an ECDHE \
    cipher suite that uses AES-GCM or ChaCha20";

/// Notes whether the server asked for a client certificate in one handshake. A server's alerts are too vague
/// to tell a refused certificate from other failures.
#[derive(Debug)]
pub(super) struct CertificateRequest {
    certificates: Arc<dyn ResolvesClientCert>,
    was_met: OnceLock<bool>,
}

impl CertificateRequest {
    pub(super) fn new(certificates: Arc<dyn ResolvesClientCert>) -> Self {
        Self { certificates, was_met: OnceLock::new() }
    }

    /// Returns what to change if the server breaks off now, or `None` if it has not asked for a certificate.
    pub(super) fn advice(&self) -> Option<&'static str> {
        Some(if *self.was_met.get()? {
            "the server may have refused the client certificate; check that it has not expired, and that it or \
             its authority is in the server's ssl.trustStore"
        } else {
            "the server asked for a client certificate; set TlsFiles::with_client_certificate or ZK_TLS_CERT"
        })
    }
}

impl ResolvesClientCert for CertificateRequest {
    fn resolve(&self, authorities: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let certificate = self.certificates.resolve(authorities, schemes);
        self.was_met.get_or_init(|| certificate.is_some());
        certificate
    }

    fn only_raw_public_keys(&self) -> bool {
        self.certificates.only_raw_public_keys()
    }

    fn has_certs(&self) -> bool {
        self.certificates.has_certs()
    }
}

/// Adds what to change to the cause of a failed handshake.
pub(super) fn explain(cause: io::Error, request: &CertificateRequest) -> io::Error {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    let advice = match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(fault)) => certificate_advice(fault),
        Some(Error::AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion)) => {
            request.advice().or(Some(NO_COMMON_ALGORITHM))
        }
        Some(Error::AlertReceived(_)) => request.advice(),
        Some(Error::PeerIncompatible(_)) => Some(NO_COMMON_ALGORITHM),
        Some(Error::InvalidMessage(_)) => Some("is this the secure client port?"),
        Some(_) => None,
        None => request.advice().or(Some(
            "is this the secure client port, and is this address below the server's maxClientCnxns?",
        )),
    };
    let text = match advice {
        Some(advice) => format!("TLS handshake: {cause}; {advice}"),
        None => format!("TLS handshake: {cause}"),
    };
    io::Error::new(cause.kind(), text)
}

fn certificate_advice(fault: &CertificateError) -> Option<&'static str> {
    use CertificateError::*;
    Some(match fault {
        UnknownIssuer => {
            "none of the trusted authorities signed the server's certificate; add its authority, or the \
             certificate itself, to the trust store"
        }
        NotValidForName | NotValidForNameContext { .. } => {
            "connect by a name that the certificate lists, or add this host to it as a subject alternative name \
             (keytool -ext SAN=dns:HOST); a common name counts only if the certificate itself is in the trust store"
        }
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            "renew the server's certificate, or correct this machine's clock"
        }
        InvalidPurpose | InvalidPurposeContext { .. } => {
            "issue the server's certificate anew, with the extended key usage serverAuth"
        }
        UnsupportedSignatureAlgorithmContext { .. }
        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "the server's certificates must use RSA, ECDSA on P-256 or P-384, or Ed25519, and a SHA-2 hash; \
             replace those that use P-521, DSA or SHA-1"
        }
        BadSignature => {
            "the trust store may hold an older certificate of the same name, or an RSA key may have fewer than \
             2048 bits"
        }
        // rustls has no variants for these two, and passes on the name that its verifier gives them.
        Other(other) if other.to_string() == "UnsupportedCertVersion" => {
            "the server's certificate is X.509 version 1; issue it anew as version 3, with a subject alternative \
             name (openssl x509 -extfile, or keytool -ext SAN=dns:HOST)"
        }
        Other(other) if other.to_string() == "CaUsedAsEndEntity" => {
            "the server's certificate is marked CA:TRUE; add that very certificate to the trust store, or issue \
             the server one without the mark"
        }
        _ => return None,
    })
}
