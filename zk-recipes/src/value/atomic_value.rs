//! Bytes that change by compare-and-set.

use zk_client::{Bytes, Client, IntoData, RecipeExt, ZkPath};

use super::update::{Outcome, initialize, read_latest, update};
use crate::error::Result;
use crate::steps::checked_path;

/// Bytes that many processes change atomically. A missing node counts as empty.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let phase = zk_recipes::DistributedAtomicValue::new(&client, "/rollout/phase")?;
/// phase.initialize("canary").await?;
/// assert!(phase.compare_and_set("canary", "everywhere").await?);
/// assert_eq!(phase.get().await?, "everywhere");
/// # Ok(()) }
/// ```
///
/// # Errors
/// A change starts over when a rival was faster, until the client's deadline for a call. After an error it was not
/// applied, unless [the outcome is unknown](crate::Error::is_outcome_unknown).
///
/// # Cancel safety
/// Dropping the future of any change leaves it applied once or not at all.
#[derive(Debug, Clone)]
pub struct DistributedAtomicValue {
    client: Client,
    path: ZkPath,
}

/// A value before and after one change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AtomicChange<T = i64> {
    /// Curator's `preValue`.
    pub before: T,
    /// Curator's `postValue`.
    pub after: T,
}

impl DistributedAtomicValue {
    /// The value at `path`. Nothing is sent. Fails if the path is invalid.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self { client: client.clone(), path: checked_path("atomic value", path.as_ref())? })
    }

    /// Reads the value, with every change that had finished before the call.
    ///
    /// # Errors
    /// Fails [as every call of this type can](Self#errors).
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn get(&self) -> Result<Bytes> {
        Ok(read_latest(&self.client, &self.path).await?.map(|node| node.data).unwrap_or_default())
    }

    /// Replaces the value, whatever it is.
    ///
    /// # Errors
    /// Fails [as every call of this type can](Self#errors).
    #[doc(alias = "forceSet", alias = "trySet")]
    pub async fn set(&self, value: impl IntoData) -> Result<AtomicChange<Bytes>> {
        let value = value.into_data();
        self.update(|_| value.clone()).await
    }

    /// Replaces the value with what `change` makes of it. `change` runs again whenever a rival was faster.
    ///
    /// # Errors
    /// Fails [as every call of this type can](Self#errors).
    pub async fn update<D: IntoData>(
        &self,
        mut change: impl FnMut(&Bytes) -> D,
    ) -> Result<AtomicChange<Bytes>> {
        let mut last = AtomicChange { before: Bytes::new(), after: Bytes::new() };
        let written = self.write_if(|before| {
            last.after = change(&before).into_data();
            last.before = before;
            Ok(Some(last.after.clone()))
        });
        written.await?;
        Ok(last)
    }

    /// Replaces the value if it is `expected`, and returns whether it was.
    ///
    /// # Errors
    /// Fails [as every call of this type can](Self#errors).
    #[doc(alias = "compareAndSet")]
    pub async fn compare_and_set(&self, expected: impl IntoData, value: impl IntoData) -> Result<bool> {
        let (expected, value) = (expected.into_data(), value.into_data());
        self.write_if(|current| Ok((current == expected).then(|| value.clone()))).await
    }

    /// Stores this value if there is none yet, and returns whether it did. There is none if the node is missing, or
    /// was created as the parent of other nodes and has never been written.
    ///
    /// # Errors
    /// Fails [as every call of this type can](Self#errors).
    pub async fn initialize(&self, value: impl IntoData) -> Result<bool> {
        initialize(&self.client, &self.path, &value.into_data()).await
    }

    /// Returns a handle whose calls share one deadline, counted from now.
    pub(super) fn as_one_call(&self) -> Self {
        Self { client: self.client.as_one_call(), path: self.path.clone() }
    }

    pub(super) fn path(&self) -> &str {
        &self.path
    }

    /// Writes what `decide` makes of the current value, unless it declines. Returns whether it wrote.
    pub(super) async fn write_if(
        &self,
        mut decide: impl FnMut(Bytes) -> Result<Option<Bytes>>,
    ) -> Result<bool> {
        let outcome = update(&self.client, "update", &self.path, |node| {
            decide(node.map(|node| node.data.clone()).unwrap_or_default())
        });
        Ok(!matches!(outcome.await?, Outcome::Declined))
    }
}
