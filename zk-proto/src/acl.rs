//! Access control lists and identities.

use std::fmt::{self, Write};
use std::ops::BitOr;

use base64::Engine;
use sha1::{Digest, Sha1};

use crate::jute::{DecodeError, Reader, Record, Sink, struct_record, write_all};

/// A set of permissions, combined with `|`. It prints as zkCli.sh's letters, such as `cdrwa`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Perms(pub i32);

impl Perms {
    /// Read the node's data and list its children.
    pub const READ: Self = Self(1);
    /// Write the node's data.
    pub const WRITE: Self = Self(2);
    /// Create children.
    pub const CREATE: Self = Self(4);
    /// Delete children.
    pub const DELETE: Self = Self(8);
    /// Set the ACL.
    pub const ADMIN: Self = Self(16);
    /// All five permissions.
    pub const ALL: Self = Self(31);
    /// Each permission with its letter, in the order that zkCli.sh prints them.
    pub const LETTERS: [(char, Self); 5] =
        [('c', Self::CREATE), ('d', Self::DELETE), ('r', Self::READ), ('w', Self::WRITE), ('a', Self::ADMIN)];

    /// Whether the two sets share a permission.
    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Perms {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Display for Perms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::LETTERS
            .iter()
            .filter(|(_, perm)| self.intersects(*perm))
            .try_for_each(|(c, _)| f.write_char(*c))
    }
}

/// One entry of an access control list.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Acl {
    /// What is permitted.
    pub perms: Perms,
    /// How `id` is read: `world`, `auth`, `digest`, `ip`, `sasl` or `x509`.
    pub scheme: String,
    /// Who is permitted.
    pub id: String,
}

impl Acl {
    /// An entry of any scheme.
    pub fn new(perms: Perms, scheme: impl Into<String>, id: impl Into<String>) -> Self {
        Self { perms, scheme: scheme.into(), id: id.into() }
    }

    /// Permits everyone.
    pub fn anyone(perms: Perms) -> Self {
        Self::new(perms, "world", "anyone")
    }

    /// Permits the identities that the connection has when it sets the ACL.
    pub fn creator(perms: Perms) -> Self {
        Self::new(perms, "auth", "")
    }

    /// Permits whoever authenticates with this user name and password.
    pub fn digest(perms: Perms, user: &str, password: &str) -> Self {
        Self::new(perms, "digest", digest_id(&format!("{user}:{password}")))
    }
}

/// A digest id holds an unsalted password hash, so `Debug` shows only its user.
impl fmt::Debug for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = if self.scheme == "digest" { digest_user(&self.id) } else { &self.id };
        f.debug_struct("Acl")
            .field("perms", &self.perms)
            .field("scheme", &self.scheme)
            .field("id", &id)
            .finish()
    }
}

impl Record for Acl {
    fn write(&self, out: &mut impl Sink) {
        write_all!(out; &self.perms.0, &self.scheme, &self.id);
    }

    fn read(input: &mut Reader) -> Result<Self, DecodeError> {
        let perms = Perms(input.read()?);
        Ok(Self { perms, scheme: input.read_nullable_string()?, id: input.read_nullable_string()? })
    }
}

/// The `digest` scheme's id for the credentials `user:password`.
pub fn digest_id(credentials: &str) -> String {
    let hash = base64::engine::general_purpose::STANDARD.encode(Sha1::digest(credentials));
    format!("{}:{hash}", digest_user(credentials))
}

fn digest_user(text: &str) -> &str {
    text.split_once(':').map_or(text, |(user, _)| user)
}

/// One identity of a connection, as `whoAmI` reports it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    /// The scheme that vouches for it.
    pub scheme: String,
    /// The user name or address.
    pub user: String,
}

struct_record!(Identity { scheme, user });
