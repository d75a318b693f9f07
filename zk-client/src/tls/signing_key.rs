//! Turning the client's private key into one that rustls signs with.

use std::sync::Arc;

use pkcs8::PrivateKeyInfoRef;
use pkcs8::der::{Decode, Encode};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::SigningKey;
use sec1::EcPrivateKey;

const UNSUPPORTED: &str = "the key is damaged, is not the certificate's, or is of a kind that is not supported, \
    such as DSA or P-521; use RSA of 2048 to 4096 bits (keytool -keyalg RSA), ECDSA on P-256 or P-384, or Ed25519";

pub(super) fn load(
    key: PrivateKeyDer<'static>,
    chain: &[CertificateDer<'_>],
    crypto: &CryptoProvider,
) -> Result<Arc<dyn SigningKey>, &'static str> {
    let key = with_public_key(&key, chain).unwrap_or(key);
    crypto.key_provider.load_private_key(key).map_err(|_| UNSUPPORTED)
}

/// Completes an elliptic-curve key with the public key from its certificate. Java leaves that optional field
/// out, and ring requires it. Returns `None` for a key that lacks nothing.
fn with_public_key(key: &PrivateKeyDer<'_>, chain: &[CertificateDer<'_>]) -> Option<PrivateKeyDer<'static>> {
    let sec1 = match key {
        PrivateKeyDer::Pkcs8(_) => PrivateKeyInfoRef::from_der(key.secret_der()).ok()?.private_key.as_bytes(),
        _ => key.secret_der(),
    };
    let private_key = EcPrivateKey::from_der(sec1).ok().filter(|key| key.public_key.is_none())?.private_key;
    let (_, certificate) = x509_parser::parse_x509_certificate(chain.first()?).ok()?;
    let public_key = Some(&*certificate.public_key().subject_public_key.data);
    let complete = EcPrivateKey { private_key, parameters: None, public_key };
    Some(PrivateKeyDer::Sec1(complete.to_der().ok()?.into()))
}
