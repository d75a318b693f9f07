//! PEM files, with plain or encrypted keys.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit};
use md5::{Digest, Md5};
use pkcs8::EncryptedPrivateKeyInfoRef;
use pkcs8::der::{AnyRef, Decode};
use pkcs8::pkcs5::pbes2::Kdf;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::keystore::{Certificates, password_problem};
use crate::scope::trim;

/// Stands in for the parser's own message, which can quote a line of a key.
const DAMAGED: &str = "a PEM section is cut short or damaged; BEGIN and END need lines of their own";

const UNSUPPORTED_ENCRYPTION: &str = "the key's encryption is not supported, or the key is damaged; \
    encrypt it anew with openssl pkcs8 -topk8 -v2 aes-256-cbc";

/// The file chooses how long decrypting takes, so that needs a limit. OpenSSL's default is 2,048.
const MAX_ITERATIONS: u32 = 2_000_000;

/// Returns the text as the parser wants it: without indentation, and with each marker on a line of its own.
fn normalize(bytes: &[u8]) -> String {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    let lines: Vec<_> = text.split(['\n', '\r']).map(trim).collect();
    lines.join("\n").replace("----------", "-----\n-----")
}

pub(super) fn certificates(bytes: &[u8]) -> Result<Certificates, String> {
    let found: Result<Certificates, _> =
        CertificateDer::pem_slice_iter(normalize(bytes).as_bytes()).collect();
    let found = found.map_err(|_| DAMAGED)?;
    if found.is_empty() {
        return Err("it has no BEGIN CERTIFICATE line, and is not a JKS or PKCS#12 store".to_owned());
    }
    Ok(found)
}

pub(super) fn private_key(bytes: &[u8], password: Option<&str>) -> Result<PrivateKeyDer<'static>, String> {
    let text = normalize(bytes);
    let cipher = text.lines().find_map(|line| line.strip_prefix("DEK-Info:"));
    let is_encrypted_pkcs8 = text.contains("BEGIN ENCRYPTED PRIVATE KEY");
    if cipher.is_none() && !is_encrypted_pkcs8 {
        return key_section(&text);
    }
    let password = password.ok_or_else(|| password_problem(None))?;
    // The parser knows neither headers nor this label. Without them it returns the encrypted bytes.
    let is_header = |line: &&str| line.starts_with("Proc-Type:") || line.starts_with("DEK-Info:");
    let lines: Vec<_> = text.lines().filter(|line| !is_header(line)).collect();
    let section = key_section(&lines.join("\n").replace(" ENCRYPTED PRIVATE KEY", " PRIVATE KEY"))?;
    let key = match cipher {
        Some(cipher) => decrypt_traditional(section.secret_der(), cipher, password)?,
        None => decrypt_pkcs8(section.secret_der(), password)?,
    };
    // One wrong password in 256 leaves valid padding.
    let key = key.filter(|key| AnyRef::from_der(key).is_ok()).and_then(|key| key.try_into().ok());
    key.ok_or_else(|| password_problem(Some(password)))
}

fn key_section(text: &str) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|cause| match cause {
        pem::Error::NoItemsFound => {
            "it has no BEGIN PRIVATE KEY line, and is not a JKS or PKCS#12 store".into()
        }
        _ => DAMAGED.into(),
    })
}

/// Returns `None` if the password is wrong.
fn decrypt_pkcs8(der: &[u8], password: &str) -> Result<Option<Vec<u8>>, String> {
    let encrypted = EncryptedPrivateKeyInfoRef::from_der(der).map_err(|_| UNSUPPORTED_ENCRYPTION)?;
    match encrypted.encryption_algorithm.pbes2().map(|scheme| &scheme.kdf) {
        Some(Kdf::Pbkdf2(kdf)) if kdf.iteration_count > MAX_ITERATIONS => {
            Err(format!("its encryption takes more than the limit of {MAX_ITERATIONS} iterations"))
        }
        Some(Kdf::Pbkdf2(_)) => Ok(encrypted.decrypt(password).ok().map(|key| key.as_bytes().to_vec())),
        _ => Err(UNSUPPORTED_ENCRYPTION.to_owned()),
    }
}

/// Decrypts OpenSSL's traditional form, whose header names a cipher and gives its IV in hexadecimal.
/// Returns `None` if the password is wrong.
fn decrypt_traditional(data: &[u8], header: &str, password: &str) -> Result<Option<Vec<u8>>, String> {
    let (cipher, iv) = header.split_once(',').ok_or(DAMAGED)?;
    let iv = hex::decode(iv.trim()).map_err(|_| DAMAGED)?;
    let salt = iv.get(..8).ok_or(DAMAGED)?;
    let first = Md5::digest([password.as_bytes(), salt].concat());
    let second = Md5::digest([&first[..], password.as_bytes(), salt].concat());
    let key = [first, second].concat();
    match cipher.trim() {
        "AES-128-CBC" => Ok(decrypt_cbc::<aes::Aes128>(&key[..16], &iv, data)),
        "AES-192-CBC" => Ok(decrypt_cbc::<aes::Aes192>(&key[..24], &iv, data)),
        "AES-256-CBC" => Ok(decrypt_cbc::<aes::Aes256>(&key, &iv, data)),
        "DES-EDE3-CBC" => Ok(decrypt_cbc::<des::TdesEde3>(&key[..24], &iv, data)),
        _ => Err(UNSUPPORTED_ENCRYPTION.to_owned()),
    }
}

fn decrypt_cbc<C: BlockCipherDecrypt + KeyInit>(key: &[u8], iv: &[u8], data: &[u8]) -> Option<Vec<u8>> {
    cbc::Decryptor::<C>::new_from_slices(key, iv).ok()?.decrypt_padded_vec::<Pkcs7>(data).ok()
}
