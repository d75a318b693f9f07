//! Following an election without standing in it.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::stream::{self, BoxStream, Stream, StreamExt};
use zk_client::{Client, ErrorCode, Result, Watch, path};

use crate::Participant;
use crate::lock::{first_in_queue, patient};
use crate::steps::tolerate;

/// The leader of an election, or `None` while it has no candidate: first as it is, then at each change.
///
/// It reads when it is polled, so a slow reader skips to the current leader. It says nothing during an outage,
/// and catches up afterwards. It ends when the client closes, or after an error such as a refused read.
/// It keeps the client open. Dropping it removes its watch.
#[must_use = "streams do nothing unless polled"]
pub struct LeaderStream(BoxStream<'static, crate::Result<Option<Participant>>>);

struct Observer {
    client: Client,
    _keeps_open: Client,
    path: String,
    /// What was reported last, and the watch for its end.
    last: Option<(Option<Participant>, Watch)>,
}

impl Observer {
    /// Watches only the leader's node, so that candidates come and go without waking it.
    async fn look(&self) -> Result<(Option<Participant>, Watch)> {
        let (client, directory) = (&self.client, &self.path);
        loop {
            let listing =
                tolerate(client.get_children().watched().for_path(directory).await, ErrorCode::NoNode)?;
            let Some((children, list_watch)) = listing else {
                match client.check_exists().watched().for_path(directory).await? {
                    (None, watch) => return Ok((None, watch)),
                    (Some(_), _) => continue,
                }
            };
            let Some(first) = first_in_queue(&children.names) else { return Ok((None, list_watch)) };
            let node_path = path::child(directory, first.as_ref());
            let read = client.get_data().watched().for_path(&node_path).await;
            if let Some((node, watch)) = tolerate(read, ErrorCode::NoNode)? {
                return Ok((Some(Participant::holder(node_path, &node)), watch));
            }
        }
    }

    async fn next_change(&mut self) -> Result<Option<Participant>> {
        loop {
            if let Some((_, watch)) = &mut self.last {
                watch.await;
            }
            let (leader, watch) = self.look().await?;
            if self.last.replace((leader.clone(), watch)).is_none_or(|(before, _)| before != leader) {
                return Ok(leader);
            }
        }
    }
}

impl LeaderStream {
    pub(super) fn new(client: &Client, path: &str) -> Self {
        let observer = Observer {
            client: patient(client),
            _keeps_open: client.clone(),
            path: path.to_owned(),
            last: None,
        };
        let changes = stream::unfold(Some(observer), |observer| async {
            let mut observer = observer?;
            match observer.next_change().await {
                Ok(leader) => Some((Ok(leader), Some(observer))),
                Err(error) if error.is_closed() => None,
                Err(error) => Some((Err(error.into()), None)),
            }
        });
        Self(changes.fuse().boxed())
    }
}

impl Stream for LeaderStream {
    type Item = crate::Result<Option<Participant>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for LeaderStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeaderStream").finish_non_exhaustive()
    }
}
