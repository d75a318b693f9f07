//! Creating the missing ancestors of a node. That a node exists is never remembered: containers vanish.

use bytes::Bytes;
use zk_proto::{CreateMode, CreateRequest, ErrorCode, Request, path};

use crate::call::Call;
use crate::session::Reply;
use crate::{Client, ErrorKind, Result};

/// Whether `path` has no ancestors but the namespace's, which every create may make.
pub(super) fn is_top_of_namespace(client: &Client, path: &str) -> bool {
    let scope = &client.0.scope;
    scope.is_namespace_root(path) || scope.is_namespace_root(path::split(path).0)
}

/// A create for each ancestor below the chroot, from the top down.
pub(super) fn requests(client: &Client, path: &str, mode: CreateMode) -> Vec<Request> {
    let scope = &client.0.scope;
    let ancestors = path::ancestors(path).take_while(|ancestor| ancestor.len() > scope.chroot().len().max(1));
    let create = |ancestor: &str| {
        let mode = if ancestor.len() <= scope.root().len() { CreateMode::Container } else { mode };
        let acl = client.0.default_acl.to_vec();
        Request::Create(CreateRequest {
            path: ancestor.to_owned(),
            data: Some(Bytes::new()),
            acl,
            kind: mode.into(),
        })
    };
    let mut requests: Vec<_> = ancestors.map(create).collect();
    requests.reverse();
    requests
}

/// Why the ancestors cannot be made, given the result of each create; `None` if the node is worth another try.
///
/// Only the create just above the first missing parent counts. Those further up may be refused for want of
/// permission although their node exists.
pub(super) fn obstacle(client: &Client, errors: &[Option<ErrorCode>]) -> Option<ErrorKind> {
    let reached = errors.iter().take_while(|error| **error != Some(ErrorCode::NoNode));
    match reached.last() {
        None if client.0.scope.chroot().is_empty() => Some(ErrorKind::Refused(ErrorCode::NoNode)),
        None => Some(ErrorKind::ChrootMissing(client.0.scope.chroot().to_owned())),
        Some(None | Some(ErrorCode::NodeExists)) => None,
        Some(Some(code)) => Some(ErrorKind::Refused(*code)),
    }
}

/// Makes the ancestors in one group. A rival may remove one again, so the caller tries its create and comes back.
pub(super) async fn create(call: &mut Call<'_>, path: &str, mode: CreateMode) -> Result<()> {
    let answers = call.send(&requests(call.client, path, mode), true).await?;
    let errors: Vec<_> =
        answers.into_iter().map(|answer| answer.ok().and_then(|Reply { result, .. }| result.err())).collect();
    obstacle(call.client, &errors).map_or(Ok(()), |kind| Err(call.error(kind)))
}
