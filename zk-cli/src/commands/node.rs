//! Commands on one node.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use serde_json::json;
use zk_client::{Acl, CreateMode, ErrorCode, ErrorKind, Perms};

use super::{Mode, Runner, definite};
use crate::acl;
use crate::failure::{FAILED, Failure, Outcome};
use crate::grammar::{Create, Data, Get, Ls, Set};
use crate::output::node_json;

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
        let (name, source): (_, io::Result<Box<dyn Read>>) = match (file, data) {
            (Some(file), _) => (format!("{file:?}"), File::open(file).map(|file| Box::new(file) as _)),
            (None, Some(data)) if data == "-" && self.mode == Mode::Single => {
                ("standard input".to_owned(), Ok(Box::new(io::stdin())))
            }
            (None, data) => return Ok(data.map(|data| data.into_encoded_bytes())),
        };
        let (limit, mut bytes) = (self.client.max_request_size(), Vec::new());
        match source.and_then(|source| source.take(limit as u64 + 1).read_to_end(&mut bytes)) {
            Ok(size) if size <= limit => Ok(Some(bytes)),
            Ok(_) => Err(Failure::new(FAILED, format!("{name} has more than the limit of {limit} bytes"))),
            Err(cause) => Err(Failure::new(FAILED, format!("cannot read {name}: {cause}"))),
        }
    }

    pub(super) async fn list(&mut self, Ls { stat, watch, path, .. }: Ls) -> Outcome {
        let mut children = if watch {
            let (children, watch) = self.client.get_children().watched().for_path(&path).await?;
            self.watches.push(watch);
            children
        } else {
            self.client.get_children().with_stat().for_path(&path).await?
        };
        children.names.sort_unstable();
        let line = format!("[{}]", children.names.join(", "));
        let value = || json!({ "path": path, "children": children.names });
        Ok(self.output.result(value, [line], stat.then_some(&children.stat))?)
    }

    pub(super) async fn create(&mut self, arguments: Create) -> Outcome {
        let acl = arguments.acl.as_deref().map(acl::parse).transpose()?;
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

    pub(super) async fn get(&mut self, Get { stat, watch, path }: Get) -> Outcome {
        let node = if watch {
            let (node, watch) = self.client.get_data().watched().for_path(&path).await?;
            self.watches.push(watch);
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
        let set = definite(version)
            .into_iter()
            .fold(self.client.set_data(), |set, version| set.with_version(version));
        let written = set.for_path(&path, data).await?;
        let stat = (stat || self.output.wants_json).then_some(&written);
        Ok(self.output.summary(|| json!({ "path": path }), stat)?)
    }

    pub(super) async fn stat(&mut self, path: &str, watch: bool) -> Outcome {
        let stat = if watch {
            let (stat, watch) = self.client.check_exists().watched().for_path(path).await?;
            self.watches.push(watch);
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

    pub(super) async fn delete(&mut self, path: &str, version: Option<i32>) -> Outcome {
        let delete = definite(version)
            .into_iter()
            .fold(self.client.delete(), |delete, version| delete.with_version(version));
        delete.for_path(path).await?;
        Ok(self.output.summary(|| json!({ "path": path }), None)?)
    }
}
