//! Creating a node or its parents, and watching a directory that may be missing.

use zk_client::{Bytes, Children, Client, ErrorCode, Op, RecipeExt, Result, Watch, path};

use super::errors::{is_refusal, tolerate};
use super::outage::patient;

/// Creates a persistent node, unless it exists.
pub(crate) async fn ensure_node(client: &Client, path: &str, data: Bytes) -> Result<()> {
    if client.check_exists().for_path(path).await?.is_some() {
        return Ok(());
    }
    loop {
        match client.create().for_path(path, data.clone()).await {
            Err(error) if is_refusal(&error, ErrorCode::NoNode) => ensure_parents(client, path).await?,
            Err(error) if error.is_outcome_unknown() => client.back_off(error).await?,
            result => return tolerate(result, ErrorCode::NodeExists).map(drop),
        }
    }
}

/// Creates the missing ancestors of `path` as containers. They can be swept from the moment that this returns, so
/// callers send their own create next, and loop.
pub(crate) async fn ensure_parents(client: &Client, path: &str) -> Result<()> {
    let _sweepable = MakeSweepable { client, directory: path::split(path).0 };
    let mut pipeline = client.pipeline();
    let parents = pipeline.create_parent_containers(path);
    match pipeline.send().await?.take(parents) {
        Err(error) if error.is_transient() => client.back_off(error).await,
        result => result,
    }
}

/// When dropped, creates and deletes a child of the directory in the background.
///
/// Servers never sweep a container that has had no child, and whoever creates one may be cancelled before it adds
/// a child. Doing this together with the container's create would let frequent sweeps win against a distant client
/// every time.
struct MakeSweepable<'a> {
    client: &'a Client,
    directory: &'a str,
}

impl Drop for MakeSweepable<'_> {
    fn drop(&mut self) {
        let client = patient(self.client);
        let probe = path::child(self.directory, &format!("_c_{}-probe", client.unique_id()));
        self.client.spawn_background(async move {
            while let Err(error) = client.transaction().ops(create_and_delete(&probe)).commit().await {
                if !error.is_transient() || client.back_off(error).await.is_err() {
                    return;
                }
            }
        });
    }
}

/// Returns two operations for one transaction, which create a node and delete it again. No read ever sees it.
///
/// In front of the create of a helper node, they make the transaction fail where the ACL allows CREATE but not
/// DELETE. Helper nodes would pile up there.
pub(crate) fn create_and_delete(path: &str) -> [Op; 2] {
    [Op::create(path, ""), Op::delete(path)]
}

/// Lists a directory and watches its children. If it is missing, returns `None` and watches for its creation,
/// because a listing that fails sets no watch.
pub(crate) async fn list_or_watch(client: &Client, directory: &str) -> Result<(Option<Children>, Watch)> {
    loop {
        let listing = client.get_children().watched().for_path(directory).await;
        if let Some((children, watch)) = tolerate(listing, ErrorCode::NoNode)? {
            return Ok((Some(children), watch));
        }
        if let (None, watch) = client.check_exists().watched().for_path(directory).await? {
            return Ok((None, watch));
        }
    }
}
