//! The sessions of a command that can name other servers.

use zk_client::Client;

use crate::connection::Connection;
use crate::failure::Outcome;
use crate::grammar::Location;

/// Opens a session only when a path needs it, so that two files can be compared with no server.
pub(crate) struct Sessions<'a> {
    connection: &'a Connection,
    /// The session for plain paths.
    usual: Option<Client>,
    opened: Vec<Client>,
}

impl<'a> Sessions<'a> {
    pub(crate) fn new(connection: &'a Connection, usual: Option<&Client>) -> Self {
        Self { connection, usual: usual.cloned(), opened: Vec::new() }
    }

    pub(super) fn max_request_size(&self) -> usize {
        self.connection.max_request_size().unwrap_or(0)
    }

    pub(super) async fn for_location(&mut self, location: &Location) -> Outcome<Client> {
        let client = match (&location.servers, &self.usual) {
            (None, Some(usual)) => return Ok(usual.clone()),
            (None, None) => self.usual.insert(self.connection.open().await?).clone(),
            (Some(servers), _) => self.connection.with_servers(servers).without_namespace().open().await?,
        };
        self.opened.push(client.clone());
        Ok(client)
    }

    pub(super) async fn close(self) {
        futures::future::join_all(self.opened.iter().map(Client::close)).await;
    }
}
