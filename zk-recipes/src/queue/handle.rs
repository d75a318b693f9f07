//! The public handle on a queue, and the puts of the plain, priority and delay queues.

use std::convert::Infallible;
use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use zk_client::{Bytes, Client, ErrorKind};

use super::consumer::QueueConsumer;
use super::format;
use super::layout::{Layout, Order};
use super::producer::Producer;
use crate::error::Result;
use crate::steps::{Combiner, checked_path, failure};

/// A queue whose items come out in the order in which they were put. Its methods are on [`Queue`].
///
/// ```
/// use zk_recipes::DistributedQueue;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let queue = DistributedQueue::new(&client, "/jobs")?;
/// queue.put("invoice 42").await?;
///
/// let mut consumer = queue.consumer().await?;
/// let job = consumer.take().await?;
/// assert_eq!(job.item(), "invoice 42");
/// job.ack().await?;
/// # Ok(()) }
/// ```
pub type DistributedQueue = Queue<order::Arrival>;

/// A queue whose items come out by priority, the lowest number first, and then in the order in which they were put.
/// Its methods are on [`Queue`].
///
/// A take never passes over a better priority that was free when the call was made.
///
/// ```
/// use zk_recipes::DistributedPriorityQueue;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let queue = DistributedPriorityQueue::new(&client, "/mail")?;
/// queue.put("newsletter", 9).await?;
/// queue.put("password reset", 0).await?;
/// assert_eq!(queue.consumer().await?.take().await?.item(), "password reset");
/// # Ok(()) }
/// ```
pub type DistributedPriorityQueue = Queue<order::Priority>;

/// A queue whose items come out once they are due, by the consumer's wall clock. Its methods are on [`Queue`].
///
/// ```
/// use std::time::Duration;
/// use zk_recipes::DistributedDelayQueue;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let queue = DistributedDelayQueue::new(&client, "/reminders")?;
/// queue.put_after("renew the contract", Duration::from_secs(3600)).await?;
/// assert!(queue.consumer().await?.try_take().await?.is_none());
/// # Ok(()) }
/// ```
pub type DistributedDelayQueue = Queue<order::DueTime>;

/// The type parameters that give each kind of queue its own `put`.
pub(super) mod order {
    #[derive(Debug, Clone)]
    pub enum Arrival {}
    #[derive(Debug, Clone)]
    pub enum Priority {}
    #[derive(Debug, Clone)]
    pub enum DueTime {}
    #[derive(Debug, Clone)]
    pub enum Id {}
}

/// A [`DistributedQueue`], [`DistributedPriorityQueue`], [`DistributedDelayQueue`] or
/// [`DistributedIdQueue`](crate::DistributedIdQueue).
///
/// Each item is delivered at least once, and stays until a consumer acknowledges it. Consumers that take at the same
/// moment spread over the next items of the best priority, so among them the order is approximate.
///
/// # Errors
/// Every `new` fails if the path is invalid.
///
/// Every put fails with [`QueueFull`](ErrorKind::QueueFull) at the queue's [limit](Self::with_max_items), with
/// [`RequestTooLarge`](ErrorKind::RequestTooLarge) if its items do not fit in one request, if the server refuses it,
/// or if an outage outlasts the client's deadline or retries. A put is applied once even if its reply is lost. After
/// an error it was not applied, unless [the outcome is unknown](crate::Error::is_outcome_unknown).
///
/// # Cancel safety
/// Dropping the future of any put leaves it applied once or not at all.
#[derive(Debug, Clone)]
pub struct Queue<O> {
    pub(super) layout: Layout,
    producer: Producer,
    /// An id queue's searches for the names of the items with an id.
    pub(super) searches: Arc<Combiner<String, Vec<String>>>,
    order: PhantomData<O>,
}

impl<O> Queue<O> {
    pub(super) fn with_order(client: &Client, path: &str, order: Order) -> Result<Self> {
        let layout = Layout {
            client: client.clone(),
            items: checked_path("queue", path)?,
            locks: checked_path("queue", &format!("{path}-locks"))?,
            order,
        };
        Ok(Self { layout, producer: Producer::new(None), searches: Arc::default(), order: PhantomData })
    }

    /// Sets the directory in which consumers lock items, which is Curator's `lockPath`. All consumers must name the
    /// same one, and no other queue may use it. The default is the queue's path with `-locks` at its end.
    ///
    /// # Errors
    /// Fails if the path is invalid, or is the queue's own.
    pub fn with_lock_path(mut self, path: impl AsRef<str>) -> Result<Self> {
        self.layout.locks = checked_path("queue", path.as_ref())?;
        if self.layout.locks == self.layout.items {
            let problem = ErrorKind::InvalidArgument("the lock path must differ from the queue's".into());
            return Err(failure("queue", path.as_ref(), problem).into());
        }
        self.producer = Producer::new(self.producer.max_items);
        Ok(self)
    }

    /// Sets the length beyond which a put fails with [`QueueFull`](ErrorKind::QueueFull). The default is 1,000,000.
    ///
    /// A handle reads the length once in 1,024 items, so producers that work side by side can overshoot. That read
    /// needs the permission to read the queue's directory. A producer that lacks it can put only if no limit is set.
    #[must_use]
    pub fn with_max_items(mut self, limit: usize) -> Self {
        self.producer = Producer::new(Some(limit));
        self
    }

    /// Returns how many nodes the queue has, including those that are being worked on or are not yet due. A lock
    /// directory inside the queue is not counted, nor is the child `_keep` of a value at the same path.
    ///
    /// # Errors
    /// Fails if the directory may not be read, or if an outage outlasts the client's deadline or retries.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn count(&self) -> Result<usize> {
        Ok(self.layout.count(&self.layout.client).await?)
    }

    /// Starts a consumer that delivers the items as bytes. It lists the names of the items, but reads none of them.
    ///
    /// # Errors
    /// Fails if the queue's directory or the lock directory cannot be created or listed, if the server has no
    /// persistent watches, or if an outage outlasts the client's deadline or retries.
    ///
    /// # Cancel safety
    /// Dropping the future removes its watches. The two directories may still be created.
    pub async fn consumer(&self) -> Result<QueueConsumer> {
        self.consumer_with(|item| Ok::<_, Infallible>(item.clone())).await
    }

    /// Starts a consumer that delivers what `decode` makes of the items. An item that `decode` refuses is
    /// [reported and kept](QueueConsumer::undecodable). `decode` runs in the task that takes the item.
    ///
    /// # Errors
    /// As for [`consumer`](Self::consumer).
    ///
    /// # Cancel safety
    /// As for [`consumer`](Self::consumer).
    pub async fn consumer_with<T, E: Display>(
        &self,
        decode: impl Fn(&Bytes) -> Result<T, E> + Send + Sync + 'static,
    ) -> Result<QueueConsumer<T>> {
        let decode = move |item: &Bytes| decode(item).map_err(|cause| cause.to_string());
        QueueConsumer::start(self.layout.clone(), Box::new(decode)).await
    }

    /// Puts each item under a name that starts with its prefix, all in one transaction.
    pub(super) fn put_named<I: AsRef<[u8]>, A: IntoIterator<Item = (String, I)>>(
        &self,
        items: A,
    ) -> impl Future<Output = Result<()>> + Send + use<'_, O, I, A> {
        let layout = &self.layout;
        let producer = &self.producer;
        let creates = items.into_iter().map(|(prefix, item)| layout.create(&prefix, item.as_ref())).collect();
        async move { Ok(producer.put(layout, creates).await?) }
    }
}

impl DistributedQueue {
    /// Makes a handle on the queue at `path`. Nothing is sent.
    ///
    /// # Errors
    /// Fails if the path is not valid.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Self::with_order(client, path.as_ref(), Order::Arrival)
    }

    /// Adds an item. See [`Queue`] for the errors.
    pub async fn put(&self, item: impl AsRef<[u8]>) -> Result<()> {
        self.put_all([item]).await
    }

    /// Adds all the items or none. They must fit in one request.
    ///
    /// # Errors
    /// Fails as a single put does, and with `RequestTooLarge` if the items do not fit in one request.
    pub fn put_all(
        &self,
        items: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> impl Future<Output = Result<()>> + Send {
        self.put_named(items.into_iter().map(|item| (format::PREFIX.to_owned(), item)))
    }
}

impl DistributedPriorityQueue {
    /// Makes a handle on the queue at `path`. Nothing is sent.
    ///
    /// # Errors
    /// Fails if the path is not valid.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Self::with_order(client, path.as_ref(), Order::Priority)
    }

    /// Adds an item. The lowest `priority` comes out first. See [`Queue`] for the errors.
    pub async fn put(&self, item: impl AsRef<[u8]>, priority: i32) -> Result<()> {
        self.put_all([(item, priority)]).await
    }

    /// Adds all the items, each with its priority, or none. They must fit in one request.
    ///
    /// # Errors
    /// Fails as a single put does, and with `RequestTooLarge` if the items do not fit in one request.
    pub fn put_all(
        &self,
        items: impl IntoIterator<Item = (impl AsRef<[u8]>, i32)>,
    ) -> impl Future<Output = Result<()>> + Send {
        // A consumer hears of the items one by one, and must hear of the best first.
        let mut items = Vec::from_iter(items);
        items.sort_by_key(|(_, priority)| *priority);
        self.put_named(items.into_iter().map(|(item, priority)| (format::priority_prefix(priority), item)))
    }
}

impl DistributedDelayQueue {
    /// Makes a handle on the queue at `path`. Nothing is sent.
    ///
    /// # Errors
    /// Fails if the path is not valid.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Self::with_order(client, path.as_ref(), Order::DueTime)
    }

    /// Adds an item that is due after `delay`. See [`Queue`] for the errors.
    pub async fn put_after(&self, item: impl AsRef<[u8]>, delay: Duration) -> Result<()> {
        let delay = u64::try_from(delay.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX);
        // The clock is rounded down, which must not shorten a delay.
        let due = self.layout.now_millis().saturating_add(delay).saturating_add(u64::from(delay > 0));
        self.put_named([(format::delay_prefix(due), item)]).await
    }

    /// Adds an item that is due at `time`. See [`Queue`] for the errors.
    pub async fn put_at(&self, item: impl AsRef<[u8]>, time: SystemTime) -> Result<()> {
        self.put_all([(item, time)]).await
    }

    /// Adds all the items, each with the time when it is due, or none. They must fit in one request.
    ///
    /// # Errors
    /// Fails as a single put does, and with `RequestTooLarge` if the items do not fit in one request.
    pub fn put_all(
        &self,
        items: impl IntoIterator<Item = (impl AsRef<[u8]>, SystemTime)>,
    ) -> impl Future<Output = Result<()>> + Send {
        // A consumer hears of the items one by one, and must hear of the earliest first.
        let mut items = Vec::from_iter(items);
        items.sort_by_key(|(_, time)| *time);
        let prefix = |time| format::delay_prefix(format::epoch_millis(time));
        self.put_named(items.into_iter().map(move |(item, time)| (prefix(time), item)))
    }
}
