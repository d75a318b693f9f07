//! The four letter words, in Apache ZooKeeper's formats. Latencies are not measured, and read 0.

use std::env::consts::{ARCH, OS};

use super::connection::Connection;
use super::member::{Link, Service};
use super::{ConnId, Engine};
use crate::config::Version;

/// The words with which the binary controls a server of its own. No other server answers them.
pub(crate) mod remote {
    /// Answered with the process id and the options.
    pub(crate) const IDENTIFY: &str = "tspi";
    pub(crate) const RESTART: &str = "tsre";
    pub(crate) const HALT: &str = "tsha";
}

/// The words that Apache ZooKeeper has and this server lacks.
const UNLISTED: &str = "cons crst srst dump dirs hash wchc wchp gtmk stmk";
const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

impl Engine {
    /// If the connection starts with a word, answers it and hangs up.
    pub(super) fn answer_word(&mut self, id: ConnId) -> Option<()> {
        let conn = self.connections.get(&id)?;
        let index = conn.member;
        let start = *conn.input.first_chunk::<4>()?;
        let word = str::from_utf8(&start).ok()?;
        let answer = self.report(index, word)?;
        self.connections.get_mut(&id)?.output.extend_from_slice(answer.as_bytes());
        self.close(id);
        match word {
            remote::RESTART => {
                [Link::Stopped, Link::InSync].into_iter().for_each(|link| self.set_link(index, link))
            }
            remote::HALT => self.set_link(index, Link::Stopped),
            _ => {}
        }
        Some(())
    }

    fn report(&self, index: usize, word: &str) -> Option<String> {
        let service = self.members[index].service;
        Some(match word {
            "ruok" => "imok".into(),
            "isro" if service == Service::None => "null".into(),
            "isro" => if service == Service::ReadOnly { "ro" } else { "rw" }.into(),
            "envi" => format!(
                "Environment:\nzookeeper.version={}\nhost.name=localhost\nos.name={OS}\nos.arch={ARCH}\n",
                self.version_text()
            ),
            "srvr" | "stat" | "mntr" | "conf" | "wchs" if service == Service::None => NOT_SERVING.into(),
            "srvr" => self.status(index, ""),
            "stat" => self.status(index, &self.clients(index)),
            "mntr" => self.metrics(index),
            "conf" => self.settings(index),
            "wchs" => self.members[index].watches.summary(),
            remote::IDENTIFY | remote::RESTART | remote::HALT => {
                format!("zk-testserver {} {}\n", std::process::id(), self.config.command_line.as_ref()?)
            }
            _ if UNLISTED.split(' ').any(|unlisted| unlisted == word) => {
                format!("{word} is not executed because it is not in the whitelist.\n")
            }
            _ => return None,
        })
    }

    fn version_text(&self) -> String {
        let release = if self.config.version == Version::V3_8 { "3.8.0" } else { "3.9.5" };
        format!("{release}-zk-testserver, built on 1970-01-01 00:00 UTC")
    }

    fn mode(&self, index: usize) -> &'static str {
        match &self.members[index] {
            member if member.service == Service::ReadOnly => "read-only",
            _ if self.members.len() == 1 => "standalone",
            member if member.leads => "leader",
            _ => "follower",
        }
    }

    fn connections_of(&self, index: usize) -> impl Iterator<Item = &Connection> {
        self.connections.values().filter(move |conn| conn.member == index)
    }

    /// The frames received, the frames sent, the open connections and the unanswered requests.
    fn traffic(&self, index: usize) -> (u64, u64, usize, usize) {
        let member = &self.members[index];
        self.connections_of(index).fold((member.received, member.sent, 0, 0), |sum, conn| {
            (sum.0 + conn.received, sum.1 + conn.sent, sum.2 + 1, sum.3 + conn.queue.len())
        })
    }

    fn clients(&self, index: usize) -> String {
        let line = |Connection { peer, session, queue, received, sent, .. }: &Connection| {
            let reading = u8::from(session.is_some());
            format!(" /{peer}[{reading}](queued={},recved={received},sent={sent})\n", queue.len())
        };
        format!("Clients:\n{}\n", self.connections_of(index).map(line).collect::<String>())
    }

    fn status(&self, index: usize, clients: &str) -> String {
        let (received, sent, connections, outstanding) = self.traffic(index);
        let version = self.version_text();
        let mode = self.mode(index);
        let view = self.view_of(index);
        // Apache ZooKeeper counts the root twice.
        let zxid = view.zxid;
        let nodes = view.len() + 1;
        format!(
            "Zookeeper version: {version}\n{clients}Latency min/avg/max: 0/0.0/0\nReceived: {received}\n\
             Sent: {sent}\nConnections: {connections}\nOutstanding: {outstanding}\nZxid: {zxid:#x}\n\
             Mode: {mode}\nNode count: {nodes}\n"
        )
    }

    fn metrics(&self, index: usize) -> String {
        let (received, sent, connections, outstanding) = self.traffic(index);
        let member = &self.members[index];
        let view = self.view_of(index);
        let size: usize = view.entries().map(|entry| entry.path.len() + entry.node.size()).sum();
        let metrics: [(&str, &dyn ToString); 16] = [
            ("version", &self.version_text()),
            ("server_state", &self.mode(index)),
            ("avg_latency", &"0.0"),
            ("max_latency", &0),
            ("min_latency", &0),
            ("packets_received", &received),
            ("packets_sent", &sent),
            ("num_alive_connections", &connections),
            ("outstanding_requests", &outstanding),
            ("znode_count", &(view.len() + 1)),
            ("watch_count", &member.watches.count()),
            ("ephemerals_count", &view.ephemerals().len()),
            ("approximate_data_size", &size),
            ("global_sessions", &self.sessions.iter().len()),
            ("local_sessions", &member.local_sessions.iter().len()),
            ("uptime", &self.now),
        ];
        metrics.iter().map(|(name, value)| format!("zk_{name}\t{}\n", value.to_string())).collect()
    }

    fn settings(&self, index: usize) -> String {
        let port = self.members[index].address.rsplit(':').next().unwrap_or_default();
        let (tick, (min, max)) = (self.config.tick, self.config.session_timeouts());
        let id = if self.members.len() == 1 { 0 } else { index + 1 };
        format!(
            "clientPort={port}\nsecureClientPort=-1\ndataDir=\ndataDirSize=0\ndataLogDir=\ndataLogSize=0\n\
             tickTime={tick}\nmaxClientCnxns=0\nminSessionTimeout={min}\nmaxSessionTimeout={max}\n\
             clientPortListenBacklog=-1\nserverId={id}\n"
        )
    }
}
