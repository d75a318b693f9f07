//! Writing a node's data.

use std::time::Duration;

use bytes::Bytes;
use zk_proto::{ErrorCode, Request, Stat};

use super::encoding::Encoding;
use super::{decode, op};
use crate::call::Call;
use crate::retry::exponential;
use crate::{Client, Error, ErrorKind, IntoData, NodeData, Pending, Result};

/// Between the tries of an update that rivals keep beating.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Writes a node's data; from [`Client::set_data`].
///
/// If the reply is lost, the write goes again only where the node shows that it was not applied. Otherwise the
/// [outcome is unknown](Error::is_outcome_unknown), even if the node has this very data: a rival may have written it.
#[derive(Debug, Clone)]
#[must_use = "call for_path to run it"]
pub struct SetDataBuilder {
    client: Client,
    version: Option<i32>,
    idempotent: bool,
    pub(super) encoding: Encoding,
}

impl Client {
    /// Writes a node's data.
    pub fn set_data(&self) -> SetDataBuilder {
        SetDataBuilder {
            client: self.clone(),
            version: None,
            idempotent: false,
            encoding: Encoding::default(),
        }
    }

    /// Reads a node, and writes what `change` makes of it unless someone else wrote first; then it starts over,
    /// within the one deadline. Returns what was written. A change is never applied twice.
    ///
    /// Servers check only the version, which starts again at 0 when a node is deleted and created again. So this
    /// syncs before it reads. If the node is still replaced between the read and the write, and has the same
    /// version, the new node is overwritten, and the call fails with `InvalidData` and an unknown outcome.
    /// `DistributedAtomicValue` in `zk-recipes` has no such window, at the price of a child node.
    ///
    /// # Cancel safety
    /// A write that was already sent may still be applied.
    pub async fn update<D: IntoData>(
        &self,
        path: impl AsRef<str>,
        mut change: impl FnMut(&NodeData) -> D,
    ) -> Result<NodeData> {
        self.try_update(path, |node| Ok(change(node))).await
    }

    /// As [`update`](Self::update), where `change` can fail; nothing is written then.
    ///
    /// # Errors
    /// Gives the error of `change`, or fails as [`update`](Self::update) does.
    ///
    /// # Cancel safety
    /// A write that was already sent may still be applied.
    pub async fn try_update<D: IntoData, E: From<Error>>(
        &self,
        path: impl AsRef<str>,
        mut change: impl FnMut(&NodeData) -> Result<D, E>,
    ) -> Result<NodeData, E> {
        let path = self.0.scope.resolve("update", path.as_ref())?;
        let mut call = Call::new(self, "update", Some(&path));
        // Once is enough: a write that is refused also brings the server up to date.
        let sync = Request::Sync { path: "/".to_owned() };
        call.read(&sync).await?.result.map_err(|code| call.refused(code))?;
        let mut conflicts = 0_u32;
        loop {
            let began = self.core().runtimes.now();
            let node = current(&mut call, &path).await?.ok_or_else(|| call.refused(ErrorCode::NoNode))?;
            let data = change(&node)?.into_data();
            match write(&mut call, &path, &data, Some(node.stat.version), false).await {
                Err(error) if error.code() == Some(ErrorCode::BadVersion) => {}
                Ok(stat) if stat.czxid != node.stat.czxid => {
                    let problem = "the node was deleted and created again after it was read, and the new node was \
                                   overwritten";
                    return Err(call
                        .error(ErrorKind::InvalidData(problem.into()))
                        .with_outcome_unknown()
                        .into());
                }
                result => return Ok(NodeData { stat: result?, data }),
            }
            // One rival wins each round, so without pauses n of them would make n² tries.
            if let Some(step) = conflicts.checked_sub(1) {
                let pause = exponential(
                    (self.core().runtimes.now() - began).max(SHORTEST_PAUSE),
                    LONGEST_PAUSE,
                    step,
                );
                call.sleep(self.core().random.jitter(pause), ErrorKind::Timeout).await?;
            }
            conflicts = conflicts.saturating_add(1);
        }
    }
}

impl SetDataBuilder {
    /// Writes only if the node has this version.
    pub fn with_version(self, version: i32) -> Self {
        Self { version: Some(version), ..self }
    }

    /// Lets the client write the data twice after a lost reply. With a version, takes it for success if the node
    /// has the next version and this data.
    pub fn idempotent(self) -> Self {
        Self { idempotent: true, ..self }
    }

    /// Writes the data, and returns the node's new stat.
    ///
    /// # Errors
    /// Fails with `NoNode`, `BadVersion` or `NoAuth`, or [as any call can](crate#how-calls-fail).
    ///
    /// # Cancel safety
    /// A write that was already sent may still be applied.
    pub fn for_path(self, path: impl AsRef<str>, data: impl IntoData) -> Pending<Stat> {
        let (path, data) = (self.client.0.scope.resolve("set_data", path.as_ref()), data.into_data());
        Box::pin(async move {
            let path = path?;
            let mut call = Call::new(&self.client, "set_data", Some(&path));
            let data = self.encoding.apply(data).map_err(|kind| call.error(kind))?;
            write(&mut call, &path, &data, self.version, self.idempotent).await
        })
    }
}

async fn write(
    call: &mut Call<'_>,
    path: &str,
    data: &Bytes,
    version: Option<i32>,
    idempotent: bool,
) -> Result<Stat> {
    let version = op::wire_version(version).map_err(|kind| call.error(kind))?;
    let request = Request::SetData { path: path.to_owned(), data: Some(data.clone()), version };
    let reply = call.write_settled(&request, idempotent).await?;
    if idempotent
        && reply.result == Err(ErrorCode::BadVersion)
        && let Some(found) = Box::pin(current(call, path)).await?
        && found.stat.version == version.wrapping_add(1)
        && found.data == data
    {
        return Ok(found.stat);
    }
    decode::stat(call.client, &request, reply).map_err(|kind| call.error(kind))
}

/// Reads a node as a step of a write; `None` if it does not exist.
pub(super) async fn current(call: &mut Call<'_>, path: &str) -> Result<Option<NodeData>> {
    let request = Request::GetData { path: path.to_owned(), watch: false };
    match decode::data(call.client, &request, call.read(&request).await?) {
        Err(ErrorKind::Refused(ErrorCode::NoNode)) => Ok(None),
        result => result.map(Some).map_err(|kind| call.error(kind)),
    }
}
