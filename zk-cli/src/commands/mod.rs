//! Running one command on a session.

mod access;
mod live;
mod node;
mod subtree;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::json;
use zk_client::{Client, SessionId, Watch};

use crate::failure::{FAILED, Failure, Outcome, warn};
use crate::grammar::Command;
use crate::lock;
use crate::output::Output;
use crate::signals::Signals;

/// Where commands come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Single,
    Script,
    Shell,
}

pub(crate) struct Runner {
    pub(crate) client: Client,
    pub(crate) output: Output,
    /// The watches that `-w` has set, for the caller to report.
    pub(crate) watches: FuturesUnordered<Watch>,
    pub(crate) signals: Signals,
    pub(crate) mode: Mode,
    session: Option<SessionId>,
}

/// For zkCli.sh, -1 is any version.
fn definite(version: Option<i32>) -> Option<i32> {
    version.filter(|version| *version != -1)
}

impl Runner {
    pub(crate) fn new(client: Client, mode: Mode, json: bool) -> Self {
        Self {
            session: client.session_id(),
            client,
            output: Output::new(json),
            watches: FuturesUnordered::new(),
            signals: Signals::default(),
            mode,
        }
    }

    /// Runs the program's only command, and waits for any watch that it set.
    pub(crate) async fn run_single(&mut self, command: Command) -> Outcome {
        self.run(command, false).await?;
        let Some(event) = self.watches.next().await else { return Ok(()) };
        if event.path().is_none() {
            return Err(Failure::new(FAILED, "the session ended before the watch fired"));
        }
        Ok(self.output.event(&event)?)
    }

    pub(crate) async fn run(&mut self, command: Command, json: bool) -> Outcome {
        let usual = self.output.wants_json;
        self.output.wants_json |= json;
        // A lock passes signals on to its program. Any other command of the shell they interrupt.
        let outcome = if self.mode == Mode::Shell && !matches!(command, Command::Lock(_)) {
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
            Command::Stat { watch, path } => self.stat(&path, watch).await,
            Command::Delete { version, path } => self.delete(&path, version).await,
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
            Command::Lock(arguments) => lock::run(self, arguments).await,
            Command::Locks { leases, path } => self.locks(&path, leases).await,
            Command::Quit | Command::LockWatchdog => Ok(()),
        }
    }
}
