//! `locks` and `unlock`: who holds a lock, and making them give it up.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use zk_client::{Client, ErrorCode, path};
use zk_recipes::lock::NodeKind;
use zk_recipes::{InterProcessMutex, InterProcessSemaphore, Participant};

use super::Runner;
use crate::failure::{Failure, Outcome, warn};
use crate::grammar::Unlock;
use crate::output::{hex, rfc3339};
use crate::progress::Progress;

/// How many locks `locks -R` reads at once.
const LOCKS_IN_FLIGHT: usize = 64;

/// The directories of a semaphore: one for its leases, and one for its waiters.
const LEASES: &str = "leases";
const WAITERS: &str = "locks";

/// What a directory is used as, judged by the names of its nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Recipe {
    Mutex,
    ReadWrite,
    Election,
    /// The limit is unknown where no lease has it in its name, as Curator's do not.
    Semaphore {
        limit: Option<usize>,
    },
}

impl Recipe {
    /// The lock or election that a node takes part in, with its path.
    fn of(node: &str) -> Option<(&str, Self)> {
        let (directory, name) = path::split(node);
        match NodeKind::of(name)? {
            NodeKind::Lease { limit } => {
                let (semaphore, name) = path::split(directory);
                (name == LEASES).then_some((semaphore, Self::Semaphore { limit }))
            }
            NodeKind::Candidate => Some((directory, Self::Election)),
            NodeKind::Reader | NodeKind::Writer => Some((directory, Self::ReadWrite)),
            _ => Some((directory, Self::Mutex)),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::ReadWrite => "read-write lock",
            Self::Election => "election",
            Self::Semaphore { .. } => "semaphore",
        }
    }
}

/// The locks that these nodes take part in, by path.
fn find_locks<'a>(nodes: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, Recipe> {
    let mut locks = BTreeMap::new();
    for (lock, recipe) in nodes.filter_map(Recipe::of) {
        let known = locks.entry(lock).or_insert(recipe);
        if *known == (Recipe::Semaphore { limit: None }) {
            *known = recipe;
        }
    }
    // A semaphore's waiters look like a mutex of their own.
    let semaphores = locks.iter().filter(|(_, recipe)| matches!(recipe, Recipe::Semaphore { .. }));
    for waiters in semaphores.map(|(lock, _)| path::child(lock, WAITERS)).collect::<Vec<_>>() {
        locks.remove(waiters.as_str());
    }
    locks
}

/// Without a limit, every lease of a semaphore counts as held.
fn semaphore(client: &Client, lock: &str, limit: Option<usize>) -> Outcome<InterProcessSemaphore> {
    Ok(InterProcessSemaphore::new(client, lock, limit.unwrap_or(usize::MAX))?)
}

/// A mutex reads the queue of a read-write lock or an election too.
async fn participants(client: &Client, lock: &str, recipe: Recipe) -> Outcome<Vec<Participant>> {
    Ok(match recipe {
        Recipe::Semaphore { limit } => semaphore(client, lock, limit)?.participants().await?,
        _ => InterProcessMutex::new(client, lock)?.participants().await?,
    })
}

async fn request_revoke(client: &Client, lock: &str, recipe: Recipe, who: &Participant) -> Outcome {
    match recipe {
        Recipe::Semaphore { limit } => semaphore(client, lock, limit)?.request_revoke(who).await?,
        _ => InterProcessMutex::new(client, lock)?.request_revoke(who).await?,
    }
    Ok(())
}

fn state(who: &Participant) -> &'static str {
    if who.is_holder { "holder" } else { "waiter" }
}

fn sharing(who: &Participant) -> &'static str {
    if who.is_shared { "shared" } else { "exclusive" }
}

fn age_in_seconds(who: &Participant) -> u64 {
    who.created.elapsed().map_or(0, |age| age.as_secs())
}

fn participant_json(who: &Participant) -> Value {
    json!({
        "state": state(who),
        "kind": sharing(who),
        "session": hex(who.session_id),
        "node": who.node_path,
        "id": who.id,
        "created": rfc3339(who.created),
        "ageSeconds": age_in_seconds(who),
        "revokeRequested": who.revoke_requested,
    })
}

fn participant_line(who: &Participant) -> String {
    let age =
        humantime::format_duration(Duration::from_secs(age_in_seconds(who))).to_string().replace(' ', "");
    let id = if who.id.is_empty() { "-" } else { &who.id };
    let request = if who.revoke_requested { " (asked to release)" } else { "" };
    format!("{} {:9} {} {id} {age} {}{request}", state(who), sharing(who), hex(who.session_id), who.node_path)
}

impl Runner {
    /// What is at `lock`, or why there is no lock. A semaphore's limit is `leases` if that is given.
    async fn recipe_at(&self, lock: &str, leases: Option<usize>) -> Outcome<Result<Recipe, String>> {
        let mut nodes = Vec::new();
        for directory in [lock.to_owned(), path::child(lock, LEASES)] {
            match self.client.get_children().for_path(&directory).await {
                Ok(names) => nodes.extend(names.iter().map(|name| path::child(&directory, name))),
                Err(error) if error.code() != Some(ErrorCode::NoNode) => return Err(error.into()),
                Err(_) if directory == lock => return Ok(Err(format!("{lock:?} does not exist"))),
                Err(_) => {}
            }
        }
        Ok(match find_locks(nodes.iter().map(String::as_str)).get(lock) {
            _ if leases.is_some() => Ok(Recipe::Semaphore { limit: leases }),
            Some(recipe) => Ok(*recipe),
            None => Err(format!("nobody holds or waits for a lock at {lock:?}; locks -R searches below it")),
        })
    }

    /// A free lock usually has no node at all, so its absence is a notice and not a failure.
    pub(super) async fn locks(&mut self, lock: &str, leases: Option<usize>) -> Outcome {
        let found = match self.recipe_at(lock, leases).await? {
            Ok(Recipe::Semaphore { .. }) if leases.is_none() => return Err(needs_size(lock)),
            Ok(recipe) => {
                let found = participants(&self.client, lock, recipe).await?;
                if found.is_empty() {
                    warn(&format!("nobody holds or waits for a lock at {lock:?}"));
                }
                found
            }
            Err(absence) => {
                warn(&absence);
                Vec::new()
            }
        };
        let value =
            || json!({ "path": lock, "participants": found.iter().map(participant_json).collect::<Value>() });
        Ok(self.output.result(value, found.iter().map(participant_line), None)?)
    }

    pub(super) async fn locks_below(&mut self, root: &str) -> Outcome {
        let mut listing = self.listing(root, None, false).await?;
        let obstacle = listing.take_obstacle();
        let candidates = find_locks(listing.paths());
        let total = candidates.len();
        let progress = Progress::start("Reading locks");
        let client = &self.client;
        let read = async |(lock, recipe)| (lock, recipe, participants(client, lock, recipe).await);
        let mut reads = stream::iter(candidates).map(read).buffered(LOCKS_IN_FLIGHT).enumerate();
        let mut locks = Vec::new();
        let mut outcome = obstacle;
        while let Some((done, (lock, recipe, found))) = reads.next().await {
            progress.counter().set(done, total);
            match found {
                // A persistent node such as `block-0000000001` only has a name like a lock's.
                Ok(found) if found.iter().any(|who| who.session_id != 0) => locks.push((lock, recipe, found)),
                Ok(_) => {}
                Err(failure) => outcome = outcome.and(Err(failure)),
            }
        }
        drop(progress);
        if locks.is_empty() && outcome.is_ok() {
            warn(&format!("there is no lock or election at or below {root:?}"));
        }
        let mut lines = Vec::new();
        for (lock, recipe, found) in &locks {
            lines.push(format!("{lock} ({})", recipe.name()));
            lines.extend(found.iter().map(|who| format!("  {}", participant_line(who))));
        }
        let lock_json = |(lock, recipe, found): &(&str, Recipe, Vec<Participant>)| {
            let participants: Value = found.iter().map(participant_json).collect();
            json!({ "path": lock, "type": recipe.name(), "participants": participants })
        };
        let value = || json!({ "path": root, "locks": locks.iter().map(lock_json).collect::<Value>() });
        self.output.result(value, lines, None)?;
        outcome
    }

    /// The lock that `unlock` acts on and its chosen participants: the one that the path names, or the holders.
    async fn chosen_by<'a>(&self, unlock: &'a Unlock) -> Outcome<(&'a str, Recipe, Vec<Participant>)> {
        let path = unlock.path.as_str();
        let stat = self.client.check_exists().for_path(path).await?;
        let named = Recipe::of(path).filter(|_| stat.is_some_and(|stat| stat.is_ephemeral()));
        let (lock, recipe) = match named {
            Some(named) => named,
            None => match self.recipe_at(path, unlock.leases).await?.map_err(Failure::failed)? {
                Recipe::Semaphore { limit: None } => return Err(needs_size(path)),
                recipe => (path, recipe),
            },
        };
        let mut chosen = participants(&self.client, lock, recipe).await?;
        chosen.retain(|who| if named.is_some() { who.node_path == path } else { who.is_holder });
        if chosen.is_empty() {
            return Err(Failure::failed(format!("nobody holds a lock at {path:?}")));
        }
        // Either action would destroy the data of a node that only has a name like a lock's.
        if let Some(who) = chosen.iter().find(|who| who.session_id == 0) {
            let node = &who.node_path;
            return Err(Failure::failed(format!("{node:?} belongs to no session; delete removes it")));
        }
        Ok((lock, recipe, chosen))
    }

    pub(super) async fn unlock(&mut self, unlock: Unlock) -> Outcome {
        let (lock, recipe, chosen) = self.chosen_by(&unlock).await?;
        // Any write to a candidate's node makes the Curator latch behind it stop watching.
        if recipe == Recipe::Election && !unlock.force {
            return Err(Failure::failed(format!(
                "{lock:?} is an election, whose leader cannot be asked to resign; --force deletes its node"
            )));
        }
        if unlock.force && !unlock.all && chosen.len() > 1 {
            let holders = chosen.len();
            return Err(Failure::failed(format!(
                "{lock:?} has {holders} holders; name one node, or give --all"
            )));
        }
        for who in &chosen {
            let owner = format!("{} (session {})", who.id, hex(who.session_id));
            let (action, line) = if unlock.force {
                // Only the node that was read is deleted, never that of whoever has the lock by now.
                self.client.delete().for_path(&who.node_path).await?;
                ("deleted", format!("Deleted {}, the node of {owner}", who.node_path))
            } else {
                request_revoke(&self.client, lock, recipe, who).await?;
                ("asked", format!("Asked {owner} to release {lock}"))
            };
            let value = || json!({ "path": lock, "action": action, "participant": participant_json(who) });
            self.output.result(value, [line], None)?;
        }
        Ok(())
    }
}

fn needs_size(lock: &str) -> Failure {
    Failure::misuse(format!("{lock} is a semaphore; give its size with --leases"))
}
