//! Transactions whose fate is known after a lost reply.
//!
//! On a busy node the client cannot tell its own write from a rival's. So the transaction also creates a
//! receipt: an ephemeral node with a unique name, which exists exactly if the transaction was applied.

use zk_client::{Client, CreateMode, Error, ErrorCode, ErrorKind, Op, Result, SessionId, path};

use crate::steps::{is_helper_refused, is_refusal};

/// Applies `ops` once, or fails. The receipt goes into `folder`, and is deleted again in the background.
///
/// The outcome stays unknown only if the session, and with it the receipt, ends before the client can look, if
/// the deadline or the retries run out first, or if `folder` takes no children. A missing folder is `NoNode`.
pub(crate) async fn commit_once(client: &Client, folder: &str, ops: &[Op]) -> Result<()> {
    let transaction = || client.transaction().ops(ops.iter().cloned());
    loop {
        let session = client.wait_connected().await?;
        let mut receipt = client.protected_node(path::child(folder, "receipt"))?;
        let name = receipt.path().to_owned();
        receipt.confirm(&name);
        let create = Op::create(&name, "").with_mode(CreateMode::Ephemeral);
        let Err(error) = transaction().op(create).commit().await else { return Ok(()) };
        if !error.is_outcome_unknown() {
            receipt.forget();
            return if is_helper_refused(&error, ops.len()) {
                transaction().commit().await.map(drop)
            } else {
                Err(error)
            };
        }
        match was_applied(client, &name, session).await {
            Some(true) => return Ok(()),
            Some(false) => receipt.forget(),
            None => return Err(error),
        }
        client.back_off(Error::new(error.operation(), error.path(), error.kind().clone())).await?;
    }
}

async fn was_applied(client: &Client, receipt: &str, session: SessionId) -> Option<bool> {
    // A check goes through the leader. A read might miss the receipt because the session has just expired.
    match client.transaction().requiring(receipt).commit().await {
        Ok(_) => Some(true),
        Err(error) if is_refusal(&error, ErrorCode::NoAuth) => Some(true),
        Err(error) if *error.kind() == ErrorKind::RequiredNodeGone => {
            (client.session_id() == Some(session)).then_some(false)
        }
        Err(_) => None,
    }
}
