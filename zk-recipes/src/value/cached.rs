//! Unique ids, reserved from a counter in blocks.

use std::ops::Range;
use std::sync::Arc;

use tokio::sync::Mutex;
use zk_client::ErrorKind;

use super::atomic_number::DistributedAtomicLong;
use crate::error::Result;
use crate::steps::failure;

/// Hands out unique ids from memory, and reserves them from a [`DistributedAtomicLong`] in blocks.
///
/// No two handles give the same id, in this process or any other, as long as nobody lowers or deletes the counter.
/// One handle's ids grow, but those of different handles interleave. What is left of a block is lost when the last
/// clone is dropped, so ids have gaps. Clones share one block.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// use zk_recipes::{CachedAtomicLong, DistributedAtomicLong};
///
/// let counter = DistributedAtomicLong::new(&client, "/ids/orders")?;
/// let ids = CachedAtomicLong::new(counter.clone(), 1000)?;
/// assert_eq!((ids.next().await?, ids.next().await?), (1, 2));
/// assert_eq!(counter.get().await?, 1000);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct CachedAtomicLong {
    counter: DistributedAtomicLong,
    block_size: i64,
    /// The unused part of the block. Each id is one more than a number in this range.
    block: Arc<Mutex<Range<i64>>>,
}

impl CachedAtomicLong {
    /// Takes `block_size` ids at a time from `counter`. Nothing is sent. Fails if `block_size` is 0.
    pub fn new(counter: DistributedAtomicLong, block_size: u32) -> Result<Self> {
        if block_size == 0 {
            let problem = ErrorKind::InvalidArgument("a block needs at least one id".into());
            return Err(failure("counter", counter.path(), problem).into());
        }
        Ok(Self { counter, block_size: block_size.into(), block: Arc::new(Mutex::new(0..0)) })
    }

    /// Returns the next id, which is Curator's `postValue`. A new counter's first id is 1.
    ///
    /// # Errors
    /// When the block is used up, this fails as [`add`](DistributedAtomicLong::add) does. Calling it again is always
    /// safe, even after an unknown outcome: at worst a block goes unused.
    ///
    /// # Cancel safety
    /// If the future is dropped, a block may go unused. No id is given twice.
    pub async fn next(&self) -> Result<i64> {
        // The wait for a clone that is reserving a block counts towards this call's deadline.
        let counter = self.counter.as_one_call();
        let mut block = self.block.lock().await;
        loop {
            if let Some(before) = block.next() {
                return Ok(before + 1);
            }
            let reserved = counter.add(self.block_size).await?;
            *block = reserved.before..reserved.after;
        }
    }
}
