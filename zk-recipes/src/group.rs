//! Membership of a group, with a live view of the other members.
//!
//! Each [`GroupMember`] keeps an ephemeral node below the group's path, and a cache of all such nodes. Use it to
//! know which replicas are running. To watch a group without joining, use a
//! [`PathChildrenCache`](crate::PathChildrenCache). The nodes are those of Curator's `GroupMember`.

use std::sync::Arc;

use futures::stream::{BoxStream, StreamExt};
use zk_client::{Client, IntoData};

use crate::cache::{Cache, CacheEvent, CachedNode};
use crate::error::Result;
use crate::node::PersistentNode;
use crate::steps::{checked_child, checked_path};
use crate::value::is_helper_name;

/// A change among the members of a group, or the instances of a service.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupEvent<T> {
    /// A member has joined, or was there when the subscription began.
    Joined(T),
    /// A member's data has changed.
    Updated(T),
    /// A member has left, or lost its session.
    Left(T),
    /// Changes may go unreported from here on.
    Stale,
    /// The events so far add up to the whole group. It follows the first members, and ends each `Stale`.
    InStep,
}

/// Turns the cache's events into a group's. A child of the root is a member if `view` returns something for it.
pub(crate) fn events<T: Send + 'static>(
    cache: &Cache,
    view: impl Fn(Arc<CachedNode>) -> Option<T> + Send + 'static,
) -> BoxStream<'static, GroupEvent<T>> {
    let root = cache.root().to_owned();
    let view = move |node: Arc<CachedNode>| if is_helper_name(node.name()) { None } else { view(node) };
    let translate = move |event: CacheEvent| match event {
        _ if event.path() == Some(&root) => None,
        CacheEvent::Created(node) => view(node).map(GroupEvent::Joined),
        CacheEvent::Deleted(node) => view(node).map(GroupEvent::Left),
        CacheEvent::Changed { old, new } => match (view(old), view(new)) {
            (None, new) => new.map(GroupEvent::Joined),
            (old, None) => old.map(GroupEvent::Left),
            (_, new) => new.map(GroupEvent::Updated),
        },
        CacheEvent::Loaded | CacheEvent::InStep => Some(GroupEvent::InStep),
        CacheEvent::Stale => Some(GroupEvent::Stale),
        CacheEvent::Unreadable { .. } => None,
    };
    cache.subscribe().filter_map(move |event| std::future::ready(translate(event))).boxed()
}

/// One member of a group. It joins again after an expiry. Dropping it leaves the group.
///
/// A member is a node: its [name](CachedNode::name) is the id, and its data the payload.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let member = zk_recipes::GroupMember::join(&client, "/workers", "worker-7", "idle").await?;
/// assert_eq!(member.members()[0].name(), "worker-7");
/// member.leave().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "dropping it leaves the group"]
pub struct GroupMember {
    cache: Cache,
    node: PersistentNode,
}

impl GroupMember {
    /// Joins the group at `path`, and loads its members. If another session has this id, it waits as
    /// [`PersistentNodeBuilder::start`](crate::PersistentNodeBuilder::start) does. Fails if the id has a slash in
    /// it, or if the node cannot be created or the group cannot be read. The id `_keep` is reserved, and is not listed.
    ///
    /// # Cancel safety
    /// Dropping the future leaves the group.
    pub async fn join(
        client: &Client,
        path: impl AsRef<str>,
        id: impl AsRef<str>,
        payload: impl IntoData,
    ) -> Result<Self> {
        let path = checked_path("join", path.as_ref())?;
        let node = PersistentNode::builder(client, checked_child("join", &path, id.as_ref())?, payload);
        let node = node.start().await?;
        Ok(Self { cache: Cache::builder(client, &path).direct_children().start().await?, node })
    }

    /// The members as the others see them, sorted by id. This one is missing while its node is.
    #[doc(alias = "getCurrentMembers")]
    pub fn members(&self) -> Vec<Arc<CachedNode>> {
        let mut members = self.cache.children(self.cache.root());
        members.retain(|node| !is_helper_name(node.name()));
        members
    }

    /// The members that are there now, and then each change. The stream ends with the membership.
    pub fn subscribe(&self) -> BoxStream<'static, GroupEvent<Arc<CachedNode>>> {
        events(&self.cache, Some)
    }

    /// Whether changes may be going unnoticed; see [`Cache::is_stale`].
    pub fn is_stale(&self) -> bool {
        self.cache.is_stale()
    }

    /// Replaces this member's payload. Fails as [`PersistentNode::set_data`] does.
    ///
    /// # Cancel safety
    /// Once polled, the write goes on in the background.
    #[doc(alias = "setThisData")]
    pub async fn set_payload(&self, payload: impl IntoData) -> Result<()> {
        self.node.set_data(payload).await
    }

    /// Leaves the group, and waits until the node is gone. Fails as [`PersistentNode::close`] does.
    ///
    /// # Cancel safety
    /// Leaving goes on in the background if the future is dropped or gives up.
    pub async fn leave(self) -> Result<()> {
        self.node.close().await
    }
}
