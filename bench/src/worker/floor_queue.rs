//! The floor of one consumer's loop of take and acknowledge: the same watch and requests as ours.

use anyhow::{Result, bail, ensure};
use zk_proto::{ANY_VERSION, AddWatchMode, CreateMode, MultiOp, MultiResult, OpCode, Request, Response};

use super::floor_locks::{create, delete};
use crate::job::{Job, Report};
use crate::socket::Socket;
use crate::tree::{check_value, value};

pub(super) fn fill(socket: &mut Socket, job: &Job, count: usize) -> Result<()> {
    let directories =
        ["items", "locks"].map(|name| create(format!("{}/{name}", job.root), CreateMode::Persistent));
    let mut creates = Vec::from(directories);
    for item in 0..count {
        let path = format!("{}/items/queue-{item:010}", job.root);
        let data = value(item, job.value_size, 0);
        creates.push(MultiOp::Create(super::floor::create(path, data, super::floor::PERSISTENT)));
    }
    check_applied(socket.ask(&Request::Multi(creates))?)
}

pub(super) fn drain(socket: &mut Socket, job: &Job) -> Result<Report> {
    let items = format!("{}/items", job.root);
    socket.ask(&Request::AddWatch { path: items.clone(), mode: AddWatchMode::PersistentRecursive })?;
    let listing = socket.ask(&Request::GetChildren { path: items.clone(), watch: false })?;
    let Response::Names(mut names) = listing else { bail!("an odd listing") };
    names.sort_unstable();
    for (number, name) in names.iter().enumerate() {
        let item = format!("{items}/{name}");
        let lock = format!("{}/locks/{name}", job.root);
        let mark = format!("{item}/taken-100000000000000");
        socket.send(&Request::Multi(vec![
            MultiOp::Check { path: item.clone(), version: ANY_VERSION },
            create(lock.clone(), CreateMode::Ephemeral),
            create(mark.clone(), CreateMode::Ephemeral),
        ]));
        socket.send(&Request::GetData { path: item.clone(), watch: false });
        check_applied(socket.receive(OpCode::Multi)?)?;
        let Response::Data(data, _) = socket.receive(OpCode::GetData)? else { bail!("an odd read") };
        check_value(number, job.value_size, &data.unwrap_or_default())?;
        check_applied(socket.ask(&Request::Multi([mark, item, lock].map(delete).into()))?)?;
    }
    Ok(Report::of(names.len()))
}

fn check_applied(response: Response) -> Result<()> {
    let Response::Multi(results) = response else { bail!("an odd reply to a transaction") };
    ensure!(!matches!(results.first(), Some(MultiResult::Failed(_))), "a transaction failed");
    Ok(())
}
