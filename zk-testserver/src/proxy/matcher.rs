//! Chooses the requests that a fault strikes or a count covers.

use std::fmt;
use std::sync::Arc;

use zk_proto::{MultiOp, OpCode, Request, path};

type Predicate = Arc<dyn Fn(&Request) -> bool + Send + Sync>;

/// A choice of requests, such as `Match::create().under("/locks").nth(2)`. An [`OpCode`] converts into one.
///
/// Paths are as the server sees them, with any chroot and namespace. A multi has the paths of all its entries.
///
/// ```
/// use zk_client::Client;
/// use zk_testserver::{FaultProxy, Match, TestServer};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let server = TestServer::start().await?;
/// let proxy = FaultProxy::start(server.connect_string()).await?;
/// let client = Client::connect(proxy.connect_string()).await?;
/// for path in ["/jobs", "/jobs/a", "/other"] {
///     client.create().for_path(path, "").await?;
/// }
/// assert_eq!(proxy.count(Match::create().under("/jobs")), 2);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Match {
    predicates: Vec<Predicate>,
    pub(super) skip: usize,
}

impl Match {
    /// Every request after the handshake, heartbeats included.
    pub fn any() -> Self {
        Self { predicates: Vec::new(), skip: 0 }
    }

    /// Requests for which `predicate` holds. It runs inside the proxy, and must not call it.
    pub fn when(predicate: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        Self::any().and(predicate)
    }

    /// Requests with exactly this opcode.
    pub fn op(opcode: OpCode) -> Self {
        Self::when(move |request| request.opcode() == opcode)
    }

    /// A create with any of its four opcodes, alone or in a multi.
    pub fn create() -> Self {
        Self::alone_or_batched(&[OpCode::Create, OpCode::Create2, OpCode::CreateContainer, OpCode::CreateTtl])
    }

    /// A delete, alone or in a multi.
    pub fn delete() -> Self {
        Self::alone_or_batched(&[OpCode::Delete])
    }

    /// A write of data, alone or in a multi.
    pub fn set_data() -> Self {
        Self::alone_or_batched(&[OpCode::SetData])
    }

    /// A read of data, alone or in a `multiRead`.
    pub fn get_data() -> Self {
        Self::alone_or_batched(&[OpCode::GetData])
    }

    /// A listing with either of its opcodes, alone or in a `multiRead`.
    pub fn get_children() -> Self {
        Self::alone_or_batched(&[OpCode::GetChildren, OpCode::GetChildren2])
    }

    /// Anything that can change the tree. A multi of checks alone, which clients use as a heartbeat, cannot.
    pub fn write() -> Self {
        Self::when(|request| match request {
            Request::Multi(entries) => entries.iter().any(|entry| entry.opcode() != OpCode::Check),
            other => other.is_write(),
        })
    }

    /// A read that sets a watch, or an `addWatch`.
    pub fn watch() -> Self {
        Self::when(|request| match request {
            Request::Exists { watch, .. }
            | Request::GetData { watch, .. }
            | Request::GetChildren { watch, .. }
            | Request::GetChildren2 { watch, .. } => *watch,
            other => matches!(other, Request::AddWatch { .. }),
        })
    }

    /// Narrows the choice by a predicate, which must not call the proxy.
    pub fn and(mut self, predicate: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        self.predicates.push(Arc::new(predicate));
        self
    }

    /// Narrows the choice to exactly this path.
    pub fn path(self, wanted: impl Into<String>) -> Self {
        let wanted = wanted.into();
        self.any_path(move |path| path == wanted)
    }

    /// Narrows the choice to this node and its descendants.
    pub fn under(self, root: impl Into<String>) -> Self {
        let root = root.into();
        self.any_path(move |path| path::relative_to(path, &root).is_some())
    }

    /// Narrows the choice to paths that contain this text.
    pub fn path_contains(self, text: impl Into<String>) -> Self {
        let text = text.into();
        self.any_path(move |path| path.contains(&text))
    }

    /// Makes a fault strike the `n`th match, counting from 1 (0 also means the first). Counts ignore it.
    pub fn nth(mut self, n: usize) -> Self {
        self.skip = n.saturating_sub(1);
        self
    }

    /// Whether the request is among those chosen.
    pub fn matches(&self, request: &Request) -> bool {
        self.predicates.iter().all(|predicate| predicate(request))
    }

    fn alone_or_batched(opcodes: &'static [OpCode]) -> Self {
        Self::when(move |request| {
            opcodes.contains(&request.opcode())
                || entries(request).iter().any(|entry| opcodes.contains(&entry.opcode()))
        })
    }

    fn any_path(self, test: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.and(move |request| {
            request.path().into_iter().chain(entries(request).iter().map(MultiOp::path)).any(&test)
        })
    }
}

fn entries(request: &Request) -> &[MultiOp] {
    match request {
        Request::Multi(entries) | Request::MultiRead(entries) => entries,
        _ => &[],
    }
}

impl From<OpCode> for Match {
    fn from(opcode: OpCode) -> Self {
        Self::op(opcode)
    }
}

impl fmt::Debug for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Match").field("skip", &self.skip).finish_non_exhaustive()
    }
}
