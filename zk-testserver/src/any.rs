//! One switch that runs the same test on the bundled server or on Apache ZooKeeper.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;
use std::{env, io};

use crate::{ApacheBuilder, ApacheServer, Builder, Control, Setting, TestServer, Version};

const VARIABLE: &str = "ZK_TEST_SERVER";

/// A kind of server, as named by `ZK_TEST_SERVER`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    /// `bundled` or `bundled-3.8`: a [`TestServer`] that acts as this release.
    Bundled(Version),
    /// `apache`: an [`ApacheServer`].
    Apache,
}

impl Backend {
    /// The choice in `ZK_TEST_SERVER`; `bundled` if it is unset or empty.
    ///
    /// # Errors
    /// If the variable names no kind of server.
    pub fn from_env() -> io::Result<Self> {
        env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().parse()
    }
}

impl FromStr for Backend {
    type Err = io::Error;

    fn from_str(name: &str) -> io::Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "" | "bundled" => Ok(Self::Bundled(Version::default())),
            "bundled-3.8" => Ok(Self::Bundled(Version::V3_8)),
            "apache" => Ok(Self::Apache),
            _ => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("{VARIABLE} is {name:?}, but must be bundled, bundled-3.8 or apache"),
            )),
        }
    }
}

/// A path on which a session has one or more watches, of any kinds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct WatchedPath {
    /// The node, which need not exist.
    pub path: String,
    /// Who watches it.
    pub session_id: i64,
}

impl WatchedPath {
    /// What [`AnyServer::watches`] gives, for any bundled server or cluster.
    pub fn on(server: &Control) -> Vec<Self> {
        Self::distinct(server.watches().into_iter().map(|watch| (watch.session_id, watch.path)))
    }

    fn distinct(watches: impl IntoIterator<Item = (i64, String)>) -> Vec<Self> {
        let all = watches.into_iter().map(|(session_id, path)| Self { path, session_id });
        all.collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// A standalone server of either kind, with what both can do. Dropping it stops it.
///
/// [`start`](Self::start) gives both kinds a 100 ms tick and a container sweep every 100 ms. For other
/// settings, use [`start_with`](Self::start_with) or wrap a server of your own in its variant.
///
/// ```
/// use zk_client::{Client, CreateMode};
/// use zk_testserver::AnyServer;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// // With ZK_TEST_SERVER=apache, this is Apache ZooKeeper.
/// let server = AnyServer::start().await?;
/// let client = Client::connect(server.connect_string()).await?;
/// client.create().with_mode(CreateMode::Ephemeral).for_path("/worker", "").await?;
/// assert_eq!(server.ephemerals().await?, ["/worker"]);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub enum AnyServer {
    /// The bundled server.
    Bundled(TestServer),
    /// Apache ZooKeeper.
    Apache(Box<ApacheServer>),
}

impl AnyServer {
    /// How often a server from [`start`](Self::start) deletes emptied containers and expired TTL nodes.
    pub const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

    /// Starts the kind of server that `ZK_TEST_SERVER` names.
    ///
    /// # Errors
    /// If the variable names no kind of server, and as [`start_on`](Self::start_on).
    ///
    /// # Cancel safety
    /// Dropping the future leaves nothing running.
    pub async fn start() -> io::Result<Self> {
        Self::start_on(Backend::from_env()?).await
    }

    /// Starts this kind of server. Apache ZooKeeper needs a JDK, to
    /// [list child watches](crate::ApacheBuilder::list_child_watches).
    ///
    /// # Errors
    /// As [`TestServer::start`] or [`ApacheServer::start`].
    ///
    /// # Cancel safety
    /// Dropping the future leaves nothing running.
    pub async fn start_on(backend: Backend) -> io::Result<Self> {
        Self::start_with(backend, &[]).await
    }

    /// Starts this kind of server with these settings. If Apache ZooKeeper honours one of them only in an
    /// ensemble, the server is [a follower](crate::ApacheBuilder::start_follower).
    ///
    /// # Errors
    /// As [`TestServer::start`] or [`ApacheServer::start`].
    ///
    /// # Cancel safety
    /// Dropping the future leaves nothing running.
    pub async fn start_with(backend: Backend, settings: &[Setting]) -> io::Result<Self> {
        let all = [Setting::SweepInterval(Self::SWEEP_INTERVAL)].into_iter().chain(settings.iter().copied());
        Ok(match backend {
            Backend::Bundled(version) => {
                let builder = all.fold(TestServer::builder().version(version), Builder::setting);
                Self::Bundled(builder.start().await?)
            }
            Backend::Apache => {
                let builder = all.fold(ApacheServer::builder().list_child_watches(), ApacheBuilder::setting);
                let server = if settings.iter().any(|setting| setting.needs_ensemble()) {
                    builder.start_follower().await?
                } else {
                    builder.start().await?
                };
                Self::Apache(server.into())
            }
        })
    }

    /// Where clients connect. It stays the same across restarts.
    pub fn address(&self) -> SocketAddr {
        match self {
            Self::Bundled(server) => server.address(),
            Self::Apache(server) => server.address(),
        }
    }

    /// The address as a connect string.
    pub fn connect_string(&self) -> String {
        match self {
            Self::Bundled(server) => server.connect_string(),
            Self::Apache(server) => server.connect_string(),
        }
    }

    /// Closes every connection and refuses new ones, as a crash would. The data stays.
    pub fn stop(&self) {
        match self {
            Self::Bundled(server) => server.stop(),
            Self::Apache(server) => server.kill(),
        }
    }

    /// Stops the server if it runs, and starts it on the same port with its nodes and sessions.
    ///
    /// # Errors
    /// As [`Control::restart`] or [`ApacheServer::restart`].
    ///
    /// # Cancel safety
    /// Once polled, the server starts even if the future is dropped.
    pub async fn restart(&self) -> io::Result<()> {
        match self {
            Self::Bundled(server) => server.restart(),
            Self::Apache(server) => server.restart().await,
        }
    }

    /// Like [`restart`](Self::restart), but with no nodes and no sessions.
    ///
    /// # Errors
    /// As [`Control::restart`] or [`ApacheServer::restart`].
    ///
    /// # Cancel safety
    /// Once polled, the data is gone and the server starts even if the future is dropped.
    pub async fn restart_wiped(&self) -> io::Result<()> {
        match self {
            Self::Bundled(server) => server.restart_wiped(),
            Self::Apache(server) => server.restart_wiped().await,
        }
    }

    /// Each watched path, once per session, in order. Data, child, persistent and recursive watches all count.
    ///
    /// # Errors
    /// On Apache ZooKeeper, if the server does not answer its four letter words.
    ///
    /// # Cancel safety
    /// It only asks; dropping it changes nothing.
    pub async fn watches(&self) -> io::Result<Vec<WatchedPath>> {
        Ok(match self {
            Self::Bundled(server) => WatchedPath::on(server),
            Self::Apache(server) => {
                WatchedPath::distinct(paths_by_session(&server.four_letter_word("wchc").await?)?)
            }
        })
    }

    /// How many [`watches`](Self::watches) there are.
    ///
    /// # Errors
    /// On Apache ZooKeeper, if the server does not answer its four letter words.
    ///
    /// # Cancel safety
    /// It only asks; dropping it changes nothing.
    pub async fn watch_count(&self) -> io::Result<usize> {
        Ok(self.watches().await?.len())
    }

    /// The paths of all ephemeral nodes, whatever their ACLs, in order.
    ///
    /// # Errors
    /// On Apache ZooKeeper, if the server does not answer its four letter words.
    ///
    /// # Cancel safety
    /// It only asks; dropping it changes nothing.
    pub async fn ephemerals(&self) -> io::Result<Vec<String>> {
        let mut paths: Vec<_> = match self {
            Self::Bundled(server) => {
                server.check_leaks().err().map(|left| left.ephemerals).unwrap_or_default()
            }
            Self::Apache(server) => {
                let dump = server.four_letter_word("dump").await?;
                let start = dump.find("\nSessions with Ephemerals").ok_or_else(|| unexpected(&dump))?;
                let section = dump[start..].lines().skip(2).take_while(|line| line.starts_with(['0', '\t']));
                section.filter_map(|line| line.strip_prefix('\t')).map(str::to_owned).collect()
            }
        };
        paths.sort_unstable();
        Ok(paths)
    }
}

/// Reads session ids in hex, each followed by its paths, indented.
fn paths_by_session(listing: &str) -> io::Result<Vec<(i64, String)>> {
    let mut session = 0;
    let mut paths = Vec::new();
    for line in listing.lines().filter(|line| !line.is_empty()) {
        if let Some(path) = line.strip_prefix('\t') {
            paths.push((session, path.to_owned()));
        } else {
            let id = line.strip_prefix("0x").and_then(|hex| u64::from_str_radix(hex, 16).ok());
            session = id.ok_or_else(|| unexpected(line))?.cast_signed();
        }
    }
    Ok(paths)
}

fn unexpected(answer: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("Apache ZooKeeper answered {answer:?}"))
}
