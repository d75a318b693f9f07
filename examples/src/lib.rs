//! What the examples share: a server to run on, and a client for it.

#[cfg(doctest)]
mod manual {
    include!(concat!(env!("OUT_DIR"), "/manual.rs"));
}

use std::error::Error;

use zk_client::Client;
use zk_testserver::TestServer;

/// The result of an example.
pub type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

/// The ensemble that `ZK_CONNECT` names, or else a bundled server that lives as long as this does.
#[derive(Debug)]
pub struct Ensemble {
    connect_string: String,
    bundled: Option<TestServer>,
}

impl Ensemble {
    /// Finds or starts it.
    ///
    /// # Cancel safety
    /// Dropping the future stops a server that it started.
    pub async fn start() -> Outcome<Self> {
        if let Some(named) = std::env::var_os("ZK_CONNECT").filter(|named| !named.is_empty()) {
            return Ok(Self { connect_string: named.to_string_lossy().into_owned(), bundled: None });
        }
        let server = TestServer::start().await?;
        Ok(Self { connect_string: server.connect_string(), bundled: Some(server) })
    }

    /// Its connect string.
    pub fn connect_string(&self) -> &str {
        &self.connect_string
    }

    /// Opens a new session, whose nodes are all below `/rust-examples`.
    ///
    /// # Cancel safety
    /// Dropping the future closes whatever it had opened.
    pub async fn client(&self) -> Outcome<Client> {
        Ok(Client::builder()
            .connect_string(&self.connect_string)
            .namespace("rust-examples")
            .connect()
            .await?)
    }

    /// The bundled server, unless the example runs on a real ensemble.
    pub fn bundled(&self) -> Option<&TestServer> {
        self.bundled.as_ref()
    }
}

/// Reads a node that holds a number as text.
///
/// # Cancel safety
/// Dropping the future has no effect.
pub async fn read_number(client: &Client, path: impl AsRef<str>) -> Outcome<i64> {
    Ok(str::from_utf8(&client.get_data().for_path(path).await?.data)?.parse()?)
}
