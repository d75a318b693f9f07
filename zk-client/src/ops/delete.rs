//! Deleting a node.

use zk_proto::{ErrorCode, Request};

use super::op;
use crate::call::Call;
use crate::cleanup::{Conditions, Guaranteed};
use crate::delete_tree::delete_descendants;
use crate::scope::ServerPath;
use crate::{Client, Error, Pending, Result, SessionId};

/// Deletes a node; from [`Client::delete`].
///
/// If the reply is lost, the delete goes again only if the same node is still there. Otherwise the
/// [outcome is unknown](Error::is_outcome_unknown), unless an option says that a missing node is success.
#[derive(Debug, Clone)]
#[must_use = "call for_path to run it"]
pub struct DeleteBuilder {
    client: Client,
    version: Option<i32>,
    owner: Option<SessionId>,
    quiet: bool,
    guaranteed: bool,
    recursive: bool,
    spares_ephemeral: bool,
}

impl Client {
    /// Deletes a node.
    pub fn delete(&self) -> DeleteBuilder {
        DeleteBuilder {
            client: self.clone(),
            version: None,
            owner: None,
            quiet: false,
            guaranteed: false,
            recursive: false,
            spares_ephemeral: false,
        }
    }
}

impl DeleteBuilder {
    /// Deletes only if the node has this version.
    pub fn with_version(self, version: i32) -> Self {
        Self { version: Some(version), ..self }
    }

    /// Takes a missing node for success, and lets the client delete again after a lost reply.
    pub fn quietly(self) -> Self {
        Self { quiet: true, ..self }
    }

    /// The same as [`quietly`](Self::quietly).
    pub fn idempotent(self) -> Self {
        self.quietly()
    }

    /// Goes on in the background until the node is gone or the client closes, even if the call gives up or is
    /// dropped. A missing node is success; a refusal, such as a wrong version, ends it.
    ///
    /// It reads the node first, ahead of later calls, and spares any later node of the same name. If an outage
    /// holds up that read, it spares a node that the client has not seen and whose `ctime` is after the call.
    /// The delete follows the read, so await it before a call that needs the node gone. Servers cannot tie a
    /// delete to one node, so a node that is replaced within that round trip is not spared.
    /// At most 100,000 can be pending.
    pub fn guaranteed(self) -> Self {
        Self { guaranteed: true, ..self }
    }

    /// A [guaranteed](Self::guaranteed) delete that leaves the node alone, and succeeds, unless it is an
    /// ephemeral node of this session.
    pub fn owned_by(self, session_id: SessionId) -> Self {
        Self { owner: Some(session_id), ..self.guaranteed() }
    }

    /// A [guaranteed](Self::guaranteed) delete that leaves the node alone, and succeeds, if it is ephemeral.
    pub fn if_persistent(self) -> Self {
        Self { spares_ephemeral: true, ..self.guaranteed() }
    }

    /// Deletes the descendants too, including those that others add meanwhile. It is not atomic: an error can
    /// leave some of them deleted. A wrong version leaves them all.
    pub fn deleting_children_if_needed(self) -> Self {
        Self { recursive: true, ..self }
    }

    fn conditions(&self, version: i32) -> Conditions {
        Conditions {
            version,
            recursive: self.recursive,
            owner: self.owner,
            spares_ephemeral: self.spares_ephemeral,
        }
    }

    fn prepare(&self, path: &str) -> Result<(ServerPath, i32)> {
        let version =
            op::wire_version(self.version).map_err(|kind| Error::new("delete", Some(path), kind))?;
        Ok((self.client.0.scope.resolve("delete", path)?, version))
    }

    /// Starts a [guaranteed](Self::guaranteed) delete and does not wait for it. It never blocks and needs no
    /// runtime, so `Drop` can call it. A refusal by the server goes to the log.
    ///
    /// # Errors
    /// Fails if the path or version is not valid, if too many deletes are pending, or if the client is closed.
    pub fn in_background(self, path: impl AsRef<str>) -> Result<()> {
        let (path, version) = self.prepare(path.as_ref())?;
        Guaranteed::start(&self.client, &path, self.conditions(version)).map(drop)
    }

    /// Deletes the node.
    ///
    /// # Errors
    /// Fails with `NoNode`, `NotEmpty`, `BadVersion` or `NoAuth`, or [as any call can](crate#how-calls-fail).
    ///
    /// # Cancel safety
    /// A delete that was already sent may still be applied. A guaranteed one goes on once it has been polled.
    pub fn for_path(self, path: impl AsRef<str>) -> Pending<()> {
        let prepared = self.prepare(path.as_ref());
        Box::pin(async move {
            let (path, version) = prepared?;
            if self.guaranteed {
                let progress = Guaranteed::start(&self.client, &path, self.conditions(version))?;
                return Box::pin(progress.wait(&self.client, &path)).await.map(drop);
            }
            self.run(&mut Call::new(&self.client, "delete", Some(&path)), &path, version).await
        })
    }

    async fn run(&self, call: &mut Call<'_>, path: &str, version: i32) -> Result<()> {
        let request = Request::Delete { path: path.to_owned(), version };
        // Once its children are gone, a rival or the container sweep may be the one to remove the node.
        let mut missing_is_success = self.quiet;
        loop {
            match call.write_settled(&request, missing_is_success).await?.result {
                Ok(_) => return Ok(()),
                Err(ErrorCode::NoNode) if missing_is_success => return Ok(()),
                Err(ErrorCode::NotEmpty) if self.recursive => {
                    Box::pin(delete_descendants(call, path)).await?
                }
                Err(code) => return Err(call.refused(code)),
            }
            missing_is_success = true;
        }
    }
}
