//! Work queues: persistent sequential items, and an ephemeral lock for each one that is being worked on.

mod backlog;
mod consumer;
mod delivery;
mod format;
mod item_lock;
mod layout;

use std::convert::Infallible;
use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use consumer::QueueConsumer;
pub use delivery::Delivery;
use layout::{Layout, Order};
use zk_client::{Bytes, Client, ErrorKind};

use crate::Result;
use crate::steps::{checked_path, failure};

/// The listing of this many items fits in the client's default limit for a reply.
const DEFAULT_MAX_ITEMS: usize = 1_000_000;

/// A queue whose items come out in the order in which they went in.
pub type DistributedQueue = Queue<order::Arrival>;

/// A queue whose items come out by priority, the lowest number first, and then in the order in which they went in.
pub type DistributedPriorityQueue = Queue<order::Priority>;

/// A queue whose items come out once they are due, by the consumer's clock.
pub type DistributedDelayQueue = Queue<order::DueTime>;

mod order {
    #[derive(Debug, Clone)]
    pub enum Arrival {}
    #[derive(Debug, Clone)]
    pub enum Priority {}
    #[derive(Debug, Clone)]
    pub enum DueTime {}
}

/// A [`DistributedQueue`], [`DistributedPriorityQueue`] or [`DistributedDelayQueue`].
///
/// Consumers that take at the same moment spread over the next items of the best priority, so among them the order
/// is approximate.
///
/// Each item is delivered at least once, and stays until a consumer acknowledges it. A put is applied once even if
/// its reply is lost. After an error it was not applied, unless
/// [the outcome is unknown](crate::Error::is_outcome_unknown).
///
/// # Cancel safety
/// Dropping the future of any put leaves it applied once or not at all.
#[derive(Debug, Clone)]
pub struct Queue<O> {
    folder: Layout,
    order: PhantomData<O>,
}

impl<O> Queue<O> {
    fn ordered(client: &Client, path: &str, order: Order) -> Result<Self> {
        let folder = Layout {
            client: client.clone(),
            items: checked_path("queue", path)?,
            locks: checked_path("queue", &format!("{path}-locks"))?,
            order,
            max_items: DEFAULT_MAX_ITEMS,
            headroom: Arc::default(),
            puts: Arc::default(),
        };
        Ok(Self { folder, order: PhantomData })
    }

    /// The folder in which consumers lock items: Curator's `lockPath`. All consumers must name the same one, and no
    /// other queue may. Default: the queue's path with `-locks` at its end.
    pub fn with_lock_path(mut self, path: impl AsRef<str>) -> Result<Self> {
        self.folder.locks = checked_path("queue", path.as_ref())?;
        if self.folder.locks == self.folder.items {
            let problem = ErrorKind::InvalidArgument("the lock path must differ from the queue's".into());
            return Err(failure("queue", path.as_ref(), problem).into());
        }
        Ok(self)
    }

    /// The length beyond which a put fails with [`QueueFull`](ErrorKind::QueueFull). Default: 1,000,000.
    /// A handle looks once in 1,024 items, so producers that work side by side can overshoot.
    #[must_use]
    pub fn with_max_items(mut self, limit: usize) -> Self {
        (self.folder.max_items, self.folder.headroom) = (limit, Arc::default());
        self
    }

    /// How many nodes the queue has, including those that are being worked on or not yet due.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn count(&self) -> Result<usize> {
        Ok(self.folder.len(&self.folder.client).await?)
    }

    /// Starts a consumer of the items as bytes.
    ///
    /// # Cancel safety
    /// Dropping the future removes its watches. The queue's folders may still be created.
    pub async fn consumer(&self) -> Result<QueueConsumer> {
        self.consumer_with(|item| Ok::<_, Infallible>(item.clone())).await
    }

    /// Starts a consumer of what `decode` makes of the items. One that it refuses is
    /// [reported and kept](QueueConsumer::undecodable).
    ///
    /// # Cancel safety
    /// As for [`consumer`](Self::consumer).
    pub async fn consumer_with<T, E: Display>(
        &self,
        decode: impl Fn(&Bytes) -> Result<T, E> + Send + Sync + 'static,
    ) -> Result<QueueConsumer<T>> {
        let decode = move |item: &Bytes| decode(item).map_err(|cause| cause.to_string());
        QueueConsumer::start(self.folder.clone(), Box::new(decode)).await
    }

    fn put_named<I: AsRef<[u8]>>(
        &self,
        items: impl IntoIterator<Item = (String, I)>,
    ) -> impl Future<Output = Result<()>> + Send {
        let folder = &self.folder;
        let creates = items.into_iter().map(|(prefix, item)| folder.create(&prefix, item.as_ref())).collect();
        async move { Ok(folder.put(creates).await?) }
    }
}

impl DistributedQueue {
    /// The queue at `path`. Nothing is sent.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Self::ordered(client, path.as_ref(), Order::Arrival)
    }

    /// Adds an item.
    pub async fn put(&self, item: impl AsRef<[u8]>) -> Result<()> {
        self.put_all([item]).await
    }

    /// Adds all the items or none. They must fit in one request.
    pub fn put_all(
        &self,
        items: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> impl Future<Output = Result<()>> + Send {
        self.put_named(items.into_iter().map(|item| (format::PREFIX.to_owned(), item)))
    }
}

impl DistributedPriorityQueue {
    /// The queue at `path`. Nothing is sent.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Self::ordered(client, path.as_ref(), Order::Priority)
    }

    /// Adds an item. The lowest `priority` comes out first.
    pub async fn put(&self, item: impl AsRef<[u8]>, priority: i32) -> Result<()> {
        self.put_all([(item, priority)]).await
    }

    /// Adds all the items, each with its priority, or none. They must fit in one request.
    pub fn put_all(
        &self,
        items: impl IntoIterator<Item = (impl AsRef<[u8]>, i32)>,
    ) -> impl Future<Output = Result<()>> + Send {
        self.put_named(items.into_iter().map(|(item, priority)| (format::priority_prefix(priority), item)))
    }
}

impl DistributedDelayQueue {
    /// The queue at `path`. Nothing is sent.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Self::ordered(client, path.as_ref(), Order::DueTime)
    }

    /// Adds an item that is due after `delay`.
    pub async fn put_after(&self, item: impl AsRef<[u8]>, delay: Duration) -> Result<()> {
        let delay = u64::try_from(delay.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX);
        // The clock is rounded down, which must not shorten a delay.
        let due = format::now().saturating_add(delay).saturating_add(u64::from(delay > 0));
        self.put_named([(format::delay_prefix(due), item)]).await
    }

    /// Adds an item that is due at `time`.
    pub async fn put_at(&self, item: impl AsRef<[u8]>, time: SystemTime) -> Result<()> {
        self.put_all([(item, time)]).await
    }

    /// Adds all the items, each with the time when it is due, or none. They must fit in one request.
    pub fn put_all(
        &self,
        items: impl IntoIterator<Item = (impl AsRef<[u8]>, SystemTime)>,
    ) -> impl Future<Output = Result<()>> + Send {
        let prefix = |time| format::delay_prefix(format::epoch_millis(time));
        self.put_named(items.into_iter().map(move |(item, time)| (prefix(time), item)))
    }
}
