//! Creating a node.

use bytes::Bytes;
use zk_proto::{ANY_VERSION, Acl, CreateMode, CreateRequest, ErrorCode, Request, Stat};

use super::encoding::Encoding;
use super::set_data::current;
use super::{decode, op, parents};
use crate::call::{Call, Doubt, InFlightCreates};
use crate::{Client, Created, Error, ErrorKind, IntoData, NodeData, Pending, ProtectedNode, Result};

/// Creates a node; from [`Client::create`].
///
/// If the reply is lost, the client reads the node back. If it is an ephemeral node of this session, the create
/// succeeded. If the parent has not changed, the create is retried. Anything else is an [unknown outcome](Error::is_outcome_unknown), unless
/// [`with_protection`](Self::with_protection) or [`idempotent`](Self::idempotent) lets it assume more.
///
/// ```
/// use zk_client::CreateMode;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let create = client.create().creating_parents_if_needed().with_mode(CreateMode::PersistentSequential);
/// let job = create.for_path("/jobs/job-", "spec").await?;
/// assert_eq!(job.path, "/jobs/job-0000000000");
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use = "call for_path to run it"]
pub struct CreateBuilder {
    client: Client,
    mode: CreateMode,
    acl: Option<Vec<Acl>>,
    parents: Option<CreateMode>,
    protected: bool,
    or_set_data: bool,
    idempotent: bool,
    pub(super) encoding: Encoding,
}

/// # Writes
impl Client {
    /// Creates a node.
    pub fn create(&self) -> CreateBuilder {
        CreateBuilder {
            client: self.clone(),
            mode: CreateMode::default(),
            acl: None,
            parents: None,
            protected: false,
            or_set_data: false,
            idempotent: false,
            encoding: Encoding::default(),
        }
    }
}

impl CreateBuilder {
    /// The kind of node. Default: persistent.
    pub fn with_mode(self, mode: CreateMode) -> Self {
        Self { mode, ..self }
    }

    /// The node's ACL. Parents get the client's [default ACL](crate::ClientBuilder::default_acl).
    pub fn with_acl(self, acl: impl IntoIterator<Item = Acl>) -> Self {
        Self { acl: Some(acl.into_iter().collect()), ..self }
    }

    /// Makes missing parents, as persistent nodes.
    pub fn creating_parents_if_needed(self) -> Self {
        Self { parents: Some(CreateMode::Persistent), ..self }
    }

    /// Makes missing parents as containers, which the server removes once they are empty.
    pub fn creating_parent_containers_if_needed(self) -> Self {
        Self { parents: Some(CreateMode::Container), ..self }
    }

    /// Puts `_c_<uuid>-` before the name, so that the node can be found after a lost reply. If the call fails
    /// or is dropped, a node that it did make is deleted in the background. A node that somebody deletes before
    /// the client has found it, as a queue's consumer might, is made again.
    pub fn with_protection(self) -> Self {
        Self { protected: true, ..self }
    }

    /// Writes the data if the node exists. Its mode, owner and ACL stay as they are.
    pub fn or_set_data(self) -> Self {
        Self { or_set_data: true, ..self }
    }

    /// Takes it for success if the node exists with this data and was never written since; an ephemeral one must
    /// also be this session's. With [`or_set_data`](Self::or_set_data), lets the client write the data twice.
    /// It has no effect on a sequential node, for which there is [`with_protection`](Self::with_protection).
    pub fn idempotent(self) -> Self {
        Self { idempotent: true, ..self }
    }

    /// Creates the node. For a sequential node, `path` is what goes before the sequence number, and may end with `/`.
    ///
    /// # Errors
    /// Fails with `NodeExists`, with `NoNode` if the parent is missing, with
    /// [`TooManyEphemerals`](ErrorKind::TooManyEphemerals), or [as any call can](crate#how-calls-fail).
    ///
    /// # Cancel safety
    /// A create that was already sent may still be applied, unless it is [protected](Self::with_protection).
    pub fn for_path(mut self, path: impl AsRef<str>, data: impl IntoData) -> Pending<Created> {
        let (user_path, data) = (path.as_ref().to_owned(), data.into_data());
        Box::pin(async move {
            let client = &self.client;
            let asked = client.0.scope.resolve_new("create", &user_path, self.mode.is_sequential())?;
            let mut node = self.protected.then(|| ProtectedNode::new(client, &user_path)).transpose()?;
            let path = node.as_ref().map_or(&asked, ProtectedNode::server_path).clone();
            let request = self
                .encoding
                .apply(data)
                .and_then(|data| op::create_request(client, path, data, self.mode, self.acl.take()));
            let result = match request {
                Ok(request) => {
                    self.run(&mut Call::new(client, "create", Some(&asked)), request, &mut node).await
                }
                Err(kind) => Err(Error::new("create", Some(&user_path), kind)),
            };
            if let Some(node) = node.filter(|_| !result.as_ref().is_err_and(Error::is_outcome_unknown)) {
                node.forget();
            }
            result
        })
    }

    async fn run(
        &self,
        call: &mut Call<'_>,
        create: CreateRequest,
        node: &mut Option<ProtectedNode>,
    ) -> Result<Created> {
        let (path, data) = (create.path.clone(), create.data.clone().unwrap_or_default());
        let request = Request::Create(create);
        let has_fixed_name = !self.mode.is_sequential();
        loop {
            let Some(reply) = call.write(&request).await? else {
                match Box::pin(self.settle(call, &path, &data, node)).await? {
                    Some(created) => return Ok(created),
                    None => continue,
                }
            };
            match reply.result {
                Err(ErrorCode::NoNode)
                    if self.parents.is_some() || parents::is_top_of_namespace(&self.client, &path) =>
                {
                    Box::pin(parents::create(call, &path, self.parents.unwrap_or_default())).await?;
                }
                Err(ErrorCode::NodeExists) if has_fixed_name && (self.or_set_data || self.idempotent) => {
                    if let Some(created) = Box::pin(self.adopt(call, &path, &data)).await? {
                        return Ok(created);
                    }
                }
                _ => return decode::created(&self.client, &request, reply).map_err(|kind| call.error(kind)),
            }
        }
    }

    /// After a lost reply that the zxids do not explain. `None` means that the create is retried.
    async fn settle(
        &self,
        call: &mut Call<'_>,
        path: &str,
        data: &Bytes,
        node: &mut Option<ProtectedNode>,
    ) -> Result<Option<Created>> {
        if let Some(node) = node {
            let found = node.find_in(call).await?;
            call.doubt = Doubt::default();
            return Ok(found);
        }
        if self.idempotent && !self.mode.is_sequential() {
            return Ok(None);
        }
        if self.mode == CreateMode::Ephemeral
            && let Some(found) = current(call, path).await?
            && self.is_ours(&found)
            && (found.stat.version != 0 || found.data == data)
            && !InFlightCreates::is_contested(self.client.core(), path)
        {
            return Ok(Some(self.created(path, found.stat)));
        }
        Err(call.error(ErrorKind::ConnectionLoss))
    }

    /// The node exists, and the caller allows for that. `None` means that it has gone again.
    async fn adopt(&self, call: &mut Call<'_>, path: &str, data: &Bytes) -> Result<Option<Created>> {
        if self.or_set_data {
            let request =
                Request::SetData { path: path.to_owned(), data: Some(data.clone()), version: ANY_VERSION };
            return match decode::stat(
                &self.client,
                &request,
                call.write_settled(&request, self.idempotent).await?,
            ) {
                Ok(stat) => Ok(Some(self.created(path, stat))),
                Err(ErrorKind::Refused(ErrorCode::NoNode)) => Ok(None),
                Err(kind) => Err(call.error(kind)),
            };
        }
        let Some(found) = current(call, path).await? else { return Ok(None) };
        let is_same_kind =
            if self.mode.is_ephemeral() { self.is_ours(&found) } else { !found.stat.is_ephemeral() };
        if is_same_kind && found.stat.version == 0 && found.data == data {
            Ok(Some(self.created(path, found.stat)))
        } else {
            Err(call.refused(ErrorCode::NodeExists))
        }
    }

    fn is_ours(&self, node: &NodeData) -> bool {
        Some(node.stat.ephemeral_owner) == self.client.session_id()
    }

    fn created(&self, path: &str, stat: Stat) -> Created {
        Created { path: self.client.0.scope.user_path(path.to_owned()), stat }
    }
}
