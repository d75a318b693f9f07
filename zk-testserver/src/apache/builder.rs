//! Settings, and the files and command line that they turn into.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs, io};

use super::{ApacheEnsemble, ApacheServer, classpath, java, port};

/// Jars from upstream bring Logback, which logs every request unless told otherwise.
const LOGBACK: &str = r#"<configuration>
<appender name="out" class="ch.qos.logback.core.ConsoleAppender"><encoder><pattern>%p %m%n</pattern></encoder></appender>
<root level="WARN"><appender-ref ref="out"/></root>
</configuration>"#;

/// Settings for an [`ApacheServer`] or an [`ApacheEnsemble`].
///
/// The defaults suit tests: a 100 ms tick, sessions of 200 ms to 10 minutes, no fsync, no limit on
/// connections, all four letter words, TTL nodes, and a JVM tuned to start quickly.
#[derive(Clone)]
#[must_use]
pub struct ApacheBuilder {
    classpath: Option<OsString>,
    config: BTreeMap<String, String>,
    properties: BTreeMap<String, String>,
    files: BTreeMap<&'static str, String>,
    stock_jit: bool,
    max_heap_megabytes: Option<u32>,
    lists_child_watches: bool,
    pub(super) data_parent: Option<PathBuf>,
    pub(super) has_tls: bool,
}

impl Default for ApacheBuilder {
    fn default() -> Self {
        let bare = Self {
            classpath: None,
            config: BTreeMap::new(),
            properties: BTreeMap::new(),
            files: BTreeMap::from([("logback.xml", LOGBACK.to_owned())]),
            stock_jit: false,
            max_heap_megabytes: None,
            lists_child_watches: false,
            data_parent: None,
            has_tls: false,
        };
        bare.tick(Duration::from_millis(100))
            .session_timeout_bounds(Duration::from_millis(200), Duration::from_secs(600))
            .fsync(false)
            .config("initLimit", 200)
            .config("syncLimit", 40)
            .config("maxClientCnxns", 0)
            .config("admin.enableServer", false)
            .config("4lw.commands.whitelist", "*")
            .property("zookeeper.extendedTypesEnabled", true)
            .property("zookeeper.jmx.log4j.disable", true)
            // A member that was cut off would otherwise take up to a minute to call again.
            .property("zookeeper.fastleader.maxNotificationInterval", 2000)
            .property("org.slf4j.simpleLogger.defaultLogLevel", "warn")
            .property("logback.configurationFile", "logback.xml")
    }
}

impl ApacheBuilder {
    /// The jars of the version to run, such as `apache-zookeeper-3.9.3-bin/lib/*`.
    /// The default is `ZK_CLASSPATH`, or else Debian's package.
    pub fn classpath(mut self, classpath: impl Into<OsString>) -> Self {
        self.classpath = Some(classpath.into());
        self
    }

    /// The unit in which the server expires sessions and checks on its peers.
    pub fn tick(self, tick: Duration) -> Self {
        self.config("tickTime", tick.as_millis())
    }

    /// The shortest and longest session timeouts that the server grants.
    pub fn session_timeout_bounds(self, min: Duration, max: Duration) -> Self {
        self.config("minSessionTimeout", min.as_millis()).config("maxSessionTimeout", max.as_millis())
    }

    /// The timing of Apache's sample configuration: a 2 s tick, `initLimit` 10, `syncLimit` 5, and
    /// sessions of 2 to 20 ticks.
    pub fn stock_ticks(mut self) -> Self {
        self.config.remove("minSessionTimeout");
        self.config.remove("maxSessionTimeout");
        self.tick(Duration::from_secs(2)).config("initLimit", 10).config("syncLimit", 5)
    }

    /// How often empty containers and expired TTL nodes are deleted; every minute by default.
    /// This also lifts the server's cap on deletions per minute.
    pub fn container_sweep_interval(self, interval: Duration) -> Self {
        self.property("znode.container.checkIntervalMs", interval.as_millis())
            .property("znode.container.maxPerMinute", i32::MAX)
    }

    /// Whether each write waits for the disk. Without it, data still survives a killed JVM.
    pub fn fsync(self, on: bool) -> Self {
        self.config("forceSync", if on { "yes" } else { "no" })
    }

    /// Where the temporary data folder is made; by default in the system's temporary folder.
    pub fn data_parent(mut self, folder: impl Into<PathBuf>) -> Self {
        self.data_parent = Some(folder.into());
        self
    }

    /// Leaves the JVM's compilers and collector at their defaults, as a benchmark must.
    pub fn stock_jit(mut self) -> Self {
        self.stock_jit = true;
        self
    }

    /// Limits the JVM's heap (`-Xmx`). The default is the JVM's own, a quarter of the machine's memory.
    pub fn max_heap(mut self, megabytes: u32) -> Self {
        self.max_heap_megabytes = Some(megabytes);
        self
    }

    /// Allows `reconfig`. Members of such an ensemble share one list of addresses and talk directly,
    /// so [`ApacheEnsemble::isolate`] is refused.
    pub fn reconfig(self) -> Self {
        self.config("reconfigEnabled", true)
    }

    /// Lets an ensemble member that has no quorum serve read-only sessions.
    pub fn read_only_mode(self) -> Self {
        self.property("readonlymode.enabled", true)
            .config("localSessionsEnabled", true)
            .config("localSessionsUpgradingEnabled", true)
    }

    /// Turns on SASL, with this text as the JAAS file.
    pub fn jaas(mut self, contents: impl Into<String>) -> Self {
        self.files.insert("jaas.conf", contents.into());
        self.property("java.security.auth.login.config", "jaas.conf")
            .config("authProvider.1", "org.apache.zookeeper.server.auth.SASLAuthenticationProvider")
    }

    /// Opens a TLS port, [`ApacheServer::secure_address`], beside the plain one. Both arguments are PEM text:
    /// the server's PKCS#8 key followed by its certificate, and the authority behind client certificates.
    pub fn tls(mut self, key_and_certificate: impl Into<String>, authority: impl Into<String>) -> Self {
        self.has_tls = true;
        self.files.extend([("server.pem", key_and_certificate.into()), ("ca.pem", authority.into())]);
        self.config("serverCnxnFactory", "org.apache.zookeeper.server.NettyServerCnxnFactory")
            .config("ssl.keyStore.location", "server.pem")
            .config("ssl.trustStore.location", "ca.pem")
    }

    /// Makes `wchp` and `wchc` list child watches too, which Apache leaves out. It plugs in a subclass of
    /// the watch manager that changes only the listing, and so needs `javac`.
    pub fn list_child_watches(mut self) -> Self {
        self.lists_child_watches = true;
        self.property("zookeeper.watchManagerName", "BothWatchTables")
    }

    /// Adds or replaces a line of zoo.cfg. The launcher itself sets the data folder and the ports, and
    /// needs the words `conf`, `ruok` and `srvr`.
    pub fn config(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.config.insert(key.into(), value.to_string());
        self
    }

    /// Adds or replaces a system property of the JVM, such as `jute.maxbuffer`.
    pub fn property(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.properties.insert(key.into(), value.to_string());
        self
    }

    /// Starts a standalone server, and returns once it serves.
    ///
    /// # Errors
    /// If Java or the jars are missing, the JVM ends, or it does not serve within two minutes. The error
    /// says which, and quotes the end of the server's log.
    ///
    /// # Cancel safety
    /// Dropping the future kills the JVM and removes its folder.
    pub async fn start(self) -> io::Result<ApacheServer> {
        port::retry_races(|| ApacheServer::launch_standalone(&self)).await
    }

    /// Starts three servers, and returns once one leads and the others follow.
    ///
    /// # Errors
    /// If Java or the jars are missing, the JVM ends, or it does not serve within two minutes. The error
    /// says which, and quotes the end of the server's log.
    ///
    /// # Cancel safety
    /// Dropping the future kills the JVMs and removes their folders.
    pub async fn start_ensemble(self) -> io::Result<ApacheEnsemble> {
        port::retry_races(|| ApacheEnsemble::launch(&self)).await
    }

    /// Starts three servers, and returns one that follows. The other two run until it is dropped.
    ///
    /// # Errors
    /// If Java or the jars are missing, the JVM ends, or it does not serve within two minutes. The error
    /// says which, and quotes the end of the server's log.
    ///
    /// # Cancel safety
    /// Dropping the future kills the JVMs and removes their folders.
    pub async fn start_follower(self) -> io::Result<ApacheServer> {
        self.start_ensemble().await?.into_follower().await
    }

    pub(super) fn allows_reconfig(&self) -> bool {
        self.config.get("reconfigEnabled").is_some_and(|value| value == "true")
    }

    pub(super) fn write_files(&self, folder: &Path) -> io::Result<()> {
        // zoo.cfg is a Java properties file, in which these would start an escape or another setting.
        let escape = |text: &str| text.replace('\\', r"\\").replace('\n', r"\n").replace('\r', r"\r");
        let lines = self.config.iter().map(|(key, value)| format!("{}={}\n", escape(key), escape(value)));
        fs::write(folder.join("zoo.cfg"), lines.collect::<String>())?;
        self.files.iter().try_for_each(|(name, contents)| fs::write(folder.join(name), contents))
    }

    pub(super) async fn java_arguments(&self, main_class: &str) -> io::Result<Vec<OsString>> {
        let mut jars = classpath::ZOOKEEPER.find(self.classpath.as_ref())?;
        if self.lists_child_watches {
            jars.push(java::compile("BothWatchTables", include_bytes!("BothWatchTables.java"), &jars).await?);
        }
        let mut arguments = java::jvm_options(self.stock_jit);
        arguments.extend(self.max_heap_megabytes.map(|megabytes| format!("-Xmx{megabytes}m").into()));
        arguments.extend(self.properties.iter().map(|(key, value)| format!("-D{key}={value}").into()));
        arguments.extend(classpath::option(&jars)?);
        arguments.extend([main_class.into(), "zoo.cfg".into()]);
        Ok(arguments)
    }
}

/// Shows no values, since they can be passwords and keys.
impl fmt::Debug for ApacheBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApacheBuilder")
            .field("config", &self.config.keys())
            .field("properties", &self.properties.keys())
            .finish_non_exhaustive()
    }
}
