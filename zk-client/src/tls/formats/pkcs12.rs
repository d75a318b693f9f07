//! PKCS#12 stores, which `keytool` has made by default since Java 9, even under a name that ends in `.jks`.

use p12_keystore::error::Error;
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12Archive, Pkcs12ImportPolicy};

use super::keystore::{Certificates, KeyEntry, password_problem};

pub(super) fn certificates(bytes: &[u8], password: Option<&str>) -> Result<Certificates, String> {
    let archive = Pkcs12Archive::from_pkcs12(bytes, password.unwrap_or_default())
        .map_err(|cause| explain(cause, password))?;
    Ok(archive.certs.iter().map(|bag| bag.cert.as_der().to_vec().into()).collect())
}

pub(super) fn keys(bytes: &[u8], password: Option<&str>) -> Result<Vec<KeyEntry>, String> {
    let store = KeyStore::from_pkcs12(bytes, password.unwrap_or_default(), Pkcs12ImportPolicy::Strict)
        .map_err(|cause| explain(cause, password))?;
    let mut keys = Vec::new();
    for (alias, entry) in store.entries() {
        if let KeyStoreEntry::PrivateKeyChain(entry) = entry {
            let chain =
                entry.certs().iter().map(|certificate| certificate.as_der().to_vec().into()).collect();
            keys.push(KeyEntry { alias: alias.clone(), key: entry.key().as_der().to_vec(), chain });
        }
    }
    Ok(keys)
}

fn explain(cause: Error, password: Option<&str>) -> String {
    match cause {
        Error::MacError(_) | Error::UnpadError | Error::Pkcs5Error(_) => password_problem(password),
        Error::DerError(_) => {
            "it is not a PKCS#12 store or a certificate in DER, or it is cut short or damaged; \
            copy it again as a binary file, or convert it to PEM"
                .to_owned()
        }
        other => {
            format!("this PKCS#12 store cannot be read ({other}); write it anew with keytool -importkeystore")
        }
    }
}
