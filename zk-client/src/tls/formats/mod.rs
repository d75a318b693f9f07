//! The file formats of certificates and keys. A file's first bytes decide its format.
//!
//! An error here is a text that says what to change, and follows the file's name. It never quotes the file,
//! which may hold a key.

mod jks;
mod keystore;
mod pem;
mod pkcs12;

use keystore::{Certificates, KeyEntry};
use rustls::pki_types::PrivateKeyDer;

enum Format {
    Pem,
    DerCertificate,
    Jks,
    Pkcs12,
}

fn format_of(bytes: &[u8]) -> Result<Format, String> {
    match bytes {
        [] => Err("it is empty".to_owned()),
        [0xfe, 0xed, 0xfe, 0xed, ..] => Ok(Format::Jks),
        [0xce, 0xce, 0xce, 0xce, ..] => {
            Err("it is a JCEKS store; convert it with keytool -importkeystore -deststoretype PKCS12"
                .to_owned())
        }
        // These two bytes open a long ASN.1 sequence, and no text in UTF-8.
        [0x30, 0x80..=0x84, ..] if x509_parser::parse_x509_certificate(bytes).is_ok() => {
            Ok(Format::DerCertificate)
        }
        [0x30, 0x80..=0x84, ..] => Ok(Format::Pkcs12),
        _ => Ok(Format::Pem),
    }
}

/// Returns every certificate in a trust store.
pub(super) fn trusted_certificates(bytes: &[u8], password: Option<&str>) -> Result<Certificates, String> {
    let certificates = match format_of(bytes)? {
        Format::Pem => pem::certificates(bytes)?,
        Format::DerCertificate => vec![bytes.to_vec().into()],
        Format::Jks => jks::certificates(bytes, password)?,
        Format::Pkcs12 => pkcs12::certificates(bytes, password)?,
    };
    if certificates.is_empty() {
        return Err("it holds no certificate; add one with keytool -importcert".to_owned());
    }
    Ok(certificates)
}

/// Returns the client's own certificate, followed by its issuers.
pub(super) fn chain(bytes: &[u8], password: Option<&str>) -> Result<Certificates, String> {
    match format_of(bytes)? {
        Format::Pem | Format::DerCertificate => trusted_certificates(bytes, password),
        Format::Jks | Format::Pkcs12 => Ok(private_key(bytes, password)?.1.unwrap_or_default()),
    }
}

/// Returns the file's one key and, from a keystore, the chain that is stored with it.
pub(super) fn private_key(
    bytes: &[u8],
    password: Option<&str>,
) -> Result<(PrivateKeyDer<'static>, Option<Certificates>), String> {
    let entries = match format_of(bytes)? {
        Format::Pem => return Ok((pem::private_key(bytes, password)?, None)),
        Format::DerCertificate => return Err("it is a certificate, and holds no private key".to_owned()),
        Format::Jks => jks::keys(bytes, password)?,
        Format::Pkcs12 => pkcs12::keys(bytes, password)?,
    };
    let KeyEntry { key, chain, .. } = keystore::only_key(entries)?;
    Ok((PrivateKeyDer::Pkcs8(key.into()), Some(chain)))
}
