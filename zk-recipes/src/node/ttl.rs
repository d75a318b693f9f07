//! A node that stays through restarts of its owner, and goes once the owner has been away for too long.
//!
//! The server deletes a TTL node only while it has no children. So the node gets a TTL child, `touch`, which is
//! rewritten regularly. A node's time to live is fixed when it is created and no stat shows it, so a child that
//! somebody else created is replaced.

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;
use zk_client::{
    Bytes, Client, CreateMode, ErrorCode, ErrorKind, IntoData, Op, RecipeExt, Status, WatchEvent, path,
};

use super::persistent::PersistentNode;
use crate::error::Result;
use crate::steps::{PAUSE_AFTER_FAILURE, is_refusal, tolerate, without_doubt};
use crate::telemetry::warn_limited;

/// The longest time to live that ZooKeeper can store.
const LONGEST_TTL: Duration = Duration::from_millis((1 << 40) - 1);

/// A node that lives for as long as the handle does, and for a time to live after that, whatever becomes of the
/// session. Dropping the handle deletes nothing.
///
/// The server needs `zookeeper.extendedTypesEnabled=true`. What is rewritten is the child `touch`, so those who
/// watch the node's data hear nothing of it.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let ttl = std::time::Duration::from_secs(60);
/// let assignment = zk_recipes::PersistentTtlNode::start(&client, "/shards/7", ttl, "host-a").await?;
/// drop(assignment); // the node stays for a minute, in case this process comes back
/// assert!(client.check_exists().for_path("/shards/7").await?.is_some());
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "once it is dropped, the node expires"]
pub struct PersistentTtlNode {
    node: PersistentNode,
    _toucher: AbortOnDropHandle<()>,
}

impl PersistentTtlNode {
    /// Creates the node, or takes over the one that is there and writes its data. Fails as
    /// [`PersistentNodeBuilder::start`](crate::PersistentNodeBuilder::start) does, or if the server has no TTL nodes.
    ///
    /// A node that is taken over stays for at least `ttl` after this handle. If it was created with a longer time
    /// to live, it also stays until that has passed since its data was last written.
    ///
    /// # Cancel safety
    /// If the future is dropped, a node that it made expires.
    pub async fn start(
        client: &Client,
        path: impl AsRef<str>,
        ttl: Duration,
        data: impl IntoData,
    ) -> Result<Self> {
        let child = path::child(path.as_ref(), "touch");
        let builder =
            PersistentNode::builder(client, path, data).with_mode(CreateMode::PersistentWithTtl(ttl));
        let node = builder.keep_on_drop().start().await?;
        let interval = ttl / 3;
        // The handle can go just before a touch is due, and a whole time to live must be left then.
        let mode = CreateMode::PersistentWithTtl(ttl.saturating_add(interval).min(LONGEST_TTL));
        let mut toucher = Toucher { child, mode, interval, own_czxid: None };
        toucher.touch(&client.as_one_call()).await?;
        let task = client.spawn_background(toucher.run(client.for_background()));
        Ok(Self { node, _toucher: AbortOnDropHandle::new(task) })
    }

    /// The data that the node is created with.
    pub fn data(&self) -> Bytes {
        self.node.data()
    }

    /// Writes the data, and uses it whenever the node is created again. Fails as [`PersistentNode::set_data`] does.
    ///
    /// # Cancel safety
    /// Once polled, the write goes on in the background.
    pub async fn set_data(&self, data: impl IntoData) -> Result<()> {
        self.node.set_data(data).await
    }
}

/// Keeps the child `touch` from expiring.
struct Toucher {
    child: String,
    mode: CreateMode,
    interval: Duration,
    /// The `czxid` of the child that this handle created, and so of one that has its time to live.
    own_czxid: Option<i64>,
}

impl Toucher {
    async fn run(mut self, client: Client) {
        let mut pause = self.interval;
        loop {
            let _ = client.timeout(pause, self.wait_until_deleted(&client)).await;
            client.wait_for_status(Status::is_connected).await;
            pause = self.interval;
            match self.touch(&client).await {
                Ok(()) => {}
                Err(error) if error.is_closed() => return,
                Err(error) if error.is_transient() => pause = pause.min(PAUSE_AFTER_FAILURE),
                Err(error) => warn_limited!(&client, "cannot keep a TTL node from expiring", %error),
            }
        }
    }

    /// Returns once the child has been there and is gone. Another handle can replace it with one that expires
    /// before our next touch. If the child cannot be watched, this never returns.
    async fn wait_until_deleted(&self, client: &Client) {
        let mut was_there = false;
        while let Ok((stat, watch)) = client.check_exists().watched().for_path(&self.child).await {
            if was_there && stat.is_none() {
                return;
            }
            was_there = stat.is_some();
            if matches!(watch.await, WatchEvent::Closed) {
                break;
            }
        }
        std::future::pending().await
    }

    /// Restarts the child's time to live, and creates or replaces the child unless it is this handle's.
    async fn touch(&mut self, client: &Client) -> zk_client::Result<()> {
        loop {
            let rewrite = client.set_data().idempotent().for_path(&self.child, client.identity());
            let found = tolerate(rewrite.await, ErrorCode::NoNode)?;
            if found.is_some_and(|stat| Some(stat.czxid) == self.own_czxid) {
                return Ok(());
            }
            // One transaction, so that the parent is never without a child.
            let delete = found.map(|_| Op::delete(&self.child));
            let create = Op::create(&self.child, client.identity()).with_mode(self.mode);
            match client.transaction().ops(delete).op(create).commit().await {
                Ok(_) => {
                    self.own_czxid =
                        client.check_exists().for_path(&self.child).await?.map(|stat| stat.czxid);
                    return Ok(());
                }
                Err(error) if error.is_outcome_unknown() => client.back_off(without_doubt(&error)).await?,
                Err(error) if is_refusal(&error, ErrorCode::NodeExists) => {}
                Err(error) if is_refusal(&error, ErrorCode::NoNode) => {
                    // A missing parent is about to be created again, with a whole time to live ahead of it.
                    if found.is_none() {
                        return Ok(());
                    }
                }
                // The child may be written but not replaced. It is created with our time to live once it expires.
                Err(error) if found.is_some() && matches!(error.kind(), ErrorKind::Refused(_)) => {
                    self.own_czxid = found.map(|stat| stat.czxid);
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
        }
    }
}
