//! Membership of the group: joining, following the share in one's own node, and joining again after an expiry.

use std::sync::Arc;

use futures::StreamExt;
use tokio::sync::watch;
use zk_client::{Client, CreateMode, ErrorCode, ErrorKind, ProtectedNode, RecipeExt, path};

use super::coordinator::coordinate;
use super::layout::{Layout, MemberName};
use crate::cache::Cache;
use crate::error::{Error, Result};
use crate::steps::{PAUSE_AFTER_FAILURE, ensure_parents, failure, is_refusal, patient, tolerate};

/// Stays a member, and publishes the sorted indexes of this member's share. Returns what ended that for good.
pub(super) async fn take_part(layout: Arc<Layout>, share: watch::Sender<Vec<usize>>) -> Error {
    loop {
        match take_part_once(&layout, &share).await {
            Err(error) if error.kind() != Some(&ErrorKind::SessionLost) => return error,
            _ => {}
        }
        share.send_replace(Vec::new());
        layout.client.sleep(PAUSE_AFTER_FAILURE).await;
    }
}

/// Joins, and returns when the member's node has been deleted or its session has ended.
async fn take_part_once(layout: &Layout, share: &watch::Sender<Vec<usize>>) -> Result<()> {
    let client = patient(&layout.client);
    let session = client.wait_connected().await?;
    let member = async {
        let node = join(layout, &client.in_session(session)).await?;
        tokio::select! {
            biased;
            followed = follow_share(layout, node.path(), share) => followed,
            Err(error) = coordinate(layout) => Err(error),
        }
    };
    tokio::select! {
        biased;
        // If the client has closed, the next try to join says so.
        _ = client.wait_for_status(|status| status.session_id != Some(session)) => Ok(()),
        result = member => result,
    }
}

/// Creates the member's node, unless a member with other partitions is there.
async fn join(layout: &Layout, client: &Client) -> Result<ProtectedNode> {
    // Checking first keeps a misconfigured member from ever being seen, and from turning others away.
    check_agreement(layout, client, None).await?;
    let node = create_node(layout, client).await?;
    // Of two that join at the same moment, the later one sees the earlier.
    let own = MemberName::parse(path::split(node.path()).1);
    check_agreement(layout, client, own.map(|own| own.sequence)).await?;
    Ok(node)
}

async fn create_node(layout: &Layout, client: &Client) -> Result<ProtectedNode> {
    let mut node = client.protected_node(layout.member_prefix())?;
    loop {
        match client.create().with_mode(CreateMode::EphemeralSequential).for_path(node.path(), "").await {
            Ok(created) => {
                node.confirm(&created.path);
                return Ok(node);
            }
            Err(error) if is_refusal(&error, ErrorCode::NoNode) => {
                ensure_parents(client, node.path()).await?
            }
            Err(error) if error.is_outcome_unknown() => {
                if node.find(client).await?.is_some() {
                    return Ok(node);
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
}

/// Fails if a member has other partitions. With `before`, only members with a lower sequence number count.
async fn check_agreement(layout: &Layout, client: &Client, before: Option<u32>) -> Result<()> {
    let names = tolerate(client.get_children().for_path(layout.members()).await, ErrorCode::NoNode)?;
    let members = names.iter().flatten().filter_map(|name| MemberName::parse(name));
    let mut earlier = members.filter(|member| before.is_none_or(|own| member.sequence < own));
    let Some(other) = earlier.find(|member| !layout.agrees_with(member)) else { return Ok(()) };
    let count = layout.partitions.len();
    let difference = if other.partition_count == count { "with other names" } else { "instead" };
    let problem = format!(
        "the members disagree on the partitions: {:?} has {count}, and the live member {:?} has {} {difference}; \
         to change them, stop every member first or use a new path",
        layout.id, other.id, other.partition_count,
    );
    Err(failure("partition", &layout.path, ErrorKind::InvalidArgument(problem)).into())
}

/// Publishes the share in the member's `node` whenever it changes. Returns when the node is gone.
async fn follow_share(layout: &Layout, node: &str, share: &watch::Sender<Vec<usize>>) -> Result<()> {
    let cache = Cache::builder(&patient(&layout.client), node).single_node().start().await?;
    let mut snapshots = cache.snapshots();
    while let Some(snapshot) = snapshots.next().await {
        let Some(own) = snapshot.get(node) else { break };
        share.send_replace(layout.decode_share(&own.data));
    }
    Ok(())
}
