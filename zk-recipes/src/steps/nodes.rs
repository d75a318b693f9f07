//! Creating a node or its parents, and watching a directory that may be missing.

use zk_client::{Bytes, Children, Client, ErrorCode, Op, RecipeExt, Result, Watch, path};

use super::errors::{is_refusal, tolerate};

/// Creates a persistent node, unless it exists.
pub(crate) async fn ensure_node(client: &Client, path: &str, data: Bytes) -> Result<()> {
    while client.check_exists().for_path(path).await?.is_none() {
        match client.create().for_path(path, data.clone()).await {
            Ok(_) => break,
            Err(error) if is_refusal(&error, ErrorCode::NodeExists) => break,
            Err(error) if is_refusal(&error, ErrorCode::NoNode) => ensure_parents(client, path).await?,
            Err(error) if error.is_outcome_unknown() => client.back_off(error).await?,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Creates the missing ancestors of `path` as containers. They can vanish again, so callers loop.
///
/// Servers never sweep a container that has had no child, and the caller may be cancelled before it creates one.
/// So a child is created and deleted in the same round trip.
pub(crate) async fn ensure_parents(client: &Client, path: &str) -> Result<()> {
    let probe = path::child(path::split(path).0, &format!("_c_{}-probe", client.unique_id()));
    let mut pipeline = client.pipeline();
    let parents = pipeline.create_parent_containers(path);
    // If this is refused, the caller's own create is about to say why.
    let _ = pipeline.transaction(client.transaction().ops(create_and_delete(&probe)));
    match pipeline.send().await?.take(parents) {
        Err(error) if error.is_transient() => client.back_off(error).await,
        result => result,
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
