//! The login under which an import fills nodes whose own ACLs would not let it.
//!
//! An address will not do in place of a login: behind a proxy or NAT, all clients have the same one.

use std::io::Write;

use tempfile::NamedTempFile;
use uuid::Uuid;
use zk_client::{Acl, Client, ErrorCode, Perms};

use super::archive::Archive;
use crate::failure::{Failure, Outcome};
use crate::input::Mode;

/// The ACL entry that lets this session's logins create a node's children and then set the node's ACL.
pub(super) fn acl_entry() -> Acl {
    Acl::creator(Perms::CREATE | Perms::ADMIN)
}

/// Whether the session needs a [`TemporaryLogin`]. Fails if it has no login and cannot be given one.
pub(super) async fn needs_temporary_login(client: &Client, archive: &Archive, mode: Mode) -> Outcome<bool> {
    let has_login = match client.who_am_i().await {
        // Servers before 3.7 cannot tell.
        Err(error) if error.code() == Some(ErrorCode::Unimplemented) => None,
        identities => Some(identities?.iter().any(|identity| identity.scheme != "ip")),
    };
    // A login cannot be taken back, and it would own every node that the session gives an `auth` entry.
    let names_creator = archive.entries.iter().flat_map(|entry| &*entry.acl).any(|acl| acl.scheme == "auth");
    let can_add_login = mode == Mode::Single && !names_creator;
    match has_login {
        Some(true) => Ok(false),
        Some(false) if !can_add_login => Err(Failure::failed(
            "nothing was written, because some ACLs do not let everybody create children; log in first, as any \
             user, with --auth or addauth",
        )),
        _ => Ok(can_add_login),
    }
}

/// A digest login with a random password. It is saved in a file that only its owner can read, since nobody else
/// may be able to finish an import that fails or is killed.
pub(super) struct TemporaryLogin(NamedTempFile);

impl TemporaryLogin {
    pub(super) async fn add_to(client: &Client) -> Outcome<Self> {
        let credentials = format!("zk-import:{}", Uuid::new_v4().simple());
        let in_file = |cause| {
            Failure::failed(format!("cannot save a temporary login: {cause}; set TMPDIR, or give --auth"))
        };
        let mut file = tempfile::Builder::new().prefix("zk-import-").tempfile().map_err(in_file)?;
        write!(file, "digest:{credentials}").map_err(in_file)?;
        client.add_auth("digest", credentials).await?;
        Ok(Self(file))
    }

    /// Keeps the file, which is otherwise removed, and names it in the failure.
    pub(super) fn keep_for(mut self, failure: Failure) -> Failure {
        self.0.disable_cleanup(true);
        failure.with_advice(format!("for that, set ZK_AUTH to the login in {}", self.0.path().display()))
    }
}
