//! Finds the jars.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, io};

const DEBIAN_JARS: &str = "/usr/share/java";

/// A set of jars that Debian packages and that a variable can replace.
pub(super) struct Jars {
    product: &'static str,
    variable: &'static str,
    packages: &'static str,
    names: &'static str,
}

/// The manifest of zookeeper.jar names its dependencies, but for netty-codec, which TLS needs.
pub(super) const ZOOKEEPER: Jars = Jars {
    product: "Apache ZooKeeper",
    variable: "ZK_CLASSPATH",
    packages: "zookeeper",
    names: "zookeeper netty-codec slf4j-simple",
};

pub(super) const CURATOR: Jars = Jars {
    product: "Apache Curator",
    variable: "CURATOR_CLASSPATH",
    packages: "libcurator-recipes-java and libcurator-discovery-java",
    names: "curator-client curator-framework curator-recipes curator-x-discovery zookeeper zookeeper-jute \
            guava slf4j-api slf4j-nop jackson-core jackson-databind jackson-annotations \
            netty-codec netty-resolver",
};

impl Jars {
    /// The entries of the chosen classpath, of the variable's, or of Debian's; all absolute.
    pub(super) fn find(&self, chosen: Option<&OsString>) -> io::Result<Vec<PathBuf>> {
        let custom = chosen.cloned().or_else(|| env::var_os(self.variable).filter(|value| !value.is_empty()));
        let Some(custom) = custom else {
            let jars = self.names.split(' ').map(|name| Path::new(DEBIAN_JARS).join(format!("{name}.jar")));
            return jars.map(|jar| if jar.exists() { Ok(jar) } else { Err(self.missing(&jar)) }).collect();
        };
        let entries = env::split_paths(&custom).filter(|entry| !entry.as_os_str().is_empty());
        let entries = entries.map(std::path::absolute).collect::<io::Result<Vec<_>>>()?;
        // Java skips entries that do not exist, and ZooKeeper's own scripts list several such.
        let exists = |entry: &PathBuf| match entry.parent() {
            Some(folder) if entry.ends_with("*") => folder.exists(),
            _ => entry.exists(),
        };
        if entries.iter().any(exists) { Ok(entries) } else { Err(self.missing(Path::new(&custom))) }
    }

    fn missing(&self, place: &Path) -> io::Error {
        let Self { product, variable, packages, .. } = self;
        let advice =
            format!("install Debian's {packages}, or set {variable} to its jars, as in \"dir/lib/*\"");
        io::Error::new(io::ErrorKind::NotFound, format!("{product} is not at {place:?}: {advice}"))
    }
}

/// The `-cp` option for these entries.
pub(super) fn option(entries: &[PathBuf]) -> io::Result<[OsString; 2]> {
    Ok(["-cp".into(), env::join_paths(entries).map_err(io::Error::other)?])
}
