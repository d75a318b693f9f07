//! The flags of the commands on the ensemble's members and quotas, under zkCli.sh's names.

use std::path::PathBuf;

use clap::{ArgGroup, Args, value_parser};

use super::values::hex;

#[derive(Args)]
pub(crate) struct Config {
    /// Print only the version and a connect string
    #[arg(short, long)]
    pub(crate) clients: bool,
    /// Also print the metadata of the configuration's node
    #[arg(short, long)]
    pub(crate) stat: bool,
    /// Report the next change
    #[arg(short, long)]
    pub(crate) watch: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub(crate) struct Reconfig {
    /// Members to add or change, as in server.4=zk4:2888:3888;2181
    #[arg(long, group = "change", value_name = "MEMBERS")]
    pub(crate) add: Vec<String>,
    /// The ids of members to remove
    #[arg(long, group = "change", value_name = "IDS", value_delimiter = ',')]
    pub(crate) remove: Vec<i64>,
    /// All the members that the ensemble is to have
    #[arg(long, group = "change", conflicts_with_all = ["add", "remove"])]
    pub(crate) members: Vec<String>,
    /// Take all the members from this dynamic configuration file
    #[arg(long, group = "change", conflicts_with_all = ["add", "remove", "members"])]
    pub(crate) file: Option<PathBuf>,
    /// Only if the configuration has this version, in hex as config prints it
    #[arg(short, long, value_parser = hex)]
    pub(crate) version: Option<i64>,
    /// Also print the metadata of the configuration's node
    #[arg(short, long)]
    pub(crate) stat: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("limit").required(true).multiple(true))]
pub(crate) struct SetQuota {
    /// Above this many nodes, the servers log a warning
    #[arg(short, long, group = "limit", value_name = "COUNT", value_parser = value_parser!(i64).range(1..))]
    pub(crate) nodes: Option<i64>,
    /// Above this many bytes, the servers log a warning
    #[arg(short, long, group = "limit", value_name = "BYTES", value_parser = value_parser!(i64).range(0..))]
    pub(crate) bytes: Option<i64>,
    /// Above this many nodes, servers with enforceQuota refuse the write
    #[arg(short = 'N', long, group = "limit", value_name = "COUNT", value_parser = value_parser!(i64).range(1..))]
    pub(crate) hard_nodes: Option<i64>,
    /// Above this many bytes, servers with enforceQuota refuse the write
    #[arg(short = 'B', long, group = "limit", value_name = "BYTES", value_parser = value_parser!(i64).range(0..))]
    pub(crate) hard_bytes: Option<i64>,
    pub(crate) path: String,
}

#[derive(Args)]
pub(crate) struct DelQuota {
    /// Only the soft limit on nodes
    #[arg(short, long)]
    pub(crate) nodes: bool,
    /// Only the soft limit on bytes
    #[arg(short, long)]
    pub(crate) bytes: bool,
    /// Only the hard limit on nodes
    #[arg(short = 'N', long)]
    pub(crate) hard_nodes: bool,
    /// Only the hard limit on bytes
    #[arg(short = 'B', long)]
    pub(crate) hard_bytes: bool,
    pub(crate) path: String,
}
