//! The commands and their flags, which are the same as arguments, in a script and in the shell.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Args, Parser, Subcommand};

use crate::failure::{Failure, Outcome};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List a node's children
    Ls(Ls),
    /// Draw a node and its descendants
    Tree(Subtree),
    /// Create a node, and print its path
    Create(Create),
    /// Print a node's data
    Get(Get),
    /// Write a node's data
    Set(Set),
    /// Print a node's metadata
    Stat {
        /// Report the node's next change
        #[arg(short, long)]
        watch: bool,
        path: String,
    },
    /// Delete a node that has no children
    Delete {
        /// Only if the node has this dataVersion
        #[arg(short, long, allow_negative_numbers = true)]
        version: Option<i32>,
        path: String,
    },
    /// Delete a node and all below it
    #[command(alias = "rmr")]
    Deleteall {
        /// zkCli.sh's batch size, which has no effect
        #[arg(short, hide = true)]
        batch: Option<u32>,
        path: String,
    },
    /// Print a node's ACL
    #[command(name = "getAcl", alias = "getacl")]
    GetAcl {
        /// Also print the node's metadata
        #[arg(short, long)]
        stat: bool,
        path: String,
    },
    /// Replace a node's ACL
    #[command(name = "setAcl", alias = "setacl")]
    SetAcl(SetAcl),
    /// Add credentials to this session, as in: addauth digest USER:PASSWORD
    #[command(alias = "addAuth")]
    Addauth {
        scheme: String,
        #[arg(allow_hyphen_values = true)]
        secret: String,
    },
    /// List the identities that the server knows this connection by
    Whoami,
    /// Wait until the server has caught up with its leader
    Sync { path: String },
    /// Print a node and its descendants, then each change, until interrupted
    Watch(Subtree),
    /// Run a program while holding a lock
    Lock(Lock),
    /// List a lock's holders and waiters
    Locks {
        /// For a semaphore: how many leases it has
        #[arg(long, value_name = "COUNT")]
        leases: Option<usize>,
        path: String,
    },
    /// End the shell or script
    #[command(alias = "exit")]
    Quit,
    #[command(hide = true)]
    LockWatchdog,
}

#[derive(Args)]
pub(crate) struct Ls {
    /// Also print the node's metadata
    #[arg(short, long)]
    pub(crate) stat: bool,
    /// Print the paths of the node and all its descendants
    #[arg(short = 'R', long)]
    pub(crate) recursive: bool,
    /// Report the next change to the list
    #[arg(short, long)]
    pub(crate) watch: bool,
    pub(crate) path: String,
}

#[derive(Args)]
pub(crate) struct Subtree {
    /// Go only this many levels down
    #[arg(short, long, value_name = "LEVELS")]
    pub(crate) depth: Option<usize>,
    pub(crate) path: String,
}

#[derive(Args)]
pub(crate) struct Data {
    /// The data. As an argument of zk itself, - stands for standard input
    #[arg(allow_negative_numbers = true)]
    pub(crate) data: Option<OsString>,
    /// Take the data from this file
    #[arg(short, long, conflicts_with = "data")]
    pub(crate) file: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Create {
    /// The node goes away with this session
    #[arg(short, long, conflicts_with_all = ["container", "ttl"])]
    pub(crate) ephemeral: bool,
    /// Append a counter to the name
    #[arg(short, long, conflicts_with = "container")]
    pub(crate) sequential: bool,
    /// The node goes away after its last child
    #[arg(short, long, conflicts_with = "ttl")]
    pub(crate) container: bool,
    /// The node goes away once it is childless and was not written for this long
    #[arg(short, long, value_name = "MILLISECONDS")]
    pub(crate) ttl: Option<u64>,
    /// Make missing parents, with the same ACL
    #[arg(short, long)]
    pub(crate) parents: bool,
    pub(crate) path: String,
    #[command(flatten)]
    pub(crate) data: Data,
    /// Entries such as world:anyone:r,auth::cdrwa
    pub(crate) acl: Option<String>,
}

#[derive(Args)]
pub(crate) struct Get {
    /// Also print the node's metadata
    #[arg(short, long)]
    pub(crate) stat: bool,
    /// Report the node's next change
    #[arg(short, long)]
    pub(crate) watch: bool,
    pub(crate) path: String,
}

#[derive(Args)]
pub(crate) struct Set {
    /// Print the node's new metadata
    #[arg(short, long)]
    pub(crate) stat: bool,
    /// Only if the node has this dataVersion
    #[arg(short, long, allow_negative_numbers = true)]
    pub(crate) version: Option<i32>,
    pub(crate) path: String,
    #[command(flatten)]
    pub(crate) data: Data,
}

#[derive(Args)]
pub(crate) struct SetAcl {
    /// Print the node's new metadata
    #[arg(short, long)]
    pub(crate) stat: bool,
    /// Only if the node has this aclVersion
    #[arg(short, long, allow_negative_numbers = true, conflicts_with = "recursive")]
    pub(crate) version: Option<i32>,
    /// Also those of all its descendants
    #[arg(short = 'R', long)]
    pub(crate) recursive: bool,
    pub(crate) path: String,
    /// Entries such as world:anyone:r,auth::cdrwa
    pub(crate) acl: String,
}

#[derive(Args)]
#[cfg_attr(not(unix), allow(dead_code))]
pub(crate) struct Lock {
    /// Give up after this long, with status 124; 0 means not to wait
    #[arg(short, long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub(crate) wait: Option<Duration>,
    pub(crate) path: String,
    /// The program and its arguments, run with no shell between
    #[arg(last = true, required = true)]
    pub(crate) command: Vec<OsString>,
}

/// Parses words, and never quotes them back where they may hold a password.
pub(crate) fn parse<T: Parser>(words: &[impl AsRef<OsStr>]) -> Outcome<T> {
    T::try_parse_from(words).map_err(|error| {
        let is_extra = matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand);
        let names = words.iter().filter_map(|word| word.as_ref().to_str()?.split('=').next());
        let mentions = |wanted: &str| names.clone().any(|name| name.eq_ignore_ascii_case(wanted));
        // Data such as -hello reads as flags, and help would be a success that wrote nothing.
        if error.kind() == ErrorKind::DisplayHelp && !["help", "-h", "--help"].into_iter().any(mentions) {
            return Failure::misuse("an argument reads as flags; put -- before data that starts with a dash");
        }
        if is_extra && ["addauth", "--auth", "--sasl"].into_iter().any(mentions) {
            return Failure::misuse(
                "an argument is unexpected; put quotes around credentials that have spaces",
            );
        }
        error.into()
    })
}
