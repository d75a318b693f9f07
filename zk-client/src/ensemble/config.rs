//! The text of `/zookeeper/config`.

use std::fmt;
use std::net::IpAddr;

use crate::connect::Host;
use crate::{ErrorKind, NodeData, Stat};

/// The servers of an ensemble, as it lists them itself. A standalone server lists none.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct EnsembleConfig {
    /// The members, by rising id.
    pub members: Vec<EnsembleMember>,
    /// The zxid of the change that made this configuration, for
    /// [`from_config`](crate::ReconfigBuilder::from_config); 0 if none is stated.
    pub version: i64,
    /// The whole text, with any groups and weights.
    pub text: String,
    /// The metadata of the node that holds it.
    pub stat: Stat,
}

/// One server of an ensemble. It prints as its line, which [`Client::reconfig`](crate::Client::reconfig) takes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct EnsembleMember {
    /// Its `myid`.
    pub id: i64,
    /// The host at which its peers reach it; the first, if it has several.
    pub host: String,
    /// The port for replication.
    pub quorum_port: u16,
    /// The port for leader election.
    pub election_port: u16,
    /// Whether it has no vote.
    pub is_observer: bool,
    /// The `host:port` for clients, if one is listed. A wildcard address is replaced by [`host`](Self::host).
    pub client_address: Option<String>,
    /// The same for TLS, which only recent servers can list.
    pub secure_client_address: Option<String>,
    line: String,
}

impl EnsembleConfig {
    pub(super) fn parse(NodeData { data, stat }: NodeData) -> Result<Self, ErrorKind> {
        let text = String::from_utf8_lossy(&data).into_owned();
        let (mut members, mut version) = (Vec::new(), 0);
        for line in text.lines().map(str::trim) {
            let unreadable =
                || ErrorKind::InvalidData(format!("the configuration line {line:?} cannot be read"));
            if let Some(hex) = line.strip_prefix("version=") {
                version = u64::from_str_radix(hex, 16).map_err(|_| unreadable())?.cast_signed();
            } else if line.starts_with("server.") {
                members.push(EnsembleMember::parse(line).ok_or_else(unreadable)?);
            }
        }
        members.sort_by_key(|member| member.id);
        Ok(Self { members, version, text, stat })
    }
}

impl EnsembleMember {
    /// Reads `server.ID=HOST:QUORUM:ELECTION[:ROLE][|...][;[HOST:]PORT[;[HOST:]PORT]]`.
    fn parse(line: &str) -> Option<Self> {
        let (id, addresses) = line.strip_prefix("server.")?.split_once('=')?;
        let mut parts = addresses.split(';');
        let peer = parts.next()?;
        let (host, ports) = split_host(peer.split('|').next()?)?;
        let mut ports = ports.split(':').map(|port| port.parse().ok());
        let mut next_address = || match parts.next().filter(|part| !part.is_empty()) {
            Some(part) => client_address(part, host).map(Some),
            None => Some(None),
        };
        Some(Self {
            id: id.parse().ok()?,
            host: host.to_owned(),
            quorum_port: ports.next()??,
            election_port: ports.next()??,
            is_observer: peer.ends_with(":observer"),
            client_address: next_address()?,
            secure_client_address: next_address()?,
            line: line.to_owned(),
        })
    }
}

impl fmt::Display for EnsembleMember {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.line)
    }
}

/// The host, without any brackets, and what follows its colon.
fn split_host(text: &str) -> Option<(&str, &str)> {
    text.strip_prefix('[').map_or_else(|| text.split_once(':'), |bracketed| bracketed.split_once("]:"))
}

pub(super) fn is_wildcard(host: &str) -> bool {
    host.parse::<IpAddr>().is_ok_and(|address| address.is_unspecified())
}

fn client_address(text: &str, peer_host: &str) -> Option<String> {
    let (host, port) = split_host(text).unwrap_or((peer_host, text));
    let name = if is_wildcard(host) { peer_host } else { host };
    Some(Host { name: name.to_owned(), port: port.parse().ok()? }.to_string())
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::ensemble) fn parse(text: &str) -> Result<EnsembleConfig, ErrorKind> {
        EnsembleConfig::parse(NodeData { data: text.to_owned().into(), stat: Stat::default() })
    }

    #[test]
    fn every_form_of_a_member_line_is_read() {
        for (addresses, host, is_observer, client, secure) in [
            ("a:1:2:participant;b:3", "a", false, Some("b:3"), None),
            ("a:1:2:observer;0.0.0.0:3", "a", true, Some("a:3"), None),
            ("a:1:2;3", "a", false, Some("a:3"), None),
            ("a:1:2:participant", "a", false, None, None),
            ("[fd00::1]:1:2:participant;[0:0:0:0:0:0:0:0]:3", "fd00::1", false, Some("[fd00::1]:3"), None),
            ("a:1:2|b:1:2:observer;0.0.0.0:3", "a", true, Some("a:3"), None),
            ("a:1:2:participant;b:3;0.0.0.0:4", "a", false, Some("b:3"), Some("a:4")),
            ("a:1:2:participant;;b:4", "a", false, None, Some("b:4")),
        ] {
            let line = format!("server.7={addresses}");
            let member = parse(&line).unwrap().members.remove(0);
            assert_eq!((member.id, member.quorum_port, member.election_port), (7, 1, 2), "{line}");
            assert_eq!((&*member.host, member.is_observer), (host, is_observer), "{line}");
            assert_eq!(member.client_address.as_deref(), client, "{line}");
            assert_eq!(member.secure_client_address.as_deref(), secure, "{line}");
            assert_eq!(member.to_string(), line);
        }
    }

    #[test]
    fn the_version_is_hex_and_groups_are_no_members() {
        let config =
            parse("server.10=b:1:2\nserver.9=a:1:2\ngroup.1=9:10\nweight.9=1\nversion=10000001f").unwrap();
        assert_eq!(config.version, 0x1_0000_001f);
        assert_eq!(config.members.iter().map(|member| member.id).collect::<Vec<_>>(), [9, 10]);
    }

    #[test]
    fn a_line_that_cannot_be_read_is_named() {
        for line in ["server.x=a:1:2", "server.1=a:1", "server.1=a:1:2;b:c", "version=xyz"] {
            assert!(parse(line).unwrap_err().to_string().contains(line));
        }
    }

    #[test]
    fn any_line_is_a_member_or_is_named() {
        let pieces = ["a", "é", "1", "70000", ":", ":1", ";", "|", "[", "]", "=", ":observer", "0.0.0.0"];
        let (mut random, mut members) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let addresses: String = (0..random.usize(..8)).filter_map(|_| random.choice(pieces)).collect();
            let line = format!("server.1={addresses}");
            match parse(&line) {
                Ok(config) => members += usize::from(config.members[0].to_string() == line),
                Err(error) => assert!(error.to_string().contains(&line)),
            }
        }
        assert!(members > 0);
    }
}
