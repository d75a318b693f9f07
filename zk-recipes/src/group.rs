//! Membership of a group, with a live view of the others.

use std::sync::Arc;

use futures::stream::{BoxStream, StreamExt};
use zk_client::{Client, IntoData};

use crate::steps::{checked_child, checked_path};
use crate::{Cache, CacheEvent, CachedNode, PersistentNode, Result};

/// A change among the members of a group, or the instances of a service.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupEvent<T> {
    /// It is there: from the start, or newly.
    Joined(T),
    /// Its data has changed.
    Updated(T),
    /// It has left, or lost its session.
    Left(T),
    /// Changes may go unreported from here on.
    Stale,
    /// The events so far add up to the whole group: after those that were there, and after each `Stale`.
    InStep,
}

/// The events about those children of the cache's root that `view` makes something of.
pub(crate) fn events<T: Send + 'static>(
    cache: &Cache,
    view: impl Fn(Arc<CachedNode>) -> Option<T> + Send + 'static,
) -> BoxStream<'static, GroupEvent<T>> {
    let root = cache.root().to_owned();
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
#[derive(Debug)]
#[must_use = "dropping it leaves the group"]
pub struct GroupMember {
    cache: Cache,
    node: PersistentNode,
}

impl GroupMember {
    /// Joins the group at `path`, and loads its members. If another session has this id, it waits as
    /// [`PersistentNodeBuilder::start`](crate::PersistentNodeBuilder::start) does.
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
        self.cache.children(self.cache.root())
    }

    /// The members that are there now, and then each change. The stream ends with the membership.
    pub fn subscribe(&self) -> BoxStream<'static, GroupEvent<Arc<CachedNode>>> {
        events(&self.cache, Some)
    }

    /// See [`Cache::is_stale`].
    pub fn is_stale(&self) -> bool {
        self.cache.is_stale()
    }

    /// Replaces this member's payload.
    ///
    /// # Cancel safety
    /// Once polled, the write goes on in the background.
    #[doc(alias = "setThisData")]
    pub async fn set_payload(&self, payload: impl IntoData) -> Result<()> {
        self.node.set_data(payload).await
    }

    /// Leaves the group, and waits until the node is gone.
    ///
    /// # Cancel safety
    /// Leaving goes on in the background if the future is dropped or gives up.
    pub async fn leave(self) -> Result<()> {
        self.node.close().await
    }
}
