//! What all rows share: the server, its relays, the workers and the current tree.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use zk_proto::Request;
use zk_testserver::{ApacheBuilder, ApacheEnsemble, ApacheServer};

use crate::implementation::Implementation;
use crate::measure::percentile;
use crate::platform;
use crate::relay::Relay;
use crate::remote::Remote;
use crate::socket::Socket;
use crate::target::Target;

const DELAY: Duration = Duration::from_millis(1);
const SERVER_WARM_UP: Duration = Duration::from_secs(5);
const ROUND_TRIP_PROBES: usize = 301;

/// Granted whatever a client asks for, so that all keep their defaults and none expires while held up.
const SESSION_TIMEOUT: Duration = Duration::from_secs(40);

/// The settings of every Apache ZooKeeper whose speed matters.
pub(crate) fn apache() -> ApacheBuilder {
    apache_with_quick_start().stock_jit()
}

/// The same with the launcher's JVM options, for servers that only count.
pub(crate) fn apache_with_quick_start() -> ApacheBuilder {
    let builder =
        ApacheServer::builder().stock_ticks().session_timeout_bounds(SESSION_TIMEOUT, SESSION_TIMEOUT);
    match platform::memory_backed_folder() {
        Some(folder) => builder.data_parent(folder),
        None => builder,
    }
}

/// Three servers that talk to each other directly, which those that allow `reconfig` do.
pub(crate) async fn start_ensemble(settings: ApacheBuilder) -> Result<ApacheEnsemble> {
    Ok(settings.reconfig().start_ensemble().await?)
}

/// The workers that are between jobs. They live on, so that the JVM stays warm.
#[derive(Debug, Default)]
pub(crate) struct Workers(BTreeMap<Implementation, Remote>);

impl Workers {
    /// A worker that fails is not put back, and so is replaced.
    pub(crate) async fn take(&mut self, implementation: Implementation) -> Result<Remote> {
        match self.0.remove(&implementation) {
            Some(worker) => Ok(worker),
            None => Remote::start(implementation).await,
        }
    }

    pub(crate) fn put_back(&mut self, implementation: Implementation, worker: Remote) {
        self.0.insert(implementation, worker);
    }
}

#[derive(Debug)]
pub(crate) struct Harness {
    pub(crate) workers: Workers,
    pub(crate) target: Target,
    pub(crate) delayed: Relay,
    /// Adds no delay, and is held up and cut.
    pub(crate) faulty: Relay,
    pub(crate) server: ApacheServer,
    pub(crate) secure: Option<Secure>,
    pub(crate) durable: Option<Durable>,
    /// The `zk` command.
    pub(crate) zk: PathBuf,
    server_warm_up: Duration,
}

/// A second server, since TLS would move the plain port to Netty too.
#[derive(Debug)]
pub(crate) struct Secure {
    pub(crate) target: Target,
    _server: ApacheServer,
    _identity: NamedTempFile,
}

/// Three servers with fsync.
#[derive(Debug)]
pub(crate) struct Durable {
    pub(crate) target: Target,
    _ensemble: ApacheEnsemble,
}

impl Harness {
    pub(crate) async fn start(quick: bool, zk: PathBuf) -> Result<Self> {
        let server_warm_up = if quick { Duration::ZERO } else { SERVER_WARM_UP };
        let server = apache().start().await?;
        let target = Target::connect(server.connect_string(), None).await?;
        target.warm_up(server_warm_up).await?;
        Ok(Self {
            workers: Workers::default(),
            target,
            delayed: Relay::start(server.address(), DELAY)?,
            faulty: Relay::start(server.address(), Duration::ZERO)?,
            server,
            secure: None,
            durable: None,
            zk,
            server_warm_up,
        })
    }

    pub(crate) async fn start_secure(&mut self) -> Result<()> {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let pem = made.signing_key.serialize_pem() + &made.cert.pem();
        let identity = NamedTempFile::with_suffix(".pem")?;
        fs::write(&identity, &pem)?;
        let server = apache().tls(pem, made.cert.pem()).start().await?;
        let address = server.secure_address().context("the server has no TLS port")?;
        let target = Target::connect(address.to_string(), Some(identity.path().to_owned())).await?;
        target.warm_up(self.server_warm_up).await?;
        self.secure = Some(Secure { target, _server: server, _identity: identity });
        Ok(())
    }

    /// Their data lies beside this program, since the temporary folder may be in memory.
    pub(crate) async fn start_durable(&mut self) -> Result<()> {
        let disk = env::current_exe()?.parent().context("this program is in no folder")?.to_owned();
        let ensemble = start_ensemble(apache().fsync(true).data_parent(disk)).await?;
        let follower = &ensemble.members()[ensemble.follower().await?];
        let target = Target::connect(follower.connect_string(), None).await?;
        target.warm_up(self.server_warm_up).await?;
        self.durable = Some(Durable { target, _ensemble: ensemble });
        Ok(())
    }

    /// The machine, the server and the measured round trips, in a paragraph.
    pub(crate) async fn describe(&self) -> Result<String> {
        let environment = self.server.four_letter_word("envi").await?;
        let property = |name: &str| {
            let value = environment.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
            value.and_then(|value| value.split(['-', ',']).next()).unwrap_or("unknown")
        };
        let [direct, delayed] = [self.server.address(), self.delayed.address]
            .map(|address| tokio::task::block_in_place(|| round_trip_millis(&address.to_string())));
        Ok(format!(
            "{} cores of {}, shared by clients and server. Apache ZooKeeper {} on Java {}, standalone, with its \
             data {}. A round trip takes {:.2} ms, and {:.2} ms where a row says \"delayed\".",
            thread::available_parallelism()?,
            platform::processor().as_deref().unwrap_or(std::env::consts::ARCH),
            property("zookeeper.version"),
            property("java.version"),
            if platform::memory_backed_folder().is_some() { "in memory" } else { "on disk without fsync" },
            direct?,
            delayed?,
        ))
    }
}

fn round_trip_millis(address: &str) -> Result<f64> {
    let mut socket = Socket::connect(address)?;
    let request = Request::Exists { path: "/".into(), watch: false };
    let mut times = Vec::new();
    for _ in 0..ROUND_TRIP_PROBES {
        let started = Instant::now();
        socket.ask(&request)?;
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }
    socket.close()?;
    percentile(times, 50).context("no probes")
}
