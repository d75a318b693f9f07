//! From the server's reply to the caller's result.

use zk_proto::{Acl, ErrorCode, Identity, Request, Response, Stat, ZkPath, path};

use super::encoding::restore;
use crate::session::Reply;
use crate::{Children, Client, Created, ErrorKind, NodeData, Watch, WatchStream};

pub(super) type Decoded<T> = Result<T, ErrorKind>;
pub(super) type Decoder<T> = fn(&Client, &Request, Reply) -> Decoded<T>;

/// Declares a decoder for replies of one shape.
macro_rules! decoder {
    ($name:ident -> $type:ty, |$client:pat_param, $request:pat_param, $shape:pat_param| $value:expr) => {
        pub(super) fn $name($client: &Client, $request: &Request, reply: Reply) -> Decoded<$type> {
            match reply.result.map_err(ErrorKind::Refused)? {
                $shape => Ok($value),
                _ => Err(ErrorKind::BadReply),
            }
        }
    };
}

decoder!(data -> NodeData, |client, _, Response::Data(data, stat)| NodeData { data: restore(client, data)?, stat });
decoder!(children -> Children, |_, _, Response::Children(names, stat)| Children { names, stat });
decoder!(stat -> Stat, |_, _, Response::Stat(stat)| stat);
decoder!(acl -> (Vec<Acl>, Stat), |_, _, Response::Acl(acl, stat)| (acl, stat));
decoder!(synced -> (), |_, _, Response::Path(_)| ());
decoder!(identities -> Vec<Identity>, |_, _, Response::Identities(identities)| identities);
decoder!(count -> usize, |_, _, Response::Count(count)| usize::try_from(count).map_err(|_| ErrorKind::BadReply)?);
decoder!(created -> Created, |client, _, Response::Created(path, stat)| Created { path: client.0.scope.user_path(path), stat });
decoder!(ephemerals -> Vec<ZkPath>, |client, request, Response::Names(paths)| ephemerals_under(client, request, paths));

/// The server matches plain text, so `/a` would take in `/ab`.
fn ephemerals_under(client: &Client, request: &Request, mut paths: Vec<String>) -> Vec<ZkPath> {
    if let Request::GetEphemerals { prefix } = request {
        paths.retain(|found| path::relative_to(found, prefix).is_some());
    }
    paths.into_iter().filter_map(|found| ZkPath::new(client.0.scope.user_path(found)).ok()).collect()
}

pub(super) fn names(client: &Client, request: &Request, reply: Reply) -> Decoded<Vec<String>> {
    match reply.result {
        Ok(Response::Names(names)) => Ok(names),
        // A namespace's node comes and goes with its content.
        Err(ErrorCode::NoNode)
            if request.path().is_some_and(|path| client.0.scope.is_namespace_root(path)) =>
        {
            Ok(Vec::new())
        }
        Err(code) => Err(ErrorKind::Refused(code)),
        Ok(_) => Err(ErrorKind::BadReply),
    }
}

pub(super) fn exists(client: &Client, request: &Request, reply: Reply) -> Decoded<Option<Stat>> {
    if reply.result == Err(ErrorCode::NoNode) { Ok(None) } else { stat(client, request, reply).map(Some) }
}

pub(super) fn watched<T>(
    decode: Decoder<T>,
    client: &Client,
    request: &Request,
    mut reply: Reply,
) -> Decoded<(T, Watch)> {
    let subscription = reply.watch.take();
    Ok((
        decode(client, request, reply)?,
        Watch::new(&client.0.scope, subscription.ok_or(ErrorKind::BadReply)?),
    ))
}

pub(super) fn stream(client: &Client, _: &Request, reply: Reply) -> Decoded<WatchStream> {
    reply.result.map_err(ErrorKind::Refused)?;
    Ok(WatchStream::new(&client.0.scope, reply.watch.ok_or(ErrorKind::BadReply)?))
}
