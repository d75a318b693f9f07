//! The `status` command: each server's answer to the four letter word `srvr`.

use std::io;

use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::{Failure, Outcome};
use crate::output::{Output, escape};

/// A server has one of these roles only while it is part of a quorum.
const ROLES_WITH_QUORUM: [&str; 4] = ["leader", "follower", "observer", "standalone"];

const HEADINGS: [&str; 6] = ["SERVER", "ROLE", "VERSION", "ZXID", "LATENCY(MIN/AVG/MAX)", "CONNECTIONS"];

/// One server's answer. A server that does not serve has a `problem`, and none of the later fields.
#[derive(Default)]
struct Report {
    server: String,
    role: String,
    problem: Option<String>,
    version: Option<String>,
    zxid: Option<String>,
    latency: Option<String>,
    connections: Option<String>,
}

impl Report {
    fn parse(server: String, answer: io::Result<String>) -> Self {
        let not_serving = |role: &str, problem: &str| Self {
            server: server.clone(),
            role: role.to_owned(),
            problem: Some(problem.to_owned()),
            ..Self::default()
        };
        let text = match answer {
            Ok(text) => text,
            Err(cause) => return not_serving("unreachable", &cause.to_string()),
        };
        let field = |name: &str| {
            text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
        };
        let Some(role) = field("Mode") else {
            return if text.contains("not currently serving") {
                not_serving("no-quorum", "it is not serving requests")
            } else if text.contains("not in the whitelist") {
                not_serving("unknown", "add srvr to its 4lw.commands.whitelist")
            } else {
                not_serving(
                    "unknown",
                    "it did not answer srvr; is this the client port, and does it need TLS?",
                )
            };
        };
        // The release is followed by a commit and a build date.
        let release = |version: String| version.split(['-', ',']).next().unwrap_or_default().to_owned();
        Self {
            role,
            problem: None,
            version: field("Zookeeper version").map(release),
            zxid: field("Zxid"),
            latency: field("Latency min/avg/max"),
            connections: field("Connections"),
            server,
        }
    }

    fn to_json(&self) -> Value {
        let latency = self.latency.as_ref().map(|text| {
            let numbers = text.split('/').map(|number| number.parse::<f64>().ok());
            ["min", "avg", "max"].into_iter().zip(numbers).collect::<Value>()
        });
        json!({
            "server": self.server,
            "role": self.role,
            "problem": self.problem,
            "version": self.version,
            "zxid": self.zxid,
            "latencyMillis": latency,
            "connections": self.connections.as_ref().and_then(|count| count.parse::<u64>().ok()),
        })
    }

    fn cells(&self) -> Vec<String> {
        let mut cells = vec![self.server.as_str(), &self.role];
        match &self.problem {
            Some(problem) => cells.push(problem),
            None => cells.extend(
                [&self.version, &self.zxid, &self.latency, &self.connections]
                    .map(|field| field.as_deref().unwrap_or("-")),
            ),
        }
        cells.into_iter().map(|cell| escape(cell.as_bytes(), &[])).collect()
    }
}

/// Aligns the columns. The last cell of a row takes no part, since it can be a whole sentence.
fn table(rows: &[Vec<String>]) -> Vec<String> {
    let mut widths = [0; HEADINGS.len()];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(&row[..row.len() - 1]) {
            *width = cell.len().min(80).max(*width);
        }
    }
    let line = |row: &Vec<String>| {
        let padded: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        padded.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub(crate) async fn run(connection: &Connection, output: &mut Output) -> Outcome {
    let answers = connection.builder()?.four_letter_word("srvr").await?;
    let reports: Vec<_> = answers.into_iter().map(|(server, answer)| Report::parse(server, answer)).collect();
    let has_quorum = reports.iter().any(|report| ROLES_WITH_QUORUM.contains(&report.role.as_str()));
    let mut rows = vec![HEADINGS.map(str::to_owned).to_vec()];
    rows.extend(reports.iter().map(Report::cells));
    let value =
        || json!({ "quorum": has_quorum, "servers": reports.iter().map(Report::to_json).collect::<Value>() });
    output.result(value, table(&rows), None)?;
    if has_quorum { Ok(()) } else { Err(Failure::failed("no server reports a quorum")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_without_a_role_says_what_to_do() {
        for (answer, advice) in [
            ("srvr is not executed because it is not in the whitelist.\n", "4lw.commands.whitelist"),
            ("", "TLS"),
        ] {
            let report = Report::parse("zk1:2181".to_owned(), Ok(answer.to_owned()));
            assert!(report.role == "unknown" && report.problem.unwrap().contains(advice));
        }
    }
}
