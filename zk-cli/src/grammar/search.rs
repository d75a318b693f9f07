//! The flags of `find`.

use std::ffi::OsString;
use std::time::Duration;

use clap::Args;

use super::values::{hex, size};

#[derive(Args)]
pub(crate) struct Find {
    /// The node's name matches this pattern, in which *, ? and [a-z] work as in a shell
    #[arg(long, value_name = "PATTERN")]
    pub(crate) name: Option<glob::Pattern>,
    /// Its data contains this text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(crate) data: Option<OsString>,
    /// Its data has at least this size, such as 100K
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub(crate) min_size: Option<usize>,
    /// Its data has at most this size
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub(crate) max_size: Option<usize>,
    /// Its data was last written longer ago than this, such as 30d
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub(crate) older_than: Option<Duration>,
    /// Its data was last written within this time
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub(crate) newer_than: Option<Duration>,
    /// It is an ephemeral node of this session, such as 0x100000a2f
    #[arg(long, value_name = "SESSION", value_parser = hex)]
    pub(crate) owner: Option<i64>,
    /// It is an ephemeral node of any session
    #[arg(short, long)]
    pub(crate) ephemeral: bool,
    /// Go only this many levels down
    #[arg(short, long, value_name = "LEVELS")]
    pub(crate) depth: Option<usize>,
    #[arg(default_value = "/")]
    pub(crate) path: String,
}
