//! What the formats that take a password have in common.

use rustls::pki_types::CertificateDer;

pub(super) type Certificates = Vec<CertificateDer<'static>>;

/// How many aliases an error lists.
const MAX_ALIASES_SHOWN: usize = 8;

/// A private key in a keystore.
pub(super) struct KeyEntry {
    pub(super) alias: String,
    /// Decrypted PKCS#8.
    pub(super) key: Vec<u8>,
    pub(super) chain: Certificates,
}

/// Picks the client's key. With several it refuses, since a guess could give the client the wrong identity.
pub(super) fn only_key(mut entries: Vec<KeyEntry>) -> Result<KeyEntry, String> {
    if entries.len() > 1 {
        let aliases: Vec<_> = entries.iter().take(MAX_ALIASES_SHOWN).map(|entry| &entry.alias).collect();
        return Err(format!(
            "it holds {} private keys, among them {aliases:?}; copy the client's into a keystore of its own \
             with keytool -importkeystore -srcalias",
            entries.len()
        ));
    }
    let entry = entries.pop().filter(|entry| !entry.chain.is_empty());
    entry.ok_or_else(|| "it holds no private key with a certificate; is it the trust store?".to_owned())
}

/// Says why something encrypted could not be opened. A checksum cannot tell a wrong password from damage.
pub(super) fn password_problem(password: Option<&str>) -> String {
    let problem = match password {
        Some(_) => "the password is wrong, or the file is damaged",
        None => "it is encrypted, and needs a password",
    };
    format!(
        "{problem}; set TlsFiles::with_password or ZK_TLS_PASSWORD (for a trust store with a password of its \
         own, with_trust_store_password or ZK_TLS_CA_PASSWORD)"
    )
}
