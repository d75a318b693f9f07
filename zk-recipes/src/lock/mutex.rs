//! The mutex.

use zk_client::Client;

use super::{Role, deref_to};
use crate::{Lock, Result};

/// A fair lock with one holder, shared with Java's `InterProcessMutex` on the same path. Its calls are those of
/// [`Lock`].
///
/// ```no_run
/// # async fn run(client: zk_client::Client) -> zk_recipes::Result<()> {
/// let mutex = zk_recipes::InterProcessMutex::new(&client, "/locks/invoice-42")?;
/// let guard = mutex.acquire().await?;
/// println!("held, with token {}", guard.fencing_token());
/// guard.release().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct InterProcessMutex(Lock);

impl InterProcessMutex {
    /// A handle on the lock at `path`. Nothing is sent; the path and its parents are made when needed.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Lock::queue(client, path.as_ref(), Role::Mutex, client.identity()).map(Self)
    }
}

deref_to!(InterProcessMutex, 0: Lock);
