//! The ensemble's own configuration: reading it, changing it and following it.

mod config;
mod tracker;

use std::fmt::{self, Display};

pub use config::{EnsembleConfig, EnsembleMember};
pub(crate) use tracker::track;
use zk_proto::{Reconfig, Request, Response};

use crate::call::{Call, Doubt};
use crate::{Client, Error, ErrorKind, NodeData, Pending, Result, Watch};

const CONFIG_NODE: &str = "/zookeeper/config";

/// Reads the ensemble's configuration; from [`Client::get_config`].
#[must_use = "call for_ensemble to run it"]
pub struct GetConfigBuilder<T> {
    client: Client,
    read: fn(&Client) -> Pending<T>,
}

/// Changes the ensemble's members; from [`Client::reconfig`].
///
/// If the reply is lost, it is retried only where the configuration has not changed. Otherwise the
/// [outcome is unknown](Error::is_outcome_unknown), and [`Client::get_config`] shows what came of it.
#[derive(Debug, Clone)]
#[must_use = "call for_ensemble to run it"]
pub struct ReconfigBuilder {
    client: Client,
    joining: Vec<String>,
    leaving: Vec<String>,
    new_members: Vec<String>,
    from_config: Option<i64>,
}

/// # The ensemble
impl Client {
    /// Reads the ensemble's members, whatever the chroot and namespace.
    pub fn get_config(&self) -> GetConfigBuilder<EnsembleConfig> {
        let read = |client: &Client| -> Pending<_> {
            let read = client.get_data().for_path(CONFIG_NODE);
            Box::pin(async { parse(read.await?) })
        };
        GetConfigBuilder { client: self.without_scope(), read }
    }

    /// Changes the ensemble's members. The servers need `reconfigEnabled=true`, and the client the right to
    /// write `/zookeeper/config`.
    pub fn reconfig(&self) -> ReconfigBuilder {
        ReconfigBuilder {
            client: self.without_scope(),
            joining: Vec::new(),
            leaving: Vec::new(),
            new_members: Vec::new(),
            from_config: None,
        }
    }
}

fn parse(node: NodeData) -> Result<EnsembleConfig> {
    EnsembleConfig::parse(node).map_err(|kind| Error::new("get_config", None, kind))
}

impl GetConfigBuilder<EnsembleConfig> {
    /// Also watches for the next change.
    pub fn watched(self) -> GetConfigBuilder<(EnsembleConfig, Watch)> {
        let read = |client: &Client| -> Pending<_> {
            let read = client.get_data().watched().for_path(CONFIG_NODE);
            Box::pin(async { read.await.and_then(|(node, watch)| Ok((parse(node)?, watch))) })
        };
        GetConfigBuilder { client: self.client, read }
    }
}

impl<T> GetConfigBuilder<T> {
    /// Runs the read.
    ///
    /// # Errors
    /// Fails if the configuration cannot be parsed, or [as any call can](crate#how-calls-fail).
    ///
    /// # Cancel safety
    /// Dropping the future has no effect; any watch that it set is removed.
    pub fn for_ensemble(self) -> Pending<T> {
        (self.read)(&self.client)
    }
}

impl<T> fmt::Debug for GetConfigBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GetConfigBuilder").finish_non_exhaustive()
    }
}

/// An item can itself be a list, on several lines or with commas.
fn append(list: &mut Vec<String>, items: impl IntoIterator<Item = impl Display>) {
    for item in items {
        let text = item.to_string();
        let entries = text.split([',', '\n', '\r']).map(crate::scope::trim);
        list.extend(entries.filter(|entry| !entry.is_empty()).map(str::to_owned));
    }
}

impl ReconfigBuilder {
    /// Adds or changes members, each as a line such as `server.4=zk4:2888:3888:participant;2181`.
    pub fn joining(mut self, lines: impl IntoIterator<Item = impl Display>) -> Self {
        append(&mut self.joining, lines);
        self
    }

    /// Removes the members with these ids.
    pub fn leaving(mut self, ids: impl IntoIterator<Item = i64>) -> Self {
        append(&mut self.leaving, ids);
        self
    }

    /// Replaces all members. It cannot be combined with [`joining`](Self::joining) or [`leaving`](Self::leaving).
    pub fn with_new_members(mut self, lines: impl IntoIterator<Item = impl Display>) -> Self {
        append(&mut self.new_members, lines);
        self
    }

    /// Changes them only if the configuration has this [`version`](EnsembleConfig::version).
    pub fn from_config(self, version: i64) -> Self {
        Self { from_config: Some(version), ..self }
    }

    fn request(&self) -> Result<Request, ErrorKind> {
        let is_incremental = !(self.joining.is_empty() && self.leaving.is_empty());
        if is_incremental != self.new_members.is_empty() {
            let problem = "give either members that join or leave, or all the new members";
            return Err(ErrorKind::InvalidArgument(problem.to_owned()));
        }
        let join = |list: &[String]| (!list.is_empty()).then(|| list.join(","));
        Ok(Request::Reconfig(Reconfig {
            joining: join(&self.joining),
            leaving: join(&self.leaving),
            new_members: join(&self.new_members),
            from_config: self.from_config.unwrap_or(-1),
        }))
    }

    /// Runs the change, and returns the new configuration.
    ///
    /// # Errors
    /// Fails with `ReconfigDisabled`, `NoAuth`, `BadVersion` or `NewConfigNoQuorum`, or [as any call
    /// can](crate#how-calls-fail).
    ///
    /// # Cancel safety
    /// A change that was already sent may still be applied.
    pub fn for_ensemble(self) -> Pending<EnsembleConfig> {
        Box::pin(async move {
            let mut call = Call::new(&self.client, "reconfig", None);
            let request = self.request().map_err(|kind| call.error(kind))?;
            let config = match call.write_settled(&request, false).await?.result {
                Ok(Response::Data(data, stat)) => {
                    EnsembleConfig::parse(NodeData { data: data.unwrap_or_default(), stat })
                }
                Ok(_) => Err(ErrorKind::BadReply),
                Err(code) => return Err(call.refused(code)),
            };
            config.map_err(|kind| Doubt::UNFINISHED.mark(call.error(kind)))
        })
    }
}
