//! How recipes learn that the session cannot have expired, or that the server still answers.

use std::sync::Arc;

use super::Core;
use crate::error::{Error, Result};
use crate::lease::{LeaseCell, LeaseEnd, SessionLease, least_left};
use crate::session::Command;
use crate::status::SessionId;

/// Waits for the lease in `cell` to run, and asks for a heartbeat meanwhile.
async fn wait_for_lease(core: &Core, cell: &LeaseCell) -> Result<SessionLease> {
    let published = &core.driver.published;
    loop {
        let begun = cell.begun.notified();
        if let Some(lease) = cell.current() {
            return Ok(lease);
        }
        core.driver.post(Command::Heartbeat);
        if published.closing.run_until_cancelled(begun).await.is_none() {
            return Err(Error::new("lease", None, published.stop_reason()));
        }
    }
}

/// While one of these exists, heartbeats go through the quorum, which renews the session's lease. That costs the
/// ensemble six transactions in each session timeout.
///
/// Make it before the write that takes a lock, and keep it for as long as the lock is held or about to be granted.
/// It comes from [`RecipeExt::lease_keeper`](crate::RecipeExt::lease_keeper).
///
/// ```
/// use zk_client::RecipeExt;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let keeper = client.lease_keeper();
/// let lease = keeper.lease().await?;
/// assert!(lease.remaining()? < client.session_timeout());
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct LeaseKeeper(Arc<Core>);

impl LeaseKeeper {
    pub(crate) fn new(core: Arc<Core>) -> Self {
        let is_first = core.driver.demand.add_lease_keeper();
        let keeper = Self(core);
        // A lease that nobody kept may be nearly over.
        if is_first
            && let Some(lease) = keeper.current()
            && let Some(timeout) = keeper.0.driver.published.status.get().session_timeout
        {
            lease.end_if_shorter_than(least_left(timeout));
        }
        keeper
    }

    /// The lease that runs now, if one does. One normally does once a write has succeeded. A client that has
    /// been idle, with no keeper for more than a session timeout, needs a second write.
    pub fn current(&self) -> Option<SessionLease> {
        self.0.driver.published.lease.current()
    }

    /// Waits, without a deadline, for a running lease; it may be that of a later session.
    ///
    /// # Errors
    /// Fails only when the client closes.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn lease(&self) -> Result<SessionLease> {
        wait_for_lease(&self.0, &self.0.driver.published.lease).await
    }
}

impl Clone for LeaseKeeper {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl Drop for LeaseKeeper {
    fn drop(&mut self) {
        self.0.driver.demand.remove_lease_keeper();
    }
}

/// Tells a cache whether its server still answers. It comes from
/// [`RecipeExt::contact_keeper`](crate::RecipeExt::contact_keeper).
///
/// By default it costs nothing but the session's pings. With
/// [`quorum_check`](crate::ClientBuilder::quorum_check) it holds a [`LeaseKeeper`], and contact means that the
/// quorum answers.
#[derive(Debug, Clone)]
pub struct ContactKeeper {
    core: Arc<Core>,
    lease_keeper: Option<LeaseKeeper>,
}

impl ContactKeeper {
    pub(crate) fn new(core: Arc<Core>) -> Self {
        Self { lease_keeper: core.settings.quorum_check.then(|| LeaseKeeper::new(core.clone())), core }
    }

    fn cell(&self) -> &LeaseCell {
        let published = &self.core.driver.published;
        if self.lease_keeper.is_some() { &published.lease } else { &published.contact }
    }

    /// The present stretch of contact, if there is contact.
    pub fn current(&self) -> Option<Contact> {
        self.cell().current().map(Contact)
    }

    /// Waits, without a deadline, for contact; it may be that of a later session.
    ///
    /// # Errors
    /// Fails only when the client closes.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn contact(&self) -> Result<Contact> {
        wait_for_lease(&self.core, self.cell()).await.map(Contact)
    }
}

/// An unbroken stretch of time in which a writable server has answered the client. It ends, for good, half a session
/// timeout after the last answered request was sent. It does not prove that the session lives, so never rest a
/// lock on it.
#[derive(Debug, Clone)]
pub struct Contact(SessionLease);

impl Contact {
    /// The session that the contact is in.
    pub fn session_id(&self) -> SessionId {
        self.0.session_id()
    }

    /// Whether the contact still lasts. It reads the clock, so it is right straight after a process pause.
    pub fn is_valid(&self) -> bool {
        self.0.is_valid()
    }

    /// Waits for the contact to end.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn ended(&self) -> LeaseEnd {
        self.0.ended().await
    }
}
