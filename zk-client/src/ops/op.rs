//! One write, as transactions and pipelines take it.

use bytes::Bytes;
use zk_proto::{
    ANY_VERSION, Acl, CreateKind, CreateMode, CreateRequest, MAX_TTL_MILLIS, MultiOp, Request, Stat,
};

use super::encoding::Encoding;
use crate::scope::ServerPath;
use crate::{Client, Error, ErrorKind, IntoData, Result};

/// One operation of a [`Transaction`](crate::Transaction) or [`Pipeline`](crate::Pipeline).
/// An option that does not fit the operation fails the whole before anything is sent.
///
/// ```
/// use zk_client::{CreateMode, Op, OpResult};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let create = Op::create("/worker-", "idle").with_mode(CreateMode::EphemeralSequential);
/// let results = client.transaction().op(create).commit().await?;
/// assert!(matches!(&results[0], OpResult::Created { path, .. } if path.starts_with("/worker-")));
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Op {
    path: String,
    action: Action,
    version: Option<i32>,
    mode: Option<CreateMode>,
    acl: Option<Vec<Acl>>,
    pub(super) encoding: Encoding,
}

#[derive(Debug, Clone)]
enum Action {
    Create(Bytes),
    SetData(Bytes),
    Delete,
    Check,
}

/// What an [`Op`] came to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OpResult {
    /// A node was created.
    Created {
        /// Its path, with any sequence number.
        path: String,
        /// Its stat, which servers before 3.7.2 and 3.8.2 leave out inside a transaction.
        stat: Option<Stat>,
    },
    /// A node's data was written, and this is its new stat.
    DataSet(Stat),
    /// A node was deleted.
    Deleted,
    /// A check passed.
    Checked,
}

impl Op {
    fn new(path: &str, action: Action) -> Self {
        Self {
            path: path.to_owned(),
            action,
            version: None,
            mode: None,
            acl: None,
            encoding: Encoding::default(),
        }
    }

    /// Creates a node: persistent and with the default ACL, unless you say otherwise.
    pub fn create(path: impl AsRef<str>, data: impl IntoData) -> Self {
        Self::new(path.as_ref(), Action::Create(data.into_data()))
    }

    /// Writes a node's data.
    pub fn set_data(path: impl AsRef<str>, data: impl IntoData) -> Self {
        Self::new(path.as_ref(), Action::SetData(data.into_data()))
    }

    /// Deletes a node.
    pub fn delete(path: impl AsRef<str>) -> Self {
        Self::new(path.as_ref(), Action::Delete)
    }

    /// Checks that a node exists.
    pub fn check(path: impl AsRef<str>) -> Self {
        Self::new(path.as_ref(), Action::Check)
    }

    /// For all but a create: the node must have this version.
    pub fn with_version(self, version: i32) -> Self {
        Self { version: Some(version), ..self }
    }

    /// For a create: the kind of node.
    pub fn with_mode(self, mode: CreateMode) -> Self {
        Self { mode: Some(mode), ..self }
    }

    /// For a create: the node's ACL.
    pub fn with_acl(self, acl: impl IntoIterator<Item = Acl>) -> Self {
        Self { acl: Some(acl.into_iter().collect()), ..self }
    }

    pub(super) fn prepare(self, client: &Client) -> Result<MultiOp> {
        let has_create_options = self.mode.is_some() || self.acl.is_some();
        let (operation, fits) = match self.action {
            Action::Create(_) => ("create", self.version.is_none()),
            Action::SetData(_) => ("set_data", !has_create_options),
            Action::Delete => ("delete", !has_create_options),
            Action::Check => ("check", !has_create_options),
        };
        let fail = |kind| Error::new(operation, Some(&self.path), kind);
        if !fits {
            return Err(fail(invalid("a mode and an ACL are for a create, and a version is for the others")));
        }
        if self.encoding.0.is_some() && matches!(self.action, Action::Delete | Action::Check) {
            return Err(fail(invalid("it has no data to compress")));
        }
        let encode = |data| self.encoding.apply(data).map_err(fail);
        let mode = self.mode.unwrap_or_default();
        let path = client.0.scope.resolve_new(operation, &self.path, mode.is_sequential())?;
        let version = wire_version(self.version).map_err(fail)?;
        Ok(match self.action {
            Action::Create(data) => {
                MultiOp::Create(create_request(client, path, encode(data)?, mode, self.acl).map_err(fail)?)
            }
            Action::SetData(data) => {
                MultiOp::SetData { path: path.into(), data: Some(encode(data)?), version }
            }
            Action::Delete => MultiOp::Delete { path: path.into(), version },
            Action::Check => MultiOp::Check { path: path.into(), version },
        })
    }
}

pub(super) fn operation_name(op: &MultiOp) -> &'static str {
    match op {
        MultiOp::Create(_) => "create",
        MultiOp::SetData { .. } => "set_data",
        MultiOp::Delete { .. } => "delete",
        _ => "check",
    }
}

/// The request that runs one operation by itself. A check only exists inside a multi.
pub(super) fn alone(op: MultiOp) -> Request {
    match op {
        MultiOp::Create(create) => Request::Create(create),
        MultiOp::SetData { path, data, version } => Request::SetData { path, data, version },
        MultiOp::Delete { path, version } => Request::Delete { path, version },
        check => Request::Multi(vec![check]),
    }
}

/// At least the bytes that the operation takes in a multi, the multi's own header included.
pub(super) fn encoded_size(op: &MultiOp) -> usize {
    const FIXED_FIELDS: usize = 64;
    const ACL_FIELDS: usize = 12;
    let variable = match op {
        MultiOp::Create(create) => {
            let acl: usize =
                create.acl.iter().map(|entry| ACL_FIELDS + entry.scheme.len() + entry.id.len()).sum();
            acl + create.data.as_ref().map_or(0, Bytes::len)
        }
        MultiOp::SetData { data, .. } => data.as_ref().map_or(0, Bytes::len),
        _ => 0,
    };
    FIXED_FIELDS + op.path().len() + variable
}

pub(super) fn invalid(problem: &str) -> ErrorKind {
    ErrorKind::InvalidArgument(problem.to_owned())
}

/// A version that has wrapped round to -1 would match every node, so it is refused.
pub(super) fn wire_version(version: Option<i32>) -> Result<i32, ErrorKind> {
    match version {
        Some(ANY_VERSION) => {
            Err(invalid("the server takes version -1 for any version; to mean that, give no version"))
        }
        version => Ok(version.unwrap_or(ANY_VERSION)),
    }
}

pub(super) fn create_request(
    client: &Client,
    path: ServerPath,
    data: Bytes,
    mode: CreateMode,
    acl: Option<Vec<Acl>>,
) -> Result<CreateRequest, ErrorKind> {
    let kind = CreateKind::from(mode);
    if matches!(kind, CreateKind::Ttl { millis, .. } if !(1..=MAX_TTL_MILLIS).contains(&millis)) {
        return Err(invalid("a time to live must be from 1 ms to 34 years"));
    }
    let acl = acl.unwrap_or_else(|| client.0.default_acl.to_vec());
    Ok(CreateRequest { path: path.into(), data: Some(data), acl, kind })
}
