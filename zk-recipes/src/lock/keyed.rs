//! A mutex for any text.

use sha2::{Digest, Sha256};
use zk_client::{Client, path};

use super::mutex::InterProcessMutex;
use crate::error::Result;

/// The most bytes in a node name that holds a whole key. A longer name is cut, and gets a digest.
const LONGEST_NAME: usize = 255;

/// How many bytes of such a name are kept, so that an operator can still recognise it.
const KEPT_PREFIX: usize = 64;

/// One [`InterProcessMutex`] for each key, where a key is any text. Clones are cheap.
#[cfg_attr(all(doc, not(doctest)), doc = include_str!("../manual_links.md"), doc = include_str!("../../docs/keyed-locks.md"))]
#[derive(Debug, Clone)]
pub struct KeyedMutex {
    client: Client,
    path: String,
}

impl KeyedMutex {
    /// A handle on the locks below `path`. Nothing is sent.
    ///
    /// # Errors
    /// If `path` is not a valid path.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        client.server_path(&path)?;
        Ok(Self { client: client.clone(), path: path.as_ref().to_owned() })
    }

    /// The parent of the keys' locks.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The mutex of `key`. Nothing is sent.
    ///
    /// A plain key's lock is at `<path>/<key>`, and other keys are [escaped](Self#what-is-stored).
    ///
    /// # Errors
    /// No key causes one.
    pub fn lock_for(&self, key: impl AsRef<str>) -> Result<InterProcessMutex> {
        InterProcessMutex::new(&self.client, path::child(&self.path, &node_name(key.as_ref())))
    }
}

/// A valid node name that no other key has.
///
/// An escape is `%` and two hex digits. So `%` alone, for the empty key, and `%%`, before a digest, are free.
pub(crate) fn node_name(key: &str) -> String {
    match key {
        "" => return "%".to_owned(),
        "." | ".." => return "%2E".repeat(key.len()),
        _ => {}
    }
    let mut name = String::new();
    for character in key.chars() {
        let mut buffer = [0; 4];
        let text = character.encode_utf8(&mut buffer);
        if character == '.' || (character != '%' && path::validate_name(text).is_ok()) {
            name.push(character);
        } else {
            name.extend(text.bytes().map(|byte| format!("%{byte:02X}")));
        }
        if name.len() > LONGEST_NAME {
            let kept = name.char_indices().take_while(|(at, _)| *at < KEPT_PREFIX).map(|(_, kept)| kept);
            return format!("{}%%{}", kept.collect::<String>(), sha256_hex(key));
        }
    }
    name
}

/// The SHA-256 digest of `text`, as 64 lower-case hex digits.
pub(crate) fn sha256_hex(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn names_are_as_the_manual_says() {
        for plain in ["42", "ann@example.com", "a b", "客户", "...", &"x".repeat(255)] {
            assert_eq!(node_name(plain), plain);
        }
        assert_eq!(node_name(""), "%");
        assert_eq!(node_name(".."), "%2E%2E");
        assert_eq!(node_name("a/b%\n🦀"), "a%2Fb%25%0A%F0%9F%A6%80");
        // The digest is a test vector of FIPS 180.
        let digest = "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0";
        assert_eq!(node_name(&"a".repeat(1_000_000)), format!("{}%%{digest}", "a".repeat(64)));
    }

    #[test]
    fn different_keys_get_different_valid_names() {
        let pieces = ["", "%", "/", ".", "2", "E", "F", "25", "\0", "🦀", "é", "\u{f000}", &"x".repeat(126)];
        let mut random = fastrand::Rng::with_seed(1);
        let mut keys_by_name = HashMap::new();
        for _ in 0..5_000 {
            let mut key: String =
                (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            // The key that looks like another's name is the likeliest to share its lock.
            for _ in 0..2 {
                let name = node_name(&key);
                assert!(path::validate_name(&name).is_ok() && name.len() <= LONGEST_NAME, "{name:?}");
                assert_eq!(*keys_by_name.entry(name.clone()).or_insert(key.clone()), key);
                key = name;
            }
        }
    }
}
