//! TLS settings from PEM files.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, InconsistentKeys, RootCertStore};

use crate::scope::trim;

/// A system's whole bundle of authorities has about 200 KiB.
const MAX_FILE_SIZE: usize = 4 << 20;

/// The PEM files for [`ClientBuilder::tls`](crate::ClientBuilder::tls), of up to 4 MiB each.
///
/// ```no_run
/// # async fn run() -> zk_client::Result<()> {
/// let files = zk_client::TlsFiles::trusting("ca.pem").with_client_certificate("app.pem", "app.key");
/// let client = zk_client::Client::builder().connect_string("zk1:2281").tls(files).connect().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct TlsFiles {
    authorities: PathBuf,
    chain_and_key: Option<(PathBuf, PathBuf)>,
}

impl TlsFiles {
    /// Trusts the authorities in this file, and no others.
    pub fn trusting(authorities: impl Into<PathBuf>) -> Self {
        Self { authorities: authorities.into(), chain_and_key: None }
    }

    /// Shows the server a certificate, which ZooKeeper requires by default. `chain` starts with the client's
    /// own; `key` is unencrypted PKCS#8, PKCS#1 or SEC1. They can be the same file.
    pub fn with_client_certificate(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { chain_and_key: Some((chain.into(), key.into())), ..self }
    }

    /// Reads the files now, blocking. A [provider](crate::ClientBuilder::tls_provider) can start from this.
    pub fn load(&self) -> io::Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        if roots.add_parsable_certificates(certificates(&self.authorities)?).0 == 0 {
            return Err(unusable(&self.authorities, "none of its certificates can be read"));
        }
        // Ring has no post-quantum key exchange, but builds without CMake. A provider can bring another.
        #[allow(deprecated)]
        let crypto = Arc::new(ring::default_provider());
        let config = ClientConfig::builder_with_provider(crypto.clone())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots);
        Ok(match &self.chain_and_key {
            Some((chain, key)) => config.with_client_cert_resolver(Arc::new(identity(chain, key, &crypto)?)),
            None => config.with_no_client_auth(),
        })
    }
}

fn unusable(file: &Path, problem: impl Display) -> io::Error {
    io::Error::other(format!("TLS file {file:?}: {problem}"))
}

/// The parser's own message can quote a line of the file, which may hold a key.
fn damaged(file: &Path) -> io::Error {
    unusable(file, "a PEM section is cut short or damaged; BEGIN and END need lines of their own")
}

/// The file's text as the PEM parser wants it: without indentation, and with each marker on its own line.
fn read(file: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_FILE_SIZE as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| unusable(file, cause))?;
    if bytes.len() > MAX_FILE_SIZE {
        return Err(unusable(file, "it is above the limit of 4 MiB"));
    }
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let lines: Vec<_> = text.split(['\n', '\r']).map(trim).collect();
    Ok(lines.join("\n").replace("----------", "-----\n-----"))
}

fn certificates(file: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(read(file)?.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => {
            Err(unusable(file, "it has no BEGIN CERTIFICATE line; convert JKS, PKCS#12 and DER files to PEM"))
        }
        found => found.map_err(|_| damaged(file)),
    }
}

fn private_key(file: &Path) -> io::Result<PrivateKeyDer<'static>> {
    let text = read(file)?;
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|cause| match cause {
        _ if text.contains("ENCRYPTED") => {
            unusable(file, "the key is encrypted; decrypt it with openssl pkey")
        }
        pem::Error::NoItemsFound => unusable(file, "it has no BEGIN PRIVATE KEY line"),
        _ => damaged(file),
    })
}

fn identity(chain: &Path, key: &Path, crypto: &CryptoProvider) -> io::Result<SingleCertAndKey> {
    let signer = crypto.key_provider.load_private_key(private_key(key)?);
    let pair = CertifiedKey::new(certificates(chain)?, signer.map_err(|cause| unusable(key, cause))?);
    match pair.keys_match() {
        Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err(unusable(key, format_args!("it is not the key of the first certificate in {chain:?}")))
        }
        // The server is the judge of the rest: it takes the version 1 certificates that rustls cannot parse.
        _ => Ok(pair.into()),
    }
}
