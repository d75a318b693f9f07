//! `zookeeper.enableEagerACLCheck`: a member refuses a write from its own view, without asking the leader.

use zk_proto::{ErrorCode, OpCode, Perms, Request};

use super::{ConnId, Engine};

impl Engine {
    /// Answers `NoAuth` if the ACL forbids this write, and returns whether it did.
    ///
    /// The answer overtakes those to earlier requests that are unanswered or came in the same read.
    pub(super) fn refuse_eagerly(&mut self, id: ConnId, xid: i32, request: &Request) -> bool {
        let Some((path, perms)) = needed_permission(request) else { return false };
        let Some(conn) = self.connections.get_mut(&id) else { return false };
        let view = self.members[conn.member].view.as_ref().unwrap_or(&self.tree);
        if view.get(path).is_none_or(|entry| conn.credentials.require(perms, &entry.node.acl).is_ok()) {
            return false;
        }
        let overtaken = conn.output.split_off(conn.ordered_output);
        conn.reply(xid, 0, Err(ErrorCode::NoAuth));
        conn.ordered_output = conn.output.len();
        conn.output.extend_from_slice(&overtaken);
        true
    }
}

/// The node whose ACL is checked, and for what. Multis, containers and TTL nodes are not checked eagerly.
fn needed_permission(request: &Request) -> Option<(&str, Perms)> {
    let path = request.path()?;
    let parent = || path.rsplit_once('/').map(|(parent, _)| parent);
    match request.opcode() {
        OpCode::Create | OpCode::Create2 => Some((parent()?, Perms::CREATE)),
        OpCode::Delete => Some((parent()?, Perms::DELETE)),
        OpCode::SetData => Some((path, Perms::WRITE)),
        OpCode::SetAcl => Some((path, Perms::ADMIN)),
        _ => None,
    }
}
