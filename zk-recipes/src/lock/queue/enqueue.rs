//! Creates contenders' nodes and reads their directory, in one round trip if nothing goes wrong.

use std::sync::Arc;

use tokio::time::Instant;
use zk_client::{
    Bytes, Children, Client, CreateMode, Error, ErrorCode, NodeData, Op, OpResult, Pipeline, RecipeExt,
    Replies, Result, SessionId, Slot, Stat, Watch, path,
};

use super::contender::Contender;
use super::directory::Directory;
use super::local_queue::LocalQueue;
use super::names::split_sequence;
use super::planner::DirectoryRead;
use crate::steps::{is_refusal, tolerate};

/// A directory as it was at some time after the contenders' nodes were created.
#[derive(Debug)]
pub(crate) struct Listing {
    /// `None` if the children were not asked for. A directory that is gone has none.
    pub(crate) names: Option<Vec<String>>,
    /// `None` if the stat was not asked for, or the directory is gone.
    pub(crate) directory_czxid: Option<i64>,
    /// The watch on the children, if one was set.
    pub(crate) watch: Option<Watch>,
    /// When the request was sent.
    pub(crate) asked_at: Instant,
}

impl Listing {
    fn of_names(names: Vec<String>, asked_at: Instant) -> Self {
        Self { names: Some(names), directory_czxid: None, watch: None, asked_at }
    }

    fn of_stat(stat: &Stat, asked_at: Instant) -> Self {
        Self { names: None, directory_czxid: Some(stat.czxid), watch: None, asked_at }
    }

    /// `None` stands for a directory that is gone.
    pub(crate) fn of_children(children: Option<Children>, watch: Option<Watch>, asked_at: Instant) -> Self {
        let directory_czxid = children.as_ref().map(|children| children.stat.czxid);
        let names = children.map(|children| children.names).unwrap_or_default();
        Self { names: Some(names), directory_czxid, watch, asked_at }
    }
}

/// Which parents are created ahead of the nodes. Each `NoNode` moves on to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Parents {
    /// This many, from the directory upwards.
    Nearest(usize),
    /// All of them, and the namespace.
    All,
    /// The same through the client's own call, which also says why they cannot be created.
    AllOrExplain,
}

/// Some new contenders of one directory, on their way into it.
#[derive(Debug)]
pub(crate) struct Enqueue {
    pub(crate) contenders: Vec<Contender>,
    pub(crate) listing: Listing,
    directory: Arc<Directory>,
    queue: Arc<LocalQueue>,
    data: Bytes,
    parents: Parents,
    read: DirectoryRead,
    /// What a further round trip reads if the first has read nothing.
    later_read: DirectoryRead,
    is_batched: bool,
    /// Whether some creates went unanswered.
    is_in_doubt: bool,
}

type CreateSlot = Slot<(OpResult, i64)>;

/// The requests of one [`Enqueue`] in a pipeline.
struct Requests {
    parents: Vec<CreateSlot>,
    explanation: Option<Slot<()>>,
    nodes: Vec<CreateSlot>,
    read: ReadSlot,
}

enum ReadSlot {
    Nothing,
    Names(Slot<Vec<String>>),
    NamesAndStat(Slot<Children>),
    WatchedNames(Slot<(Children, Watch)>),
    Stat(Slot<Option<Stat>>),
    SharedStat(Slot<NodeData>),
}

impl Enqueue {
    /// Prepares one contender for a queue, whose node's name ends with `marker`. Nothing is sent. Only one that
    /// `waits` may come back without a listing.
    pub(crate) fn contender(
        directory: &Arc<Directory>,
        queue: &Arc<LocalQueue>,
        marker: &str,
        data: &Bytes,
        session: SessionId,
        waits: bool,
    ) -> Result<Self> {
        let plan = queue.plan_enqueue(directory, waits);
        Ok(Self {
            contenders: vec![Contender::new(directory, queue, marker, data.len(), session)?],
            listing: Listing::of_names(Vec::new(), directory.client.now()),
            directory: directory.clone(),
            queue: queue.clone(),
            data: data.clone(),
            parents: Parents::Nearest(plan.levels),
            read: plan.read,
            later_read: DirectoryRead::Names,
            is_batched: plan.is_batched,
            is_in_doubt: false,
        })
    }

    /// Prepares `count` leases of a semaphore, which always come back with a listing. Nothing is sent.
    pub(crate) fn leases(
        directory: &Arc<Directory>,
        marker: &str,
        data: &Bytes,
        session: SessionId,
        count: usize,
    ) -> Result<Self> {
        let queue = LocalQueue::of(directory);
        let mut leases = Self::contender(directory, &queue, marker, data, session, false)?;
        for _ in 1..count {
            leases.contenders.push(Contender::new(directory, &queue, marker, data.len(), session)?);
        }
        leases.read = DirectoryRead::NamesAndStat;
        leases.is_batched = false;
        Ok(leases)
    }

    /// Makes the listing set a watch on the directory's children.
    pub(crate) fn watch_children(&mut self) {
        self.read = DirectoryRead::WatchedNames;
    }

    /// Saves a request at the price of a round trip, for a contender that joins together with many others and is
    /// far from its turn. A stat that is read apart from the creates can serve them all.
    pub(crate) fn share_stat(&mut self) {
        if self.read == DirectoryRead::Stat {
            self.read = DirectoryRead::Nothing;
            self.later_read = DirectoryRead::SharedStat;
        }
    }

    pub(crate) fn creates_parents(&self) -> bool {
        self.parents != Parents::Nearest(0)
    }

    fn unconfirmed(&mut self) -> impl Iterator<Item = &mut Contender> {
        self.contenders.iter_mut().filter(|contender| !contender.is_confirmed())
    }

    /// `client` is a view of the directory's own client.
    fn add_requests(&self, client: &Client, pipeline: &mut Pipeline) -> Requests {
        let mut requests =
            Requests { parents: Vec::new(), explanation: None, nodes: Vec::new(), read: ReadSlot::Nothing };
        for contender in self.contenders.iter().filter(|contender| !contender.is_confirmed()) {
            if requests.nodes.is_empty() {
                self.add_parent_requests(contender.path(), pipeline, &mut requests);
            }
            let create =
                Op::create(contender.path(), self.data.clone()).with_mode(CreateMode::EphemeralSequential);
            requests.nodes.push(pipeline.write_with_zxid(create));
        }
        let path = &self.directory.path;
        requests.read = match self.read {
            DirectoryRead::Nothing => ReadSlot::Nothing,
            DirectoryRead::Names => ReadSlot::Names(pipeline.read(client.get_children(), path)),
            DirectoryRead::NamesAndStat => {
                ReadSlot::NamesAndStat(pipeline.read(client.get_children().with_stat(), path))
            }
            DirectoryRead::WatchedNames => {
                ReadSlot::WatchedNames(pipeline.read(client.get_children().watched(), path))
            }
            DirectoryRead::Stat => ReadSlot::Stat(pipeline.read(client.check_exists(), path)),
            DirectoryRead::SharedStat => ReadSlot::SharedStat(pipeline.read(client.get_data(), path)),
        };
        requests
    }

    /// Creates the parents one by one, since only the reply to its own create says that this client made one.
    fn add_parent_requests(&self, node: &str, pipeline: &mut Pipeline, requests: &mut Requests) {
        let mut parents: Vec<_> = path::ancestors(node).filter(|parent| *parent != "/").collect();
        match self.parents {
            Parents::Nearest(levels) => parents.truncate(levels),
            // This creates the namespace. If that fails, so does the node's create.
            Parents::All => drop(pipeline.create_parent_containers(parents.last().unwrap_or(&node))),
            Parents::AllOrExplain => {
                requests.explanation = Some(pipeline.create_parent_containers(node));
                return;
            }
        }
        for parent in parents.into_iter().rev() {
            requests
                .parents
                .push(pipeline.write_with_zxid(Op::create(parent, "").with_mode(CreateMode::Container)));
        }
    }

    /// Takes in the replies. Returns whether all nodes exist and the directory has been read.
    fn apply_replies(
        &mut self,
        requests: Requests,
        replies: &mut Replies,
        asked_at: Instant,
    ) -> Result<bool> {
        self.apply_parent_replies(requests.parents, replies);
        let obstacle = requests.explanation.and_then(|explanation| replies.take(explanation).err());
        let mut failure: Option<Error> = None;
        let mut is_parent_missing = false;
        let mut is_in_doubt = false;
        for (contender, create) in self.unconfirmed().zip(requests.nodes) {
            match replies.take(create) {
                Ok((OpResult::Created { path, .. }, czxid)) => contender.confirm(&path, czxid),
                Ok(_) => is_in_doubt = true,
                Err(error) if is_refusal(&error, ErrorCode::NoNode) => {
                    is_parent_missing = true;
                    failure = failure.or_else(|| obstacle.clone());
                }
                Err(error) => {
                    is_in_doubt |= error.is_outcome_unknown();
                    failure = failure.or(Some(error));
                }
            }
        }
        self.is_in_doubt |= is_in_doubt;
        if is_parent_missing {
            self.parents = match self.parents {
                Parents::Nearest(_) => Parents::All,
                Parents::All | Parents::AllOrExplain => Parents::AllOrExplain,
            };
        }
        // A further round trip is the exception, so it takes no risk to save requests.
        self.is_batched = false;
        if self.read == DirectoryRead::Nothing {
            self.read = self.later_read;
        }
        if let Some(failure) = failure {
            return Err(failure);
        }
        if !self.contenders.iter().all(Contender::is_confirmed) {
            return Ok(false);
        }
        let Some(listing) = self.take_listing(requests.read, replies, asked_at)? else { return Ok(false) };
        self.listing = listing;
        Ok(true)
    }

    /// A parent's create may be refused, as when it exists. If that matters, the node's create says so.
    fn apply_parent_replies(&self, creates: Vec<CreateSlot>, replies: &mut Replies) {
        if creates.is_empty() {
            return;
        }
        let mut levels = 0;
        for create in creates {
            if let Ok((OpResult::Created { path, .. }, czxid)) = replies.take(create) {
                self.queue.in_use.record_created(&self.directory, path, czxid);
                levels += 1;
            }
        }
        self.queue.record_missing_levels(&self.directory, levels);
    }

    /// Returns `None` if the directory has yet to be read.
    fn take_listing(
        &self,
        read: ReadSlot,
        replies: &mut Replies,
        asked_at: Instant,
    ) -> Result<Option<Listing>> {
        let gone = Listing::of_names(Vec::new(), asked_at);
        let listing = match read {
            ReadSlot::Nothing => {
                // The sequence number counts the children that the directory has ever had, so nobody is ahead of 0.
                let is_first_child =
                    |name: &&str| split_sequence(name).is_some_and(|(_, sequence)| sequence == 0);
                let name = self.contenders.first().map(Contender::name).filter(is_first_child);
                return Ok(name.map(|name| Listing::of_names(vec![name.to_owned()], asked_at)));
            }
            ReadSlot::Names(slot) => tolerate(replies.take(slot), ErrorCode::NoNode)?
                .map(|names| Listing::of_names(names, asked_at)),
            ReadSlot::NamesAndStat(slot) => tolerate(replies.take(slot), ErrorCode::NoNode)?
                .map(|children| Listing::of_children(Some(children), None, asked_at)),
            ReadSlot::WatchedNames(slot) => tolerate(replies.take(slot), ErrorCode::NoNode)?
                .map(|(children, watch)| Listing::of_children(Some(children), Some(watch), asked_at)),
            ReadSlot::Stat(slot) => replies.take(slot)?.map(|stat| Listing::of_stat(&stat, asked_at)),
            ReadSlot::SharedStat(slot) => tolerate(replies.take(slot), ErrorCode::NoNode)?
                .map(|directory| Listing::of_stat(&directory.stat, asked_at)),
        };
        Ok(Some(listing.unwrap_or(gone)))
    }

    /// Finds out which of the unanswered creates were applied.
    async fn resolve_lost_creates(&mut self, client: &Client) -> Result<()> {
        if std::mem::take(&mut self.is_in_doubt) {
            for contender in self.unconfirmed() {
                contender.find(client).await?;
            }
        }
        Ok(())
    }
}

/// Creates every node exactly once, with any missing parents, and leaves a listing in each of `groups`.
pub(crate) async fn enqueue(client: &Client, groups: &mut [&mut Enqueue]) -> Result<()> {
    loop {
        for group in groups.iter_mut() {
            group.resolve_lost_creates(client).await?;
        }
        let mut pipeline = client.pipeline();
        if groups.iter().all(|group| group.is_batched) {
            pipeline = pipeline.batched();
        }
        let requests: Vec<_> = groups.iter().map(|group| group.add_requests(client, &mut pipeline)).collect();
        let asked_at = client.now();
        let mut replies = pipeline.send().await?;

        let mut is_done = true;
        let mut failure = None;
        for (group, requests) in groups.iter_mut().zip(requests) {
            match group.apply_replies(requests, &mut replies, asked_at) {
                Ok(is_group_done) => is_done &= is_group_done,
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        match failure {
            None if is_done => return Ok(()),
            None => {}
            Some(error) if error.is_transient() => client.back_off(error).await?,
            Some(error) => return Err(error),
        }
    }
}
