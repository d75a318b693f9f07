//! Locking one item and reading it, in one round trip.

use zk_client::{
    Client, CreateMode, Error, ErrorCode, ErrorKind, NodeData, Op, RecipeExt, Result, Transaction,
};

use super::item_lock::{DeleteCheck, ItemLock};
use crate::steps::{create_and_delete, is_helper_refused, is_refusal, tolerate};

/// What came of a try for one item.
pub(super) enum Outcome {
    Won(Box<ItemLock>, NodeData),
    /// A rival holds the item.
    Locked,
    /// The item has been removed.
    Gone,
    /// This client may not read the item, or its data is above the client's limit.
    Unreadable(Error),
}

/// The requests of one try.
struct Attempt {
    lock: ItemLock,
    is_batched: bool,
    checks_delete: bool,
    /// Whether the lock node holds the client's identity, which only operators read.
    has_identity: bool,
    /// A reply was lost, so the lock may be ours already.
    is_in_doubt: bool,
}

/// Tries to lock and read an item, through outages. `client` must be bound to the lock's session.
///
/// `is_batched` lets the try share a transaction with others, which pays only if it is likely to succeed. A missing
/// lock directory is the error `NoNode`.
pub(super) async fn try_lock(client: &Client, lock: ItemLock, is_batched: bool) -> Result<Outcome> {
    use ErrorCode::{NoAuth, NoNode, NodeExists, QuotaExceeded};

    let checks_delete = *lock.locker.delete_check.lock() != DeleteCheck::Passed;
    let mut attempt = Attempt { lock, is_batched, checks_delete, has_identity: true, is_in_doubt: false };
    loop {
        let (locked, item) = match attempt.send(client).await {
            Ok(replies) => replies,
            Err(error) => {
                if !attempt.is_in_doubt && !error.is_outcome_unknown() {
                    attempt.lock.forget();
                }
                return Err(error);
            }
        };
        let error = match (locked, item) {
            (Ok(()), Ok(node)) => return Ok(attempt.won(node)),
            (Err(error), _) | (Ok(()), Err(error)) if error.is_transient() => {
                attempt.is_in_doubt = true;
                client.back_off(error).await?;
                continue;
            }
            // The lock is ours, and dropping it gives it back.
            (Ok(()), Err(error)) => {
                return match error.kind() {
                    ErrorKind::Refused(NoNode) => Ok(Outcome::Gone),
                    ErrorKind::Refused(NoAuth) | ErrorKind::ReplyTooLarge { .. } => {
                        Ok(Outcome::Unreadable(error))
                    }
                    _ => Err(error),
                };
            }
            (Err(error), _) if error.is_outcome_unknown() => return Err(error),
            (Err(error), _) => error,
        };

        // From here on the lock is known not to be ours.
        if attempt.lock.mark().is_some() && is_helper_refused(&error, attempt.mark_index()) {
            if attempt.checks_delete && error.failed_index() == Some(attempt.mark_index() + 1) {
                *attempt.lock.locker.delete_check.lock() = DeleteCheck::Always;
            }
            attempt.lock.forget_mark();
        } else if attempt.has_identity && is_refusal(&error, QuotaExceeded) {
            // A quota on bytes still allows an empty node.
            attempt.has_identity = false;
        } else {
            attempt.lock.forget();
            return match error.kind() {
                ErrorKind::Refused(NodeExists) => Ok(Outcome::Locked),
                ErrorKind::RequiredNodeGone => Ok(Outcome::Gone),
                // The check of the item has no index, and needs the permission to read.
                ErrorKind::Refused(NoAuth) if error.failed_index().is_none() => {
                    Ok(Outcome::Unreadable(error))
                }
                _ => Err(error),
            };
        }
    }
}

impl Attempt {
    /// Returns whether the lock is ours, and the item as it was read after that. An `Err` of the whole leaves an
    /// earlier doubt unsettled.
    async fn send(&self, client: &Client) -> Result<(Result<()>, Result<NodeData>)> {
        let layout = &self.lock.locker.layout;
        let item_path = layout.item_path(&self.lock.name);
        let lock_path = layout.lock_path(&self.lock.name);
        let identity = if self.has_identity { client.identity() } else { "" };
        let mut transaction =
            self.add_create(client.transaction().requiring(&item_path), &lock_path, identity);
        if let Some(mark) = self.lock.mark() {
            transaction = self.add_create(transaction, mark, "");
        }

        let mut pipeline = client.pipeline();
        if self.is_batched && !self.is_in_doubt {
            pipeline = pipeline.batched();
        }
        let created = pipeline.transaction(transaction);
        let holder = self.is_in_doubt.then(|| pipeline.read(client.check_exists(), &lock_path));
        let item = pipeline.read(client.get_data(), &item_path);
        let mut replies = pipeline.send().await?;

        let mut locked = replies.take(created).map(drop);
        if let Some(holder) = holder {
            match tolerate(replies.take(holder), ErrorCode::NoAuth) {
                Ok(Some(Some(stat))) if stat.ephemeral_owner == self.lock.session => locked = Ok(()),
                Ok(_) => {}
                Err(error) if error.is_transient() => locked = Err(error),
                Err(error) => return Err(error),
            }
        }
        Ok((locked, replies.take(item)))
    }

    /// Adds the create of an ephemeral node. To check the ACL, it is first created and deleted once.
    fn add_create(&self, transaction: Transaction, path: &str, data: &str) -> Transaction {
        let create = Op::create(path, data).with_mode(CreateMode::Ephemeral);
        if self.checks_delete {
            transaction.ops(create_and_delete(path)).op(create)
        } else {
            transaction.op(create)
        }
    }

    /// Returns the index of the mark's first operation in the transaction.
    fn mark_index(&self) -> usize {
        if self.checks_delete { 3 } else { 1 }
    }

    fn won(self, node: NodeData) -> Outcome {
        if self.checks_delete && self.lock.mark().is_some() {
            let mut check = self.lock.locker.delete_check.lock();
            if *check == DeleteCheck::UntilPassed {
                *check = DeleteCheck::Passed;
            }
        }
        Outcome::Won(Box::new(self.lock), node)
    }
}
