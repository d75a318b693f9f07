//! The mutex.

use zk_client::Client;

use super::deref_to;
use super::handle::Lock;
use super::queue::Role;
use crate::error::Result;

/// A fair lock with one holder, shared with Java's `InterProcessMutex` on the same path. Its calls are those of
/// [`Lock`].
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let mutex = zk_recipes::InterProcessMutex::new(&client, "/locks/invoice-42")?;
/// let guard = mutex.acquire().await?;
/// println!("held, with fencing token {}", guard.fencing_token());
/// guard.release().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct InterProcessMutex(Lock);

impl InterProcessMutex {
    /// Returns a handle on the lock at `path`. Nothing is sent; the path and its parents are created when needed.
    ///
    /// # Errors
    /// It fails if `path` is not a valid ZooKeeper path.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Lock::queue(client, path.as_ref(), Role::Mutex, client.identity()).map(Self)
    }
}

deref_to!(InterProcessMutex, 0: Lock);
