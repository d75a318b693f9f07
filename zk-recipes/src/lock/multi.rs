//! Several locks as one.

use std::collections::HashMap;

use zk_client::{Client, Error, ErrorKind, RecipeExt};

use super::acquire::Part;
use super::deref_to;
use super::handle::Lock;
use super::lease::lock_kind::Multi;
use super::mutex::InterProcessMutex;
use crate::error::Result;
use crate::steps::failure;
use crate::telemetry::LockKind;

/// Several locks, taken all or none under one deadline and one guard, which is lost when any of them is. Its
/// calls are those of [`Lock`].
///
/// It waits for its members in the order of their paths, so two multi-locks cannot deadlock.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// use zk_recipes::{InterProcessMultiLock, InterProcessReadWriteLock};
///
/// let accounts = InterProcessMultiLock::new(&client, ["/accounts/b", "/accounts/a"])?;
/// let rates = InterProcessReadWriteLock::new(&client, "/rates")?;
/// let transfer = InterProcessMultiLock::builder().with(&accounts).with(rates.read_lock()).build()?;
///
/// let guard = transfer.acquire().await?;
/// assert!(guard.fencing_token_of("/accounts/a").is_some());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct InterProcessMultiLock(Lock<Multi>);

impl InterProcessMultiLock {
    /// Returns a multi-lock of an [`InterProcessMutex`] for each of these paths. Nothing is sent.
    ///
    /// # Errors
    /// It fails if there is no path, or if one is not a valid ZooKeeper path.
    pub fn new(client: &Client, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let mut builder = Self::builder();
        for path in paths {
            let mutex = InterProcessMutex::new(client, path)?;
            builder = builder.with(&mutex);
        }
        builder.build()
    }

    /// Starts a multi-lock of any mix of one client's locks.
    pub fn builder() -> MultiLockBuilder {
        MultiLockBuilder::default()
    }
}

deref_to!(InterProcessMultiLock, 0: Lock<Multi>);

/// Collects the members of an [`InterProcessMultiLock`].
#[derive(Debug, Clone, Default)]
#[must_use = "call build to get the lock"]
pub struct MultiLockBuilder {
    parts: Vec<Part>,
    keeps_order: bool,
}

fn is_same_lock(one: &Part, other: &Part) -> bool {
    match (one, other) {
        (Part::Place(one), Part::Place(other)) => one.role == other.role,
        (Part::Permits(one), Part::Permits(other)) => one.is_exclusive && other.is_exclusive,
        _ => false,
    }
}

impl MultiLockBuilder {
    /// Adds a lock. One that is added twice is taken once.
    pub fn with<K>(mut self, lock: &Lock<K>) -> Self {
        self.parts.extend_from_slice(&lock.parts);
        self
    }

    /// Waits for the members in the order in which they were added, as Java's multi-lock does. Then all who
    /// take several of these locks must use the same order.
    pub fn in_given_order(self) -> Self {
        Self { keeps_order: true, ..self }
    }

    /// Returns the multi-lock. Nothing is sent.
    ///
    /// # Errors
    /// It fails with no members, with members of several clients or namespaces, or with two different locks on one path.
    pub fn build(self) -> Result<InterProcessMultiLock> {
        let invalid = |problem: &str| ErrorKind::InvalidArgument(problem.to_owned());
        let Self { mut parts, keeps_order } = self;
        if !keeps_order {
            parts.sort_by(|one, other| one.home().server_path.cmp(&other.home().server_path));
        }
        let first = parts.first().map(Part::home);
        let home =
            first.ok_or_else(|| Error::new("multi-lock", None, invalid("it needs at least one lock")))?;
        let mut seen = HashMap::new();
        let mut members = Vec::new();
        for part in &parts {
            let refuse = |problem| Err(failure("multi-lock", &part.home().path, invalid(problem)).into());
            let client = &part.home().client;
            if !client.shares_session_with(&home.client) || client.namespace() != home.client.namespace() {
                return refuse("all members must be of one client and one namespace");
            }
            match seen.insert(&part.home().server_path, part) {
                None => members.push(part.clone()),
                Some(earlier) if is_same_lock(earlier, part) => {}
                Some(_) => {
                    return refuse("two members at this path could wait for each other; add one of them");
                }
            }
        }
        Ok(InterProcessMultiLock(Lock::of(home.clone(), members.into(), LockKind::Multi)))
    }
}
