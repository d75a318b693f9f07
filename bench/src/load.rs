//! What work costs the servers, by their own counters.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use zk_testserver::ApacheServer;

use crate::platform;

/// One thing that is counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Figure {
    /// Counted once, although every server logs each.
    Transactions,
    /// Pings included.
    Requests,
    Notifications,
    /// Between clients and servers, in both directions.
    Bytes,
    /// Handshakes. The clients have connected before the count begins, so each is a reconnect.
    Reconnects,
    /// The resident memory of the server that needed most.
    PeakMemory,
    /// Operations that gave up or were blocked. The clients count these.
    Failures,
}

impl Figure {
    pub(crate) const ALL: [Self; 7] = [
        Self::Transactions,
        Self::Requests,
        Self::Notifications,
        Self::Bytes,
        Self::Reconnects,
        Self::PeakMemory,
        Self::Failures,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Transactions => "transactions",
            Self::Requests => "requests",
            Self::Notifications => "notifications",
            Self::Bytes => "bytes",
            Self::Reconnects => "reconnects",
            Self::PeakMemory => "peak memory",
            Self::Failures => "failed or blocked calls",
        }
    }
}

pub(crate) type Load = BTreeMap<Figure, u64>;

/// The keys of `mntr` that add up to each figure. Unlike its counts of packets, they outlast an election.
const COUNTERS: [(Figure, &[&str]); 4] = [
    (Figure::Requests, &["cnt_readlatency", "cnt_updatelatency"]),
    (
        Figure::Notifications,
        &[
            "sum_node_created_watch_count",
            "sum_node_deleted_watch_count",
            "sum_node_changed_watch_count",
            "sum_node_children_watch_count",
        ],
    ),
    (Figure::Bytes, &["bytes_received_count", "response_bytes", "watch_bytes"]),
    (Figure::Reconnects, &["connection_request_count"]),
];

/// Adds up what some servers do from its start on, also across restarts.
pub(crate) struct Meter<'a> {
    servers: &'a [ApacheServer],
    /// Each server's counters at the last reading.
    counters: Vec<Load>,
    zxid: u64,
    pub(crate) total: Load,
}

impl<'a> Meter<'a> {
    pub(crate) async fn start(servers: &'a [ApacheServer]) -> Result<Self> {
        let counters = vec![Load::new(); servers.len()];
        let mut meter = Self { servers, counters, zxid: 0, total: Load::new() };
        meter.read().await?;
        meter.total.clear();
        Ok(meter)
    }

    /// Brings the total up to date. Every server must be serving.
    pub(crate) async fn read(&mut self) -> Result<()> {
        let mut zxid = self.zxid;
        for (server, before) in self.servers.iter().zip(&mut self.counters) {
            let now = counters(&server.four_letter_word("mntr").await?)?;
            for (figure, count) in &now {
                *self.total.entry(*figure).or_default() += count - before.get(figure).unwrap_or(&0);
            }
            *before = now;
            if let Some(bytes) = server.pid().and_then(platform::peak_memory) {
                let peak = self.total.entry(Figure::PeakMemory).or_default();
                *peak = bytes.max(*peak);
            }
            zxid = zxid.max(last_zxid(&server.four_letter_word("srvr").await?)?);
        }
        // The lower half of a zxid counts transactions, from 0 again after each election.
        let counted_from = self.zxid.max(zxid >> 32 << 32);
        *self.total.entry(Figure::Transactions).or_default() += zxid - counted_from;
        self.zxid = zxid;
        Ok(())
    }

    /// Stops a server and starts it again. Its counters start from 0, so they are read first.
    pub(crate) async fn restart(&mut self, index: usize) -> Result<()> {
        self.read().await?;
        self.servers[index].stop().await?;
        self.counters[index].clear();
        Ok(self.servers[index].restart().await?)
    }
}

fn counters(mntr: &str) -> Result<Load> {
    let value = |key: &&str| -> Result<u64> {
        let found =
            mntr.lines().find_map(|line| line.strip_prefix("zk_")?.strip_prefix(*key)?.strip_prefix('\t'));
        Ok(found.with_context(|| format!("mntr has no zk_{key}"))?.parse()?)
    };
    COUNTERS
        .iter()
        .map(|(figure, keys)| Ok((*figure, keys.iter().map(value).sum::<Result<u64>>()?)))
        .collect()
}

fn last_zxid(srvr: &str) -> Result<u64> {
    let hex = srvr.lines().find_map(|line| line.strip_prefix("Zxid: 0x")).context("srvr shows no zxid")?;
    Ok(u64::from_str_radix(hex, 16)?)
}
