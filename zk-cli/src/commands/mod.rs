//! Running one command on a session.

mod access;
mod edit;
mod ensemble;
mod live;
mod locks;
mod node;
mod quota;
mod search;
mod session;
mod subtree;

use serde_json::json;
use zk_client::{Client, SessionId};

use crate::connection::Connection;
use crate::failure::{Failure, Outcome, warn};
use crate::grammar::Command;
use crate::input::Mode;
use crate::output::Output;
use crate::signals::Signals;
use crate::watches::Watches;
use crate::{about, backup, lock, pipe, status};

pub(crate) struct Runner {
    pub(crate) client: Client,
    pub(crate) output: Output,
    /// The watches that `-w` and `addWatch` have set, for the caller to report.
    pub(crate) watches: Watches,
    pub(crate) signals: Signals,
    connection: Connection,
    mode: Mode,
    session: Option<SessionId>,
}

/// For zkCli.sh, -1 is any version.
fn definite(version: Option<i32>) -> Option<i32> {
    version.filter(|version| *version != -1)
}

impl Runner {
    pub(crate) async fn connect(connection: Connection, mode: Mode, output: Output) -> Outcome<Self> {
        let client = connection.open().await?;
        Ok(Self {
            session: client.session_id(),
            client,
            output,
            watches: Watches::default(),
            signals: Signals::default(),
            connection,
            mode,
        })
    }

    /// Runs the program's only command. Then it waits for the first event of `-w`, or reports all of `addWatch`.
    pub(crate) async fn run_single(&mut self, command: Command) -> Outcome {
        let is_persistent = matches!(command, Command::AddWatch { .. });
        self.run(command, false).await?;
        loop {
            let event = tokio::select! {
                biased;
                event = self.watches.next() => event,
                failure = pipe::reader_gone() => return Err(failure),
            };
            match event {
                None if self.client.status().closed && is_persistent => {
                    return Err(Failure::failed("the watch has stopped"));
                }
                None => return Ok(()),
                Some(event) if is_persistent => self.output.event(&event)?,
                Some(event) if event.path().is_some() => return Ok(self.output.event(&event)?),
                Some(_) => return Err(Failure::failed("the session ended before the watch fired")),
            }
        }
    }

    pub(crate) async fn run(&mut self, command: Command, json: bool) -> Outcome {
        let usual = self.output.wants_json;
        self.output.wants_json |= json;
        // A signal interrupts a command of the shell, unless that runs a program, which may want the signal.
        let runs_a_program = matches!(command, Command::Lock(_) | Command::Edit { .. });
        let outcome = if self.mode == Mode::Shell && !runs_a_program {
            let mut signals = self.signals.listen()?;
            tokio::select! {
                outcome = self.dispatch(command) => outcome,
                signal = signals.next() => Err(Failure::by_signal(signal as i32)),
            }
        } else {
            self.dispatch(command).await
        };
        self.output.wants_json = usual;
        let flushed = self.output.flush();
        if let Some(now) = self.client.session_id()
            && self.session.replace(now).is_some_and(|before| before != now)
        {
            warn("this is a new session; the last one has ended, and its ephemeral nodes with it");
        }
        outcome.and(flushed.map_err(Failure::from))
    }

    async fn dispatch(&mut self, command: Command) -> Outcome {
        match command {
            Command::Ls(ls) if ls.recursive => self.list_recursively(ls).await,
            Command::Ls(ls) => self.list(ls).await,
            Command::Tree(subtree) => self.tree(subtree).await,
            Command::Create(create) => self.create(create).await,
            Command::Get(get) => self.get(get).await,
            Command::Set(set) => self.set(set).await,
            Command::Edit { path } => self.edit(&path).await,
            Command::Stat(node) => self.stat(node).await,
            Command::Delete { version, path, trailing_version } => {
                self.delete(&path, version.or(trailing_version)).await
            }
            Command::Deleteall { path, batch: _ } => self.delete_all(&path).await,
            Command::GetAcl { stat, path } => self.get_acl(&path, stat).await,
            Command::SetAcl(set) => self.set_acl(set).await,
            Command::Addauth { scheme, secret } => self.add_auth(&scheme, &secret).await,
            Command::Whoami => self.who_am_i().await,
            Command::Sync { path } => {
                self.client.sync().for_path(&path).await?;
                Ok(self.output.result(|| json!({ "path": path }), ["Sync is OK"], None)?)
            }
            Command::Watch(subtree) => self.watch(subtree).await,
            Command::Lock(arguments) => {
                lock::run(&self.client, self.mode, self.signals.listen()?, arguments).await
            }
            Command::Locks(locks) if locks.recursive => self.locks_below(&locks.path).await,
            Command::Locks(locks) => self.locks(&locks.path, locks.leases).await,
            Command::Unlock(unlock) => self.unlock(unlock).await,
            Command::Export { file, path } => {
                backup::export(&self.client, &path, file.as_deref(), &mut self.output).await
            }
            Command::Import { file, options, path } => {
                backup::import(&self.client, &path, file.as_deref(), options, self.mode, &mut self.output)
                    .await
            }
            Command::Cp { options, from, to } => {
                let sessions = backup::Sessions::new(&self.connection, Some(&self.client));
                backup::copy(sessions, &from, &to, options, self.mode, &mut self.output).await
            }
            Command::Diff(diff) => {
                let sessions = backup::Sessions::new(&self.connection, Some(&self.client));
                backup::diff(sessions, &diff, self.mode, &mut self.output).await
            }
            Command::Du { path } => self.disk_usage(&path).await,
            Command::Find(find) => self.find(find).await,
            Command::Status => status::run(&self.connection, &mut self.output).await,
            Command::Config(config) => self.config(config).await,
            Command::Reconfig(reconfig) => self.reconfig(reconfig).await,
            Command::Setquota(quota) => self.set_quota(quota).await,
            Command::Listquota { path } => self.list_quota(&path).await,
            Command::Delquota(quota) => self.delete_quota(quota).await,
            Command::AddWatch { mode, path } => self.add_watch(&path, mode).await,
            Command::Removewatches(arguments) => self.remove_watches(arguments),
            Command::GetEphemerals { path } => self.list_ephemerals(&path).await,
            Command::GetAllChildrenNumber { path } => self.count_descendants(&path).await,
            Command::Close => self.close().await,
            Command::Connect { servers } => self.reconnect(servers).await,
            Command::Version => about::version(&mut self.output),
            Command::Completions { shell } => about::completions(shell, &mut self.output),
            Command::Quit | Command::LockWatchdog => Ok(()),
        }
    }
}
