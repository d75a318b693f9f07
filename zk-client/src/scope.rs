//! Chroot and namespace: the one place where users' paths become the server's, and back.

use std::ops::Deref;

use zk_proto::{ErrorCode, PathError, path};

use crate::{Error, ErrorKind, Result};

/// A valid path as the server knows it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ServerPath(String);

impl Deref for ServerPath {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl From<ServerPath> for String {
    fn from(path: ServerPath) -> Self {
        path.0
    }
}

/// The chroot followed by the namespace. Each is empty or a valid path other than `/`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Scope {
    prefix: String,
    chroot_length: usize,
}

/// Reads a chroot or namespace as people write it: with or without slashes and white space around it.
pub(crate) fn parse_prefix(text: &str) -> Result<String, PathError> {
    let text = trim(text);
    let text = text.strip_prefix('/').unwrap_or(text).trim_end_matches('/');
    if text.is_empty() {
        return Ok(String::new());
    }
    let prefix = format!("/{text}");
    path::validate(&prefix).map(|()| prefix)
}

/// Strips white space, and the byte-order mark of text that came from a file.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|character: char| character.is_whitespace() || character == '\u{feff}')
}

impl Scope {
    pub(crate) fn new(chroot: String) -> Self {
        Self { chroot_length: chroot.len(), prefix: chroot }
    }

    /// The same chroot with another namespace.
    pub(crate) fn with_namespace(&self, namespace: &str) -> Result<Self> {
        let parsed = parse_prefix(namespace)
            .map_err(|cause| Error::new("namespace", Some(namespace), ErrorKind::InvalidPath(cause)))?;
        Ok(Self { prefix: [self.chroot(), &parsed].concat(), chroot_length: self.chroot_length })
    }

    pub(crate) fn chroot(&self) -> &str {
        &self.prefix[..self.chroot_length]
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.prefix[self.chroot_length..]
    }

    /// The server's path for the user's `/`.
    pub(crate) fn root(&self) -> &str {
        if self.prefix.is_empty() { "/" } else { &self.prefix }
    }

    pub(crate) fn is_namespace_root(&self, server_path: &str) -> bool {
        !self.namespace().is_empty() && server_path == self.prefix
    }

    pub(crate) fn resolve(&self, operation: &'static str, user_path: &str) -> Result<ServerPath> {
        self.resolve_new(operation, user_path, false)
    }

    /// For a sequential create, a slash at the end stays: the sequence number is the child's name.
    pub(crate) fn resolve_new(
        &self,
        operation: &'static str,
        user_path: &str,
        sequential: bool,
    ) -> Result<ServerPath> {
        let checked =
            if sequential { path::validate_sequential(user_path) } else { path::validate(user_path) };
        checked.map_err(|cause| Error::new(operation, Some(user_path), ErrorKind::InvalidPath(cause)))?;
        let is_root = user_path == "/" && !sequential;
        Ok(ServerPath(if is_root { self.root().to_owned() } else { [&self.prefix, user_path].concat() }))
    }

    /// The user's path for a server's path, if that is in scope.
    pub(crate) fn strip<'a>(&self, server_path: &'a str) -> Option<&'a str> {
        path::relative_to(server_path, self.root())
    }

    /// The user's path for a server's path that is known to be in scope.
    pub(crate) fn user_path(&self, mut server_path: String) -> String {
        match self.strip(&server_path) {
            Some("/") => return "/".to_owned(),
            Some(_) => server_path.replace_range(..self.prefix.len(), ""),
            None => {}
        }
        server_path
    }

    /// An error about a server's path, in the user's terms.
    pub(crate) fn error(&self, operation: &'static str, server_path: Option<&str>, kind: ErrorKind) -> Error {
        let names_chroot = self.chroot_length > 0 && kind == ErrorKind::Refused(ErrorCode::NoNode);
        let error = Error::new(operation, server_path.map(|path| self.strip(path).unwrap_or(path)), kind);
        if names_chroot { error.under_chroot(self.chroot()) } else { error }
    }
}
