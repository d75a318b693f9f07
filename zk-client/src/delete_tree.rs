//! Deleting all that is below a node, in as many round trips as the tree is deep.

use std::collections::HashSet;

use zk_proto::{ANY_VERSION, ErrorCode, MultiOp, MultiResult, Request, Response, path};

use crate::call::Call;
use crate::session::{Answer, Batching, Reply};
use crate::{ErrorKind, Result};

const LISTINGS_PER_GROUP: usize = 4096;

/// One transaction costs a server far less than its deletes would alone, but holds up its other clients.
const DELETES_PER_MULTI: usize = 256;
const MULTIS_PER_GROUP: usize = 16;

/// At least the bytes of a multi that are no entry's, and of an entry that are not its path.
const OVERHEAD: usize = 17;

/// Deletes the descendants that it finds. Rivals may add or remove some meanwhile, so the caller tries the node
/// itself and comes back.
pub(crate) async fn delete_descendants(call: &mut Call<'_>, root: &str) -> Result<()> {
    let mut paths = list_descendants(call, root).await?;
    paths.reverse();
    delete_in_order(call, &paths, None).await
}

/// Deletes the nodes that exist. One that has children fails with `if_not_empty`, or is left if that is `None`.
async fn delete_in_order(
    call: &mut Call<'_>,
    paths: &[String],
    if_not_empty: Option<ErrorCode>,
) -> Result<()> {
    let batches = split_into_multis(paths, call.client.max_request_size());
    for group in batches.chunks(MULTIS_PER_GROUP) {
        let delete = |path: &String| MultiOp::Delete { path: path.clone(), version: ANY_VERSION };
        let multis: Vec<_> =
            group.iter().map(|batch| Request::Multi(batch.iter().map(delete).collect())).collect();
        let answers = call.send(&multis, true).await?;
        let failed = group.iter().zip(answers).filter(|(_, answer)| !is_applied(answer));
        let one_by_one: Vec<_> = failed
            .flat_map(|(batch, _)| *batch)
            .map(|path| Request::Delete { path: path.clone(), version: ANY_VERSION })
            .collect();
        for (request, answer) in one_by_one.iter().zip(call.send(&one_by_one, true).await?) {
            let refusal = match answer.ok().and_then(|reply| reply.result.err()) {
                Some(ErrorCode::NoNode) => None,
                Some(ErrorCode::NotEmpty) => if_not_empty,
                refusal => refusal,
            };
            if let Some(code) = refusal {
                return Err(call.client.0.scope.error("delete", request.path(), ErrorKind::Refused(code)));
            }
        }
    }
    Ok(())
}

fn is_applied(answer: &Answer) -> bool {
    matches!(answer, Ok(Reply { result: Ok(Response::Multi(entries)), .. }) if entries.first() == Some(&MultiResult::Deleted))
}

/// Every descendant, each after its parent. Those that may not be listed are deleted on the way instead.
async fn list_descendants(call: &mut Call<'_>, root: &str) -> Result<Vec<String>> {
    // Each node is listed once, so all the replies together are smaller than what the server keeps for those nodes.
    call.options.batching = Batching::SmallReplies;
    let mut paths = vec![root.to_owned()];
    let mut deleted = HashSet::new();
    let mut listed = 0;
    while listed < paths.len() {
        let next = paths.iter().skip(listed).take(LISTINGS_PER_GROUP);
        let listings: Vec<_> =
            next.map(|path| Request::GetChildren { path: path.clone(), watch: false }).collect();
        listed += listings.len();
        let mut unreadable = Vec::new();
        for (request, answer) in listings.iter().zip(call.send(&listings, false).await?) {
            let parent = request.path().unwrap_or(root);
            match answer.map_err(|failure| call.failed(failure))?.result {
                Ok(Response::Names(names)) => {
                    paths.extend(names.iter().map(|name| path::child(parent, name)))
                }
                Err(ErrorCode::NoNode) => {}
                Err(ErrorCode::NoAuth) if parent != root => unreadable.push(parent.to_owned()),
                Err(code) => {
                    return Err(call.client.0.scope.error("delete", Some(parent), ErrorKind::Refused(code)));
                }
                Ok(_) => return Err(call.error(ErrorKind::BadReply)),
            }
        }
        // Deleting takes no right to read, so only children that stay hidden are an obstacle.
        delete_in_order(call, &unreadable, Some(ErrorCode::NoAuth)).await?;
        deleted.extend(unreadable);
    }
    paths.retain(|path| path != root && !deleted.contains(path));
    Ok(paths)
}

fn split_into_multis(mut paths: &[String], max_request_size: usize) -> Vec<&[String]> {
    let mut batches = Vec::new();
    while !paths.is_empty() {
        let sizes = paths.iter().take(DELETES_PER_MULTI).scan(OVERHEAD, |size, path| {
            *size += OVERHEAD + path.len();
            Some(*size)
        });
        let (batch, rest) = paths.split_at(sizes.take_while(|size| *size <= max_request_size).count().max(1));
        batches.push(batch);
        paths = rest;
    }
    batches
}
