//! Creating contenders' nodes and looking at their directory, in one flight where nothing goes wrong.

use std::sync::Arc;

use tokio::time::Instant;
use zk_client::{
    Bytes, Children, Client, CreateMode, Created, Error, ErrorCode, Pipeline, RecipeExt, Replies, Result,
    SessionId, Slot, Stat, path,
};

use super::forecast::Missing;
use super::{Contender, Directory, split_sequence};
use crate::steps::{is_refusal, tolerate};

/// A directory as it was at some time after an entrance's nodes were created.
#[derive(Debug)]
pub(crate) struct Listing {
    pub(crate) directory_czxid: i64,
    /// `None` if no listing was asked for.
    pub(crate) names: Option<Vec<String>>,
    pub(crate) asked: Instant,
}

impl Listing {
    /// `None` is a directory that is gone.
    pub(crate) fn listed(children: Option<Children>, asked: Instant) -> Self {
        let directory_czxid = children.as_ref().map_or(0, |children| children.stat.czxid);
        Self {
            directory_czxid,
            names: Some(children.map(|children| children.names).unwrap_or_default()),
            asked,
        }
    }
}

/// Some new contenders of one directory.
#[derive(Debug)]
pub(crate) struct Enqueue {
    pub(crate) contenders: Vec<Contender>,
    pub(crate) listing: Listing,
    directory: Arc<Directory>,
    data: Bytes,
    lists: bool,
    missing: Missing,
    /// Some creates went unanswered.
    in_doubt: bool,
}

struct Boarded {
    parents: Option<Slot<()>>,
    creates: Vec<Slot<Created>>,
    look: Look,
}

enum Look {
    Listing(Slot<Children>),
    Stat(Slot<Option<Stat>>),
}

impl Enqueue {
    pub(crate) fn new(
        directory: &Arc<Directory>,
        marker: &str,
        data: &Bytes,
        count: usize,
        session: SessionId,
    ) -> Result<Self> {
        Ok(Self {
            missing: directory.likely_missing(),
            contenders: (0..count)
                .map(|_| Contender::new(directory, marker, session))
                .collect::<Result<_>>()?,
            listing: Listing::listed(None, Instant::now()),
            directory: directory.clone(),
            data: data.clone(),
            lists: true,
            in_doubt: false,
        })
    }

    pub(crate) fn listing(self, lists: bool) -> Self {
        Self { lists, ..self }
    }

    pub(crate) fn makes_parents(&self) -> bool {
        self.missing != Missing::NOTHING
    }

    /// `client` is a view of the directory's own client.
    fn add_requests(&self, client: &Client, pipeline: &mut Pipeline) -> Boarded {
        let unconfirmed =
            || self.contenders.iter().filter(|contender| !contender.is_confirmed()).map(Contender::path);
        Boarded {
            parents: unconfirmed().next().and_then(|node| self.add_parent_requests(node, pipeline)),
            creates: unconfirmed()
                .map(|path| pipeline.create(path, self.data.clone(), CreateMode::EphemeralSequential))
                .collect(),
            look: match self.lists {
                true => Look::Listing(pipeline.read(client.get_children().with_stat(), &self.directory.path)),
                false => Look::Stat(pipeline.read(client.check_exists(), &self.directory.path)),
            },
        }
    }

    /// Only a try at all parents can tell that they cannot be made. What comes of a guess shows in the node's create.
    fn add_parent_requests(&self, node: &str, pipeline: &mut Pipeline) -> Option<Slot<()>> {
        let Missing::Levels(levels) = self.missing else {
            return Some(pipeline.create_parent_containers(node));
        };
        let nearest: Vec<_> = path::ancestors(node).take(levels).collect();
        for parent in nearest.into_iter().rev().filter(|parent| *parent != "/") {
            drop(pipeline.create(parent, "", CreateMode::Container));
        }
        None
    }

    /// Takes in the replies. Returns whether all nodes exist and were looked at.
    fn apply_replies(&mut self, boarded: Boarded, replies: &mut Replies, asked: Instant) -> Result<bool> {
        let obstacle = boarded.parents.and_then(|parents| replies.take(parents).err());
        let mut failure: Option<Error> = None;
        let unconfirmed = self.contenders.iter_mut().filter(|contender| !contender.is_confirmed());
        for (contender, create) in unconfirmed.zip(boarded.creates) {
            match replies.take(create) {
                Ok(created) => contender.confirm(&created),
                Err(error) if is_refusal(&error, ErrorCode::NoNode) => {
                    self.missing = Missing::Everything;
                    failure = failure.or_else(|| obstacle.clone());
                }
                Err(error) => {
                    self.in_doubt |= error.is_outcome_unknown();
                    failure = failure.or(Some(error));
                }
            }
        }
        failure.map_or(Ok(()), Err)?;
        if let Some(first) = self.contenders.first().filter(|first| first.is_confirmed()) {
            self.directory.note_entry(split_sequence(first.name()).is_some_and(|(_, number)| number == 0));
        }
        self.listing = match boarded.look {
            Look::Listing(slot) => Listing::listed(tolerate(replies.take(slot), ErrorCode::NoNode)?, asked),
            Look::Stat(slot) => match replies.take(slot)? {
                Some(stat) => Listing { directory_czxid: stat.czxid, names: None, asked },
                None => Listing::listed(None, asked),
            },
        };
        Ok(self.contenders.iter().all(Contender::is_confirmed))
    }

    async fn settle_doubt(&mut self, client: &Client) -> Result<()> {
        if std::mem::take(&mut self.in_doubt) {
            for contender in self.contenders.iter_mut().filter(|contender| !contender.is_confirmed()) {
                contender.find(client).await?;
            }
        }
        Ok(())
    }
}

/// Creates every node exactly once, with any missing parents, and leaves a listing in each entrance.
pub(crate) async fn enter(client: &Client, entrances: &mut [&mut Enqueue]) -> Result<()> {
    loop {
        let mut pipeline = client.pipeline();
        let boarded: Vec<_> =
            entrances.iter().map(|entrance| entrance.add_requests(client, &mut pipeline)).collect();
        let asked = Instant::now();
        let mut replies = pipeline.send().await?;
        let mut outcome: Result<bool> = Ok(true);
        for (entrance, boarded) in entrances.iter_mut().zip(boarded) {
            let landed = entrance.apply_replies(boarded, &mut replies, asked);
            outcome = outcome.and_then(|so_far| Ok(so_far & landed?));
        }
        match outcome {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(error) if error.is_transient() => client.back_off(error).await?,
            Err(error) => return Err(error),
        }
        for entrance in entrances.iter_mut() {
            entrance.settle_doubt(client).await?;
        }
    }
}
