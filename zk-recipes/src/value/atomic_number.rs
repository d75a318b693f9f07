//! A counter that changes by compare-and-set.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;
use zk_client::{Client, ErrorCode, ErrorKind, Op, RecipeExt, RetryPolicy, ZkPath};

use super::number_bytes;
use crate::Result;
use crate::receipt::commit_once;
use crate::steps::{checked_path, ensure_parents, failure, is_refusal, tolerate};

/// The bounds of the pause after losing to a rival.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A 64-bit counter that many processes change at once. A missing or empty node counts as 0.
///
/// A change is applied once, even if its reply is lost, and starts over when a rival was faster. After an error it
/// was not applied, unless [the outcome is unknown](crate::Error::is_outcome_unknown).
///
/// # Cancel safety
/// Dropping the future of any change leaves it applied once or not at all.
#[derive(Debug, Clone)]
pub struct DistributedAtomicLong {
    client: Client,
    path: ZkPath,
    /// Clones take turns, since racing would only fail each other's writes.
    turn: Arc<Mutex<()>>,
}

/// A counter's value on both sides of one change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AtomicChange {
    /// Curator's `preValue`.
    pub before: i64,
    /// Curator's `postValue`.
    pub after: i64,
}

/// A value, and the version of its node if there is one.
type Reading = (i64, Option<i32>);

impl DistributedAtomicLong {
    /// The counter at `path`. Nothing is sent.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self {
            client: client.clone(),
            path: checked_path("counter", path.as_ref())?,
            turn: Arc::default(),
        })
    }

    /// The value, with every change that had finished before the call.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn get(&self) -> Result<i64> {
        Ok(self.read_latest(&self.client.as_one_call()).await?.0)
    }

    /// Adds 1.
    pub async fn increment(&self) -> Result<AtomicChange> {
        self.add(1).await
    }

    /// Subtracts 1.
    pub async fn decrement(&self) -> Result<AtomicChange> {
        self.subtract(1).await
    }

    /// Adds `delta`. Overflow is an error, and changes nothing.
    pub async fn add(&self, delta: i64) -> Result<AtomicChange> {
        self.calculate(|value| value.checked_add(delta)).await
    }

    /// Subtracts `delta`. Overflow is an error, and changes nothing.
    pub async fn subtract(&self, delta: i64) -> Result<AtomicChange> {
        self.calculate(|value| value.checked_sub(delta)).await
    }

    /// Replaces the value, whatever number it is. A node that holds something else is an error, and stays.
    #[doc(alias = "forceSet", alias = "trySet")]
    pub async fn set(&self, value: i64) -> Result<AtomicChange> {
        self.calculate(|_| Some(value)).await
    }

    /// Replaces the value if it is `expected`, and returns whether it was.
    pub async fn compare_and_set(&self, expected: i64, value: i64) -> Result<bool> {
        Ok(self.change(|(current, _)| (current == expected).then_some(value)).await?.is_some())
    }

    /// Creates the node with this value if there is none, and returns whether it did.
    pub async fn initialize(&self, value: i64) -> Result<bool> {
        Ok(self.change(|(_, version)| version.is_none().then_some(value)).await?.is_some())
    }

    async fn calculate(&self, formula: impl Fn(i64) -> Option<i64>) -> Result<AtomicChange> {
        let overflow = || ErrorKind::InvalidArgument("the counter would overflow 64 bits".into());
        let change = self.change(|(value, _)| formula(value)).await?;
        Ok(change.ok_or_else(|| failure("counter", &self.path, overflow()))?)
    }

    /// Writes what `decide` makes of the current value, unless it declines.
    async fn change(&self, decide: impl Fn(Reading) -> Option<i64>) -> Result<Option<AtomicChange>> {
        let client = self.client.as_one_call();
        let _turn = self.turn.lock().await;
        // Losing to a rival uses up none of the caller's retries.
        let pacer = client.with_shared_retries();
        loop {
            let began = Instant::now();
            let mut reading = self.read(&client).await?;
            // A write finds out by itself that its server lagged. Declining does not.
            if decide(reading).is_none() {
                reading = self.read_latest(&client).await?;
            }
            let Some(after) = decide(reading) else { return Ok(None) };
            let write = match reading.1 {
                Some(version) => Op::set_data(&self.path, after.to_be_bytes()).with_version(version),
                None => Op::create(&self.path, after.to_be_bytes()),
            };
            match commit_once(&client, &self.path, &[write]).await {
                Ok(()) => return Ok(Some(AtomicChange { before: reading.0, after })),
                Err(error) if is_refusal(&error, ErrorCode::NoNode) => {
                    ensure_parents(&client, &self.path).await?;
                }
                Err(error) if matches!(error.code(), Some(ErrorCode::BadVersion | ErrorCode::NodeExists)) => {
                    // One rival wins each round, so without pauses n of them would make n² tries.
                    let first = began.elapsed().clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                    let pauses = RetryPolicy::bounded_exponential_backoff(first, LONGEST_PAUSE, u32::MAX);
                    let too_late = failure("counter", &self.path, ErrorKind::Timeout);
                    pacer.with_retry_policy(pauses).back_off(too_late).await?;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn read_latest(&self, client: &Client) -> Result<Reading> {
        let mut pipeline = client.pipeline();
        let synced = pipeline.read(client.sync(), &self.path);
        let node = pipeline.read(client.get_data(), &self.path);
        let mut replies = pipeline.send().await?;
        replies.take(synced)?;
        self.decode(replies.take(node))
    }

    async fn read(&self, client: &Client) -> Result<Reading> {
        self.decode(client.get_data().for_path(&self.path).await)
    }

    fn decode(&self, read: zk_client::Result<zk_client::NodeData>) -> Result<Reading> {
        let Some(node) = tolerate(read, ErrorCode::NoNode)? else { return Ok((0, None)) };
        let bytes = if node.data.is_empty() { [0; 8] } else { number_bytes(&self.path, &node.data)? };
        Ok((i64::from_be_bytes(bytes), Some(node.stat.version)))
    }
}
