//! What a holder can ask about its lock.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;
use zk_client::{SessionId, Transaction};

use super::acquire::Grant;
use super::queue::NodeState;
use crate::error::Result;
use crate::lock_lost::LockLost;

/// A number that grows with every exclusive grant of a lock: the `czxid` of the holder's node. A store that
/// refuses tokens below the highest that it has seen turns away a holder that has been replaced.
pub type FencingToken = i64;

/// The kinds of grant, which decide what a [`Lease`] offers.
pub mod lock_kind {
    /// One holder: a mutex or a leadership.
    #[derive(Debug, Clone, Copy)]
    pub enum Exclusive {}

    /// The write side of a read-write lock: one holder, who can downgrade.
    #[derive(Debug, Clone, Copy)]
    pub enum Write {}

    /// The read side of a read-write lock, or leases of a semaphore. It has no fencing token.
    #[derive(Debug, Clone, Copy)]
    pub enum Shared {}

    /// Several locks together.
    #[derive(Debug, Clone, Copy)]
    pub enum Multi {}

    /// The kinds that have one fencing token.
    pub trait Fenced {}

    impl Fenced for Exclusive {}
    impl Fenced for Write {}
}

/// A view of a held lock that cannot release it and does not keep it. Clones are cheap.
/// A [`LockGuard`](crate::LockGuard) has all these methods too.
///
/// It is named for what it rests on: the session's lease, which is the time for which the ensemble is sure not to
/// expire the session. It has nothing to do with the leases of a semaphore, which is Curator's word for permits.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// use zk_recipes::{InterProcessMutex, LockLost};
///
/// let guard = InterProcessMutex::new(&client, "/locks/indexer")?.acquire().await?;
/// let lease = guard.lease();
/// let worker = tokio::spawn(async move { lease.lost().await });
///
/// guard.release().await?;
/// assert_eq!(worker.await?, LockLost::Released);
/// # Ok(()) }
/// ```
pub struct Lease<K = lock_kind::Exclusive> {
    pub(super) grant: Arc<Grant>,
    kind: PhantomData<fn() -> K>,
}

impl<K> Lease<K> {
    pub(super) fn new(grant: Arc<Grant>) -> Self {
        Self { grant, kind: PhantomData }
    }

    /// Whether the lock is held. It turns false before the ensemble can expire the session, and stays false.
    /// It reads the clock, so it is right straight after a process pause.
    pub fn is_held(&self) -> bool {
        self.grant.state.remaining().is_ok()
    }

    /// Checks that the lock is held, for use with `?`.
    ///
    /// # Errors
    /// [`Error::LockLost`](crate::Error::LockLost), with the reason, if it is not.
    pub fn ensure_held(&self) -> Result<()> {
        self.grant.check()
    }

    /// For how long the session is sure to last if the ensemble is not heard from again; zero once lost.
    pub fn lease_remaining(&self) -> Duration {
        self.grant.state.remaining().unwrap_or_default()
    }

    /// Waits until the lock is no longer held, and says why.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub fn lost(&self) -> impl Future<Output = LockLost> + Send + use<K> {
        let state = self.grant.state.clone();
        async move {
            let mut cancelled = pin!(state.token.cancelled());
            // Each poll reads the clock, since after a pause this task may run before any timer does.
            poll_fn(|context| {
                let _ = cancelled.as_mut().poll(context);
                state.remaining().err().map_or(Poll::Pending, Poll::Ready)
            })
            .await
        }
    }

    /// A new token that is cancelled when the lock is lost or released. Cancelling it affects nothing else.
    pub fn cancellation_token(&self) -> CancellationToken {
        self.grant.state.token.child_token()
    }

    /// Starts a transaction that commits only while the holder's nodes exist, so never after another has had the
    /// lock. Its paths are in the namespace of the handle that gave the guard.
    pub fn transaction(&self) -> Transaction {
        self.grant.transaction_on(&self.grant.client)
    }

    /// Whether somebody has asked the holder to let go; see [`Lock::request_revoke`](crate::Lock::request_revoke).
    pub fn is_revoke_requested(&self) -> bool {
        self.grant.node_states().any(NodeState::is_revoke_requested)
    }

    /// Waits until somebody asks the holder to let go. Doing so is up to the holder.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    #[doc(alias = "makeRevocable")]
    pub fn revoke_requested(&self) -> impl Future<Output = ()> + Send + use<K> {
        let grant = self.grant.clone();
        async move {
            grant
                .node_states()
                .map(NodeState::revoke_requested)
                .collect::<FuturesUnordered<_>>()
                .next()
                .await;
        }
    }

    /// Makes the holder see a request to let go, without any request to the server.
    pub(crate) fn mark_revoke_requested(&self) {
        for node in self.grant.node_states() {
            node.request_revoke();
        }
    }

    /// The path of the lock; for a multi-lock, of its first member.
    pub fn path(&self) -> &str {
        &self.grant.first.path
    }

    /// The path of the holder's node; the first, if there are several.
    pub fn node_path(&self) -> &str {
        self.node_paths().next().unwrap_or_default()
    }

    /// The paths of all the holder's nodes.
    pub fn node_paths(&self) -> impl Iterator<Item = &str> {
        self.grant.locks().flat_map(|lock| &lock.nodes).map(|(path, _)| path.as_str())
    }

    /// The session that the lock was granted to.
    pub fn session_id(&self) -> SessionId {
        self.grant.state.lease.session_id()
    }
}

impl<K: lock_kind::Fenced> Lease<K> {
    /// The token of this grant, which is higher than that of every earlier one.
    pub fn fencing_token(&self) -> FencingToken {
        self.grant.first.fencing_token.unwrap_or_default()
    }
}

impl Lease<lock_kind::Multi> {
    /// The path and token of each exclusive member, in the order of locking.
    pub fn fencing_tokens(&self) -> impl Iterator<Item = (&str, FencingToken)> {
        self.grant.locks().filter_map(|lock| Some((lock.path.as_str(), lock.fencing_token?)))
    }

    /// The token of the member at `path`; `None` if there is none, or it is shared.
    pub fn fencing_token_of(&self, path: impl AsRef<str>) -> Option<FencingToken> {
        self.fencing_tokens().find_map(|(member, token)| (member == path.as_ref()).then_some(token))
    }
}

impl<K> Clone for Lease<K> {
    fn clone(&self) -> Self {
        Self::new(self.grant.clone())
    }
}

impl<K> fmt::Debug for Lease<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (node, remaining) = (self.node_path(), self.grant.state.remaining());
        f.debug_struct("Lease").field("node", &node).field("remaining", &remaining).finish()
    }
}
