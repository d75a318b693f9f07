//! TLS settings from files.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, ring};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, InconsistentKeys};

use super::verifier::ServerVerifier;
use super::{formats, signing_key};

/// A system's whole bundle of authorities has about 200 KiB.
const MAX_FILE_SIZE: usize = 4 << 20;

/// The certificates and key for [`ClientBuilder::tls`](crate::ClientBuilder::tls). Needs the feature `tls`.
///
/// Each file can be PEM, a Java keystore (JKS) or PKCS#12, and a certificate can also be DER. The content
/// decides the format, not the file's name. A file can have up to 4 MiB.
///
/// ```no_run
/// use zk_client::{Client, TlsFiles};
///
/// # async fn run(password: &str) -> zk_client::Result<()> {
/// let pem = TlsFiles::trusting("ca.pem").with_client_certificate("app.pem", "app.key");
/// let java = TlsFiles::trusting("truststore.jks").with_keystore("keystore.jks").with_password(password);
/// let client = Client::builder().connect_string("zk1:2281").tls(java).connect().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct TlsFiles {
    trust_store: PathBuf,
    chain_and_key: Option<(PathBuf, PathBuf)>,
    password: Option<String>,
    trust_store_password: Option<String>,
}

/// The bytes of the files at one moment.
#[derive(PartialEq, Eq)]
struct Contents {
    trust_store: Vec<u8>,
    chain_and_key: Option<(Vec<u8>, Vec<u8>)>,
}

impl TlsFiles {
    /// Trusts the certificates in this file, and no others. They can be certificate authorities, or the
    /// servers' own certificates. This is Java's `zookeeper.ssl.trustStore.location`.
    pub fn trusting(authorities: impl Into<PathBuf>) -> Self {
        Self {
            trust_store: authorities.into(),
            chain_and_key: None,
            password: None,
            trust_store_password: None,
        }
    }

    /// Shows the server a client certificate, which ZooKeeper requires by default. `chain` starts with the
    /// client's own certificate. `key` is PKCS#8, PKCS#1 or SEC1, and can be
    /// [encrypted](Self::with_password). The two can be the same file.
    pub fn with_client_certificate(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { chain_and_key: Some((chain.into(), key.into())), ..self }
    }

    /// Takes the client certificate and its key from one file, which must hold exactly one key.
    /// This is Java's `zookeeper.ssl.keyStore.location`.
    pub fn with_keystore(self, keystore: impl Into<PathBuf>) -> Self {
        let keystore = keystore.into();
        self.with_client_certificate(&keystore, &keystore)
    }

    /// Sets the password of the keystore or the encrypted key. The trust store is opened with it too, unless
    /// that has [its own](Self::with_trust_store_password). No error, log or `Debug` output shows it.
    pub fn with_password(self, password: impl Into<String>) -> Self {
        Self { password: Some(password.into()), ..self }
    }

    /// Sets the password of the trust store, where it differs from the keystore's.
    pub fn with_trust_store_password(self, password: impl Into<String>) -> Self {
        Self { trust_store_password: Some(password.into()), ..self }
    }

    /// Reads the files now, which blocks. A [provider](crate::ClientBuilder::tls_provider) can start from
    /// the result.
    ///
    /// # Errors
    /// Fails if a file cannot be read, decrypted or used. The error names the file and what to change.
    pub fn load(&self) -> io::Result<ClientConfig> {
        self.parse(&self.read()?)
    }

    fn read(&self) -> io::Result<Contents> {
        let trust_store = read(&self.trust_store)?;
        let chain_and_key = match &self.chain_and_key {
            Some((chain, key)) if chain == key => {
                let both = read(chain)?;
                Some((both.clone(), both))
            }
            Some((chain, key)) => Some((read(chain)?, read(key)?)),
            None => None,
        };
        Ok(Contents { trust_store, chain_and_key })
    }

    fn parse(&self, contents: &Contents) -> io::Result<ClientConfig> {
        // Ring has no post-quantum key exchange, but builds without CMake. A provider can bring another.
        #[allow(deprecated)]
        let crypto = Arc::new(ring::default_provider());
        let password = self.trust_store_password.as_deref().or(self.password.as_deref());
        let verifier = formats::trusted_certificates(&contents.trust_store, password)
            .and_then(|trusted| ServerVerifier::new(trusted, crypto.clone()))
            .map_err(|problem| unusable(&self.trust_store, problem))?;
        let config = ClientConfig::builder_with_provider(crypto.clone())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match self.identity(contents, &crypto)? {
            Some(identity) => config.with_client_cert_resolver(Arc::new(identity)),
            None => config.with_no_client_auth(),
        })
    }

    fn identity(&self, contents: &Contents, crypto: &CryptoProvider) -> io::Result<Option<SingleCertAndKey>> {
        let (Some((chain_file, key_file)), Some((chain_bytes, key_bytes))) =
            (&self.chain_and_key, &contents.chain_and_key)
        else {
            return Ok(None);
        };
        let password = self.password.as_deref();
        let (key, stored_chain) =
            formats::private_key(key_bytes, password).map_err(|problem| unusable(key_file, problem))?;
        let chain = match stored_chain {
            Some(chain) if chain_file == key_file => chain,
            _ => formats::chain(chain_bytes, password).map_err(|problem| unusable(chain_file, problem))?,
        };
        let signer = signing_key::load(key, &chain, crypto).map_err(|problem| unusable(key_file, problem))?;
        let pair = CertifiedKey::new(chain, signer);
        match pair.keys_match() {
            Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => Err(unusable(
                key_file,
                format_args!("it is not the key of the first certificate in {chain_file:?}"),
            )),
            // The server is the judge of the rest: it takes the version 1 certificates that rustls cannot parse.
            _ => Ok(Some(pair.into())),
        }
    }
}

impl fmt::Debug for TlsFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsFiles")
            .field("trust_store", &self.trust_store)
            .field("chain_and_key", &self.chain_and_key)
            .finish_non_exhaustive()
    }
}

/// Files that are read for each connection, but decrypted only when they have changed. Deriving a key from a
/// password is slow on purpose, and a client makes several tries a second during an outage.
pub(crate) struct ReloadedFiles {
    files: TlsFiles,
    latest: Mutex<Option<(Contents, Arc<ClientConfig>)>>,
}

impl ReloadedFiles {
    pub(super) fn new(files: TlsFiles) -> Self {
        Self { files, latest: Mutex::default() }
    }

    /// Returns the settings that the files hold now. It blocks.
    pub(super) fn current(&self) -> io::Result<Arc<ClientConfig>> {
        let contents = self.files.read()?;
        let mut latest = self.latest.lock();
        if let Some((known, config)) = &*latest
            && *known == contents
        {
            return Ok(config.clone());
        }
        let mut config = self.files.parse(&contents)?;
        // Both sides check certificates on every connection, so that an expired one is noticed.
        config.resumption = Resumption::disabled();
        let config = Arc::new(config);
        *latest = Some((contents, config.clone()));
        Ok(config)
    }
}

fn unusable(file: &Path, problem: impl Display) -> io::Error {
    io::Error::other(format!("TLS file {file:?}: {problem}"))
}

fn read(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_FILE_SIZE as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| unusable(file, cause))?;
    if bytes.len() > MAX_FILE_SIZE {
        return Err(unusable(file, "it is above the limit of 4 MiB"));
    }
    Ok(bytes)
}
