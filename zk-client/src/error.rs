//! The one error type.

use std::fmt;
use std::sync::Arc;

use zk_proto::{ErrorCode, PathError};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A call that has not run yet. It is `Send` and `'static`, and does nothing until it is first polled.
pub type Pending<T> = futures::future::BoxFuture<'static, Result<T>>;

/// The cause of an [`Error`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The server refused the request.
    #[error("{0}")]
    Refused(ErrorCode),
    /// A node that a transaction [requires](crate::Transaction::requiring) is gone.
    #[error("the transaction requires this node, which is gone")]
    RequiredNodeGone,
    /// A guaranteed delete that an outage held up found a node that is newer than the call, and left it alone.
    #[error("the node was created after the delete was asked for, and is spared")]
    Superseded,
    /// The path breaks ZooKeeper's rules; nothing was sent.
    #[error("{0}")]
    InvalidPath(PathError),
    /// An argument or setting cannot be used; nothing was sent.
    #[error("{0}")]
    InvalidArgument(String),
    /// A node's data is not in the form that was asked for.
    #[error("{0}")]
    InvalidData(String),
    /// The request is above [`max_request_size`](crate::ClientBuilder::max_request_size); nothing was sent.
    #[error("the request has {size} bytes, above the limit of {limit}")]
    RequestTooLarge {
        /// Its encoded size.
        size: usize,
        /// The limit.
        limit: usize,
    },
    /// The reply is above [`max_reply_size`](crate::ClientBuilder::max_reply_size), and was discarded.
    #[error("the reply has {size} bytes, above the limit of {limit}")]
    ReplyTooLarge {
        /// Its encoded size.
        size: usize,
        /// The limit.
        limit: usize,
    },
    /// There is no room in a queue; nothing was sent.
    #[error("the queue is at its limit of {limit}")]
    QueueFull {
        /// The limit.
        limit: usize,
    },
    /// A pipeline has more requests than it can hold; nothing was sent.
    #[error("the pipeline has more than the limit of {limit} requests")]
    TooManyRequests {
        /// The limit.
        limit: usize,
    },
    /// The create would take the paths of the session's ephemeral nodes above
    /// [`max_ephemeral_bytes`](crate::ClientBuilder::max_ephemeral_bytes); nothing was sent, and the session
    /// keeps the nodes that it has.
    #[error(
        "the paths of this session's ephemeral nodes would exceed {limit} bytes, and the transaction that ends \
         the session must list them all; hold fewer locks and nodes at once, or use shorter paths"
    )]
    TooManyEphemerals {
        /// The limit, in bytes.
        limit: usize,
    },
    /// No connection came about in time. The text gives each host's last failure.
    #[error("not connected{colon}{0}", colon = if .0.is_empty() { "" } else { ": " })]
    NotConnected(String),
    /// The connection broke before the reply came.
    #[error("the connection broke before the reply came")]
    ConnectionLoss,
    /// The call's deadline passed.
    #[error("the deadline passed")]
    Timeout,
    /// The session that the call is [bound to](crate::Client::in_session) has ended.
    #[error("the session has ended")]
    SessionLost,
    /// The server rejected the client's credentials. The client has stopped for good.
    #[error("authentication failed: {0}")]
    AuthFailed(String),
    /// The chroot in the connect string is not on the server.
    #[error("the chroot {0:?} does not exist; create it with a client that has no chroot")]
    ChrootMissing(String),
    /// The server's reply does not fit the request.
    #[error("the server's reply does not fit the request")]
    BadReply,
    /// The client is closed.
    #[error("the client is closed")]
    Closed,
}

/// A failed call: the operation, the caller's path and the cause. Cheap to clone.
///
/// ```
/// use zk_client::ErrorCode;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let error = client.get_data().for_path("/missing").await.unwrap_err();
/// assert_eq!((error.code(), error.path()), (Some(ErrorCode::NoNode), Some("/missing")));
/// assert!(!error.is_transient() && !error.is_outcome_unknown());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Error(Arc<Details>);

#[derive(Debug, Clone)]
struct Details {
    operation: &'static str,
    path: Option<String>,
    kind: ErrorKind,
    outcome_unknown: bool,
    failed_index: Option<usize>,
    chroot: Option<String>,
    /// The size of a request under which the connection kept breaking.
    suspect_size: Option<usize>,
}

impl Error {
    /// Makes an error, for recipes that are built on the client.
    pub fn new(operation: &'static str, path: Option<&str>, kind: ErrorKind) -> Self {
        let path = path.map(str::to_owned);
        Self(Arc::new(Details {
            operation,
            path,
            kind,
            outcome_unknown: false,
            failed_index: None,
            chroot: None,
            suspect_size: None,
        }))
    }

    /// Marks that the write may have been applied.
    #[must_use]
    pub fn with_outcome_unknown(mut self) -> Self {
        Arc::make_mut(&mut self.0).outcome_unknown = true;
        self
    }

    pub(crate) fn at_index(mut self, index: usize) -> Self {
        Arc::make_mut(&mut self.0).failed_index = Some(index);
        self
    }

    pub(crate) fn without_index(mut self) -> Self {
        Arc::make_mut(&mut self.0).failed_index = None;
        self
    }

    pub(crate) fn with_suspect_size(mut self, size: Option<usize>) -> Self {
        Arc::make_mut(&mut self.0).suspect_size = size;
        self
    }

    pub(crate) fn under_chroot(mut self, chroot: &str) -> Self {
        Arc::make_mut(&mut self.0).chroot = Some(chroot.to_owned());
        self
    }

    /// The cause.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.kind
    }

    /// The operation, such as `create`. For a refused transaction, the operation in it that failed.
    pub fn operation(&self) -> &'static str {
        self.0.operation
    }

    /// The path as the caller gave it, without chroot and namespace.
    pub fn path(&self) -> Option<&str> {
        self.0.path.as_deref()
    }

    /// ZooKeeper's code for the cause, where it has one.
    pub fn code(&self) -> Option<ErrorCode> {
        match self.0.kind {
            ErrorKind::Refused(code) => Some(code),
            ErrorKind::ChrootMissing(_) | ErrorKind::RequiredNodeGone => Some(ErrorCode::NoNode),
            ErrorKind::NotConnected(_) | ErrorKind::ConnectionLoss => Some(ErrorCode::ConnectionLoss),
            ErrorKind::Timeout => Some(ErrorCode::OperationTimeout),
            ErrorKind::SessionLost => Some(ErrorCode::SessionExpired),
            ErrorKind::AuthFailed(_) => Some(ErrorCode::AuthFailed),
            _ => None,
        }
    }

    /// Whether a write may have been applied. If this is false, it was not and will not be.
    pub fn is_outcome_unknown(&self) -> bool {
        self.0.outcome_unknown
    }

    /// Whether the cause can pass by itself: an outage, a deadline, a full queue, or a busy or read-only server.
    /// Check [`is_outcome_unknown`](Self::is_outcome_unknown) before you repeat a write.
    pub fn is_transient(&self) -> bool {
        matches!(
            self.0.kind,
            ErrorKind::NotConnected(_)
                | ErrorKind::ConnectionLoss
                | ErrorKind::Timeout
                | ErrorKind::QueueFull { .. }
                | ErrorKind::Refused(ErrorCode::Throttled | ErrorCode::NotReadOnly)
        )
    }

    /// Whether the client has stopped for good, closed or with its credentials rejected.
    pub fn is_closed(&self) -> bool {
        matches!(self.0.kind, ErrorKind::Closed | ErrorKind::AuthFailed(_))
    }

    /// The position, from 0, of the operation that made a transaction fail.
    pub fn failed_index(&self) -> Option<usize> {
        self.0.failed_index
    }
}

/// Names the server setting behind a refusal whose code says nothing about it.
fn likely_setting(operation: &str, kind: &ErrorKind) -> Option<&'static str> {
    match (operation, kind) {
        ("watch", ErrorKind::Refused(ErrorCode::MarshallingError)) => Some(
            "the server probably has zookeeper.watchManagerName set to WatchManagerOptimized, which has no \
             persistent watches",
        ),
        ("create", ErrorKind::Refused(ErrorCode::Unimplemented)) => {
            Some("a node with a time to live needs zookeeper.extendedTypesEnabled=true on the servers")
        }
        _ => None,
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { operation, path, kind, outcome_unknown, failed_index, chroot, suspect_size } = &*self.0;
        f.write_str(operation)?;
        if let Some(path) = path {
            write!(f, " {path:?}")?;
        }
        if let Some(index) = failed_index {
            write!(f, " (at index {index} of the transaction)")?;
        }
        if let Some(chroot) = chroot {
            write!(f, " under the chroot {chroot:?}")?;
        }
        write!(f, ": {kind}")?;
        if let Some(hint) = likely_setting(operation, kind) {
            write!(f, "; {hint}")?;
        }
        if let Some(size) = suspect_size {
            write!(
                f,
                "; a server hangs up on a request above its jute.maxbuffer, and this one has {size} bytes: if \
                 that is the cause, set max_request_size to the servers' limit"
            )?;
        }
        if *outcome_unknown {
            f.write_str("; the write may have been applied")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}
