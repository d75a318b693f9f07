//! The arguments of `import`, `cp` and `diff`.

use std::fmt;
use std::path::PathBuf;

use clap::Args;

#[derive(Args, Clone, Copy)]
pub(crate) struct WriteOptions {
    /// Replace the data and ACL of nodes that exist and differ
    #[arg(long)]
    pub(crate) overwrite: bool,
    /// Check everything and list what would be written, but write nothing
    #[arg(short = 'n', long)]
    pub(crate) dry_run: bool,
}

#[derive(Args)]
pub(crate) struct Diff {
    /// Name the nodes that differ, without showing their data
    #[arg(short = 'q', long)]
    pub(crate) brief: bool,
    /// Compare only names and data
    #[arg(long)]
    pub(crate) ignore_acl: bool,
    /// /PATH, zk://HOST:PORT/PATH, an export's file (file:NAME if NAME starts with /), or - for standard input
    pub(crate) a: Source,
    /// What to compare it with, in any of those forms
    pub(crate) b: Source,
}

/// A subtree on this ensemble, or on another.
#[derive(Clone)]
pub(crate) struct Location {
    pub(crate) servers: Option<String>,
    pub(crate) path: String,
}

/// One side of a comparison.
#[derive(Clone)]
pub(crate) enum Source {
    Subtree(Location),
    File(PathBuf),
    StandardInput,
}

// These conversions cannot fail, because clap would quote the argument, and a URL can hold a password.
impl From<String> for Location {
    fn from(text: String) -> Self {
        let Some(url) = text.strip_prefix("zk://") else { return Self { servers: None, path: text } };
        let (servers, path) = url.find('/').map_or((url, "/"), |slash| url.split_at(slash));
        Self { servers: Some(servers.to_owned()), path: path.to_owned() }
    }
}

impl From<String> for Source {
    fn from(text: String) -> Self {
        if text == "-" {
            Self::StandardInput
        } else if text.starts_with('/') || text.starts_with("zk://") {
            Self::Subtree(text.into())
        } else {
            Self::File(text.strip_prefix("file:").unwrap_or(&text).into())
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.servers {
            Some(servers) => write!(f, "zk://{servers}{}", self.path),
            None => f.write_str(&self.path),
        }
    }
}
