//! A node that stays through restarts of its owner, and goes once the owner has been away for too long.

use std::time::Duration;

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use zk_client::{Bytes, Client, CreateMode, ErrorCode, IntoData, RecipeExt, Status, path};

use super::PersistentNode;
use crate::Result;
use crate::steps::{REST, tolerate};

/// The most that ZooKeeper can store.
const LONGEST_TTL: Duration = Duration::from_millis((1 << 40) - 1);

/// A node that lives for as long as the handle does, and for a time to live after that, whatever becomes of the
/// session. Dropping the handle deletes nothing.
///
/// The server needs `zookeeper.extendedTypesEnabled=true`. What is rewritten is the child `touch`, so those who
/// watch the node's data hear nothing of it.
#[derive(Debug)]
#[must_use = "once it is dropped, the node expires"]
pub struct PersistentTtlNode {
    node: PersistentNode,
    _toucher: AbortOnDropHandle<()>,
}

impl PersistentTtlNode {
    /// Creates the node, or takes over the one that is there and writes its data.
    ///
    /// # Cancel safety
    /// If the future is dropped, a node that it made expires.
    pub async fn start(
        client: &Client,
        path: impl AsRef<str>,
        ttl: Duration,
        data: impl IntoData,
    ) -> Result<Self> {
        let (mode, child) = (CreateMode::PersistentWithTtl(ttl), path::child(path.as_ref(), "touch"));
        let node = PersistentNode::builder(client, path, data).with_mode(mode).keep_on_drop().start().await?;
        // The handle can go just before a touch is due, and a whole time to live must be left then.
        let mode = CreateMode::PersistentWithTtl(ttl.saturating_add(ttl / 3).min(LONGEST_TTL));
        touch(client, &child, mode).await?;
        let client = client.for_background();
        let toucher = tokio::spawn(async move {
            let mut pause = ttl / 3;
            loop {
                sleep(pause).await;
                client.wait_for_status(Status::is_connected).await;
                pause = ttl / 3;
                match touch(&client, &child, mode).await {
                    Ok(()) => {}
                    Err(error) if error.is_closed() => return,
                    Err(error) if error.is_transient() => pause = pause.min(REST),
                    Err(error) => tracing::warn!(%error, "cannot keep a node from expiring"),
                }
            }
        });
        Ok(Self { node, _toucher: AbortOnDropHandle::new(toucher) })
    }

    /// See [`PersistentNode::data`].
    pub fn data(&self) -> Bytes {
        self.node.data()
    }

    /// See [`PersistentNode::set_data`].
    ///
    /// # Cancel safety
    /// Once polled, the write goes on in the background.
    pub async fn set_data(&self, data: impl IntoData) -> Result<()> {
        self.node.set_data(data).await
    }
}

async fn touch(client: &Client, child: &str, mode: CreateMode) -> zk_client::Result<()> {
    let rewrite = client.set_data().idempotent().for_path(child, client.identity());
    if tolerate(rewrite.await, ErrorCode::NoNode)?.is_none() {
        // A missing parent is about to be made again, with a whole time to live ahead of it.
        let create = client.create().with_mode(mode).or_set_data().idempotent();
        tolerate(create.for_path(child, client.identity()).await, ErrorCode::NoNode)?;
    }
    Ok(())
}
