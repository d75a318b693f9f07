//! Certificates for TLS tests.

use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use zk_testserver::{ApacheBuilder, ApacheServer};

/// A certificate authority, with a temporary folder for the files that a test gives to clients.
#[derive(Debug)]
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

fn named(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(|host| (*host).to_owned()).collect();
    let mut params = CertificateParams::new(hosts).expect("bad host name");
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

impl Authority {
    /// A new authority with this name.
    pub fn new(name: &str) -> Self {
        let mut params = named(name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().expect("no key"));
        Self { issuer: issuer.expect("cannot sign"), folder: TempDir::new().expect("no temporary folder") }
    }

    /// Its own certificate, as PEM.
    pub fn certificate(&self) -> String {
        self.issuer.pem()
    }

    /// A new key followed by its certificate, as PEM.
    pub fn issue(&self, common_name: &str, hosts: &[&str]) -> String {
        let key = KeyPair::generate().expect("no key");
        let certificate = named(common_name, hosts).signed_by(&key, &self.issuer).expect("cannot sign");
        key.serialize_pem() + &certificate.pem()
    }

    /// Writes or replaces a file in its folder.
    pub fn save(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let file = self.folder.path().join(name);
        std::fs::write(&file, contents).expect("cannot write the file");
        file
    }

    /// Settings for an Apache ZooKeeper that is certified as 127.0.0.1, and trusts this authority's clients.
    pub fn apache(&self) -> ApacheBuilder {
        ApacheServer::builder().tls(self.issue("server", &["127.0.0.1"]), self.certificate())
    }
}
