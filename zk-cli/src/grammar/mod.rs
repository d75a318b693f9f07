//! The commands and their flags, which are the same as arguments, in a script and in the shell.

mod backup;
mod ensemble;
mod search;
mod values;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

pub(crate) use backup::{Diff, Location, Source, WriteOptions};
use clap::error::ErrorKind;
use clap::{Args, Parser, Subcommand, ValueEnum};
pub(crate) use ensemble::{Config, DelQuota, Reconfig, SetQuota};
pub(crate) use search::Find;
pub(crate) use values::size;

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
    /// Change a node's data in $VISUAL or $EDITOR
    Edit { path: String },
    /// Print a node's metadata
    Stat(Watchable),
    /// Delete a node that has no children
    Delete {
        /// Only if the node has this dataVersion
        #[arg(short, long, allow_negative_numbers = true)]
        version: Option<i32>,
        path: String,
        /// zkCli.sh's old form of --version
        #[arg(
            hide = true,
            allow_negative_numbers = true,
            conflicts_with = "version",
            value_name = "VERSION"
        )]
        trailing_version: Option<i32>,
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
    /// List a lock's holders and waiters, or every lock and election below a path
    Locks(Locks),
    /// Ask a lock's holder to release it, or delete the holder's node
    Unlock(Unlock),
    /// Write a node and its descendants to standard output
    Export {
        /// Write this file instead, and only if the export succeeds
        #[arg(short, long)]
        file: Option<PathBuf>,
        path: String,
    },
    /// Create the nodes of an export, which is read from standard input
    Import {
        /// Read this file instead
        #[arg(short, long)]
        file: Option<PathBuf>,
        #[command(flatten)]
        options: WriteOptions,
        /// The node that takes the place of the export's top node
        path: String,
    },
    /// Copy a node and its descendants
    Cp {
        #[command(flatten)]
        options: WriteOptions,
        /// /PATH, or zk://HOST:PORT/PATH on another ensemble
        from: Location,
        /// The path of the copy, in either form
        to: Location,
    },
    /// Compare two subtrees or exports; the status is 0 if equal, 1 if not, and 2 on failure
    Diff(Diff),
    /// Show how many bytes and nodes each child holds, largest first
    Du {
        #[arg(default_value = "/")]
        path: String,
    },
    /// Search a subtree by name, data, size, age or owner
    Find(Find),
    /// Show each server's role, version, zxid, latency and connections; fail if there is no quorum
    Status,
    /// Print the ensemble's members
    Config(Config),
    /// Change the ensemble's members
    Reconfig(Reconfig),
    /// Limit the number of nodes or bytes in a subtree
    #[command(alias = "setQuota")]
    Setquota(SetQuota),
    /// Print a subtree's quota and usage
    #[command(alias = "listQuota")]
    Listquota { path: String },
    /// Remove a subtree's quota, or some of its limits
    #[command(alias = "delQuota")]
    Delquota(DelQuota),
    /// Report every change of a node, or of a subtree
    #[command(name = "addWatch", alias = "addwatch")]
    AddWatch {
        #[arg(short, long, ignore_case = true, default_value = "PERSISTENT_RECURSIVE")]
        mode: WatchMode,
        path: String,
    },
    /// Remove this session's watches on a node
    #[command(alias = "removeWatches")]
    Removewatches(RemoveWatches),
    /// List this session's ephemeral nodes
    #[command(name = "getEphemerals", alias = "getephemerals")]
    GetEphemerals {
        #[arg(default_value = "/")]
        path: String,
    },
    /// Count a node's descendants
    #[command(name = "getAllChildrenNumber", alias = "getallchildrennumber")]
    GetAllChildrenNumber { path: String },
    /// End the session, and with it its ephemeral nodes and watches
    Close,
    /// Start a new session, on the same servers or on these
    Connect {
        #[arg(value_name = "CONNECT")]
        servers: Option<String>,
    },
    /// Print the version of zk
    Version,
    /// Print a script that completes zk's commands and flags in your shell
    Completions { shell: clap_complete::Shell },
    /// End the shell or script
    #[command(alias = "exit")]
    Quit,
    #[command(hide = true)]
    LockWatchdog,
}

/// The path of a read that can also set a watch.
#[derive(Args)]
pub(crate) struct Watchable {
    /// Report the next change
    #[arg(short, long)]
    watch: bool,
    pub(crate) path: String,
    /// zkCli.sh's old form of --watch
    #[arg(hide = true, ignore_case = true, value_parser = ["true", "false", "watch"], value_name = "WATCH")]
    trailing_watch: Option<String>,
}

impl Watchable {
    pub(crate) fn is_watched(&self) -> bool {
        self.watch || self.trailing_watch.as_ref().is_some_and(|word| !word.eq_ignore_ascii_case("false"))
    }
}

#[derive(Args)]
pub(crate) struct Ls {
    /// Also print the node's metadata
    #[arg(short, long)]
    pub(crate) stat: bool,
    /// Print the paths of the node and all its descendants
    #[arg(short = 'R', long)]
    pub(crate) recursive: bool,
    #[command(flatten)]
    pub(crate) node: Watchable,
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
    /// Append a sequence number to the name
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
    #[command(flatten)]
    pub(crate) node: Watchable,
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

#[derive(Args)]
pub(crate) struct Locks {
    /// Find every lock and election at or below the path
    #[arg(short = 'R', long)]
    pub(crate) recursive: bool,
    /// For a semaphore: how many leases it has
    #[arg(long, value_name = "COUNT", conflicts_with = "recursive")]
    pub(crate) leases: Option<usize>,
    pub(crate) path: String,
}

#[derive(Args)]
pub(crate) struct Unlock {
    /// Delete the holder's node. The next waiter can then start before the holder has stopped
    #[arg(long)]
    pub(crate) force: bool,
    /// With --force: delete the nodes of all holders, if there are several
    #[arg(long, requires = "force")]
    pub(crate) all: bool,
    /// For a semaphore: how many leases it has
    #[arg(long, value_name = "COUNT")]
    pub(crate) leases: Option<usize>,
    /// The lock, or one of the nodes that `locks` lists
    pub(crate) path: String,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum WatchMode {
    Persistent,
    PersistentRecursive,
}

#[derive(Args)]
pub(crate) struct RemoveWatches {
    /// Those of ls -w
    #[arg(short, long)]
    pub(crate) children: bool,
    /// Those of get -w and stat -w
    #[arg(short, long)]
    pub(crate) data: bool,
    /// Those of addWatch -m PERSISTENT
    #[arg(short, long)]
    pub(crate) persistent: bool,
    /// Those of addWatch -m PERSISTENT_RECURSIVE
    #[arg(short, long)]
    pub(crate) recursive: bool,
    /// Those of any kind, which is the default
    #[arg(short, long)]
    pub(crate) any: bool,
    /// zkCli.sh's flag for removal without a connection, which always works here
    #[arg(short, hide = true)]
    local: bool,
    pub(crate) path: String,
}

/// The advice for words that follow the data of `create` or `set`.
pub(crate) const QUOTE_THE_DATA: &str = "data that has spaces needs quotes around it";

/// The long flags that zkCli.sh's `reconfig` and find(1) write with one dash, each behind its command.
const ONE_DASH_FLAGS: [(&str, &[&str]); 2] =
    [("reconfig", &["-add", "-remove", "-members", "-file"]), ("find", &["-name"])];

fn with_two_dashes(words: &[impl AsRef<OsStr>]) -> Vec<OsString> {
    let mut words: Vec<OsString> = words.iter().map(|word| word.as_ref().to_owned()).collect();
    for (command, flags) in ONE_DASH_FLAGS {
        let before_data = words.iter_mut().take_while(|word| *word != "--");
        for word in before_data.skip_while(|word| *word != command) {
            if let Some(flag) = flags.iter().find(|flag| word == *flag) {
                *word = format!("-{flag}").into();
            }
        }
    }
    words
}

/// Parses words, and never quotes them back where they may hold a password.
pub(crate) fn parse<T: Parser>(words: &[impl AsRef<OsStr>]) -> Outcome<T> {
    T::try_parse_from(with_two_dashes(words)).map_err(|error| {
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
        if is_extra && ["create", "set"].into_iter().any(mentions) {
            return Failure::from(error).with_advice(QUOTE_THE_DATA);
        }
        error.into()
    })
}
