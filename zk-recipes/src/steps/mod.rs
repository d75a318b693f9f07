//! Small steps that several recipes take.

use std::time::Duration;

use zk_client::{Bytes, Client, Error, ErrorCode, ErrorKind, Result, RetryPolicy, Status, ZkPath};

/// How long background work rests after a failure, so that it cannot spin.
pub(crate) const REST: Duration = Duration::from_millis(250);

pub(crate) fn failure(operation: &'static str, path: &str, kind: ErrorKind) -> Error {
    Error::new(operation, Some(path), kind)
}

pub(crate) fn checked_path(operation: &'static str, path: &str) -> Result<ZkPath> {
    ZkPath::new(path).map_err(|cause| failure(operation, path, ErrorKind::InvalidPath(cause)))
}

/// The path of a child whose name a caller chose.
pub(crate) fn checked_child(operation: &'static str, parent: &ZkPath, name: &str) -> Result<ZkPath> {
    parent.join(name).map_err(|cause| failure(operation, name, ErrorKind::InvalidPath(cause)))
}

pub(crate) fn is_refusal(error: &Error, code: ErrorCode) -> bool {
    *error.kind() == ErrorKind::Refused(code)
}

/// Whether a transaction failed because the parent of its create at `index` cannot have that child.
pub(crate) fn takes_no_children(error: &Error, index: usize) -> bool {
    error.failed_index() == Some(index)
        && matches!(error.code(), Some(ErrorCode::NoAuth | ErrorCode::NoChildrenForEphemerals))
}

/// Turns this one refusal into `None`.
pub(crate) fn tolerate<T>(result: Result<T>, code: ErrorCode) -> Result<Option<T>> {
    match result {
        Err(error) if is_refusal(&error, code) => Ok(None),
        result => result.map(Some),
    }
}

/// Makes a persistent node, unless somebody has.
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

/// Makes the missing ancestors of `path` as containers. They can vanish again, so callers loop.
pub(crate) async fn ensure_parents(client: &Client, path: &str) -> Result<()> {
    let mut pipeline = client.pipeline();
    let parents = pipeline.create_parent_containers(path);
    match pipeline.send().await?.take(parents) {
        Err(error) if error.is_transient() => client.back_off(error).await,
        result => result,
    }
}

/// A view whose calls wait out any outage. They end when the client closes.
pub(crate) fn patient(client: &Client) -> Client {
    client.for_background().with_timeout(Duration::MAX).with_retry_policy(RetryPolicy::forever(REST))
}

/// Repeats background work through any outage. It ends with its result once the client closes.
pub(crate) async fn outlast_outages<T, F>(client: &Client, mut work: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    loop {
        match work().await {
            Err(error) if error.is_transient() => tokio::time::sleep(REST).await,
            result => return result,
        }
        client.wait_for_status(Status::is_connected).await;
    }
}
