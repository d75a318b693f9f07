//! Making errors, and telling refusals apart.

use zk_client::{Error, ErrorCode, ErrorKind, Result, ZkPath};

/// Makes the error of a recipe's operation on `path`.
pub(crate) fn failure(operation: &'static str, path: &str, kind: ErrorKind) -> Error {
    Error::new(operation, Some(path), kind)
}

/// Checks a path that a caller gave.
pub(crate) fn checked_path(operation: &'static str, path: &str) -> Result<ZkPath> {
    ZkPath::new(path).map_err(|cause| failure(operation, path, ErrorKind::InvalidPath(cause)))
}

/// Returns the path of a child whose name a caller chose. A name with a slash in it is an error.
pub(crate) fn checked_child(operation: &'static str, parent: &ZkPath, name: &str) -> Result<ZkPath> {
    parent.join(name).map_err(|cause| failure(operation, name, ErrorKind::InvalidPath(cause)))
}

/// Whether the server refused the request with this code.
pub(crate) fn is_refusal(error: &Error, code: ErrorCode) -> bool {
    *error.kind() == ErrorKind::Refused(code)
}

/// Turns this one refusal into `None`.
pub(crate) fn tolerate<T>(result: Result<T>, code: ErrorCode) -> Result<Option<T>> {
    match result {
        Err(error) if is_refusal(&error, code) => Ok(None),
        result => result.map(Some),
    }
}

/// Whether a transaction failed because it may not have its helper nodes, which are its operations from
/// `first_index` on. The caller should then do without them.
///
/// A helper node is an ephemeral node that Curator's recipe does not need, such as a receipt. It can be refused by
/// an ACL, by a parent that is ephemeral, by a quota that is used up, or because the session is a local one or
/// has used up its budget for ephemeral nodes.
pub(crate) fn is_helper_refused(error: &Error, first_index: usize) -> bool {
    use ErrorCode::{EphemeralOnLocalSession, NoAuth, NoChildrenForEphemerals, QuotaExceeded};
    match error.kind() {
        // These are about the session, so the index means nothing.
        ErrorKind::Refused(EphemeralOnLocalSession) | ErrorKind::TooManyEphemerals { .. } => true,
        ErrorKind::Refused(NoAuth | NoChildrenForEphemerals | QuotaExceeded) => {
            error.failed_index().is_some_and(|index| index >= first_index)
        }
        _ => false,
    }
}

/// Returns the error without its doubt, for a write that is known not to have been applied, or was only a helper's.
pub(crate) fn without_doubt(error: &Error) -> Error {
    Error::new(error.operation(), error.path(), error.kind().clone())
}
