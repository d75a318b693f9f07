//! Reads and watches.

use std::collections::VecDeque;
use std::fmt;

use zk_proto::{Acl, AddWatchMode, Request, Stat, ZkPath};

use super::decode::{self, Decoder};
use super::pipeline::conclude;
use crate::call::Call;
use crate::session::Batching;
use crate::{Children, Client, NodeData, Pending, Result, Watch, WatchStream};

/// How many reads of [`ReadBuilder::for_paths`] are under way at once.
const READS_PER_GROUP: usize = 4096;

/// A read that gives a `T`. It is tried again, within the retry policy, until it is answered.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// client.create().for_path("/greeting", "hi").await?;
/// assert_eq!(client.get_data().for_path("/greeting").await?.data, "hi");
///
/// let results = client.get_data().for_paths(["/greeting", "/missing"]).await?;
/// assert!(results[0].is_ok() && results[1].is_err());
/// # Ok(()) }
/// ```
#[must_use = "call for_path to run it"]
pub struct ReadBuilder<T> {
    pub(super) client: Client,
    pub(super) operation: &'static str,
    request: fn(String) -> Request,
    pub(super) decode: Decoder<T>,
}

/// # Reads
impl Client {
    fn read<T>(
        &self,
        operation: &'static str,
        request: fn(String) -> Request,
        decode: Decoder<T>,
    ) -> ReadBuilder<T> {
        ReadBuilder { client: self.clone(), operation, request, decode }
    }

    /// Reads a node's data and stat.
    pub fn get_data(&self) -> ReadBuilder<NodeData> {
        self.read("get_data", |path| Request::GetData { path, watch: false }, decode::data)
    }

    /// Lists the names of a node's children, in no set order.
    pub fn get_children(&self) -> ReadBuilder<Vec<String>> {
        self.read("get_children", |path| Request::GetChildren { path, watch: false }, decode::names)
    }

    /// Reads a node's stat; `None` if it does not exist.
    pub fn check_exists(&self) -> ReadBuilder<Option<Stat>> {
        self.read("check_exists", |path| Request::Exists { path, watch: false }, decode::exists)
    }

    /// Reads a node's ACL and stat.
    pub fn get_acl(&self) -> ReadBuilder<(Vec<Acl>, Stat)> {
        self.read("get_acl", |path| Request::GetAcl { path }, decode::acl)
    }

    /// Counts a node's descendants at every depth.
    #[doc(alias = "getAllChildrenNumber")]
    pub fn count_descendants(&self) -> ReadBuilder<usize> {
        self.read("count_descendants", |path| Request::GetAllChildrenNumber { path }, decode::count)
    }

    /// Lists this session's ephemeral nodes at or below a path.
    pub fn get_ephemerals(&self) -> ReadBuilder<Vec<ZkPath>> {
        self.read("get_ephemerals", |prefix| Request::GetEphemerals { prefix }, decode::ephemerals)
    }

    /// Waits until the server has caught up with the quorum, so that later reads show other clients' writes.
    /// That holds even on a leader that has been deposed and does not know it yet.
    pub fn sync(&self) -> ReadBuilder<()> {
        self.read("sync", |path| Request::Sync { path }, decode::synced)
    }

    /// Watches a node and its list of children until the stream is dropped. The node need not exist.
    #[doc(alias = "addWatch")]
    pub fn watch(&self) -> ReadBuilder<WatchStream> {
        self.read("watch", |path| Request::AddWatch { path, mode: AddWatchMode::Persistent }, decode::stream)
    }
}

impl<T: Send + 'static> ReadBuilder<T> {
    fn changed<U>(self, request: fn(String) -> Request, decode: Decoder<U>) -> ReadBuilder<U> {
        ReadBuilder { client: self.client, operation: self.operation, request, decode }
    }

    pub(super) fn prepare(&self, path: &str) -> Result<Request> {
        self.client.0.scope.resolve(self.operation, path).map(|path| (self.request)(path.into()))
    }

    /// Runs the read.
    ///
    /// # Errors
    /// Fails with `NoNode` where the read needs the node, with `NoAuth`, or [as any call
    /// can](crate#how-calls-fail).
    ///
    /// # Cancel safety
    /// Dropping the future has no effect; any watch that it set is removed.
    pub fn for_path(self, path: impl AsRef<str>) -> Pending<T> {
        let request = self.prepare(path.as_ref());
        Box::pin(async move {
            let request = request?;
            let mut call = Call::new(&self.client, self.operation, request.path());
            let reply = call.read(&request).await?;
            (self.decode)(&self.client, &request, reply).map_err(|kind| call.error(kind))
        })
    }

    /// Runs the read for many paths under one deadline, with a result for each, in order. Unwatched reads of
    /// data and of names share requests. They are no snapshot: other clients' writes can come between them.
    ///
    /// # Errors
    /// The outer error is an outage or a closed client. A refusal fails only its own path.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect; any watches that it set are removed.
    pub fn for_paths(self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Pending<Vec<Result<T>>> {
        let paths = paths.into_iter();
        let (mut requests, mut invalid) =
            (Vec::with_capacity(paths.size_hint().0.min(READS_PER_GROUP)), VecDeque::new());
        for (position, path) in paths.enumerate() {
            match self.prepare(path.as_ref()) {
                Ok(request) => requests.push(request),
                Err(error) => invalid.push_back((position, error)),
            }
        }
        Box::pin(async move {
            let mut call = Call::new(&self.client, self.operation, None);
            call.options.batching = Batching::DataAndListings;
            let mut results = Vec::with_capacity(requests.len() + invalid.len());
            for group in requests.chunks(READS_PER_GROUP) {
                for (request, answer) in group.iter().zip(call.send(group, false).await?) {
                    while invalid.front().is_some_and(|(position, _)| *position == results.len()) {
                        results.extend(invalid.pop_front().map(|(_, error)| Err(error)));
                    }
                    results.push(conclude(&self.client, self.operation, request, answer, self.decode));
                }
            }
            results.extend(invalid.into_iter().map(|(_, error)| Err(error)));
            Ok(results)
        })
    }
}

impl ReadBuilder<NodeData> {
    /// Also watches for the node's next write or its deletion. A read that fails sets no watch.
    pub fn watched(self) -> ReadBuilder<(NodeData, Watch)> {
        self.changed(
            |path| Request::GetData { path, watch: true },
            |client, request, reply| decode::watched(decode::data, client, request, reply),
        )
    }
}

impl ReadBuilder<Option<Stat>> {
    /// Also watches for the node's creation, next write or deletion.
    pub fn watched(self) -> ReadBuilder<(Option<Stat>, Watch)> {
        self.changed(
            |path| Request::Exists { path, watch: true },
            |client, request, reply| decode::watched(decode::exists, client, request, reply),
        )
    }
}

impl ReadBuilder<Vec<String>> {
    /// Also reads the parent's stat.
    pub fn with_stat(self) -> ReadBuilder<Children> {
        self.changed(|path| Request::GetChildren2 { path, watch: false }, decode::children)
    }

    /// Also reads the parent's stat, and watches for the next change to the list or the parent's deletion.
    /// A read that fails sets no watch.
    pub fn watched(self) -> ReadBuilder<(Children, Watch)> {
        self.changed(
            |path| Request::GetChildren2 { path, watch: true },
            |client, request, reply| decode::watched(decode::children, client, request, reply),
        )
    }
}

impl ReadBuilder<WatchStream> {
    /// Watches the node and all its descendants, each for its creation, writes and deletion.
    pub fn recursive(self) -> Self {
        self.changed(
            |path| Request::AddWatch { path, mode: AddWatchMode::PersistentRecursive },
            decode::stream,
        )
    }
}

impl<T> fmt::Debug for ReadBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadBuilder").field("operation", &self.operation).finish_non_exhaustive()
    }
}
