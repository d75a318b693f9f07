//! Entering a double barrier.

use std::time::Duration;

use zk_client::{Client, CreateMode, ErrorCode, ErrorKind, Op, RecipeExt, WatchEvent};

use super::deletes::wait_for_deletes;
use super::member::BarrierMember;
use super::round::{Round, is_admitted, members_of};
use crate::error::Result;
use crate::steps::{checked_path, create_and_delete, failure, is_refusal, list_or_watch};

/// How long after an arrival the members are first counted again; see `wait_until_full`.
const FIRST_RECOUNT_DELAY: Duration = Duration::from_millis(100);

/// Lets a group begin a phase once enough members have arrived, and end it once all of them are done.
///
/// One handle serves any number of members and rounds. With Java members, use a new path for each round.
///
/// ```
/// use zk_recipes::DistributedDoubleBarrier;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let phase = DistributedDoubleBarrier::new(&client, "/phases/load", 2)?;
/// let work = async || {
///     let member = phase.enter().await?; // returns once both have arrived
///     member.leave().await // returns once both are done
/// };
/// tokio::try_join!(work(), work())?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct DistributedDoubleBarrier {
    /// The caller's own handle, which keeps the session open.
    client: Client,
    round: Round,
    size: usize,
}

impl DistributedDoubleBarrier {
    /// Makes a handle on the barrier at `path`, which opens for `size` members. All members must name the same
    /// size. Nothing is sent.
    ///
    /// # Errors
    /// Fails if the path is invalid or `size` is 0.
    pub fn new(client: &Client, path: impl AsRef<str>, size: usize) -> Result<Self> {
        let path = checked_path("double barrier", path.as_ref())?;
        if size == 0 {
            let problem = ErrorKind::InvalidArgument("a barrier needs at least one member".into());
            return Err(failure("double barrier", &path, problem).into());
        }
        Ok(Self { client: client.clone(), round: Round::new(client, path), size })
    }

    /// Joins the group, and waits until there are enough members. It waits through outages, and joins again if its
    /// session expires. A member that arrives after the barrier has opened enters at once.
    ///
    /// # Errors
    /// Fails if the client closes, or if the server refuses the member's node. That includes an ACL that would let
    /// the node be created but not deleted.
    ///
    /// # Cancel safety
    /// Dropping the future withdraws the member. Others who have already counted it go on.
    pub async fn enter(&self) -> Result<BarrierMember> {
        let round = &self.round;
        let client = &round.client;
        // A member of this client that has withdrawn must not be counted.
        wait_for_deletes(client, "enter", &round.path).await?;
        let node = round.client.protected_node(round.child("member"))?;
        let own = node.path().to_owned();
        // The member exists before its node does, so that dropping this future cleans up.
        let member = BarrierMember::new(self.client.clone(), round.clone(), node);
        let mut has_removed_ready = self.join(&own).await?;
        loop {
            let mut pipeline = client.pipeline();
            let ready = pipeline.read(client.check_exists().watched(), round.ready_path());
            let children = pipeline.read(client.get_children(), &round.path);
            let joined = pipeline.read(client.check_exists(), &own);
            let mut replies = pipeline.send().await?;
            let (ready, ready_watch) = replies.take(ready)?;
            let members = members_of(replies.take(children))?;
            let Some(joined) = replies.take(joined)? else {
                has_removed_ready |= self.join(&own).await?;
                continue;
            };

            let mut is_open = members.len() >= self.size;
            if let Some(ready) = &ready {
                if is_admitted(&joined, ready) {
                    return Ok(member);
                }
                is_open = is_open || round.first_admitted(ready, &members).await?.is_some();
            }
            if is_open {
                if round.admit_all(&own, ready).await? {
                    return Ok(member);
                }
            } else if let Some(left_over) = &ready {
                has_removed_ready |= round.remove_ready(left_over).await?;
            } else {
                tokio::select! {
                    biased;
                    event = ready_watch => if matches!(event, WatchEvent::Created(_)) {
                        return Ok(member);
                    },
                    full = self.wait_until_full(), if has_removed_ready => full?,
                }
            }
        }
    }

    /// Like [`enter`](Self::enter), but withdraws and returns `None` once `limit` has passed.
    ///
    /// # Errors
    /// As for [`enter`](Self::enter).
    ///
    /// # Cancel safety
    /// As for [`enter`](Self::enter).
    pub async fn enter_timeout(&self, limit: Duration) -> Result<Option<BarrierMember>> {
        self.client.timeout(limit, self.enter()).await.ok().transpose()
    }

    /// Tries to create the member's node, and returns whether it removed a left-over `ready` first.
    ///
    /// Removing that before joining means that later members find none, and need not read each other's nodes to
    /// judge it.
    async fn join(&self, own: &str) -> zk_client::Result<bool> {
        let round = &self.round;
        let listing = round.list().await?;
        let mut has_removed_ready = false;
        if let Some(ready) = &listing.ready
            && round.first_admitted(ready, &listing.members).await?.is_none()
        {
            has_removed_ready = round.remove_ready(ready).await?;
        }
        let created = match self.create_member(own, false).await {
            Err(error) if is_refusal(&error, ErrorCode::NoNode) => self.create_member(own, true).await,
            created => created,
        };
        match created {
            // The caller reads the node next, and comes back if it is missing.
            Err(error) if error.is_transient() || is_refusal(&error, ErrorCode::NoNode) => {
                round.client.back_off(error).await?;
            }
            created => created?,
        }
        Ok(has_removed_ready)
    }

    async fn create_member(&self, own: &str, with_parents: bool) -> zk_client::Result<()> {
        let client = &self.round.client;
        let mut pipeline = client.pipeline();
        // The parents go out together with the member. After `ensure_parents` the directory could be swept before
        // it has one, and a Java member that is joining at that moment tries a missing parent only once more.
        let parents = with_parents.then(|| pipeline.create_parent_containers(own));
        // A node that could not be deleted would be counted by later rounds, so the delete is tried first.
        let create = Op::create(own, client.identity()).with_mode(CreateMode::Ephemeral);
        let created = pipeline.transaction(client.transaction().ops(create_and_delete(own)).op(create));
        let mut replies = pipeline.send().await?;
        if let Some(parents) = parents {
            replies.take(parents)?;
        }
        replies.take(created).map(drop)
    }

    /// Waits until the directory has enough members, or is gone.
    ///
    /// The last member to arrive opens the barrier, unless it is a Java member that saw a left-over `ready` just
    /// before its removal: that one enters without counting. So the member that removed `ready` counts for it.
    /// The pauses grow, because such a member can only arrive soon after the removal.
    async fn wait_until_full(&self) -> zk_client::Result<()> {
        let client = &self.round.client;
        let mut delay = FIRST_RECOUNT_DELAY;
        loop {
            let (children, watch) = list_or_watch(client, &self.round.path).await?;
            let Some(children) = children else { return Ok(()) };
            if members_of(Ok(children.names))?.len() >= self.size {
                return Ok(());
            }
            watch.await;
            client.sleep(delay).await;
            delay = delay.saturating_mul(4);
        }
    }
}
