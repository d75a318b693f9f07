//! The answer to a readiness probe.

use std::fmt;

use super::Client;
use crate::status::{ConnectionState, Status};

/// Whether a client can do its work now, and why not; from [`Client::health`]. It prints as one line, fit for the
/// body of a probe's response.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// The state of the connection.
    pub status: Status,
    /// What is wrong; `None` if the client is ready.
    pub problem: Option<String>,
}

impl Health {
    /// Whether the client is connected to a writable server that has answered within half a session timeout.
    pub fn is_ready(&self) -> bool {
        self.problem.is_none()
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.problem.as_deref().unwrap_or("ready"))
    }
}

impl Client {
    /// Answers a readiness probe. It sends nothing, so probing as often as you like costs the servers nothing.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_testserver::TestServer::start().await?;
    /// # let client = zk_client::Client::connect(server.connect_string()).await?;
    /// assert!(client.health().is_ready());
    /// client.close().await;
    /// assert_eq!(client.health().to_string(), "the client is closed");
    /// # Ok(()) }
    /// ```
    pub fn health(&self) -> Health {
        let published = &self.core().driver.published;
        let status = self.status();
        let problem = if published.closing.is_cancelled() {
            Some(published.stop_reason().to_string())
        } else if !status.is_connected() {
            Some(self.core().not_connected().to_string())
        } else if status.state == Some(ConnectionState::ReadOnly) {
            Some("connected to a read-only server".to_owned())
        } else if published.contact.current().is_none() {
            Some("the server has not answered for half a session timeout".to_owned())
        } else {
            None
        };
        Health { status, problem }
    }
}
