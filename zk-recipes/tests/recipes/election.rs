//! Leader election, in both layouts.

use std::future::pending;
use std::ops::ControlFlow;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use testkit::{Fixture, Match, SESSION_TIMEOUT, eventually, soon};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use zk_client::{Acl, Client, Perms};
use zk_recipes::{Election, LeaderLatch, LeaderSelector, LeaderStream, Leadership, LockLost};

use crate::lock::A_WHILE;
use crate::lock::cancel::drop_everywhere;
use crate::lock::java::Java;

const PATH: &str = "/election";

#[derive(Debug, Clone, Copy)]
enum Layout {
    Latch,
    Selector,
}

const LAYOUTS: [Layout; 2] = [Layout::Latch, Layout::Selector];

impl Layout {
    fn candidate(self, client: &Client, id: &str) -> Election {
        match self {
            Self::Latch => Election::clone(&LeaderLatch::new(client, PATH, id).unwrap()),
            Self::Selector => Election::clone(&LeaderSelector::new(client, PATH, id).unwrap()),
        }
    }
}

async fn ids(election: &Election) -> Vec<String> {
    election.participants().await.unwrap().into_iter().map(|participant| participant.id).collect()
}

async fn stand(candidate: &Election) -> JoinHandle<Leadership> {
    let standing = tokio::spawn(candidate.lead().map(Result::unwrap));
    eventually("it stands", async || ids(candidate).await.iter().any(|id| id == candidate.id())).await;
    standing
}

async fn next_leader(stream: &mut LeaderStream) -> Option<String> {
    soon(stream.next()).await.unwrap().unwrap().map(|leader| leader.id)
}

#[tokio::test]
async fn candidates_lead_in_turn_and_an_observer_follows() {
    for (layout, marker) in [(Layout::Latch, "-latch-0000000000"), (Layout::Selector, "-lock-0000000000")] {
        let fixture = Fixture::start().await;
        let (one, other) = (fixture.client().await, fixture.client().await);
        let (ann, bob) = (layout.candidate(&one, "ann"), layout.candidate(&other, "鲍勃"));
        let mut leaders = bob.watch_leader();
        assert_eq!((next_leader(&mut leaders).await, ann.leader().await.unwrap()), (None, None));

        let first = ann.try_lead().await.unwrap().unwrap();
        assert!(first.node_path().ends_with(marker));
        assert!(
            bob.try_lead().await.unwrap().is_none() && bob.lead_timeout(A_WHILE).await.unwrap().is_none()
        );
        assert_eq!(next_leader(&mut leaders).await.as_deref(), Some("ann"));
        let second = stand(&bob).await;
        assert_eq!(ids(&ann).await, ["ann", "鲍勃"]);

        let token = first.fencing_token();
        first.resign().await.unwrap();
        let second = soon(second).await.unwrap();
        assert!(second.fencing_token() > token);
        assert_eq!(next_leader(&mut leaders).await.as_deref(), Some("鲍勃"));
        assert_eq!(ann.leader().await.unwrap().unwrap().session_id, second.session_id());
        drop(second);
        assert_eq!(next_leader(&mut leaders).await, None);
        assert_eq!(ann.lead_once(async |lease| lease.is_held()).await.ok(), Some(true));
        drop(leaders);
        fixture.assert_no_leaks().await;
    }
}

#[tokio::test]
async fn a_lost_reply_and_a_short_disconnect_cause_no_failover() {
    for layout in LAYOUTS {
        let fixture = Fixture::start().await;
        let ((one, first_link), (other, second_link)) =
            (fixture.proxied_client().await, fixture.proxied_client().await);
        one.create().for_path(PATH, "").await.unwrap();
        let lost = first_link.lose_reply(Match::create());
        let leader = soon(layout.candidate(&one, "ann").lead()).await.unwrap();
        let follower = stand(&layout.candidate(&other, "bob")).await;
        let nodes = fixture.ephemerals().await;
        assert!(lost.has_fired() && nodes.len() == 2);

        first_link.cut();
        second_link.cut();
        eventually("both are back", async || one.status().connections > 2 && other.status().connections > 1)
            .await;
        sleep(A_WHILE).await;
        assert!(leader.is_held() && !follower.is_finished());
        assert_eq!(fixture.ephemerals().await, nodes);
        assert_eq!(first_link.count(Match::set_data()) + second_link.count(Match::set_data()), 0);
    }
}

#[tokio::test]
async fn a_repeating_task_queues_again_after_each_term_however_it_ends() {
    for layout in LAYOUTS {
        let fixture = Fixture::start().await;
        let (client, proxy) = fixture.proxied_client().await;
        let operator = fixture.client().await;
        let (started, mut terms) = mpsc::unbounded_channel();
        let mut count = 0;
        let task = tokio::spawn(layout.candidate(&client, "ann").lead_repeatedly(move |lease| {
            count += 1;
            started.send(lease).unwrap();
            async move {
                match count {
                    1 | 2 => pending().await,
                    3 => ControlFlow::Continue(()),
                    _ => ControlFlow::Break(count),
                }
            }
        }));

        let first = soon(terms.recv()).await.unwrap();
        let rival = stand(&layout.candidate(&operator, "bob")).await;
        operator.delete().for_path(first.node_path()).await.unwrap();
        assert_eq!(soon(first.lost()).await, LockLost::NodeDeleted);
        let rival = soon(rival).await.unwrap();
        sleep(A_WHILE).await;
        assert!(terms.is_empty());
        drop(rival);

        let second = soon(terms.recv()).await.unwrap();
        proxy.expire_sessions().await.unwrap();
        assert_eq!(soon(second.lost()).await, LockLost::SessionLost);
        assert_eq!(soon(task).await.unwrap().unwrap(), 4);
        fixture.assert_no_leaks().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeating_task_and_an_observer_outlast_a_long_outage_and_end_with_the_client() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let candidate = Layout::Latch.candidate(&client, "ann");
    fixture.stop();
    let mut leaders = candidate.watch_leader();
    let task = tokio::spawn(candidate.lead_repeatedly(|_| pending::<ControlFlow<()>>()));
    let mut last = None;
    for _ in 0..2 {
        fixture.stop();
        sleep(SESSION_TIMEOUT * 20).await;
        fixture.restart().await;
        sleep(SESSION_TIMEOUT * 2).await;
        let leader = soon(leaders.next()).await.unwrap().unwrap().unwrap();
        assert_eq!(Some(leader.session_id), client.session_id());
        assert_ne!(last.replace(leader.session_id), Some(leader.session_id));
    }
    client.close().await;
    assert!(soon(task).await.unwrap().unwrap_err().client_error().unwrap().is_closed());
    assert!(soon(leaders.next()).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_repeating_task_that_may_not_watch_its_node_fails() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    client.create().for_path(PATH, "").await.unwrap();
    let candidate = Layout::Latch.candidate(&client.with_default_acl([Acl::anyone(Perms::WRITE)]), "ann");
    let error = soon(candidate.lead_repeatedly(|_| pending::<ControlFlow<()>>())).await.unwrap_err();
    assert_eq!(error.lock_lost(), Some(LockLost::Unwatched));
}

#[tokio::test]
async fn an_observer_keeps_its_client_open() {
    let fixture = Fixture::start().await;
    let mut leaders = Layout::Latch.candidate(&fixture.client().await, "").watch_leader();
    assert_eq!(next_leader(&mut leaders).await, None);
    let _leadership = Layout::Latch.candidate(&fixture.client().await, "ann").lead().await.unwrap();
    assert_eq!(next_leader(&mut leaders).await.as_deref(), Some("ann"));
}

#[tokio::test]
async fn an_observer_catches_up_after_its_session_expires() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let other = fixture.client().await;
    let first = Layout::Latch.candidate(&other, "ann").lead().await.unwrap();
    let second = stand(&Layout::Latch.candidate(&other, "bob")).await;
    let mut leaders = Layout::Latch.candidate(&client, "").watch_leader();
    assert_eq!(next_leader(&mut leaders).await.as_deref(), Some("ann"));
    proxy.expire_sessions().await.unwrap();
    drop(first);
    let _second = soon(second).await.unwrap();
    assert_eq!(next_leader(&mut leaders).await.as_deref(), Some("bob"));
}

#[expect(
    clippy::async_yields_async,
    reason = "the set-up is awaited, and gives the future that is to be dropped"
)]
async fn drop_an_election_everywhere(fixture: Fixture, term: Duration) {
    let client = fixture.client().await;
    for layout in LAYOUTS {
        let work = async || {
            let candidate = layout.candidate(&client, "ann");
            let lead = candidate.lead_repeatedly(move |_| sleep(term).map(ControlFlow::Break));
            let observe = candidate.watch_leader().take_until(sleep(2 * term)).count();
            futures::future::join(lead, observe).map(|(led, _)| led.unwrap()).boxed()
        };
        drop_everywhere(&fixture, &client, work).await;
    }
}

#[tokio::test(start_paused = true)]
async fn standing_leading_and_observing_can_be_dropped_anywhere() {
    drop_an_election_everywhere(Fixture::in_memory().await, Duration::from_secs(1)).await;
}

#[tokio::test]
async fn standing_leading_and_observing_can_be_dropped_anywhere_over_sockets() {
    drop_an_election_everywhere(Fixture::start().await, Duration::from_millis(10)).await;
}

#[tokio::test]
#[ignore = "needs a JDK and Apache Curator"]
async fn leadership_passes_to_and_from_curator() {
    let fixture = Fixture::start().await;
    let (client, mut java) = (fixture.client().await, Java::start(&fixture).await);
    for layout in LAYOUTS {
        let candidate = layout.candidate(&client, "rust");
        let leadership = soon(candidate.lead()).await.unwrap();
        java.run(&format!("stand {layout:?}")).await;
        eventually("Java stands", async || ids(&candidate).await == ["rust", "java"]).await;
        assert_eq!(java.ask(&format!("leader {layout:?}")).await, "rust");
        assert_eq!(java.ask(&format!("leads {layout:?}")).await, "false");
        leadership.resign().await.unwrap();
        java.run(&format!("await {layout:?}")).await;

        let next = stand(&candidate).await;
        sleep(A_WHILE).await;
        assert!(!next.is_finished());
        assert_eq!(candidate.leader().await.unwrap().unwrap().id, "java");
        java.run(&format!("resign {layout:?}")).await;
        soon(next).await.unwrap().resign().await.unwrap();
    }
}
