//! Creating a node or its parents, and watching a directory that may be missing.

use zk_client::{Bytes, Children, Client, ErrorCode, Result, Watch};

use super::errors::tolerate;

/// Creates a persistent node, unless it exists.
pub(crate) async fn ensure_node(client: &Client, path: &str, data: Bytes) -> Result<()> {
    while client.check_exists().for_path(path).await?.is_none() {
        let create = client.create().creating_parent_containers_if_needed().for_path(path, data.clone());
        match tolerate(create.await, ErrorCode::NodeExists) {
            Ok(_) => break,
            Err(error) if error.is_outcome_unknown() => client.back_off(error).await?,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Creates the missing ancestors of `path` as containers. They can vanish again, so callers loop.
pub(crate) async fn ensure_parents(client: &Client, path: &str) -> Result<()> {
    let mut pipeline = client.pipeline();
    let parents = pipeline.create_parent_containers(path);
    match pipeline.send().await?.take(parents) {
        Err(error) if error.is_transient() => client.back_off(error).await,
        result => result,
    }
}

/// Lists a directory and watches its children. If it is missing, returns `None` and watches for its creation,
/// because a listing that fails sets no watch.
#[allow(dead_code)]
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
