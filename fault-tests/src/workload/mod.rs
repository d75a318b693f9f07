//! What clients do during a round.

mod actor;
mod barriers;
mod bulk;
mod config;
mod counter;
mod job;
mod kept_nodes;
mod locks;
mod ordered_queues;
mod partitions;
mod queue;
mod values;
mod writes;

pub(crate) use actor::Actor;
pub(crate) use config::{CONFIG, subscribe};
pub(crate) use counter::COUNTER;
pub(crate) use locks::FENCED;
use serde::{Deserialize, Serialize};
pub(crate) use writes::prizes;
use zk_client::{Client, Result};
use zk_recipes::QueueConsumer;

use crate::Count;
use crate::tree::Tree;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Workload {
    Writes,
    BulkWrites,
    Config,
    Lease,
    Mutex,
    ReadWrite,
    Semaphore,
    SemaphoreMutex,
    MultiLock,
    Election,
    Queue,
    PriorityQueue,
    DelayQueue,
    Barrier,
    DoubleBarrier,
    Counter,
    Values,
    PersistentNode,
    TtlNode,
    Group,
    Discovery,
    Partitions,
    Job,
}

impl Workload {
    pub(crate) const ALL: &[Self] = &[
        Self::Writes,
        Self::BulkWrites,
        Self::Config,
        Self::Lease,
        Self::Mutex,
        Self::ReadWrite,
        Self::Semaphore,
        Self::SemaphoreMutex,
        Self::MultiLock,
        Self::Election,
        Self::Queue,
        Self::PriorityQueue,
        Self::DelayQueue,
        Self::Barrier,
        Self::DoubleBarrier,
        Self::Counter,
        Self::Values,
        Self::PersistentNode,
        Self::TtlNode,
        Self::Group,
        Self::Discovery,
        Self::Partitions,
        Self::Job,
    ];

    /// Takes steps until one that began after healing has succeeded.
    pub(crate) async fn run(self, mut actor: Actor) {
        let mut consumer = None;
        loop {
            actor.rest().await;
            let is_healed = actor.is_healed();
            let succeeded = self.step(&mut actor, &mut consumer).await.is_some();
            actor.journal.count(Count::Operations);
            if is_healed && succeeded {
                return;
            }
        }
    }

    async fn step(self, actor: &mut Actor, consumer: &mut Option<QueueConsumer>) -> Option<()> {
        match self {
            Self::Writes => writes::step(actor).await,
            Self::BulkWrites => bulk::step(actor).await,
            Self::Config => config::step(actor).await,
            Self::Lease => locks::lease(actor).await,
            Self::Mutex => locks::mutex(actor).await,
            Self::ReadWrite => locks::read_write(actor).await,
            Self::Semaphore => locks::semaphore(actor).await,
            Self::SemaphoreMutex => locks::semaphore_mutex(actor).await,
            Self::MultiLock => locks::multi_lock(actor).await,
            Self::Election => locks::election(actor).await,
            Self::Queue => queue::step(actor, consumer).await,
            Self::PriorityQueue => ordered_queues::priority(actor).await,
            Self::DelayQueue => ordered_queues::delay(actor).await,
            Self::Barrier => barriers::single(actor).await,
            Self::DoubleBarrier => barriers::double(actor).await,
            Self::Counter => counter::step(actor).await,
            Self::Values => values::step(actor).await,
            Self::PersistentNode => kept_nodes::persistent_node(actor).await,
            Self::TtlNode => kept_nodes::ttl_node(actor).await,
            Self::Group => kept_nodes::group(actor).await,
            Self::Discovery => kept_nodes::discovery(actor).await,
            Self::Partitions => partitions::step(actor).await,
            Self::Job => job::step(actor).await,
        }
    }
}

/// Makes the nodes that workloads take for granted.
pub(crate) async fn prepare(client: &Client) -> Result<()> {
    for path in
        [FENCED, values::VALUES].iter().chain(&writes::NODES).chain(&[CONFIG]).chain(&config::REGISTERS)
    {
        client.create().idempotent().for_path(path, "").await?;
    }
    Ok(())
}

/// The mark of each write, once for each time that it was applied.
pub(crate) fn marks(tree: &Tree) -> impl Iterator<Item = String> {
    writes::marks(tree).chain(queue::marks(tree))
}
