//! Transactions whose fate is known after a lost reply.
//!
//! On a busy node the client cannot tell its own write from a rival's. So the transaction also creates a
//! receipt: an ephemeral node with a unique name, which exists exactly if the transaction was applied.

use zk_client::{Client, CreateMode, ErrorCode, ErrorKind, Op, RecipeExt, Result, SessionId, path};

use crate::steps::{create_and_delete, is_helper_refused, is_refusal, without_doubt};

/// What a receipt's name has after its protection prefix.
const LABEL: &str = "-receipt";

/// Whether this is the name of a receipt.
pub(crate) fn is_receipt_name(name: &str) -> bool {
    name.starts_with("_c_") && name.ends_with(LABEL)
}

/// Applies `ops` once, or fails. The receipt goes into `directory`, and is deleted again in the background.
///
/// Where the receipt is refused, or could not be deleted again, the operations are sent without it. The outcome of
/// a lost reply can then stay unknown. It also does if the session, and with it the receipt, ends before the
/// client can check, or if the deadline or the retries run out first. A missing directory is `NoNode`.
pub(crate) async fn commit_once(client: &Client, directory: &str, ops: &[Op]) -> Result<()> {
    let transaction = || client.transaction().ops(ops.iter().cloned());
    loop {
        let session = client.wait_connected().await?;
        let mut receipt = client.protected_node(path::child(directory, LABEL.trim_start_matches('-')))?;
        let name = receipt.path().to_owned();
        receipt.confirm(&name);
        let create = Op::create(&name, "").with_mode(CreateMode::Ephemeral);
        let Err(error) = transaction().ops(create_and_delete(&name)).op(create).batched().commit().await
        else {
            return Ok(());
        };
        if !error.is_outcome_unknown() {
            receipt.forget();
            if is_helper_refused(&error, ops.len()) {
                return transaction().batched().commit().await.map(drop);
            }
            return Err(error);
        }
        match was_applied(client, &name, session).await {
            Some(true) => return Ok(()),
            Some(false) => receipt.forget(),
            None => return Err(error),
        }
        client.back_off(without_doubt(&error)).await?;
    }
}

/// Checks for the receipt. `None` means that there is no telling.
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
