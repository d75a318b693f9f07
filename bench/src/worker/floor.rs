//! The least that the protocol asks for, on a blocking socket. No client can do much better with the same
//! requests; one that batches reads by itself can.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use zk_proto::{
    ANY_VERSION, Acl, CreateKind, CreateRequest, MultiOp, MultiResult, OpCode, Perms, Request, Response,
};

use super::{announce, floor_locks, floor_queue};
use crate::job::{Job, Report, SETTLING, Work};
use crate::socket::Socket;
use crate::tree::{check_value, value};

pub(super) const PERSISTENT: i32 = 0;
const EPHEMERAL_SEQUENTIAL: i32 = 3;

pub(super) fn run(job: &Job) -> Result<Report> {
    let mut sockets = vec![Socket::connect(&job.address)?];
    if let Work::Drain { items, .. } = job.work {
        floor_queue::fill(&mut sockets[0], job, items)?;
    }
    announce("ready")?;
    let report = match job.work {
        Work::Requests { tasks, writes_in_ten, batch, most } => {
            requests(&mut sockets[0], job, tasks, writes_in_ten, batch, most)
        }
        Work::FreeLock { .. } => free_lock(&mut sockets[0], job),
        Work::LockPerKey { tasks, some_fail: false } => floor_locks::per_key(&mut sockets[0], job, tasks),
        Work::Drain { overlaps: false, .. } => floor_queue::drain(&mut sockets[0], job),
        Work::Populate { sessions, nodes } => populate(&mut sockets, job, sessions, nodes),
        _ => bail!("there is no floor for this work"),
    }?;
    announce("done")?;
    sockets.into_iter().try_for_each(Socket::close)?;
    Ok(report)
}

pub(super) fn create(path: String, data: Vec<u8>, flags: i32) -> CreateRequest {
    let acl = vec![Acl::anyone(Perms::ALL)];
    CreateRequest { path, data: Some(data.into()), acl, kind: CreateKind::Create(flags) }
}

fn requests(
    socket: &mut Socket,
    job: &Job,
    window: usize,
    writes_in_ten: usize,
    batch: usize,
    most: usize,
) -> Result<Report> {
    let mut report = Report::default();
    let deadline = job.deadline();
    let mut now = Instant::now();
    let mut numbers = 0..most;
    let mut in_flight = VecDeque::new();
    loop {
        let room = if now < deadline { window - in_flight.len() } else { 0 };
        for number in numbers.by_ref().take(room) {
            let node = number % job.paths.len();
            let path = job.paths[node].clone();
            let request = if number % 10 < writes_in_ten {
                report.writes += 1;
                Request::SetData {
                    path,
                    data: Some(value(node, job.value_size, 0).into()),
                    version: ANY_VERSION,
                }
            } else if batch == 1 {
                Request::GetData { path, watch: false }
            } else {
                let read = |node: usize| MultiOp::GetData { path: job.paths[node].clone() };
                Request::MultiRead(job.nodes(number, batch).map(read).collect())
            };
            socket.send(&request);
            in_flight.push_back((number, request.opcode(), now));
        }
        let Some((number, opcode, sent)) = in_flight.pop_front() else { return Ok(report) };
        match socket.receive(opcode)? {
            Response::Data(data, _) => {
                check_value(number % job.paths.len(), job.value_size, &data.unwrap_or_default())?
            }
            Response::Multi(results) => {
                let values: Vec<Bytes> = results.into_iter().filter_map(data_of).collect();
                job.check_values(number, batch, &values)?;
            }
            _ => {}
        }
        now = report.record(sent);
    }
}

fn data_of(result: MultiResult) -> Option<Bytes> {
    match result {
        MultiResult::Data(data, _) => data,
        _ => None,
    }
}

/// The create and the listing share one flight.
fn free_lock(socket: &mut Socket, job: &Job) -> Result<Report> {
    let stand = Request::Create(create(format!("{}/lock-", job.root), Vec::new(), EPHEMERAL_SEQUENTIAL));
    let list = Request::GetChildren { path: job.root.clone(), watch: false };
    let mut report = Report::default();
    let deadline = job.deadline();
    while report.operations == 0 || Instant::now() < deadline {
        let started = Instant::now();
        socket.send(&stand);
        socket.send(&list);
        let replies = (socket.receive(OpCode::Create)?, socket.receive(OpCode::GetChildren)?);
        let (Response::Path(path), Response::Names(names)) = replies else { bail!("odd replies") };
        ensure!(names.len() == 1 && path.ends_with(&names[0]), "the lock is not free");
        report.record(started);
        socket.ask(&Request::Delete { path, version: ANY_VERSION })?;
        std::thread::sleep(SETTLING);
    }
    Ok(report)
}

/// Each session creates a folder and its share of the nodes in one transaction, and stays open.
fn populate(sockets: &mut Vec<Socket>, job: &Job, sessions: usize, nodes: usize) -> Result<Report> {
    for session in 0..sessions {
        let folder = format!("{}/s{session}", job.root);
        let mut creates = vec![create(folder.clone(), Vec::new(), PERSISTENT)];
        let share = (session..nodes).step_by(sessions);
        creates.extend(
            share.map(|node| create(format!("{folder}/n{node}"), value(node, job.value_size, 0), PERSISTENT)),
        );
        let mut socket = Socket::connect(&job.address)?;
        socket.ask(&Request::Multi(creates.into_iter().map(MultiOp::Create).collect()))?;
        sockets.push(socket);
    }
    Ok(Report::of(nodes))
}
