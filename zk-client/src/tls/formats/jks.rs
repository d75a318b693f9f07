//! Java's JKS keystores: a header, the entries, and a SHA-1 checksum that covers the password too.
//! Numbers are big-endian. Only private keys are encrypted.

use bytes::Buf;
use pkcs8::der::asn1::OctetStringRef;
use pkcs8::der::{self, AnyRef, Decode};
use sha1::{Digest, Sha1};

use super::keystore::{Certificates, KeyEntry, password_problem};

const VERSION: u32 = 2;
const PRIVATE_KEY: u32 = 1;
const TRUSTED_CERTIFICATE: u32 = 2;
const HASH_SIZE: usize = 20;

/// The format hashes these words between the password and the content.
const CHECKSUM_SALT: &[u8] = b"Mighty Aphrodite";

struct Entry<'a> {
    alias: String,
    encrypted_key: Option<&'a [u8]>,
    certificates: Certificates,
}

pub(super) fn certificates(bytes: &[u8], password: Option<&str>) -> Result<Certificates, String> {
    Ok(open(bytes, password)?.into_iter().flat_map(|entry| entry.certificates).collect())
}

pub(super) fn keys(bytes: &[u8], password: Option<&str>) -> Result<Vec<KeyEntry>, String> {
    let mut keys = Vec::new();
    for Entry { alias, encrypted_key, certificates } in open(bytes, password)? {
        let Some(encrypted_key) = encrypted_key else { continue };
        let password = password.ok_or_else(|| password_problem(None))?;
        let key = decrypt(encrypted_key, &utf16(password)).ok_or_else(|| {
            format!(
                "the key {alias:?} has another password than the store; match them with keytool -keypasswd"
            )
        })?;
        keys.push(KeyEntry { alias, key, chain: certificates });
    }
    Ok(keys)
}

/// Reads the entries. As in Java, the checksum is verified only if there is a password.
fn open<'a>(bytes: &'a [u8], password: Option<&str>) -> Result<Vec<Entry<'a>>, String> {
    let mut input = bytes;
    let (Some(entries), Some(checksum)) = (read_entries(&mut input), input.get(..HASH_SIZE)) else {
        return Err("the JKS store is cut short or damaged; copy it again, as a binary file".to_owned());
    };
    let content = &bytes[..bytes.len() - input.len()];
    if password.is_some_and(|password| hash(&[&utf16(password), CHECKSUM_SALT, content]) != checksum) {
        return Err(password_problem(password));
    }
    Ok(entries)
}

/// The file's counts are never used to allocate, so a damaged one ends at the end of the input.
fn read_entries<'a>(input: &mut &'a [u8]) -> Option<Vec<Entry<'a>>> {
    let _magic = input.try_get_u32().ok()?;
    if input.try_get_u32().ok()? != VERSION {
        return None;
    }
    let mut entries = Vec::new();
    for _ in 0..input.try_get_u32().ok()? {
        let kind = input.try_get_u32().ok()?;
        let alias = String::from_utf8_lossy(read_text(input)?).into_owned();
        let _created = input.try_get_u64().ok()?;
        let (encrypted_key, chain_length) = match kind {
            PRIVATE_KEY => (Some(read_block(input)?), input.try_get_u32().ok()?),
            TRUSTED_CERTIFICATE => (None, 1),
            _ => return None,
        };
        let mut certificates = Vec::new();
        for _ in 0..chain_length {
            let _type = read_text(input)?;
            certificates.push(read_block(input)?.to_vec().into());
        }
        entries.push(Entry { alias, encrypted_key, certificates });
    }
    Some(entries)
}

fn read_text<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.try_get_u16().ok()?;
    input.split_off(..usize::from(length))
}

fn read_block<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.try_get_u32().ok()?;
    input.split_off(..usize::try_from(length).ok()?)
}

/// Opens an `EncryptedPrivateKeyInfo` whose data is a salt, the ciphertext, and a hash of the password and the
/// key. The key stream is a chain of hashes that starts at the salt.
fn decrypt(encrypted_key: &[u8], password: &[u8]) -> Option<Vec<u8>> {
    let data = AnyRef::from_der(encrypted_key).ok()?.sequence(|fields| {
        let _algorithm = AnyRef::decode(fields)?;
        Ok::<_, der::Error>(<&OctetStringRef>::decode(fields)?.as_bytes())
    });
    let (salt, rest) = data.ok()?.split_first_chunk::<HASH_SIZE>()?;
    let (ciphertext, check) = rest.split_last_chunk::<HASH_SIZE>()?;
    let mut key = Vec::with_capacity(ciphertext.len());
    let mut stream = *salt;
    for block in ciphertext.chunks(HASH_SIZE) {
        stream = hash(&[password, &stream]);
        key.extend(block.iter().zip(stream).map(|(byte, mask)| byte ^ mask));
    }
    (hash(&[password, &key]) == *check).then_some(key)
}

fn hash(parts: &[&[u8]]) -> [u8; HASH_SIZE] {
    Sha1::digest(parts.concat()).into()
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}
