//! Counters that change by compare-and-set.

use std::marker::PhantomData;

use zk_client::{Bytes, Client, ErrorKind};

use super::atomic_value::{AtomicChange, DistributedAtomicValue};
use super::encoding::Number;
use crate::error::Result;
use crate::steps::failure;

/// A 64-bit counter that many processes change at once. Its methods are those of [`DistributedAtomicNumber`].
pub type DistributedAtomicLong = DistributedAtomicNumber<i64>;

/// A 32-bit counter that many processes change at once. Its methods are those of [`DistributedAtomicNumber`].
pub type DistributedAtomicInteger = DistributedAtomicNumber<i32>;

/// A [`DistributedAtomicLong`] or [`DistributedAtomicInteger`]. A missing or empty node counts as 0.
///
/// A change is applied once, even if its reply is lost. Rivals take turns in their order of arrival.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let invoices = zk_recipes::DistributedAtomicLong::new(&client, "/counters/invoices")?;
/// assert_eq!(invoices.increment().await?.after, 1);
/// assert_eq!(invoices.add(10).await?.after, 11);
/// # Ok(()) }
/// ```
///
/// # Errors
/// A call fails with `InvalidData` if the node holds anything but a number of the right length, and with `Timeout`
/// if its turn does not come within the client's deadline for a call. After an error a change was not applied,
/// unless [the outcome is unknown](crate::Error::is_outcome_unknown).
///
/// # Cancel safety
/// Dropping the future of any change leaves it applied once or not at all.
#[derive(Debug, Clone)]
pub struct DistributedAtomicNumber<N> {
    value: DistributedAtomicValue,
    number: PhantomData<N>,
}

impl<N: Number> DistributedAtomicNumber<N> {
    /// The counter at `path`. Nothing is sent. Fails if the path is invalid.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self { value: DistributedAtomicValue::new(client, path)?, number: PhantomData })
    }

    /// Reads the value, with every change that had finished before the call.
    ///
    /// # Errors
    /// Fails [as every call of this type can](Self#errors).
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn get(&self) -> Result<N> {
        self.decode(&self.value.get().await?)
    }

    /// Adds 1.
    ///
    /// # Errors
    /// Fails [as every call of this type can](Self#errors).
    pub async fn increment(&self) -> Result<AtomicChange<N>> {
        self.add(N::from(1)).await
    }

    /// Subtracts 1.
    ///
    /// # Errors
    /// Fails [as every call of this type can](Self#errors).
    pub async fn decrement(&self) -> Result<AtomicChange<N>> {
        self.subtract(N::from(1)).await
    }

    /// Adds `delta`. Overflow is an error, and changes nothing.
    pub async fn add(&self, delta: N) -> Result<AtomicChange<N>> {
        self.calculate(|value| value.checked_add(delta)).await
    }

    /// Subtracts `delta`. Overflow is an error, and changes nothing.
    pub async fn subtract(&self, delta: N) -> Result<AtomicChange<N>> {
        self.calculate(|value| value.checked_sub(delta)).await
    }

    /// Replaces the value, whatever number it is. A node that holds something else is an error, and stays.
    ///
    /// # Errors
    /// Fails [as every call of this type can](Self#errors).
    #[doc(alias = "forceSet", alias = "trySet")]
    pub async fn set(&self, value: N) -> Result<AtomicChange<N>> {
        self.calculate(|_| Some(value)).await
    }

    /// Replaces the value if it is `expected`, and returns whether it was.
    ///
    /// # Errors
    /// Fails [as every call of this type can](Self#errors).
    #[doc(alias = "compareAndSet")]
    pub async fn compare_and_set(&self, expected: N, value: N) -> Result<bool> {
        self.value.write_if(|data| Ok((self.decode(&data)? == expected).then(|| value.encode()))).await
    }

    /// Stores this value if there is none yet, and returns whether it did. There is none if the node is missing, or
    /// was created as the parent of other nodes and has never been written.
    ///
    /// # Errors
    /// Fails [as every call of this type can](Self#errors).
    pub async fn initialize(&self, value: N) -> Result<bool> {
        self.value.initialize(value.encode()).await
    }

    /// Writes what `formula` makes of the value. It returns `None` on overflow.
    async fn calculate(&self, formula: impl Fn(N) -> Option<N>) -> Result<AtomicChange<N>> {
        let mut last = None;
        let written = self.value.write_if(|data| {
            let before = self.decode(&data)?;
            last = formula(before).map(|after| AtomicChange { before, after });
            Ok(last.map(|change| change.after.encode()))
        });
        written.await?;
        last.ok_or_else(|| {
            let problem = format!("the counter would overflow {} bits", size_of::<N>() * 8);
            failure("update", self.path(), ErrorKind::InvalidArgument(problem)).into()
        })
    }

    /// Returns a handle whose calls share one deadline, counted from now.
    pub(super) fn as_one_call(&self) -> Self {
        Self { value: self.value.as_one_call(), number: PhantomData }
    }

    pub(super) fn path(&self) -> &str {
        self.value.path()
    }

    fn decode(&self, data: &Bytes) -> Result<N> {
        if data.is_empty() { Ok(N::from(0)) } else { Ok(N::decode(self.path(), data)?) }
    }
}
