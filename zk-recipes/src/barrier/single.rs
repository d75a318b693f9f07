//! A barrier that is up while its node exists.

use std::time::Duration;

use tokio::time::timeout;
use zk_client::{Client, ErrorCode, ErrorKind, Op, RecipeExt, WatchEvent, ZkPath, path};

use crate::Result;
use crate::receipt::commit_once;
use crate::steps::{checked_path, ensure_parents, is_refusal, patient, tolerate};

/// Holds back all who wait on it until somebody removes it. It outlives the session that set it.
#[derive(Debug, Clone)]
pub struct DistributedBarrier {
    client: Client,
    path: ZkPath,
}

impl DistributedBarrier {
    /// The barrier at `path`. Nothing is sent.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self { client: client.clone(), path: checked_path("barrier", path.as_ref())? })
    }

    /// Puts the barrier up, unless it is. A lost reply never puts it up again after somebody has removed it.
    ///
    /// # Cancel safety
    /// If the future is dropped, the barrier may still go up.
    #[doc(alias = "setBarrier")]
    pub async fn set(&self) -> Result<()> {
        let client = self.client.as_one_call();
        let create = [Op::create(&self.path, client.identity())];
        loop {
            // A receipt below the barrier would keep others from deleting it.
            match commit_once(&client, path::split(&self.path).0, &create).await {
                Err(error) if is_refusal(&error, ErrorCode::NoNode) => {
                    ensure_parents(&client, &self.path).await?;
                }
                result => return Ok(tolerate(result, ErrorCode::NodeExists).map(drop)?),
            }
        }
    }

    /// Takes the barrier down, if it is up. A lost reply never takes down one that was set afterwards.
    ///
    /// # Cancel safety
    /// Once polled, the removal goes on in the background, also after a timeout.
    #[doc(alias = "removeBarrier")]
    pub async fn remove(&self) -> Result<()> {
        let client = self.client.as_one_call();
        // The delete looks first, and must not miss the barrier on a server that lags.
        client.sync().for_path(&self.path).await?;
        match client.delete().guaranteed().for_path(&self.path).await {
            Err(error) if *error.kind() == ErrorKind::Superseded => Ok(()),
            result => Ok(result?),
        }
    }

    /// Whether the barrier is up.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn is_set(&self) -> Result<bool> {
        let client = self.client.as_one_call();
        client.sync().for_path(&self.path).await?;
        Ok(client.check_exists().for_path(&self.path).await?.is_some())
    }

    /// Waits, through outages and new sessions, until the barrier is down or has been since the call.
    ///
    /// # Cancel safety
    /// Dropping the future removes its watch.
    #[doc(alias = "waitOnBarrier")]
    pub async fn wait(&self) -> Result<()> {
        let client = patient(&self.client);
        // A server that lags would let us pass a barrier that is already up.
        client.sync().for_path(&self.path).await?;
        let mut raised_at = None;
        loop {
            let read = client.get_data().watched().for_path(&self.path).await;
            let Some((node, watch)) = tolerate(read, ErrorCode::NoNode)? else { return Ok(()) };
            if *raised_at.get_or_insert(node.stat.czxid) != node.stat.czxid
                || matches!(watch.await, WatchEvent::Deleted(_))
            {
                return Ok(());
            }
        }
    }

    /// Like [`wait`](Self::wait), but gives `false` once `limit` has passed.
    ///
    /// # Cancel safety
    /// Dropping the future removes its watch.
    pub async fn wait_timeout(&self, limit: Duration) -> Result<bool> {
        Ok(timeout(limit, self.wait()).await.ok().transpose()?.is_some())
    }
}
