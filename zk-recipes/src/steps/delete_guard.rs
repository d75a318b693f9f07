//! The owner of a node with a fixed name. For a node with a unique name, use `zk_client::ProtectedNode`.

use zk_client::{Client, DeleteBuilder, RecipeExt, Result, SessionId};

/// A node that is ours, or may be about to be. Dropping the guard deletes it in the background, through any outage.
///
/// Make the guard before the create is sent. Others can use the same name, so the delete reads the node first, and
/// spares an ephemeral node of another session.
#[derive(Debug)]
#[must_use = "dropping it deletes the node"]
pub(crate) struct DeleteGuard {
    client: Client,
    /// `None` once the guard has been disarmed.
    path: Option<String>,
    owner: Option<SessionId>,
}

impl DeleteGuard {
    /// Guards the node at `path`: an ephemeral node of the session `owner`, or a persistent one if that is `None`.
    pub(crate) fn new(client: &Client, path: impl Into<String>, owner: Option<SessionId>) -> Self {
        Self { client: client.for_background(), path: Some(path.into()), owner }
    }

    /// Lets go of the node without deleting it, because it is to stay or is known not to be ours.
    pub(crate) fn forget(mut self) {
        self.path = None;
    }

    /// Deletes the node, and waits for that within the deadline of `client`. The delete goes on in the background
    /// if the future is dropped or gives up.
    pub(crate) async fn delete(mut self, client: &Client) -> Result<()> {
        match self.path.take() {
            Some(path) => self.request(client).for_path(path).await,
            None => Ok(()),
        }
    }

    fn request(&self, client: &Client) -> DeleteBuilder {
        match self.owner {
            Some(owner) => client.delete().owned_by(owner),
            None => client.delete().if_persistent(),
        }
    }
}

impl Drop for DeleteGuard {
    fn drop(&mut self) {
        if let Some(path) = self.path.take()
            && let Err(error) = self.request(&self.client).in_background(path)
        {
            self.client
                .report(move || tracing::debug!(%error, "cannot delete a node whose owner was dropped"));
        }
    }
}
