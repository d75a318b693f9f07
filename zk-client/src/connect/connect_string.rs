//! Connect strings, as people write them.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::scope::{parse_prefix, trim};

const DEFAULT_PORT: u16 = 2181;

/// A server as the user named it. An IPv6 address has no brackets here.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Host {
    pub(crate) name: String,
    pub(crate) port: u16,
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') { write!(f, "[{name}]:{port}") } else { write!(f, "{name}:{port}") }
    }
}

impl FromStr for Host {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, port) = match text.strip_prefix('[') {
            Some(bracketed) => {
                let (address, rest) = bracketed.split_once(']').ok_or("the ']' is missing")?;
                let without_zone = address.split_once('%').map_or(address, |(address, _)| address);
                without_zone.parse::<Ipv6Addr>().map_err(|_| "only an IPv6 address goes in brackets")?;
                let port = (!rest.is_empty()).then(|| rest.strip_prefix(':').ok_or("write [address]:port"));
                (address, port.transpose()?)
            }
            None if text.contains([' ', '\t', ';']) => {
                return Err("separate servers with commas, as in a:2181,b:2181");
            }
            None if text.matches(':').count() > 1 => {
                return Err("it has several colons; put an IPv6 address in brackets, as in [::1]:2181");
            }
            None => {
                let (name, port) =
                    text.split_once(':').map_or((text, None), |(name, port)| (name, Some(port)));
                (check_name(name)?, port)
            }
        };
        Ok(Self { name: name.to_owned(), port: port.map_or(Ok(DEFAULT_PORT), parse_port)? })
    }
}

fn check_name(name: &str) -> Result<&str, &'static str> {
    if name.is_empty() {
        Err("the host is missing; write host:port")
    } else if name.bytes().all(|byte| byte.is_ascii_digit()) {
        Err("a number alone is no host; write host:port")
    } else if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
        Ok(name)
    } else {
        Err("a host name has only ASCII letters, digits, '-', '.' and '_'")
    }
}

fn parse_port(text: &str) -> Result<u16, &'static str> {
    let port = text.parse().ok().filter(|port| *port != 0 && !text.starts_with('+'));
    port.ok_or("the port must be a number from 1 to 65535, and a chroot starts with '/'")
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ConnectString {
    pub(crate) hosts: Vec<Host>,
    /// Empty, or a valid path other than `/`.
    pub(crate) chroot: String,
}

fn parse_entry(entry: &str) -> Result<(Host, Option<String>), String> {
    let rest = match entry.split_once("://") {
        Some((scheme, rest))
            if ["zk", "zookeeper"].iter().any(|known| scheme.eq_ignore_ascii_case(known)) =>
        {
            rest
        }
        Some(_) => return Err("the scheme is unknown; write zk://host:port or just host:port".to_owned()),
        None => entry,
    };
    let (host, chroot) = rest.find('/').map_or((rest, None), |slash| (&rest[..slash], Some(&rest[slash..])));
    if chroot.is_some_and(|chroot| chroot.contains(['?', '#', ';'])) {
        return Err("a chroot cannot have '?', '#' or ';'; options go to the builder".to_owned());
    }
    let chroot = chroot.map(parse_prefix).transpose().map_err(|cause| format!("in its chroot: {cause}"))?;
    Ok((trim(host).parse()?, chroot))
}

/// Strips the quotes that survive in environment files.
fn unquote(text: &str) -> &str {
    ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(text)
}

impl FromStr for ConnectString {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A password can hold any character, so no part of such a string is safe to show.
        if text.contains('@') {
            return Err(
                "the connect string has an '@', but takes no credentials; pass those to digest_auth".into()
            );
        }
        let entries: Vec<_> = unquote(trim(text))
            .split([',', '\n', '\r'])
            .map(trim)
            .filter(|entry| !entry.is_empty())
            .collect();
        let mut hosts = Vec::new();
        let mut chroots = Vec::new();
        for entry in &entries {
            // What follows a '?' is not shown either: URLs carry passwords there.
            let shown = entry.split_inclusive('?').next().unwrap_or_default();
            let (host, chroot) =
                parse_entry(entry).map_err(|cause| format!("connect string entry {shown:?}: {cause}"))?;
            hosts.push(host);
            chroots.push(chroot.unwrap_or_default());
        }
        let chroot = chroots.pop().ok_or("the connect string is empty; write host:port,host:port")?;
        match entries.iter().zip(&chroots).find(|(_, earlier)| !earlier.is_empty() && **earlier != chroot) {
            Some((entry, _)) => Err(format!(
                "connect string entry {entry:?}: its chroot differs from the last entry's; write it once, at the end"
            )),
            None => Ok(Self { hosts, chroot }),
        }
    }
}
