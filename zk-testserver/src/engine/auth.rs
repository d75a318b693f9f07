//! Who a connection is, and what ACLs let it do.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;

use zk_proto::{Acl, ErrorCode, Identity, Perms, digest_id};

use crate::config::{Config, Version};

/// The most identities on one connection.
const MAX_IDENTITIES: usize = 1_000;
/// The most bytes that the `auth` entries of one request may stand for.
pub(crate) const MAX_FILLED_IN: usize = 16 << 20;

/// The identities of a connection.
#[derive(Clone)]
pub(crate) struct Credentials {
    address: IpAddr,
    /// The scheme and id of each identity that was proved.
    proved: Arc<Vec<(&'static str, String)>>,
}

impl Credentials {
    pub(crate) fn new(address: IpAddr) -> Self {
        Self { address, proved: Arc::default() }
    }

    /// Handles an auth packet. A wrong digest password just proves another identity.
    pub(crate) fn authenticate(&mut self, scheme: &str, credentials: &[u8]) -> Result<(), ErrorCode> {
        match scheme {
            "ip" => Ok(()),
            "digest" => self.add("digest", digest_id(&String::from_utf8_lossy(credentials))),
            _ => Err(ErrorCode::AuthFailed),
        }
    }

    pub(crate) fn add(&mut self, scheme: &'static str, id: String) -> Result<(), ErrorCode> {
        if !self.has(scheme, &id) {
            if self.proved.len() >= MAX_IDENTITIES {
                return Err(ErrorCode::AuthFailed);
            }
            Arc::make_mut(&mut self.proved).push((scheme, id));
        }
        Ok(())
    }

    fn has(&self, scheme: &str, id: &str) -> bool {
        self.proved.iter().any(|proved| proved.0 == scheme && proved.1 == id)
    }

    pub(crate) fn identities(&self) -> Vec<Identity> {
        let proved = self
            .proved
            .iter()
            .map(|(scheme, id)| (*scheme, if *scheme == "digest" { digest_user(id) } else { id }.to_owned()));
        std::iter::once(("ip", self.address.to_string()))
            .chain(proved)
            .map(|(scheme, user)| Identity { scheme: scheme.to_owned(), user })
            .collect()
    }

    /// Passes if the ACL grants any one of `perms`.
    pub(crate) fn require(&self, perms: Perms, acl: &[Acl]) -> Result<(), ErrorCode> {
        let matches = |entry: &Acl| match entry.scheme.as_str() {
            "world" => true,
            "ip" => Network::parse(&entry.id).is_some_and(|network| network.contains(self.address)),
            scheme => self.has(scheme, &entry.id),
        };
        let granted = acl.iter().any(|entry| entry.perms.intersects(perms) && matches(entry));
        if granted { Ok(()) } else { Err(ErrorCode::NoAuth) }
    }

    /// The list to store for the one that was sent: checked, without duplicates, and with `auth` filled in.
    /// What is filled in comes out of `room`.
    pub(crate) fn resolve(
        &self,
        acl: &[Acl],
        config: &Config,
        room: &mut usize,
    ) -> Result<Arc<[Acl]>, ErrorCode> {
        let mut seen = HashSet::new();
        let mut stored = Vec::new();
        for entry in acl.iter().filter(|entry| seen.insert(*entry)) {
            let valid = match entry.scheme.as_str() {
                "auth" if !self.proved.is_empty() => {
                    let size = self.proved.iter().map(|(_, id)| size_of::<Acl>() + id.len()).sum();
                    *room = room.checked_sub(size).ok_or(ErrorCode::InvalidAcl)?;
                    stored.extend(self.proved.iter().map(|(scheme, id)| Acl::new(entry.perms, *scheme, id)));
                    continue;
                }
                "world" => entry.id == "anyone",
                "digest" => entry.id.trim_end_matches(':').matches(':').count() == 1,
                "ip" => Network::parse(&entry.id)
                    .is_some_and(|network| network.0.is_ipv4() || config.version >= Version::V3_9),
                "sasl" => !config.sasl_users.is_empty(),
                _ => false,
            };
            if !valid {
                return Err(ErrorCode::InvalidAcl);
            }
            stored.push(entry.clone());
        }
        if stored.is_empty() { Err(ErrorCode::InvalidAcl) } else { Ok(stored.into()) }
    }

    /// The ACL as `getACL` shows it: password hashes are for those who may change it.
    pub(crate) fn reveal(&self, acl: &[Acl]) -> Result<Vec<Acl>, ErrorCode> {
        self.require(Perms::READ | Perms::ADMIN, acl)?;
        let mut shown = acl.to_vec();
        if self.require(Perms::ADMIN, acl).is_err() {
            for entry in shown.iter_mut().filter(|entry| entry.scheme == "digest") {
                entry.id = format!("{}:x", digest_user(&entry.id));
            }
        }
        Ok(shown)
    }
}

fn digest_user(id: &str) -> &str {
    id.split(':').next().unwrap_or(id)
}

/// The id of an `ip` entry: an address, and how many of its leading bits count.
struct Network(IpAddr, u32);

impl Network {
    fn parse(id: &str) -> Option<Self> {
        let most = if id.contains(':') { 128 } else { 32 };
        let (address, bits) = match id.split_once('/') {
            Some((address, bits)) => (address, bits.parse().ok().filter(|bits| *bits <= most)?),
            None => (id, most),
        };
        Some(Self(address.parse().ok()?, bits))
    }

    /// Peers always come from an IPv4 address.
    fn contains(&self, peer: IpAddr) -> bool {
        let (IpAddr::V4(peer), IpAddr::V4(own)) = (peer, self.0) else { return false };
        (peer.to_bits() ^ own.to_bits()).leading_zeros() >= self.1
    }
}
