//! Typed writes.

use std::fmt;
use std::sync::Arc;

use zk_client::{Bytes, Client, ErrorCode, ErrorKind, NodeData, RecipeExt, Stat};

use super::entry::{decode, empty, invalid_data};
use super::format::{Decode, Encode};
use crate::error::{Error, Result};
use crate::steps::{failure, tolerate};
use crate::value::{NodeVersion, Outcome, may_be_container, update};

/// Writes a `T` to a node. A value that its own format would not read back is refused before it is sent.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// use zk_recipes::{ConfigWriter, format::Text};
///
/// let limit = ConfigWriter::<u32>::new(&client, "/config/rate-limit", Text)?;
/// let first = limit.create(&100).await?;
/// limit.update(|limit| *limit *= 2).await?;
/// assert!(limit.write(&50, first).await.is_err()); // the node has changed since
/// # Ok(()) }
/// ```
///
/// # Errors
/// After an error nothing was written, unless [the outcome is unknown](crate::Error::is_outcome_unknown).
/// [`write`](Self::write) and [`update`](Self::update) work as [counters](crate::value) do: they briefly create an
/// ephemeral child of the node, which ties the write to the node that was read and shows what became of a lost
/// reply. Where the server refuses that child, a node that is replaced within the one round trip between the read
/// and the write is overwritten, and the error says so.
pub struct ConfigWriter<T> {
    client: Client,
    path: String,
    decoder: Arc<dyn Decode<T>>,
    encoder: Arc<dyn Encode<T>>,
}

impl<T: 'static> ConfigWriter<T> {
    /// A writer for the node at `path`. Nothing is sent. Fails if the path is invalid.
    pub fn new(client: &Client, path: impl AsRef<str>, format: impl Decode<T> + Encode<T>) -> Result<Self> {
        client.server_path(&path)?;
        let format = Arc::new(format);
        Ok(Self {
            client: client.clone(),
            path: path.as_ref().to_owned(),
            decoder: format.clone(),
            encoder: format,
        })
    }

    fn encode(&self, value: &T) -> Result<Bytes> {
        let data = self.encoder.encode(value).map_err(|cause| invalid_data("encode", &self.path, &cause))?;
        match decode(&*self.decoder, &self.path, &data)? {
            Some(_) => Ok(data.into()),
            None => Err(invalid_data("encode", &self.path, &"the value would be read as empty".into())),
        }
    }

    /// Creates the node, and its parents if needed. Fails with `NodeExists` if it is there.
    ///
    /// # Cancel safety
    /// A write that was already sent may still be applied.
    pub async fn create(&self, value: &T) -> Result<Stat> {
        let data = self.encode(value)?;
        Ok(self.client.create().creating_parents_if_needed().for_path(&self.path, data).await?.stat)
    }

    /// Writes the value only if the node is still at `version`, which is usually
    /// [`ConfigEntry::version`](crate::ConfigEntry::version) or the [`Stat`] of an earlier write.
    ///
    /// Fails with `BadVersion` if the node has been written since, or was deleted and created again, and with
    /// `NoNode` if it is missing.
    ///
    /// # Cancel safety
    /// If the future is dropped, the value is written once or not at all.
    pub async fn write(&self, value: &T, version: impl Into<NodeVersion>) -> Result<Stat> {
        let data = self.encode(value)?;
        let expected = version.into();
        let written = self.rewrite(&self.client, |node| {
            if expected.matches(&node.stat) {
                Ok(data.clone())
            } else {
                Err(self.refusal(ErrorCode::BadVersion))
            }
        });
        written.await
    }

    /// Writes the value whatever the node holds, and creates the node and its parents if needed.
    ///
    /// # Errors
    /// Fails if the value cannot be encoded, if the server refuses the write, or [as any call
    /// can](zk_client#how-calls-fail).
    ///
    /// # Cancel safety
    /// A write that was already sent may still be applied.
    pub async fn overwrite(&self, value: &T) -> Result<Stat> {
        let data = self.encode(value)?;
        let client = self.client.as_one_call();
        loop {
            let written = match tolerate(client.check_exists().for_path(&self.path).await, ErrorCode::NoAuth)?
            {
                Some(None) => {
                    let create =
                        client.create().creating_parents_if_needed().for_path(&self.path, data.clone());
                    create.await.map(|created| created.stat).map_err(Error::from)
                }
                Some(Some(stat)) if may_be_container(&stat) => {
                    self.rewrite(&client, |_| Ok(data.clone())).await
                }
                // A client may be allowed to write a node that it may not read.
                _ => client.set_data().for_path(&self.path, data.clone()).await.map_err(Error::from),
            };
            // A rival has created or deleted the node meanwhile.
            let is_overtaken = |error: &Error| {
                matches!(error.kind(), Some(ErrorKind::Refused(ErrorCode::NoNode | ErrorCode::NodeExists)))
            };
            if !written.as_ref().is_err_and(is_overtaken) {
                return written;
            }
        }
    }

    /// Reads the value, lets `change` edit it, and writes it unless someone else wrote first; then it starts
    /// over. Fails, and writes nothing, if the node is missing, empty or invalid.
    ///
    /// # Cancel safety
    /// If the future is dropped, the change is applied once or not at all.
    pub async fn update(&self, mut change: impl FnMut(&mut T)) -> Result<Stat> {
        let written = self.rewrite(&self.client, |node| {
            let mut value =
                decode(&*self.decoder, &self.path, &node.data)?.ok_or_else(|| empty(&self.path))?;
            change(&mut value);
            self.encode(&value)
        });
        written.await
    }

    /// Writes what `change` makes of the node, by compare-and-set. A missing node is `NoNode`.
    async fn rewrite(
        &self,
        client: &Client,
        mut change: impl FnMut(&NodeData) -> Result<Bytes>,
    ) -> Result<Stat> {
        match update(client, "set_data", &self.path, |node| node.map(&mut change).transpose()).await? {
            Outcome::Written(stat) => Ok(stat),
            Outcome::Declined | Outcome::Created => Err(self.refusal(ErrorCode::NoNode)),
        }
    }

    fn refusal(&self, code: ErrorCode) -> Error {
        failure("set_data", &self.path, ErrorKind::Refused(code)).into()
    }
}

impl<T> Clone for ConfigWriter<T> {
    fn clone(&self) -> Self {
        let Self { client, path, decoder, encoder } = self;
        Self {
            client: client.clone(),
            path: path.clone(),
            decoder: decoder.clone(),
            encoder: encoder.clone(),
        }
    }
}

impl<T> fmt::Debug for ConfigWriter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigWriter").field("path", &self.path).finish_non_exhaustive()
    }
}
