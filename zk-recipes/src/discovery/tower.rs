//! A provider as tower's `Discover`.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::stream::{BoxStream, Stream, StreamExt};
use tower::discover::Change;

use super::instance::ServiceInstance;
use super::provider::ServiceProvider;
use crate::group::GroupEvent;

/// A service's instances as they come and go, for tower's load balancer. Needs the feature `tower`.
///
/// It implements [`tower::discover::Discover`], and comes from [`ServiceProvider::discover`]. Each key is the name
/// of an instance's node. The stream keeps the provider's cache alive, and reports nothing during an outage, so the
/// balancer goes on with the instances that it knew. It ends when the client closes.
#[must_use = "streams do nothing unless polled"]
pub struct ServiceChanges<S>(BoxStream<'static, Change<String, S>>);

impl ServiceProvider {
    /// Returns the instances as a [`Discover`](tower::discover::Discover). Needs the feature `tower`.
    ///
    /// `connect` makes the tower service for an instance, or returns `None` to leave the instance out. It runs in
    /// the task that polls the stream, when an instance arrives and whenever its data changes. Disabled and
    /// filtered instances are left out. The provider's strategy and noted errors play no part, since the balancer
    /// does the choosing.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_testserver::TestServer::start().await?;
    /// # let client = zk_client::Client::connect(server.connect_string()).await?;
    /// use futures::StreamExt;
    /// use tower::discover::Change;
    /// use zk_recipes::{ServiceDiscovery, ServiceInstance};
    ///
    /// let discovery = ServiceDiscovery::new(&client, "/services")?;
    /// let _registration = discovery.register(ServiceInstance::new("web", "10.0.0.7", 8080)).await?;
    /// let provider = discovery.provider("web").start().await?;
    /// // A real program makes an HTTP client here, and gives the stream to tower's `Balance`.
    /// let mut changes = provider.discover(|instance| instance.port);
    /// assert!(matches!(changes.next().await, Some(Ok(Change::Insert(_, 8080)))));
    /// # Ok(()) }
    /// ```
    pub fn discover<S: Send + 'static>(
        &self,
        mut connect: impl FnMut(&ServiceInstance) -> Option<S> + Send + 'static,
    ) -> ServiceChanges<S> {
        let changes = self.named_events().filter_map(move |event| {
            std::future::ready(match event {
                GroupEvent::Joined((name, instance)) => {
                    connect(&instance).map(|new| Change::Insert(name, new))
                }
                GroupEvent::Updated((name, instance)) => Some(match connect(&instance) {
                    Some(new) => Change::Insert(name, new),
                    None => Change::Remove(name),
                }),
                GroupEvent::Left((name, _)) => Some(Change::Remove(name)),
                GroupEvent::Stale | GroupEvent::InStep => None,
            })
        });
        // A balancer goes on polling a stream that has ended.
        ServiceChanges(changes.fuse().boxed())
    }
}

impl<S> Stream for ServiceChanges<S> {
    type Item = Result<Change<String, S>, Infallible>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context).map(|change| change.map(Ok))
    }
}

impl<S> fmt::Debug for ServiceChanges<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceChanges").finish_non_exhaustive()
    }
}
