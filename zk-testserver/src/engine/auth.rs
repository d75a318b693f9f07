//! Who a connection is, and what ACLs let it do.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use zk_proto::{Acl, ErrorCode, Identity, Perms, digest_id};

/// The most identities on one connection.
const MAX_IDENTITIES: usize = 1_000;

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
    pub(crate) fn resolve(&self, acl: &[Acl], has_sasl: bool) -> Result<Arc<[Acl]>, ErrorCode> {
        let mut seen = HashSet::new();
        let mut stored = Vec::new();
        for entry in acl.iter().filter(|entry| seen.insert(*entry)) {
            let valid = match entry.scheme.as_str() {
                "auth" if !self.proved.is_empty() => {
                    stored.extend(self.proved.iter().map(|(scheme, id)| Acl::new(entry.perms, *scheme, id)));
                    continue;
                }
                "world" => entry.id == "anyone",
                "digest" => entry.id.trim_end_matches(':').matches(':').count() == 1,
                "ip" => Network::parse(&entry.id).is_some(),
                "sasl" => has_sasl,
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

/// The id of an `ip` entry: an IPv4 address, and how many of its leading bits count.
struct Network(Ipv4Addr, u32);

impl Network {
    fn parse(id: &str) -> Option<Self> {
        let (address, bits) = id.split_once('/').unwrap_or((id, "32"));
        Some(Self(address.parse().ok()?, bits.parse().ok().filter(|bits| *bits <= 32)?))
    }

    fn contains(&self, address: IpAddr) -> bool {
        matches!(address, IpAddr::V4(address) if (address.to_bits() ^ self.0.to_bits()).leading_zeros() >= self.1)
    }
}
