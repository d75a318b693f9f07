//! Connect strings, as people write them.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use crate::scope::{parse_prefix, trim};

const DEFAULT_PORT: u16 = 2181;

/// A server as the user named it. An IPv6 address has no brackets here.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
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
        parse_host(text, DEFAULT_PORT)
    }
}

fn parse_host(text: &str, default_port: u16) -> Result<Host, &'static str> {
    let (name, port) = match text.strip_prefix('[') {
        Some(bracketed) => {
            let (address, rest) = bracketed.split_once(']').ok_or("the ']' is missing")?;
            if !is_ipv6(address) {
                return Err("only an IPv6 address goes in brackets");
            }
            let port = (!rest.is_empty()).then(|| rest.strip_prefix(':').ok_or("write [address]:port"));
            (address, port.transpose()?)
        }
        None if text.contains([' ', '\t', ';']) => {
            return Err("separate servers with commas, as in a:2181,b:2181");
        }
        None if is_ipv6(text) || text.rsplit_once(':').is_some_and(|(address, _)| is_ipv6(address)) => {
            return Err("put an IPv6 address in brackets, as in [::1]:2181");
        }
        None if text.matches(':').count() > 1 => {
            return Err("it has several colons; write host:port,host:port/chroot, with the client ports");
        }
        None => {
            let (name, port) = text.split_once(':').map_or((text, None), |(name, port)| (name, Some(port)));
            (check_name(name)?, port)
        }
    };
    Ok(Host { name: name.to_owned(), port: port.map_or(Ok(default_port), parse_port)? })
}

fn is_ipv6(text: &str) -> bool {
    let without_zone = text.split_once('%').map_or(text, |(address, _)| address);
    without_zone.parse::<Ipv6Addr>().is_ok()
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

/// Strips the quotes that survive in environment files.
pub(crate) fn unquote(text: &str) -> &str {
    ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(text)
}

/// Turns Dubbo's `a?backup=b,c` into `a,b,c`, and refuses every other URL option.
/// What follows a '?' is never shown, because URLs carry passwords there.
fn without_options(text: &str) -> Result<String, String> {
    let Some((servers, options)) = text.split_once('?') else { return Ok(text.to_owned()) };
    match options.strip_prefix("backup=") {
        Some(backups) if !backups.contains(['&', '?', '=']) => Ok(format!("{servers},{backups}")),
        _ => Err(format!(
            "the connect string has options after {servers:?}; write host:port,host:port/chroot, \
             and give other settings to the builder"
        )),
    }
}

/// Strips `zk://`, `zookeeper://` or Pulsar's `zk:`.
fn without_scheme(entry: &str) -> Result<&str, &'static str> {
    let is_known = |scheme: &str| ["zk", "zookeeper"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    match entry.split_once("://") {
        Some((scheme, rest)) if is_known(scheme) => return Ok(rest),
        Some(_) => return Err("the scheme is unknown; write zk://host:port or just host:port"),
        None => {}
    }
    let Some(rest) = entry.strip_prefix("zk:") else { return Ok(entry) };
    // In `zk:2181`, and in a mistyped `zk:2181x`, `zk` is the host.
    let next = rest.split([':', '/']).next().unwrap_or_default();
    let is_host = next.starts_with(|first: char| first.is_ascii_alphabetic() || first == '[')
        || next.parse::<Ipv4Addr>().is_ok();
    Ok(if is_host { rest } else { entry })
}

/// What stands between two commas, split into its parts.
struct Entry<'a> {
    host: &'a str,
    /// HBase's cluster key, `a,b:2182:/hbase`, gives the port of all hosts before its chroot.
    shared_port: Option<u16>,
    chroot: String,
}

fn split_entry(entry: &str) -> Result<Entry<'_>, String> {
    let entry = without_scheme(entry)?;
    let (host, chroot) = entry.split_at(entry.find('/').unwrap_or(entry.len()));
    if chroot.contains(['#', ';']) {
        return Err("a chroot cannot have '#' or ';'; options go to the builder".to_owned());
    }
    let cluster_key = host.strip_suffix(':').filter(|_| !chroot.is_empty());
    let (host, shared_port) = match cluster_key.and_then(|key| key.rsplit_once(':')) {
        Some((host, port)) => (host, Some(parse_port(port)?)),
        None => (host, None),
    };
    let chroot = parse_prefix(chroot).map_err(|cause| format!("in its chroot: {cause}"))?;
    Ok(Entry { host: trim(host), shared_port, chroot })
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
        let text = without_options(unquote(trim(text)))?;
        let entries: Vec<_> =
            text.split([',', '\n', '\r']).map(trim).filter(|entry| !entry.is_empty()).collect();
        let invalid = |entry: &str, cause: &str| format!("connect string entry {entry:?}: {cause}");

        let (last, others) =
            entries.split_last().ok_or("the connect string is empty; write host:port,host:port")?;
        let Entry { shared_port, chroot, .. } = split_entry(last).map_err(|cause| invalid(last, &cause))?;
        // A template that puts a comma after every host leaves the chroot in an entry of its own.
        let with_hosts = if last.starts_with('/') && !others.is_empty() { others } else { &entries };

        let mut hosts = Vec::new();
        for text in with_hosts {
            let entry = split_entry(text).map_err(|cause| invalid(text, &cause))?;
            let port = entry.shared_port.or(shared_port).unwrap_or(DEFAULT_PORT);
            hosts.push(parse_host(entry.host, port).map_err(|cause| invalid(text, cause))?);
            if !entry.chroot.is_empty() && entry.chroot != chroot {
                return Err(invalid(
                    text,
                    "its chroot differs from the last entry's; write it once, at the end",
                ));
            }
        }
        Ok(Self { hosts, chroot })
    }
}
