//! The queue whose items have ids, and removing items by id.

use std::collections::HashMap;

use futures::future::join_all;
use zk_client::{Client, ErrorCode, ErrorKind, Op, RecipeExt, path};

use super::format;
use super::handle::{Queue, order};
use super::layout::{Layout, Order};
use crate::error::Result;
use crate::receipt::commit_once;
use crate::steps::{create_and_delete, failure, tolerate};

/// The longest id that can be put. Every consumer lists the ids of all items.
const MAX_ID_BYTES: usize = 256;

/// How many items [`DistributedIdQueue::remove`] works on at once.
const REMOVALS_AT_ONCE: usize = 128;

/// A queue whose items come out in the order in which they were put, and can be removed by id until then. Its
/// methods are on [`Queue`].
///
/// Several items may have the same id. An id has 1 to 256 bytes, and becomes part of a node's name, so it cannot
/// contain `/`, `|` or a character that ZooKeeper bans, such as an emoji. Curator stores `_` in place of `/` and `|`.
///
/// ```
/// use zk_recipes::DistributedIdQueue;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let queue = DistributedIdQueue::new(&client, "/shipments")?;
/// queue.put("ship two books", "order-1").await?;
/// queue.put("ship a lamp", "order-2").await?;
/// assert_eq!(queue.remove("order-1").await?, 1); // the customer has cancelled
/// assert_eq!(queue.consumer().await?.take().await?.id(), Some("order-2"));
/// # Ok(()) }
/// ```
pub type DistributedIdQueue = Queue<order::Id>;

impl DistributedIdQueue {
    /// Makes a handle on the queue at `path`. Nothing is sent.
    ///
    /// # Errors
    /// Fails if the path is not valid.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Self::with_order(client, path.as_ref(), Order::Id)
    }

    /// Adds an item with this id. It fails if the id is invalid; see [`Queue`] for the other errors.
    pub async fn put(&self, item: impl AsRef<[u8]>, id: impl AsRef<str>) -> Result<()> {
        self.put_all([(item, id)]).await
    }

    /// Adds all the items, each with its id, or none. They must fit in one request.
    ///
    /// # Errors
    /// Fails as a single put does, and with `RequestTooLarge` if the items do not fit in one request.
    pub fn put_all(
        &self,
        items: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<str>)>,
    ) -> impl Future<Output = Result<()>> + Send {
        let named = items.into_iter().map(|(item, id)| {
            let id = id.as_ref();
            if id.len() > MAX_ID_BYTES {
                let problem = format!("an id may have {MAX_ID_BYTES} bytes, and this one has {}", id.len());
                return Err(failure("put", &self.layout.items, ErrorKind::InvalidArgument(problem)));
            }
            check_id("put", &self.layout, id)?;
            Ok((format::id_prefix(id), item))
        });
        let put = named.collect::<zk_client::Result<Vec<_>>>().map(|named| self.put_named(named));
        async move { put?.await }
    }

    /// Removes the items with this id that were put before the call, and returns how many it removed. An item that
    /// a consumer holds is left alone and is not counted. The call lists the whole queue. Removals that wait side by
    /// side, on one handle or its clones, share a listing.
    ///
    /// # Errors
    /// Fails if the id is invalid, if the server refuses a request, or if an outage outlasts the client's deadline or
    /// retries. If some items may have been removed by then, [the outcome is
    /// unknown](crate::Error::is_outcome_unknown). The call is safe to repeat.
    ///
    /// # Cancel safety
    /// If the future is dropped, each item is either removed or still in its place.
    pub async fn remove(&self, id: impl AsRef<str>) -> Result<usize> {
        let layout = &self.layout;
        let id = id.as_ref().to_owned();
        check_id("remove", layout, &id)?;
        let client = layout.client.as_one_call();
        let searched = Layout { client: client.clone(), ..layout.clone() };
        let names = self.searches.call(id, move |ids| find_items(searched.clone(), ids)).await?;

        let mut removed = 0;
        for chunk in names.chunks(REMOVALS_AT_ONCE) {
            let removals: Vec<_> =
                chunk.iter().map(|name| remove_unless_locked(&client, layout, name)).collect();
            let results = join_all(removals).await;
            removed += results.iter().filter(|result| matches!(result, Ok(true))).count();
            let errors = results.into_iter().filter_map(zk_client::Result::err);
            if let Some(error) = errors.max_by_key(zk_client::Error::is_outcome_unknown) {
                return Err(if removed > 0 { error.with_outcome_unknown() } else { error }.into());
            }
        }
        Ok(removed)
    }
}

/// Refuses an id that a name cannot hold. Replacing characters, as Curator does, would make different ids equal,
/// and a removal would then take another id's items.
fn check_id(operation: &'static str, layout: &Layout, id: &str) -> zk_client::Result<()> {
    let problem = if id.is_empty() {
        "an id cannot be empty".to_owned()
    } else if id.contains(['/', '|']) {
        format!("the id {id:?} contains '/' or '|'; write '_' in their place, as Curator does")
    } else if let Err(cause) = path::validate_name(&format::id_prefix(id)) {
        format!("the id {id:?} cannot be part of a node's name: {cause}")
    } else {
        return Ok(());
    };
    Err(failure(operation, &layout.items, ErrorKind::InvalidArgument(problem)))
}

/// Returns for each id the names of its items, with all that were put before the call.
async fn find_items(layout: Layout, ids: Vec<String>) -> Result<Vec<Vec<String>>> {
    layout.client.sync().for_path(&layout.items).await?;
    let listing = layout.client.get_children().for_path(&layout.items).await;
    let mut found: HashMap<&str, Vec<String>> = ids.iter().map(|id| (id.as_str(), Vec::new())).collect();
    for name in tolerate(listing, ErrorCode::NoNode)?.unwrap_or_default() {
        if let Some(names) = format::id(&name).and_then(|id| found.get_mut(id))
            && layout.is_item(&name)
        {
            names.push(name);
        }
    }
    Ok(ids.iter().map(|id| found.get(id.as_str()).cloned().unwrap_or_default()).collect())
}

/// Deletes an item unless a consumer holds it, and returns whether it did.
async fn remove_unless_locked(client: &Client, layout: &Layout, name: &str) -> zk_client::Result<bool> {
    use ErrorCode::{NoAuth, NoNode, NodeExists, NotEmpty, QuotaExceeded};
    const ITEM_INDEX: usize = 2;

    let item = layout.item_path(name);
    let lock = layout.lock_path(name);
    // A transaction cannot require that a node is missing, but it can create the node and delete it again.
    let mut ops = Vec::from(create_and_delete(&lock));
    ops.push(Op::delete(&item));
    let mut result = commit_once(client, &layout.locks, &ops).await;
    if let Err(error) = &result
        && matches!(error.kind(), ErrorKind::Refused(NoNode | NoAuth | QuotaExceeded))
        && error.failed_index() != Some(ITEM_INDEX)
    {
        // There can be no lock of ours, so read whether there is one, and delete the item a round trip later.
        if client.check_exists().for_path(&lock).await?.is_some() {
            return Ok(false);
        }
        result = client.delete().for_path(&item).await;
    }
    match result {
        Ok(()) => Ok(true),
        Err(error) if matches!(error.kind(), ErrorKind::Refused(NoNode | NodeExists | NotEmpty)) => Ok(false),
        Err(error) => Err(error),
    }
}
