//! The floor of a lock for each key: only the requests that a safe client needs, in full transactions.
//!
//! A key costs two creates to take, and a delete to release. A second later its directory is removed, which costs a
//! marker's create, a read behind it, and two deletes.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use zk_proto::{
    ANY_VERSION, Acl, CreateMode, CreateRequest, ErrorCode, MultiOp, MultiResult, OpCode, Perms, Request,
    Response,
};

use crate::job::{Job, Report};
use crate::socket::Socket;

/// Two writes for each of these fill a transaction of 128.
const KEYS_PER_BATCH: usize = 64;

const DISUSE: Duration = Duration::from_secs(1);

/// As long as the prefix by which a client finds its node after a lost reply.
const PROTECTION: &str = "_c_00000000-0000-4000-8000-000000000000-";

/// What a request does for a batch of keys.
#[derive(Debug, Clone, Copy)]
enum Step {
    Acquire { started: Instant },
    Release { started: Instant },
    Mark,
    Read,
    Remove,
}

struct Pipeline<'a> {
    socket: &'a mut Socket,
    root: &'a str,
    in_flight: VecDeque<(Step, Range<usize>, OpCode)>,
}

pub(super) fn create(path: String, mode: CreateMode) -> MultiOp {
    let acl = vec![Acl::anyone(Perms::ALL)];
    MultiOp::Create(CreateRequest { path, data: Some(Vec::new().into()), acl, kind: mode.into() })
}

pub(super) fn delete(path: String) -> MultiOp {
    MultiOp::Delete { path, version: ANY_VERSION }
}

impl Pipeline<'_> {
    fn send(&mut self, step: Step, keys: Range<usize>) {
        let mut ops = Vec::new();
        for key in keys.clone() {
            let directory = format!("{}/key{key}", self.root);
            let child = |name: &str| format!("{directory}/{PROTECTION}{name}");
            match step {
                Step::Acquire { .. } => {
                    let node = create(child("lock-"), CreateMode::EphemeralSequential);
                    ops.extend([create(directory, CreateMode::Container), node]);
                }
                Step::Release { .. } => ops.push(delete(child("lock-0000000000"))),
                Step::Mark => ops.push(create(child("removing"), CreateMode::Ephemeral)),
                Step::Read => ops.push(MultiOp::GetData { path: directory }),
                Step::Remove => ops.extend([delete(child("removing")), delete(directory)]),
            }
        }
        let request = if matches!(step, Step::Read) { Request::MultiRead(ops) } else { Request::Multi(ops) };
        self.socket.send(&request);
        self.in_flight.push_back((step, keys, request.opcode()));
    }

    /// Waits for the oldest request that succeeds. Returns `None` if there is none.
    ///
    /// The server's sweep can take a directory before its marker is made. The marks and the reads of that batch then
    /// fail, and its other directories are left to the sweep too.
    fn receive(&mut self) -> Result<Option<(Step, Range<usize>)>> {
        while let Some((step, keys, opcode)) = self.in_flight.pop_front() {
            let Response::Multi(results) = self.socket.receive(opcode)? else { bail!("an odd reply") };
            let failure = results.iter().find_map(|result| match result {
                MultiResult::Failed(code) => *code,
                _ => None,
            });
            match (step, failure) {
                (_, None) => return Ok(Some((step, keys))),
                (Step::Mark | Step::Read, Some(ErrorCode::NoNode)) => {}
                (_, Some(code)) => bail!("{step:?} failed: {code}"),
            }
        }
        Ok(None)
    }
}

/// Keeps `tasks` keys under way. Like our client, it leaves the directories of the last second to the server.
pub(super) fn per_key(socket: &mut Socket, job: &Job, tasks: usize) -> Result<Report> {
    let mut pipeline = Pipeline { socket, root: &job.root, in_flight: VecDeque::new() };
    let mut report = Report::default();
    let deadline = job.deadline();
    let mut next_key = 0;
    let mut acquire_next = |pipeline: &mut Pipeline| {
        pipeline.send(Step::Acquire { started: Instant::now() }, next_key..next_key + KEYS_PER_BATCH);
        next_key += KEYS_PER_BATCH;
    };
    for _ in 0..tasks.div_ceil(KEYS_PER_BATCH) {
        acquire_next(&mut pipeline);
    }
    let mut unused = VecDeque::new();
    while let Some((step, keys)) = pipeline.receive()? {
        let now = Instant::now();
        match step {
            Step::Acquire { started } => pipeline.send(Step::Release { started }, keys),
            Step::Release { started } => {
                for _ in keys.clone() {
                    report.record(started);
                }
                unused.push_back((now + DISUSE, keys));
                if now < deadline {
                    acquire_next(&mut pipeline);
                }
            }
            Step::Read => pipeline.send(Step::Remove, keys),
            Step::Mark | Step::Remove => {}
        }
        while unused.front().is_some_and(|(due, _)| *due <= now.min(deadline))
            && let Some((_, keys)) = unused.pop_front()
        {
            pipeline.send(Step::Mark, keys.clone());
            pipeline.send(Step::Read, keys);
        }
    }
    Ok(report)
}
