//! Writing an archive to a server.
//!
//! A node's ACL can forbid the importer to create its children, and no transaction can set an ACL. Such a node is
//! created with one more entry, for the importer, and gets its exact ACL at the end.

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use zk_client::{Acl, Client, ErrorCode, Op, Perms, path};

use super::archive::{Archive, Entry};
use super::importer::{self, TemporaryLogin};
use super::plan::{self, Action};
use super::record::below;
use crate::failure::{Failure, Outcome, warn};
use crate::grammar::WriteOptions;
use crate::input::Mode;
use crate::output::{Output, count};
use crate::progress::Progress;

/// The most writes in one bulk call. Between two calls the bar moves, and a failure ends the import.
const WRITES_AT_ONCE: usize = 16_384;
const ACLS_IN_FLIGHT: usize = 256;

/// The length of the number that the server appends to a sequential node's name.
const SEQUENCE_DIGITS: usize = 10;

struct Restore<'a> {
    client: &'a Client,
    root: &'a str,
    archive: &'a Archive,
    actions: Vec<Action>,
    /// For each entry, whether it is created with the importer's ACL entry.
    needs_access: Vec<bool>,
}

fn lets_anyone_create(acl: &[Acl]) -> bool {
    acl.iter().any(|entry| entry.scheme == "world" && entry.perms.intersects(Perms::CREATE))
}

fn sequence_number(path: &str) -> Option<usize> {
    let digits = path.get(path.len().checked_sub(SEQUENCE_DIGITS)?..)?;
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse().ok())?
}

impl<'a> Restore<'a> {
    /// Reads what exists, and checks all that can be checked without writing.
    async fn prepare(client: &'a Client, root: &'a str, archive: &'a Archive) -> Outcome<Self> {
        plan::check_paths(client, root, archive)?;
        let actions = plan::make(client, root, archive).await;
        let actions = actions.map_err(|failure| failure.with_advice("nothing was written"))?;
        let entries = &archive.entries;
        let mut needs_access = vec![false; entries.len()];
        for Entry { parent, .. } in &entries[1..] {
            needs_access[*parent] =
                actions[*parent] == Action::Create && !lets_anyone_create(&entries[*parent].acl);
        }
        let restore = Self { client, root, archive, actions, needs_access };
        let server_root = client.server_path(root)?;
        for position in restore.data_writes() {
            plan::check_size(client, &server_root, &entries[position], &restore.first_acl(position))?;
        }
        Ok(restore)
    }

    fn path(&self, position: usize) -> String {
        below(self.root, &self.archive.entries[position].path)
    }

    fn positions(&self, is_chosen: impl Fn(Action) -> bool) -> Vec<usize> {
        (0..self.actions.len()).filter(|position| is_chosen(self.actions[*position])).collect()
    }

    /// The entries that are created or get new data.
    fn data_writes(&self) -> Vec<usize> {
        self.positions(|action| {
            matches!(action, Action::Create | Action::Update { data_version: Some(_), .. })
        })
    }

    /// The ACL with which an entry is created.
    fn first_acl(&self, position: usize) -> Vec<Acl> {
        let mut acl = self.archive.entries[position].acl.to_vec();
        if self.needs_access[position] {
            acl.push(importer::acl_entry());
        }
        acl
    }

    fn op(&self, position: usize) -> Outcome<Op> {
        let data = self.archive.data(&self.archive.entries[position])?;
        Ok(match self.actions[position] {
            Action::Update { data_version: Some(version), .. } => {
                Op::set_data(self.path(position), data).with_version(version)
            }
            _ => Op::create(self.path(position), data).with_acl(self.first_acl(position)),
        })
    }

    async fn create_missing_ancestors(&self) -> Outcome {
        let Some(parent) = path::parent(self.root).filter(|_| self.actions[0] == Action::Create) else {
            return Ok(());
        };
        // Creating a node that exists can be refused for lack of permission, so it is looked for first.
        if !matches!(self.client.check_exists().for_path(parent).await, Ok(None)) {
            return Ok(());
        }
        match self.client.create().creating_parents_if_needed().for_path(parent, "").await {
            Err(error) if error.code() != Some(ErrorCode::NodeExists) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Creates nodes and writes data, marks each success in `is_written`, and stops after a batch with a failure.
    async fn write_data(&self, is_written: &mut [bool]) -> Outcome {
        self.create_missing_ancestors().await?;
        let writes = self.data_writes();
        let progress = Progress::start("Writing");
        let mut done = 0;
        for batch in plan::batches(&writes, WRITES_AT_ONCE, |position| self.archive.entries[*position].size) {
            progress.counter().set(done, writes.len());
            let ops = batch.iter().map(|position| self.op(*position)).collect::<Outcome<Vec<_>>>()?;
            let results = self.client.write_all(ops).await?;
            for (position, result) in batch.iter().zip(&results) {
                is_written[*position] = result.is_ok();
            }
            if let Some(error) = results.into_iter().find_map(Result::err) {
                return Err(error.into());
            }
            done += batch.len();
        }
        Ok(())
    }

    /// Gives each of these nodes its exact ACL, if it still has the ACL version beside it.
    async fn write_acls(&self, nodes: Vec<(usize, i32)>) -> Outcome {
        let progress = Progress::start("Setting ACLs");
        let total = nodes.len();
        let set = |(position, version): (usize, i32)| {
            let acl = self.archive.entries[position].acl.to_vec();
            self.client.set_acl().with_version(version).for_path(self.path(position), acl)
        };
        let mut results = stream::iter(nodes).map(set).buffer_unordered(ACLS_IN_FLIGHT).enumerate();
        let mut outcome = Ok(());
        while let Some((done, result)) = results.next().await {
            progress.counter().set(done, total);
            match result {
                // In an outage, each further call would only wait out its own deadline.
                Err(error) if error.is_transient() => return Err(error.into()),
                Err(error) => outcome = outcome.and(Err(error.into())),
                Ok(_) => {}
            }
        }
        outcome
    }

    async fn write(&self) -> Outcome {
        let mut is_written = vec![false; self.actions.len()];
        let written = self.write_data(&mut is_written).await;
        // After a failure, a node that still lacks children keeps the importer's entry, or nobody could add them.
        let mut lacks_children = vec![false; self.actions.len()];
        for position in self.positions(|action| action == Action::Create) {
            lacks_children[self.archive.entries[position].parent] |= !is_written[position];
        }
        let mut acls = Vec::new();
        let mut still_open = 0;
        for (position, action) in self.actions.iter().enumerate() {
            let has_importers_entry = self.needs_access[position] && is_written[position];
            match action {
                Action::Create if has_importers_entry && lacks_children[position] => still_open += 1,
                Action::Create if has_importers_entry => acls.push((position, 0)),
                Action::Update { acl_version: Some(version), .. } if written.is_ok() => {
                    acls.push((position, *version))
                }
                _ => {}
            }
        }
        let Err(mut failure) = written.and(self.write_acls(acls).await) else { return Ok(()) };
        let done = count(is_written.iter().filter(|is_written| **is_written).count(), "node");
        failure = failure.with_advice(format!("stopped after writing {done}"));
        if still_open > 0 {
            failure =
                failure.with_advice(format!("{still_open} of them still give the importer CREATE and ADMIN"));
        }
        Err(failure.with_advice("run it again with --overwrite to finish"))
    }

    /// A new parent numbers its next sequential child by how many children it has had. That can be below the
    /// numbers that were imported, which would break the order of a queue.
    fn warn_of_sequence_numbers(&self) {
        let entries = &self.archive.entries;
        let mut children = vec![0; entries.len()];
        for entry in &entries[1..] {
            children[entry.parent] += 1;
        }
        let is_ahead = |entry: &&Entry| {
            self.actions[entry.parent] == Action::Create
                && sequence_number(&entry.path).is_some_and(|number| number >= children[entry.parent])
        };
        if let Some(entry) = entries[1..].iter().find(is_ahead) {
            let example = below(self.root, &entry.path);
            warn(&format!(
                "sequence counters cannot be restored, so new sequential nodes can sort before ones such as {example:?}"
            ));
        }
    }

    fn report(&self, is_dry_run: bool, output: &mut Output) -> Outcome {
        let created = self.positions(|action| action == Action::Create).len();
        let unchanged = self.positions(|action| action == Action::Keep).len();
        let overwritten = self.actions.len() - created - unchanged;
        let listed = if is_dry_run { self.positions(|action| action != Action::Keep) } else { Vec::new() };
        let changes = || {
            listed.iter().map(|position| {
                let verb = if self.actions[*position] == Action::Create { "create" } else { "overwrite" };
                (verb, self.path(*position))
            })
        };
        let value = || {
            let mut value = json!({
                "path": self.root, "dryRun": is_dry_run, "created": created, "overwritten": overwritten, "unchanged": unchanged,
            });
            if is_dry_run {
                value["changes"] =
                    changes().map(|(verb, path)| json!({ "action": verb, "path": path })).collect::<Value>();
            }
            value
        };
        let created = count(created, "node");
        let summary = if is_dry_run {
            format!("Would create {created}, overwrite {overwritten} and leave {unchanged} unchanged")
        } else {
            format!("Created {created}, overwrote {overwritten} and left {unchanged} unchanged")
        };
        Ok(output.result(
            value,
            changes().map(|(verb, path)| format!("{verb} {path}")).chain([summary]),
            None,
        )?)
    }
}

/// Makes the nodes at and below `root` equal to the archive's. Nodes that the archive lacks stay.
pub(super) async fn run(
    client: &Client,
    root: &str,
    archive: &Archive,
    options: WriteOptions,
    mode: Mode,
    output: &mut Output,
) -> Outcome {
    let restore = Restore::prepare(client, root, archive).await?;
    let conflicts = restore.positions(|action| matches!(action, Action::Update { .. }));
    if let Some(first) = conflicts.first().filter(|_| !options.overwrite) {
        return Err(Failure::failed(format!(
            "nothing was written, because {} would be overwritten, such as {:?}; give --overwrite to allow it",
            count(conflicts.len(), "existing node"),
            restore.path(*first),
        )));
    }
    let needs_login = restore.needs_access.contains(&true)
        && importer::needs_temporary_login(client, archive, mode).await?;
    if !options.dry_run && needs_login {
        let login = TemporaryLogin::add_to(client).await?;
        restore.write().await.map_err(|failure| login.keep_for(failure))?;
    } else if !options.dry_run {
        restore.write().await?;
    }
    restore.warn_of_sequence_numbers();
    restore.report(options.dry_run, output)
}
