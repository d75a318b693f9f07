//! The leader's checks on each write, in the order in which Apache ZooKeeper makes them.

use std::sync::Arc;
use std::time::Duration;

use zk_proto::{
    ANY_VERSION, Acl, CreateKind, CreateRequest, ErrorCode, MAX_TTL_MILLIS, MultiOp, MultiResult, Perms,
    Request, Response, Stat, path,
};

use super::Outcome;
use super::auth::Credentials;
use super::quota::Usage;
use super::tree::{BUILT_IN, Entry, NodeKind, wire_count};
use super::txn::Draft;
use crate::config::{Config, Version};

const CONTAINER_FLAGS: i32 = 4;

/// One session's write on the leader's tree.
pub(crate) struct Writer<'a, 'tree> {
    pub draft: &'a mut Draft<'tree>,
    pub config: &'a Config,
    pub session: i64,
    pub credentials: &'a Credentials,
    pub is_from_follower: bool,
    /// How many bytes the request's `auth` entries may still stand for.
    pub acl_room: usize,
}

impl Writer<'_, '_> {
    pub(crate) fn run(&mut self, request: &Request) -> Outcome {
        match request {
            Request::Create(create) => {
                self.create(create, create.kind).map(|(path, stat)| match create.kind {
                    CreateKind::Create(_) => Response::Path(path),
                    _ => Response::Created(path, stat),
                })
            }
            Request::Delete { path, version } => self.delete(path, *version).map(|()| Response::Empty),
            Request::SetData { path, data, version } => {
                self.set_data(path, data.as_deref(), *version).map(Response::Stat)
            }
            Request::SetAcl { path, acl, version } => self.set_acl(path, acl, *version).map(Response::Stat),
            Request::Multi(ops) => self.multi(ops).map(Response::Multi),
            Request::Reconfig(_) => Err(ErrorCode::ReconfigDisabled),
            _ => Err(ErrorCode::Unimplemented),
        }
    }

    fn find(&self, path: &str) -> Result<&Entry, ErrorCode> {
        self.draft.tree.get(path).ok_or(ErrorCode::NoNode)
    }

    fn find_permitted(&self, path: &str, perms: Perms) -> Result<&Entry, ErrorCode> {
        let entry = self.find(path)?;
        self.credentials.require(perms, &entry.node.acl).map(|()| entry)
    }

    fn resolve(&mut self, acl: &[Acl]) -> Result<Arc<[Acl]>, ErrorCode> {
        let open = &self.draft.tree.open_acl;
        if **open == *acl {
            Ok(open.clone())
        } else {
            self.credentials.resolve(acl, self.config, &mut self.acl_room)
        }
    }

    fn check_quota(&self, path: &str, before: Option<usize>, data: Option<&[u8]>) -> Result<(), ErrorCode> {
        let change = Usage::change(before, Some(data.map_or(0, <[u8]>::len)));
        if self.config.enforce_quotas { self.draft.check_quota(path, change) } else { Ok(()) }
    }

    fn node_kind(&self, kind: CreateKind) -> Result<NodeKind, ErrorCode> {
        match (kind, kind.flags()) {
            (_, 5 | 6) if !self.config.ttl_nodes => Err(ErrorCode::Unimplemented),
            (CreateKind::Ttl { millis: millis @ 1..=MAX_TTL_MILLIS, .. }, _) => {
                Ok(NodeKind::Ttl(Duration::from_millis(millis.unsigned_abs())))
            }
            (_, ..0 | 5..) => Err(ErrorCode::BadArguments),
            (CreateKind::Container(_), _) => Ok(NodeKind::Container),
            _ if kind.is_ephemeral() && !self.config.ephemeral_nodes => {
                Err(ErrorCode::EphemeralOnLocalSession)
            }
            _ if kind.is_ephemeral() => Ok(NodeKind::Ephemeral(self.session)),
            _ => Ok(NodeKind::Persistent),
        }
    }

    fn create(&mut self, request: &CreateRequest, kind: CreateKind) -> Result<(String, Stat), ErrorCode> {
        let node_kind = self.node_kind(kind)?;
        let parent = parent_text(&request.path)?;
        let acl = self.resolve(&request.acl)?;
        let parent = &self.find_permitted(parent, Perms::CREATE)?.node;
        let path = match kind.is_sequential() {
            true => format!("{}{:010}", request.path, parent.creates),
            false => request.path.clone(),
        };
        validate(&path)?;
        if self.find(&path).is_ok() {
            return Err(ErrorCode::NodeExists);
        }
        if matches!(parent.kind, NodeKind::Ephemeral(_)) {
            return Err(ErrorCode::NoChildrenForEphemerals);
        }
        self.check_quota(&path, None, request.data.as_deref())?;
        self.draft.create(&path, request.data.as_deref(), acl, node_kind);
        // A quota's usage node is given other data at once, but the reply describes what was sent.
        let data_length = wire_count(request.data.as_deref().map_or(0, <[u8]>::len));
        let stat = Stat { data_length, ..self.find(&path)?.stat() };
        Ok((path, stat))
    }

    fn delete(&mut self, path: &str, version: i32) -> Result<(), ErrorCode> {
        if BUILT_IN.contains(&path) {
            return Err(ErrorCode::BadArguments);
        }
        self.find_permitted(parent_text(path)?, Perms::DELETE)?;
        let entry = self.find(path)?;
        next_version(entry.node.version, version)?;
        if entry.has_children() {
            return Err(ErrorCode::NotEmpty);
        }
        let path = entry.path.clone();
        self.draft.delete(&path);
        Ok(())
    }

    fn set_data(&mut self, path: &str, data: Option<&[u8]>, version: i32) -> Result<Stat, ErrorCode> {
        validate(path)?;
        let node = &self.find_permitted(path, Perms::WRITE)?.node;
        self.check_quota(path, Some(node.size()), data)?;
        let version = next_version(node.version, version)?;
        self.draft.set_data(path, data, version);
        self.find(path).map(Entry::stat)
    }

    fn set_acl(&mut self, path: &str, acl: &[Acl], version: i32) -> Result<Stat, ErrorCode> {
        validate(path)?;
        let acl = self.resolve(acl)?;
        let aversion = next_version(self.find_permitted(path, Perms::ADMIN)?.node.aversion, version)?;
        self.draft.edit(path, None, |node| (node.acl, node.aversion) = (acl, aversion));
        self.find(path).map(Entry::stat)
    }

    fn check(&self, path: &str, version: i32) -> Result<(), ErrorCode> {
        validate(path)?;
        next_version(self.find_permitted(path, Perms::READ)?.node.version, version).map(drop)
    }

    fn multi(&mut self, ops: &[MultiOp]) -> Result<Vec<MultiResult>, ErrorCode> {
        let is_undecodable = |op: &MultiOp| match op {
            MultiOp::Create(CreateRequest { kind: CreateKind::Ttl { .. }, .. }) => false,
            MultiOp::Create(create) => {
                self.config.version >= Version::V3_9 && !(0..=CONTAINER_FLAGS).contains(&create.kind.flags())
            }
            op => matches!(op, MultiOp::GetData { .. } | MultiOp::GetChildren { .. }),
        };
        if ops.iter().any(is_undecodable) {
            return Err(ErrorCode::MarshallingError);
        }
        let mut results = Vec::with_capacity(ops.len());
        for op in ops {
            match self.multi_op(op) {
                Ok(result) => results.push(result),
                Err(error) => {
                    self.draft.roll_back();
                    if error == ErrorCode::MarshallingError {
                        return Err(error);
                    }
                    // The leader does not know a follower's local session, and a multi reports the leader's view.
                    let is_unknown = error == ErrorCode::EphemeralOnLocalSession && self.is_from_follower;
                    let error = if is_unknown { ErrorCode::SessionExpired } else { error };
                    results.fill(MultiResult::Failed(None));
                    results.push(MultiResult::Failed(Some(error)));
                    results.resize(ops.len(), MultiResult::Failed(Some(ErrorCode::RuntimeInconsistency)));
                    break;
                }
            }
        }
        Ok(results)
    }

    fn multi_op(&mut self, op: &MultiOp) -> Result<MultiResult, ErrorCode> {
        match op {
            MultiOp::Create(create) => {
                // In a multi the flags decide the kind of node. Before 3.9 the opcode counts for nothing.
                let kind = match (create.kind, create.kind.flags()) {
                    (kind @ CreateKind::Ttl { .. }, _) => kind,
                    (_, CONTAINER_FLAGS) => CreateKind::Container(CONTAINER_FLAGS),
                    (_, 5 | 6) => return Err(ErrorCode::MarshallingError),
                    (kind, _) if self.config.version >= Version::V3_9 => kind,
                    (_, flags) => CreateKind::Create(flags),
                };
                let (path, stat) = self.create(create, kind)?;
                Ok(MultiResult::Created(path, (!matches!(kind, CreateKind::Create(_))).then_some(stat)))
            }
            MultiOp::Delete { path, version } => self.delete(path, *version).map(|()| MultiResult::Deleted),
            MultiOp::SetData { path, data, version } => {
                self.set_data(path, data.as_deref(), *version).map(MultiResult::DataSet)
            }
            MultiOp::Check { path, version } => self.check(path, *version).map(|()| MultiResult::Checked),
            MultiOp::GetData { .. } | MultiOp::GetChildren { .. } => Err(ErrorCode::MarshallingError),
        }
    }
}

/// Checks `expected` against `current`, and returns the version after it.
fn next_version(current: i32, expected: i32) -> Result<i32, ErrorCode> {
    if expected == ANY_VERSION || expected == current {
        Ok(current.wrapping_add(1))
    } else {
        Err(ErrorCode::BadVersion)
    }
}

fn validate(path: &str) -> Result<(), ErrorCode> {
    path::validate(path).map_err(|_| ErrorCode::BadArguments)
}

/// What stands before the last slash. Creates and deletes look for the parent before they check any further.
fn parent_text(path: &str) -> Result<&str, ErrorCode> {
    match path.rsplit_once('/') {
        Some((parent, _)) if !path.contains('\0') => Ok(parent),
        _ => Err(ErrorCode::BadArguments),
    }
}
