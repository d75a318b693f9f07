//! Following an election without running in it.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::stream::{self, BoxStream, Stream, StreamExt};
use zk_client::{Client, ErrorCode, Result, Watch, path};

use crate::lock::{Participant, first_in_queue};
use crate::steps::{list_or_watch, patient, tolerate};

/// The leader of an election, or `None` while it has no candidate: first as it is, then at each change.
///
/// It reads when it is polled, so a slow reader skips to the current leader. It says nothing during an outage,
/// and catches up afterwards. It ends when the client closes, or after an error such as a refused read.
/// It keeps the client open. Dropping it removes its watch.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// use futures::TryStreamExt;
///
/// let latch = zk_recipes::LeaderLatch::new(&client, "/elections/scheduler", "node-1")?;
/// let mut leaders = latch.watch_leader();
/// assert_eq!(leaders.try_next().await?, Some(None)); // There is no candidate yet.
///
/// let _leadership = latch.lead().await?;
/// let leader = leaders.try_next().await?.flatten();
/// assert_eq!(leader.map(|leader| leader.id).as_deref(), Some("node-1"));
/// # Ok(()) }
/// ```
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
    /// Reads the leader. It watches only the leader's node, so that candidates come and go without waking it.
    async fn read_leader(&self) -> Result<(Option<Participant>, Watch)> {
        let client = &self.client;
        loop {
            let (children, list_watch) = list_or_watch(client, &self.path).await?;
            let Some(first) = children.and_then(|children| first_in_queue(&children.names)) else {
                return Ok((None, list_watch));
            };
            let node_path = path::child(&self.path, first.as_ref());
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
            let (leader, watch) = self.read_leader().await?;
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
