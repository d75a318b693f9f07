//! Commands on one node.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use serde_json::json;
use zk_client::{Acl, CreateMode, ErrorCode, ErrorKind, Perms};

use super::{Runner, definite};
use crate::acl;
use crate::failure::{Failure, Outcome, RAISE_REQUEST_LIMIT};
use crate::grammar::{Create, Data, Get, Ls, QUOTE_THE_DATA, Set, Watchable};
use crate::input::Mode;
use crate::output::node_json;
use crate::watches::WatchKind;

/// The advice for data that is empty, and more likely by accident than on purpose.
pub(super) const TO_MEAN_EMPTY: &str = r#"to store no data, give "" as the data"#;

/// Reads all of `source`, and refuses more than a request can hold.
pub(super) fn read_data(name: &str, source: io::Result<impl Read>, limit: usize) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    match source.and_then(|source| source.take(limit as u64 + 1).read_to_end(&mut bytes)) {
        Ok(size) if size <= limit => Ok(bytes),
        Ok(_) => Err(Failure::failed(format!("{name} has more than the limit of {limit} bytes"))
            .with_advice(RAISE_REQUEST_LIMIT)),
        Err(cause) => Err(Failure::failed(format!("cannot read {name}: {cause}"))),
    }
}

impl Create {
    fn mode(&self) -> CreateMode {
        match (self.ttl.map(Duration::from_millis), self.ephemeral, self.sequential) {
            _ if self.container => CreateMode::Container,
            (Some(ttl), _, false) => CreateMode::PersistentWithTtl(ttl),
            (Some(ttl), _, true) => CreateMode::PersistentSequentialWithTtl(ttl),
            (None, true, false) => CreateMode::Ephemeral,
            (None, true, true) => CreateMode::EphemeralSequential,
            (None, false, false) => CreateMode::Persistent,
            (None, false, true) => CreateMode::PersistentSequential,
        }
    }
}

impl Runner {
    /// The bytes to store, if any were given.
    fn load(&self, Data { data, file }: Data) -> Outcome<Option<Vec<u8>>> {
        let limit = self.client.max_request_size();
        let (name, is_regular_file, bytes) = match (file, data) {
            (Some(file), _) => {
                let name = format!("{file:?}");
                let bytes = read_data(&name, File::open(&file), limit)?;
                (name, file.is_file(), bytes)
            }
            (None, Some(data)) if data == "-" && self.mode == Mode::Single => {
                let name = "standard input";
                (name.to_owned(), false, read_data(name, Ok(io::stdin()), limit)?)
            }
            (None, data) => return Ok(data.map(|data| data.into_encoded_bytes())),
        };
        // An empty pipe usually means that the program in front of it has failed.
        if bytes.is_empty() && !is_regular_file {
            return Err(Failure::failed(format!("{name} is empty, so nothing was written; {TO_MEAN_EMPTY}")));
        }
        Ok(Some(bytes))
    }

    pub(super) async fn list(&mut self, Ls { stat, node, .. }: Ls) -> Outcome {
        let path = &node.path;
        let mut children = if node.is_watched() {
            let (children, watch) = self.client.get_children().watched().for_path(path).await?;
            self.watches.add_one_shot(path, WatchKind::Children, watch);
            children
        } else {
            self.client.get_children().with_stat().for_path(path).await?
        };
        children.names.sort_unstable();
        let line = format!("[{}]", children.names.join(", "));
        let value = || json!({ "path": path, "children": children.names });
        Ok(self.output.result(value, [line], stat.then_some(&children.stat))?)
    }

    pub(super) async fn create(&mut self, arguments: Create) -> Outcome {
        // The second word of unquoted data arrives as the ACL.
        let acl = arguments.acl.as_deref().map(acl::parse).transpose();
        let acl =
            acl.map_err(|failure| failure.with_advice(format!("if that is no ACL: {QUOTE_THE_DATA}")))?;
        let allows_children = |acl: &Vec<Acl>| acl.iter().any(|entry| entry.perms.intersects(Perms::CREATE));
        if arguments.parents && !acl.as_ref().is_none_or(allows_children) {
            return Err(Failure::misuse(
                "-p gives parents the same ACL, and this one allows no children; create the parents first",
            ));
        }
        let client = acl.map_or_else(|| self.client.clone(), |acl| self.client.with_default_acl(acl));
        let mut create = client.create().with_mode(arguments.mode());
        if arguments.parents {
            create = create.creating_parents_if_needed();
        }
        let created = create.for_path(arguments.path, self.load(arguments.data)?.unwrap_or_default()).await?;
        // A program that reads the output gets the bare path.
        let line = format!("{}{}", if self.output.is_terminal { "Created " } else { "" }, created.path);
        let stat = self.output.wants_json.then_some(&created.stat);
        Ok(self.output.result(|| json!({ "path": created.path }), [line], stat)?)
    }

    pub(super) async fn get(&mut self, Get { stat, node }: Get) -> Outcome {
        let watch = node.is_watched();
        let path = node.path;
        let node = if watch {
            let (node, watch) = self.client.get_data().watched().for_path(&path).await?;
            self.watches.add_one_shot(&path, WatchKind::Data, watch);
            node
        } else {
            self.client.get_data().for_path(&path).await?
        };
        if !self.output.wants_json {
            self.output.data(&node.data, stat || watch || self.mode != Mode::Single)?;
        }
        Ok(self.output.summary(|| node_json(&path, &node.data, &node.stat), stat.then_some(&node.stat))?)
    }

    pub(super) async fn set(&mut self, Set { stat, version, path, data }: Set) -> Outcome {
        let missing = || Failure::misuse("set needs the data, or --file FILE, or - for standard input");
        let data = self.load(data)?.ok_or_else(missing)?;
        let mut set = self.client.set_data();
        if let Some(version) = definite(version) {
            set = set.with_version(version);
        }
        let written = set.for_path(&path, data).await?;
        let stat = (stat || self.output.wants_json).then_some(&written);
        Ok(self.output.summary(|| json!({ "path": path }), stat)?)
    }

    pub(super) async fn stat(&mut self, node: Watchable) -> Outcome {
        let watch = node.is_watched();
        let path = node.path.as_str();
        let stat = if watch {
            let (stat, watch) = self.client.check_exists().watched().for_path(path).await?;
            self.watches.add_one_shot(path, WatchKind::Data, watch);
            stat
        } else {
            self.client.check_exists().for_path(path).await?
        };
        // With a watch, a missing node is one to wait for.
        if stat.is_none() && !watch {
            return Err(
                zk_client::Error::new("stat", Some(path), ErrorKind::Refused(ErrorCode::NoNode)).into()
            );
        }
        Ok(self.output.summary(|| json!({ "path": path, "stat": null }), stat.as_ref())?)
    }

    pub(super) async fn count_descendants(&mut self, path: &str) -> Outcome {
        let count = self.client.count_descendants().for_path(path).await?;
        Ok(self.output.result(|| json!({ "path": path, "count": count }), [count.to_string()], None)?)
    }

    pub(super) async fn delete(&mut self, path: &str, version: Option<i32>) -> Outcome {
        let mut delete = self.client.delete();
        if let Some(version) = definite(version) {
            delete = delete.with_version(version);
        }
        delete.for_path(path).await?;
        Ok(self.output.summary(|| json!({ "path": path }), None)?)
    }
}
