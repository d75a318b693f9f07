//! One Apache ZooKeeper process.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;
use std::{fmt, fs, io};

use tokio::time::timeout;

use super::port::Port;
use super::sandbox::{Sandbox, Streams};
use super::{ApacheBuilder, ApacheEnsemble, four_letter_word, poll_until};

const NAME: &str = "Apache ZooKeeper";
const DATA_FOLDER: &str = "data";

/// A server that is starting can leave a probe neither answered nor closed.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// An Apache ZooKeeper server on a free loopback port, with a temporary data folder.
///
/// The JVM and the folder go when this is dropped, or when the process ends in any way. The handle belongs
/// to no runtime, so tests can share one through a static. It needs the real clock, not a paused one.
///
/// ```no_run
/// use zk_client::Client;
/// use zk_testserver::ApacheServer;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let server = ApacheServer::start().await?;
/// let client = Client::connect(server.connect_string()).await?;
/// client.create().for_path("/config", "v1").await?;
///
/// server.restart().await?;
/// assert_eq!(client.get_data().for_path("/config").await?.data, "v1");
/// # Ok(()) }
/// ```
pub struct ApacheServer {
    sandbox: Sandbox,
    arguments: Vec<OsString>,
    port: Port,
    secure_port: Option<Port>,
    is_member: bool,
    /// The rest of its ensemble, if nothing else owns that.
    pub(super) peers: Option<Box<ApacheEnsemble>>,
}

impl ApacheServer {
    /// Starts a standalone server with the default settings.
    ///
    /// # Errors
    /// If Java or the jars are missing, the JVM ends, or it does not serve within two minutes. The error
    /// says which, and quotes the end of the server's log.
    ///
    /// # Cancel safety
    /// Dropping the future kills the JVM and removes its folder.
    pub async fn start() -> io::Result<Self> {
        Self::builder().start().await
    }

    /// Settings for a server or an ensemble.
    pub fn builder() -> ApacheBuilder {
        ApacheBuilder::default()
    }

    pub(super) async fn launch_standalone(settings: &ApacheBuilder) -> io::Result<Self> {
        let port = Port::reserve()?;
        let settings = settings.clone().config("clientPortAddress", port.address.ip());
        let server = Self::spawn(settings.config("clientPort", port.address.port()), port, None).await?;
        server.wait_until_up().await?;
        Ok(server)
    }

    /// Starts the JVM without waiting for it.
    pub(super) async fn spawn(settings: ApacheBuilder, port: Port, id: Option<usize>) -> io::Result<Self> {
        let mut settings = settings.config("dataDir", format!("./{DATA_FOLDER}"));
        let secure_port = settings.has_tls.then(Port::reserve).transpose()?;
        if let Some(Port { address, .. }) = &secure_port {
            settings = settings
                .config("secureClientPortAddress", address.ip())
                .config("secureClientPort", address.port());
        }
        let main_class = if id.is_some() { "quorum.QuorumPeerMain" } else { "ZooKeeperServerMain" };
        let arguments = settings.java_arguments(&format!("org.apache.zookeeper.server.{main_class}")).await?;
        let sandbox = Sandbox::new(settings.data_parent.as_deref())?;
        settings.write_files(sandbox.path())?;
        fs::create_dir(sandbox.path().join(DATA_FOLDER))?;
        if let Some(id) = id {
            fs::write(sandbox.path().join(DATA_FOLDER).join("myid"), id.to_string())?;
        }
        sandbox.spawn("java", &arguments, Streams::Logged)?;
        Ok(Self { sandbox, arguments, port, secure_port, is_member: id.is_some(), peers: None })
    }

    pub(super) async fn wait_until_up(&self) -> io::Result<()> {
        // `conf` names the data folder only once the server serves, and tells ours from any other.
        // A member cannot serve without its peers, so it only has to run.
        let folder = self.folder().file_name().unwrap_or_default().to_string_lossy();
        let (word, sign) = if self.is_member { ("ruok", "imok") } else { ("conf", &*folder) };
        poll_until("Apache ZooKeeper to start", || async {
            Ok(self.probe(word).await?.contains(sign).then_some(()))
        })
        .await
    }

    /// The answer to a word; empty if there is none, and an error if the JVM has ended.
    pub(super) async fn probe(&self, word: &str) -> io::Result<String> {
        if let Some(status) = self.sandbox.try_wait()? {
            return Err(self.sandbox.exit_error(NAME, status));
        }
        let answer = timeout(PROBE_TIMEOUT, self.four_letter_word(word)).await;
        Ok(answer.ok().and_then(Result::ok).unwrap_or_default())
    }

    /// Where clients connect. It stays the same across restarts.
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// The address as a connect string.
    pub fn connect_string(&self) -> String {
        self.address().to_string()
    }

    /// Where clients connect with TLS, if [`ApacheBuilder::tls`] was set.
    pub fn secure_address(&self) -> Option<SocketAddr> {
        self.secure_port.as_ref().map(|port| port.address)
    }

    /// The temporary folder, which holds `zoo.cfg`, `data` and `output.log`.
    pub fn folder(&self) -> &Path {
        self.sandbox.path()
    }

    /// The JVM's process id, unless it was stopped.
    pub fn pid(&self) -> Option<u32> {
        self.sandbox.pid()
    }

    /// Sends a four letter word, such as `mntr`, and returns the answer.
    ///
    /// # Errors
    /// As [`four_letter_word`].
    ///
    /// # Cancel safety
    /// Dropping the future closes its connection.
    pub async fn four_letter_word(&self, word: &str) -> io::Result<String> {
        four_letter_word(self.address(), word).await
    }

    /// Ends the JVM with SIGTERM, as `zkServer.sh stop` does, and waits for it. The data stays.
    ///
    /// # Errors
    /// If the signal cannot be sent, or the JVM has not ended within two minutes.
    ///
    /// # Cancel safety
    /// Once polled, the JVM ends even if the future is dropped.
    pub async fn stop(&self) -> io::Result<()> {
        if self.pid().is_some() {
            self.sandbox.signal("TERM")?;
            self.resume()?;
            self.sandbox.wait(NAME).await?;
        }
        Ok(())
    }

    /// Ends the JVM with SIGKILL, as a crash would. The data stays.
    pub fn kill(&self) {
        self.sandbox.kill();
    }

    /// Kills the JVM if it runs, and starts it on the same port with its nodes and sessions.
    ///
    /// A standalone server serves on return. For a member, see
    /// [`ApacheEnsemble::wait_until_serving`](super::ApacheEnsemble::wait_until_serving).
    ///
    /// # Errors
    /// If Java or the jars are missing, the JVM ends, or it does not serve within two minutes. The error
    /// says which, and quotes the end of the server's log.
    ///
    /// # Cancel safety
    /// Once polled, the server starts even if the future is dropped.
    pub async fn restart(&self) -> io::Result<()> {
        self.sandbox.spawn("java", &self.arguments, Streams::Logged)?;
        self.wait_until_up().await
    }

    /// Like [`restart`](Self::restart), but with no nodes and no sessions.
    ///
    /// # Errors
    /// If Java or the jars are missing, the JVM ends, or it does not serve within two minutes. The error
    /// says which, and quotes the end of the server's log.
    ///
    /// # Cancel safety
    /// Once polled, the data is gone and the server starts even if the future is dropped.
    pub async fn restart_wiped(&self) -> io::Result<()> {
        self.kill();
        match fs::remove_dir_all(self.folder().join(DATA_FOLDER).join("version-2")) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => self.restart().await,
        }
    }

    /// Freezes the JVM with SIGSTOP, as a long garbage collection would. Its sockets stay open.
    ///
    /// # Errors
    /// If the signal cannot be sent.
    pub fn pause(&self) -> io::Result<()> {
        self.sandbox.signal("STOP")
    }

    /// Lets a paused JVM go on.
    ///
    /// # Errors
    /// If the signal cannot be sent.
    pub fn resume(&self) -> io::Result<()> {
        self.sandbox.signal("CONT")
    }
}

impl fmt::Debug for ApacheServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApacheServer").field("address", &self.address()).finish_non_exhaustive()
    }
}
