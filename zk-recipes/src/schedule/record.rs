//! The node that records a job's latest run.

use std::fmt;
use std::time::SystemTime;

use zk_client::{Client, ErrorCode, ErrorKind, path};

use super::due_times::{LATEST, Millis, from_millis};
use crate::error::Result;
use crate::lock::FencingToken;
use crate::steps::{failure, tolerate};

/// A run of a scheduled job; from [`ScheduledJob::last_run`](crate::ScheduledJob::last_run).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobRun {
    /// The time at which it was due.
    pub due: SystemTime,
    /// How far it got.
    pub state: RunState,
    /// The [identity](zk_client::ClientBuilder::identity) of the client that ran it.
    pub runner: String,
}

/// How far a run of a scheduled job got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunState {
    /// It is running, or it was interrupted and no replica has taken over yet.
    Started,
    /// Its task returned.
    Finished,
    /// Its task panicked.
    Panicked,
    /// It was interrupted, and is not repeated.
    Interrupted,
}

/// The word that the record has for each state. Before the first run there is no state.
const STATES: [(&str, Option<RunState>); 5] = [
    ("created", None),
    ("started", Some(RunState::Started)),
    ("finished", Some(RunState::Finished)),
    ("panicked", Some(RunState::Panicked)),
    ("interrupted", Some(RunState::Interrupted)),
];

/// One line of text: `<due time> <state> <fencing token> <identity>`.
#[derive(Debug, Clone)]
pub(super) struct Record {
    /// Before the first run, the time at which the job was created.
    pub(super) due: Millis,
    pub(super) state: Option<RunState>,
    /// It makes each holder's claim of a run unique, so that the holder can recognise it after a lost reply.
    pub(super) token: FencingToken,
    pub(super) runner: String,
}

impl Record {
    fn parse(data: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(data).ok()?.trim().splitn(4, ' ');
        let due = fields.next()?.parse().ok().filter(|due| *due <= LATEST)?;
        let word = fields.next()?;
        let (_, state) = STATES.into_iter().find(|(name, _)| *name == word)?;
        let token = fields.next()?.parse().ok()?;
        Some(Self { due, state, token, runner: fields.next().unwrap_or_default().to_owned() })
    }

    pub(super) fn into_run(self) -> Option<JobRun> {
        Some(JobRun { due: from_millis(self.due), state: self.state?, runner: self.runner })
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = STATES.into_iter().find(|(_, state)| *state == self.state).map_or("", |(word, _)| word);
        write!(f, "{} {word} {} {}", self.due, self.token, self.runner)
    }
}

/// The path of the record of the job at `job`.
pub(super) fn path_of(job: &str) -> String {
    path::child(job, "last-run")
}

/// The record of the job at `job` and its node's version, if it exists.
pub(super) async fn read(client: &Client, job: &str) -> Result<Option<(Record, i32)>> {
    let path = path_of(job);
    let Some(node) = tolerate(client.get_data().for_path(&path).await, ErrorCode::NoNode)? else {
        return Ok(None);
    };
    let Some(record) = Record::parse(&node.data) else {
        let problem = "the node is not a job's record; delete it to start the job afresh";
        return Err(failure("schedule", &path, ErrorKind::InvalidData(problem.to_owned())).into());
    };
    Ok(Some((record, node.stat.version)))
}
