//! Nodes with a unique name, which can be found after a lost reply and removed after a lost caller.

use std::fmt::Debug;
use std::sync::Arc;

use zk_proto::{ANY_VERSION, ErrorCode, Request, Response, path};

use super::listings::Listing;
use super::{Cleanups, PendingDelete, Task, begin_job, finish_job, first_try_options, hand_in, submit};
use crate::call::{Call, Doubt};
use crate::scope::ServerPath;
use crate::session::{Answers, Command, Failure, Reply, RequestGroup};
use crate::{Client, Created, ErrorKind, Pending, Result};

/// The owner of a node whose name starts with Curator's protection prefix, `_c_<uuid>-`. For recipes that send
/// the create themselves, in a [`Pipeline`](crate::Pipeline) or [`Transaction`](crate::Transaction).
///
/// Make it before the create is sent. Dropping it deletes the node in the background, through any outage, even
/// if the create was never answered. Once the node is [confirmed](Self::confirm), that delete goes out ahead of
/// every later call. It may share a transaction with other batched writes; if one of those fails, it is sent again
/// behind the calls that were made meanwhile.
///
/// ```
/// use zk_client::{CreateMode, RecipeExt};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let mut node = client.protected_node("/member-")?;
/// let created = client.create().with_mode(CreateMode::EphemeralSequential).for_path(node.path(), "").await?;
/// node.confirm(&created.path);
/// drop(node);
/// assert_eq!(client.check_exists().for_path(&created.path).await?, None);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "dropping it deletes the node"]
pub struct ProtectedNode {
    client: Client,
    path: ServerPath,
    state: State,
    kept: Option<Kept>,
}

/// A value that is dropped when the node's delete has ended.
type Kept = Box<dyn Debug + Send + Sync>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    /// The node may exist, with a sequence number after `path`.
    Unconfirmed,
    Confirmed,
    Disarmed,
}

impl ProtectedNode {
    pub(crate) fn new(client: &Client, path: &str) -> Result<Self> {
        let scope = &client.0.scope;
        scope.resolve_new("create", path, true)?;
        let (parent, name) = path::split(path);
        let path =
            scope.resolve("create", &path::child(parent, &format!("_c_{}-{name}", client.unique_id())))?;
        let client = client.derive(|view| view.closer = None);
        Ok(Self { client, path, state: State::Unconfirmed, kept: None })
    }

    /// The path to create; once the node is confirmed, its path.
    pub fn path(&self) -> &str {
        self.client.0.scope.strip(&self.path).unwrap_or(&self.path)
    }

    pub(crate) fn server_path(&self) -> &ServerPath {
        &self.path
    }

    /// Notes the path that the create returned, which saves a search when the node is deleted.
    /// A path that is not this node's is ignored.
    pub fn confirm(&mut self, created_path: &str) {
        if created_path.starts_with(self.path())
            && let Ok(path) = self.client.0.scope.resolve("create", created_path)
        {
            self.path = path;
            self.state = State::Confirmed;
        }
    }

    /// Searches for the node after a create whose outcome is unknown, and confirms it if it is there.
    /// `None` is final: the create will not be applied later. `client` is the view whose deadline and retries
    /// apply.
    ///
    /// # Errors
    /// Fails with `NoAuth` if the node cannot be found for lack of permission, or [as any call
    /// can](crate#how-calls-fail).
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn find(&mut self, client: &Client) -> Result<Option<Created>> {
        let path = self.path.clone();
        self.find_in(&mut Call::new(client, "find", Some(&path))).await
    }

    pub(crate) async fn find_in(&mut self, call: &mut Call<'_>) -> Result<Option<Created>> {
        call.options.needs_quorum = true;
        let listing = list(call, path::split(&self.path).0).await?;
        let Some(path) = search(call, &self.path, listing).await?.pop() else { return Ok(None) };
        match call.read(&Request::Exists { path: path.clone(), watch: false }).await?.result {
            Ok(Response::Stat(stat)) => {
                let path = self.client.0.scope.user_path(path);
                self.confirm(&path);
                Ok(Some(Created { path, stat }))
            }
            Err(ErrorCode::NoNode) => Ok(None),
            Err(code) => Err(call.refused(code)),
            Ok(_) => Err(call.error(ErrorKind::BadReply)),
        }
    }

    /// Keeps `value` until the node's delete has succeeded or failed for good, and then drops it. That tells a recipe
    /// when the delete has ended, without a task that waits for it. Dropping `value` must not block.
    #[doc(hidden)]
    pub fn keep_until_deleted(&mut self, value: impl Debug + Send + Sync + 'static) {
        self.kept = Some(Box::new(value));
    }

    /// Lets go of the node without deleting it: it is to stay, or is known not to exist.
    pub fn forget(mut self) {
        self.state = State::Disarmed;
    }

    /// Starts to delete the node now, as dropping does, and gives a future of whether it was there.
    /// `client` is the view whose deadline and retries bound that wait.
    ///
    /// # Errors
    /// Fails with `NoAuth`, or with an unknown outcome if the wait ends before the delete does.
    ///
    /// # Cancel safety
    /// The delete goes on if the future is dropped or gives up.
    pub fn delete(mut self, client: &Client) -> Pending<bool> {
        let (progress, client, path) = (self.start_removal(), client.clone(), self.path.clone());
        Box::pin(async move { progress.wait(&client, &path).await })
    }

    fn start_removal(&mut self) -> PendingDelete {
        let confirmed = std::mem::replace(&mut self.state, State::Disarmed) == State::Confirmed;
        let mut removal = Removal { confirmed, first_try: None, _kept: self.kept.take() };
        let core = self.client.core();
        let request = delete(&self.path);
        if !confirmed || request.frame_length() > core.settings.max_request_size {
            return submit(&self.client, self.path.clone(), Task::Protected(removal));
        }

        // Nearly every first try succeeds. It then ends on the session's thread, and no worker has to wake up.
        let (done, pending) = begin_job(core);
        let client = self.client.clone();
        let path = self.path.clone();
        let conclude = move |answers: Answers| {
            if let [Ok(Reply { result: Ok(_), .. })] = answers[..] {
                drop(removal);
                let _ = done.send(Ok(true));
                finish_job(client.core());
            } else {
                removal.first_try = Some(answers);
                hand_in(&client, path, Task::Protected(removal), done);
            }
        };
        let group = RequestGroup::with_callback(vec![request], first_try_options(), conclude);
        core.driver.post(Command::Send(group));
        pending
    }
}

impl Drop for ProtectedNode {
    fn drop(&mut self) {
        if self.state != State::Disarmed {
            self.start_removal();
        }
    }
}

fn delete(path: &str) -> Request {
    Request::Delete { path: path.to_owned(), version: ANY_VERSION }
}

async fn list(call: &mut Call<'_>, directory: &str) -> Result<Listing> {
    match call.read(&Request::GetChildren { path: directory.to_owned(), watch: false }).await?.result {
        Ok(Response::Names(mut names)) => {
            names.sort_unstable();
            Ok(Some(names.into()))
        }
        Err(ErrorCode::NoNode) => Ok(Some(Arc::default())),
        Err(ErrorCode::NoAuth) => Ok(None),
        Err(code) => Err(call.refused(code)),
        Ok(_) => Err(call.error(ErrorKind::BadReply)),
    }
}

/// The paths of the nodes whose own start with `prefix`, given the listing of their directory.
async fn search(call: &mut Call<'_>, prefix: &str, listing: Listing) -> Result<Vec<String>> {
    let (parent, start) = path::split(prefix);
    if let Some(names) = listing {
        let from = names.iter().skip(names.partition_point(|name| name.as_str() < start));
        return Ok(from
            .take_while(|name| name.starts_with(start))
            .map(|name| path::child(parent, name))
            .collect());
    }
    // A session's own ephemeral nodes can be listed without any permission.
    match call.read(&Request::GetEphemerals { prefix: prefix.to_owned() }).await?.result {
        Ok(Response::Names(paths)) if !paths.is_empty() => Ok(paths),
        _ => Err(call.refused(ErrorCode::NoAuth)),
    }
}

/// No later node can have this name, so deleting it again does no harm.
pub(super) struct Removal {
    confirmed: bool,
    first_try: Option<Answers>,
    _kept: Option<Kept>,
}

impl Removal {
    pub(super) async fn try_once(&mut self, call: &mut Call<'_>, path: &str) -> Result<bool> {
        let mut first_try = None;
        if let Some(answers) = self.first_try.take() {
            if let [Err(Failure::RolledBack { may_be_cause })] = answers[..] {
                call.options.shares_transaction = !may_be_cause;
            } else {
                first_try = Some(answers);
            }
        }
        // The job repeats a lost delete, and the call does not. So a node that is then missing counts as deleted.
        let answers = match first_try {
            Some(answers) => answers,
            None if self.confirmed => call.send(&[delete(path)], false).await?,
            None => {
                let cleanups = call.client.core().extensions.get::<Cleanups>();
                let directory = path::split(path).0;
                let listing = cleanups.listings.fresh(directory, list(call, directory)).await?;
                let deletes: Vec<_> =
                    search(call, path, listing).await?.iter().map(|path| delete(path)).collect();
                call.send(&deletes, false).await?
            }
        };
        let mut deleted = false;
        for answer in answers {
            call.doubt.add(Doubt::after_write(&answer));
            match answer.map_err(|failure| call.failed(failure))?.result {
                Ok(_) => deleted = true,
                Err(ErrorCode::NoNode) => {}
                Err(code) => return Err(call.refused(code)),
            }
        }
        Ok(deleted)
    }
}
