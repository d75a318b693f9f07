//! `config` and `reconfig`: the ensemble's members.

use std::fs::File;
use std::path::Path;

use serde_json::{Value, json};
use zk_client::{EnsembleConfig, EnsembleMember};

use super::Runner;
use crate::failure::{Failure, Outcome, warn};
use crate::grammar::{Config, Reconfig};
use crate::input::{Lines, MAX_LINE, is_blank};
use crate::output::hex;
use crate::watches::WatchKind;

const CONFIG_NODE: &str = "/zookeeper/config";

/// Far more lines than any ensemble has members, groups and weights.
const MAX_ENTRIES: usize = 4096;

fn config_json(config: &EnsembleConfig) -> Value {
    let member = |member: &EnsembleMember| {
        json!({
            "id": member.id,
            "host": member.host,
            "quorumPort": member.quorum_port,
            "electionPort": member.election_port,
            "role": if member.is_observer { "observer" } else { "participant" },
            "clientAddress": member.client_address,
            "secureClientAddress": member.secure_client_address,
        })
    };
    json!({ "version": hex(config.version), "members": config.members.iter().map(member).collect::<Value>() })
}

/// One line of a dynamic configuration file as the server takes it; `None` for a comment or the version.
fn entry(line: &[u8]) -> Outcome<Option<String>> {
    let line = String::from_utf8_lossy(line);
    let line = line.trim_matches(is_blank);
    if line.is_empty() || line.starts_with(['#', '!']) {
        return Ok(None);
    }
    match line.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
        Some(("version", _)) => Ok(None),
        Some((key, value)) if ["server.", "group.", "weight."].iter().any(|start| key.starts_with(start)) => {
            // Java writes a properties file with a backslash before each colon.
            Ok(Some(format!("{key}={}", value.replace("\\:", ":"))))
        }
        _ => Err(Failure::misuse("write server.ID=HOST:PORT:PORT;PORT, or a group or weight, on each line")),
    }
}

fn read_members(file: &Path) -> Outcome<Vec<String>> {
    let mut lines = Lines::new(File::open(file)?, MAX_LINE);
    let mut entries = Vec::new();
    let mut number = 0;
    while let Some(line) = lines.next()? {
        number += 1;
        entries.extend(entry(&line).map_err(|failure| failure.at_line(number))?);
        if entries.len() > MAX_ENTRIES {
            return Err(Failure::misuse(format!("it has more than the limit of {MAX_ENTRIES} entries")));
        }
    }
    if entries.is_empty() {
        return Err(Failure::misuse("it lists no members"));
    }
    Ok(entries)
}

impl Runner {
    pub(super) async fn config(&mut self, Config { clients, stat, watch }: Config) -> Outcome {
        let config = if watch {
            let (config, watch) = self.client.get_config().watched().for_ensemble().await?;
            self.watches.add_one_shot(CONFIG_NODE, WatchKind::Data, watch);
            config
        } else {
            self.client.get_config().for_ensemble().await?
        };
        if config.members.is_empty() && !self.output.wants_json {
            warn("no members are listed, as on a standalone server");
        }
        let lines = if clients {
            let addresses: Vec<_> =
                config.members.iter().filter_map(|member| member.client_address.as_deref()).collect();
            vec![format!("{:x} {}", config.version, addresses.join(","))]
        } else {
            config.text.lines().map(str::to_owned).collect()
        };
        Ok(self.output.result(|| config_json(&config), lines, stat.then_some(&config.stat))?)
    }

    pub(super) async fn reconfig(&mut self, arguments: Reconfig) -> Outcome {
        let Reconfig { add, remove, mut members, file, version, stat } = arguments;
        if let Some(file) = file {
            members = read_members(&file).map_err(|failure| failure.at(format!("{file:?}")))?;
        }
        let mut change = self.client.reconfig().joining(add).leaving(remove).with_new_members(members);
        if let Some(version) = version {
            change = change.from_config(version);
        }
        let config = change.for_ensemble().await?;
        let lines = ["Committed new configuration:"].into_iter().chain(config.text.lines());
        Ok(self.output.result(|| config_json(&config), lines, stat.then_some(&config.stat))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_members_file_is_read_as_people_and_java_save_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text =
            "\u{feff}# members\r\nserver.1 = a\\:1\\:2;3\r\n\r\n server.2=b:1:2;3 \r\nversion=100000000";
        std::fs::write(&file, text).unwrap();
        assert_eq!(read_members(file.path()).unwrap(), ["server.1=a:1:2;3", "server.2=b:1:2;3"]);
        std::fs::write(&file, "server.1=a:1:2;3\ntickTime=2000\n").unwrap();
        assert!(format!("{:?}", read_members(file.path())).contains("line 2"));
    }
}
