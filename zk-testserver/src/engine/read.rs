//! The requests that a member answers from its own view.

use zk_proto::{ErrorCode, EventType, MultiOp, MultiResult, Perms, Request, Response, SetWatches, Stat};

use super::Outcome;
use super::connection::{Connection, MAX_UNSENT};
use super::tree::{Entry, Tree, wire_count};
use super::watches::{WatchKind, Watches};
use crate::config::Version;

/// One connection's read of its member's view.
pub(crate) struct Lookup<'a> {
    pub view: &'a Tree,
    pub watches: &'a mut Watches,
    pub conn: &'a mut Connection,
    pub version: Version,
}

impl<'a> Lookup<'a> {
    pub(crate) fn run(&mut self, request: Request) -> Outcome {
        Ok(match request {
            Request::Ping => Response::Empty,
            Request::Sync { path } => Response::Path(path),
            Request::Exists { path, watch } => Response::Stat(self.exists(&path, watch)?),
            Request::GetData { path, watch } => {
                let entry = self.read(&path, watch.then_some(WatchKind::Data))?;
                Response::Data(entry.node.data.clone(), entry.stat())
            }
            Request::GetChildren { path, watch } => {
                Response::Names(self.read(&path, watch.then_some(WatchKind::Children))?.child_names())
            }
            Request::GetChildren2 { path, watch } => {
                let entry = self.read(&path, watch.then_some(WatchKind::Children))?;
                Response::Children(entry.child_names(), entry.stat())
            }
            Request::GetAcl { path } => {
                let entry = self.view.get(&path).ok_or(ErrorCode::NoNode)?;
                Response::Acl(self.conn.credentials.reveal(&entry.node.acl)?, entry.stat())
            }
            Request::GetAllChildrenNumber { path } => {
                let top = self.read(&path, None)?;
                let nodes = if &*top.path == "/" { self.view.len() } else { self.view.subtree(top).count() };
                // Apache ZooKeeper counts the root among the descendants of the empty path.
                Response::Count(wire_count(nodes - usize::from(!path.is_empty())))
            }
            Request::GetEphemerals { prefix } => {
                let prefix = if prefix.trim().is_empty() { "" } else { &prefix };
                let owned = self.view.ephemerals_of(self.conn.session.unwrap_or_default());
                Response::Names(
                    owned.filter(|path| path.starts_with(prefix)).map(|p| p.to_string()).collect(),
                )
            }
            Request::WhoAmI => Response::Identities(self.conn.credentials.identities()),
            Request::MultiRead(ops) => Response::Multi(self.multi_read(&ops)?),
            Request::AddWatch { path, mode } => {
                self.watch(&path, mode.into());
                Response::Count(0)
            }
            Request::CheckWatches { path, kind } => {
                self.watches.check(&path, self.conn.id, kind).map(|()| Response::Empty)?
            }
            Request::RemoveWatches { path, kind } => {
                self.watches.remove(&path, self.conn.id, kind).map(|()| Response::Empty)?
            }
            Request::SetWatches(watches) => {
                self.restore(&watches);
                Response::Empty
            }
            _ => return Err(ErrorCode::Unimplemented),
        })
    }

    fn watch(&mut self, path: &str, kind: WatchKind) {
        self.watches.add(path, self.conn.id, kind);
    }

    fn read(&mut self, path: &str, watch: Option<WatchKind>) -> Result<&'a Entry, ErrorCode> {
        let entry = self.view.get(path).ok_or(ErrorCode::NoNode)?;
        self.conn.credentials.require(Perms::READ, &entry.node.acl)?;
        if let Some(kind) = watch {
            self.watch(path, kind);
        }
        Ok(entry)
    }

    fn exists(&mut self, path: &str, watch: bool) -> Result<Stat, ErrorCode> {
        if path.contains('\0') {
            return Err(ErrorCode::BadArguments);
        }
        let entry = self.view.get(path);
        if let Some(entry) = entry.filter(|_| self.version >= Version::V3_9) {
            self.conn.credentials.require(Perms::READ, &entry.node.acl)?;
        }
        if watch {
            self.watch(path, WatchKind::Data);
        }
        entry.map(Entry::stat).ok_or(ErrorCode::NoNode)
    }

    fn multi_read(&mut self, ops: &[MultiOp]) -> Result<Vec<MultiResult>, ErrorCode> {
        let mut size = 0;
        let read_one = |op: &MultiOp| {
            let result = match op {
                MultiOp::GetData { path } => self.read(path, None).map(|entry| {
                    size += entry.node.size();
                    MultiResult::Data(entry.node.data.clone(), entry.stat())
                }),
                MultiOp::GetChildren { path } => self.read(path, None).map(|entry| {
                    let names = entry.child_names();
                    size += names.iter().map(|name| name.len() + size_of::<String>()).sum::<usize>();
                    MultiResult::Children(names)
                }),
                _ => return Err(ErrorCode::MarshallingError),
            };
            if size > MAX_UNSENT {
                return Err(ErrorCode::MarshallingError);
            }
            Ok(result.unwrap_or_else(|error| MultiResult::Failed(Some(error))))
        };
        ops.iter().map(read_one).collect()
    }

    /// Fires each one-shot watch that missed a change, and sets the rest.
    fn restore(&mut self, watches: &SetWatches) {
        use EventType::{NodeChildrenChanged, NodeCreated, NodeDataChanged, NodeDeleted};
        let view = self.view;
        let since = watches.relative_zxid;
        let changed = |path: &str, zxid: fn(&Entry) -> i64, event| match view.get(path) {
            Some(entry) => (zxid(entry) > since).then_some(event),
            None => Some(NodeDeleted),
        };
        let mut restore = |paths: &[String], kind, missed: &dyn Fn(&str) -> Option<EventType>| {
            for path in paths {
                match missed(path) {
                    Some(event) => self.conn.notify(event, path, -1),
                    None => self.watch(path, kind),
                }
            }
        };
        restore(&watches.data, WatchKind::Data, &|path| changed(path, |at| at.node.mzxid, NodeDataChanged));
        restore(&watches.exist, WatchKind::Data, &|path| view.get(path).map(|_| NodeCreated));
        restore(&watches.child, WatchKind::Children, &|path| {
            changed(path, |at| at.node.pzxid, NodeChildrenChanged)
        });
        restore(&watches.persistent, WatchKind::Persistent, &|_| None);
        restore(&watches.recursive, WatchKind::Recursive, &|_| None);
    }
}
