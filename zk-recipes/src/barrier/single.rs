//! A barrier that is up while its node exists.

use std::time::Duration;

use futures::FutureExt;
use zk_client::{Client, Error, ErrorCode, ErrorKind, Op, RecipeExt, WatchEvent, ZkPath, path};

use super::deletes::{UnfinishedDelete, wait_for_deletes};
use crate::error::Result;
use crate::receipt::commit_once;
use crate::steps::{checked_path, ensure_parents, failure, is_refusal, patient, tolerate};

/// A barrier that holds back all who wait on it until somebody removes it.
///
/// It is a persistent node, so it outlives the session that set it.
///
/// ```
/// use zk_recipes::DistributedBarrier;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let gate = DistributedBarrier::new(&client, "/gates/migration")?;
/// gate.set().await?;
/// assert!(gate.is_set().await?);
/// // The wait ends when the barrier is removed, usually by another process.
/// tokio::try_join!(gate.wait(), gate.remove())?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct DistributedBarrier {
    client: Client,
    path: ZkPath,
}

impl DistributedBarrier {
    /// Makes a handle on the barrier at `path`. Nothing is sent.
    ///
    /// # Errors
    /// Fails if the path is invalid.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self { client: client.clone(), path: checked_path("barrier", path.as_ref())? })
    }

    /// Puts the barrier up, unless it is up already. A lost reply never puts it up again after somebody has removed
    /// it. If a [removal](Self::remove) by this client is still going on, this waits for it first.
    ///
    /// # Errors
    /// Fails if the server refuses the node, or if an outage outlasts the client's deadline or retries. The barrier
    /// was then not set, unless [the outcome is unknown](crate::Error::is_outcome_unknown). It fails with
    /// [`InvalidData`](ErrorKind::InvalidData) if the path is the parent of another recipe's nodes, because the server
    /// may remove such a node by itself.
    ///
    /// # Cancel safety
    /// If the future is dropped, the barrier may still go up.
    #[doc(alias = "setBarrier")]
    pub async fn set(&self) -> Result<()> {
        let client = self.client.as_one_call();
        wait_for_deletes(&client, "set", &self.path).await?;
        let create = [Op::create(&self.path, client.identity())];
        loop {
            // A receipt below the barrier would keep others from deleting it.
            match commit_once(&client, path::split(&self.path).0, &create).await {
                Err(error) if is_refusal(&error, ErrorCode::NoNode) => {
                    ensure_parents(&client, &self.path).await?;
                }
                Err(error) if is_refusal(&error, ErrorCode::NodeExists) => {
                    if self.stays_up(&client).await? {
                        return Ok(());
                    }
                }
                result => return Ok(result?),
            }
        }
    }

    /// Checks a node that `set` has found. Returns `false` if it has gone since.
    ///
    /// Recipes create missing parents as containers with no data, which the server removes after their last child.
    /// A stat does not show a container, so every node without data that has had children is refused.
    async fn stays_up(&self, client: &Client) -> zk_client::Result<bool> {
        match client.check_exists().for_path(&self.path).await {
            Ok(Some(stat)) if stat.data_length == 0 && stat.cversion != 0 => {
                let problem = "the node is the parent of other nodes, and may be removed with the last of them; \
                               give the barrier a path of its own";
                Err(failure("set", &self.path, ErrorKind::InvalidData(problem.into())))
            }
            Err(error) if is_refusal(&error, ErrorCode::NoAuth) => Ok(true),
            stat => Ok(stat?.is_some()),
        }
    }

    /// Takes the barrier down, if it is up. A lost reply never takes down one that was set afterwards.
    ///
    /// # Errors
    /// Fails if the server refuses the delete. It also fails if an outage outlasts the client's deadline or retries,
    /// but the removal then goes on in the background until the client closes.
    ///
    /// # Cancel safety
    /// Once the future has been polled, the removal goes on in the background.
    #[doc(alias = "removeBarrier")]
    pub async fn remove(&self) -> Result<()> {
        let unfinished = UnfinishedDelete::new(&self.client, &self.path)?;
        // Nothing may be awaited before the delete, or an outage would end the call before the delete is queued.
        // It syncs by itself, so it finds the barrier on a server that lags.
        let delete = patient(&self.client).delete().guaranteed().for_path(&self.path).shared();
        // The first poll queues it.
        let _ = delete.clone().now_or_never();
        self.client.spawn_background(delete.clone().map(|_| drop(unfinished)));
        let finished = self.client.wait_for("delete", &self.path, delete).await;
        match finished.map_err(Error::with_outcome_unknown)? {
            Err(error) if *error.kind() == ErrorKind::Superseded => Ok(()),
            result => Ok(result?),
        }
    }

    /// Returns whether the barrier is up, counting every change that was made before the call.
    ///
    /// # Errors
    /// Fails if the node may not be read, or if an outage outlasts the client's deadline or retries.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn is_set(&self) -> Result<bool> {
        let client = self.client.as_one_call();
        client.sync().for_path(&self.path).await?;
        Ok(client.check_exists().for_path(&self.path).await?.is_some())
    }

    /// Waits, through outages and new sessions, until the barrier is down. It also returns if the barrier
    /// was removed and set again meanwhile.
    ///
    /// # Errors
    /// Fails if the node may not be read, or if the client closes.
    ///
    /// # Cancel safety
    /// Dropping the future removes its watch.
    #[doc(alias = "waitOnBarrier")]
    pub async fn wait(&self) -> Result<()> {
        let client = patient(&self.client);
        // A server that lags would let us pass a barrier that is already up.
        client.sync().for_path(&self.path).await?;
        let mut first_czxid = None;
        loop {
            let read = client.get_data().watched().for_path(&self.path).await;
            let Some((node, watch)) = tolerate(read, ErrorCode::NoNode)? else { return Ok(()) };
            if *first_czxid.get_or_insert(node.stat.czxid) != node.stat.czxid
                || matches!(watch.await, WatchEvent::Deleted(_))
            {
                return Ok(());
            }
        }
    }

    /// Like [`wait`](Self::wait), but returns `false` once `limit` has passed.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait).
    ///
    /// # Cancel safety
    /// Dropping the future removes its watch.
    pub async fn wait_timeout(&self, limit: Duration) -> Result<bool> {
        Ok(self.client.timeout(limit, self.wait()).await.ok().transpose()?.is_some())
    }
}
