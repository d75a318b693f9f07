//! Watches as their subscribers see them.

mod mailbox;
mod registry;

use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use futures::Stream;
pub(crate) use mailbox::{Subscription, Unsubscribe};
pub(crate) use registry::{Interest, Registry};

use crate::scope::Scope;

/// What a watch reports. Paths are without chroot and namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WatchEvent {
    /// The node was created.
    Created(String),
    /// The node was deleted.
    Deleted(String),
    /// The node's data was written.
    DataChanged(String),
    /// A child of the node was created or deleted. Recursive watches report the child itself instead.
    ChildrenChanged(String),
    /// Streams only: the connection broke, and changes go unreported until the next [`Gap`](Self::Gap).
    Disconnected,
    /// The session has ended. A one-shot watch ends with it; a stream goes on after a [`Gap`](Self::Gap).
    SessionLost,
    /// Streams only: changes may have been missed, and are reported again from here on. Read what you need
    /// afresh. It follows every reconnect, added credentials, and a backlog that overflowed.
    Gap,
    /// The client has stopped. Nothing follows.
    Closed,
}

impl WatchEvent {
    /// The node that the event is about, if it is about one.
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Created(path)
            | Self::Deleted(path)
            | Self::DataChanged(path)
            | Self::ChildrenChanged(path) => Some(path),
            _ => None,
        }
    }

    fn for_user(mut self, scope: &Scope) -> Self {
        if let Self::Created(path)
        | Self::Deleted(path)
        | Self::DataChanged(path)
        | Self::ChildrenChanged(path) = &mut self
        {
            *path = scope.user_path(std::mem::take(path));
        }
        self
    }
}

/// A one-shot watch: a future of the first change after the read that set it, or of
/// [`SessionLost`](WatchEvent::SessionLost) or [`Closed`](WatchEvent::Closed). It lasts through reconnects,
/// which report a change made meanwhile. Dropping it removes the watch.
///
/// ```
/// use zk_client::WatchEvent;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let (stat, created) = client.check_exists().watched().for_path("/ready").await?;
/// assert_eq!(stat, None);
/// client.create().for_path("/ready", "").await?;
/// assert_eq!(created.await, WatchEvent::Created("/ready".to_owned()));
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "dropping a watch removes it"]
pub struct Watch {
    events: WatchStream,
    fired: Option<WatchEvent>,
}

impl Watch {
    pub(crate) fn new(scope: &Scope, subscription: Subscription) -> Self {
        Self { events: WatchStream::new(scope, subscription), fired: None }
    }

    /// The event, if it has come. Awaiting the watch gives it again.
    pub fn fired(&mut self) -> Option<&WatchEvent> {
        self.fired = self.fired.take().or_else(|| self.events.next_ready());
        self.fired.as_ref()
    }
}

impl Future for Watch {
    type Output = WatchEvent;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<WatchEvent> {
        if self.fired.is_none() {
            self.fired = ready!(self.events.take(Some(cx.waker())));
        }
        Poll::Ready(self.fired.clone().unwrap_or(WatchEvent::Closed))
    }
}

/// A persistent or recursive watch: a stream of changes, in the server's order, through reconnects and new
/// sessions. It ends after [`Closed`](WatchEvent::Closed). Dropping it removes the watch.
///
/// An event is in the stream before any reply that shows its change arrives. Up to 65,536 events wait for a
/// slow reader; beyond that they are replaced by one [`Gap`](WatchEvent::Gap).
///
/// ```
/// use futures::StreamExt;
/// use zk_client::WatchEvent;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let mut events = client.watch().recursive().for_path("/").await?;
/// client.create().for_path("/flag", "on").await?;
/// assert_eq!(events.next().await, Some(WatchEvent::Created("/flag".to_owned())));
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "dropping a watch removes it"]
pub struct WatchStream {
    scope: Scope,
    subscription: Subscription,
}

impl WatchStream {
    pub(crate) fn new(scope: &Scope, subscription: Subscription) -> Self {
        Self { scope: scope.clone(), subscription }
    }

    fn take(&self, waker: Option<&Waker>) -> Poll<Option<WatchEvent>> {
        self.subscription.take(waker).map(|event| event.map(|event| event.for_user(&self.scope)))
    }

    /// The next event, if one is waiting.
    pub fn next_ready(&mut self) -> Option<WatchEvent> {
        match self.take(None) {
            Poll::Ready(event) => event,
            Poll::Pending => None,
        }
    }
}

impl Stream for WatchStream {
    type Item = WatchEvent;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<WatchEvent>> {
        self.take(Some(cx.waker()))
    }
}
