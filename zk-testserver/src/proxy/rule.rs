//! Faults that wait for one chosen frame.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio_util::sync::{CancellationToken, DropGuard};
use zk_proto::{Request, WatcherEvent};

use super::Match;

/// What becomes of the link once a chosen frame is lost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Aftermath {
    /// The connection is cut, and the client can reconnect at once. TCP loses data in no other way.
    #[default]
    Cut,
    /// Connections are cut, and new ones are refused until the proxy is healed.
    Refuse,
    /// Every connection goes silent, new ones too. Healing cuts the one that lost the frame.
    Silence,
    /// Only this connection goes silent, and the client can reconnect once it notices. Healing cuts it.
    SilenceConnection,
    /// The connection goes on without the frame, as with a faulty server.
    CarryOn,
}

/// A loss that waits for its frame. Await it to know that it has struck; dropping it leaves it armed.
#[derive(Debug, Clone)]
pub struct Fault {
    fired: CancellationToken,
}

impl Fault {
    /// Whether the frame has been lost.
    pub fn has_fired(&self) -> bool {
        self.fired.is_cancelled()
    }

    /// Waits until the frame has been lost.
    ///
    /// # Cancel safety
    /// Dropping the future changes nothing.
    pub async fn fired(&self) {
        self.fired.cancelled().await;
    }
}

impl IntoFuture for Fault {
    type Output = ();
    type IntoFuture = BoxFuture<'static, ()>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.fired.cancelled_owned())
    }
}

/// Keeps a chosen frame, and all behind it in that direction, in the proxy. Dropping it releases them.
#[derive(Debug)]
#[must_use = "dropping a hold releases it"]
pub struct Hold {
    fault: Fault,
    _released_on_drop: DropGuard,
}

impl Hold {
    /// Whether the frame has arrived and is held.
    pub fn has_fired(&self) -> bool {
        self.fault.has_fired()
    }

    /// Waits until the frame has arrived and is held.
    ///
    /// # Cancel safety
    /// Dropping the future changes nothing.
    pub async fn fired(&self) {
        self.fault.fired().await;
    }

    /// Lets the frames go on. A held request is delivered even if its client has hung up meanwhile.
    pub fn release(self) {}
}

/// A frame, as far as rules can tell.
pub(super) enum FrameKind {
    Request(TrackedRequest),
    Reply(TrackedRequest),
    Notification(WatcherEvent),
    Handshake,
    Unknown,
}

#[derive(Clone)]
pub(super) struct TrackedRequest {
    pub(super) xid: i32,
    /// The position among all requests that the proxy has seen.
    pub(super) serial: u64,
    pub(super) request: Arc<Request>,
    /// The server got a read in its place, whose reply becomes `Throttled`.
    pub(super) is_throttled: bool,
}

pub(super) enum Target {
    Request(Match),
    Reply(Match),
    Notification(Box<dyn FnMut(&WatcherEvent) -> bool + Send>),
}

pub(super) enum Effect {
    Lose(Aftermath),
    HoldUntil(CancellationToken),
}

impl Effect {
    /// The effect, and how to finish its handle.
    pub(super) fn hold() -> (Self, impl FnOnce(Fault) -> Hold) {
        let released = CancellationToken::new();
        let guard = released.clone().drop_guard();
        (Self::HoldUntil(released), |fault| Hold { fault, _released_on_drop: guard })
    }
}

pub(super) struct Rule {
    pub(super) scope: super::Scope,
    pub(super) target: Target,
    pub(super) effect: Effect,
    /// Requests that came before the rule, and their replies, are spared.
    pub(super) first_serial: u64,
    pub(super) fired: CancellationToken,
}

impl Rule {
    pub(super) fn handle(&self) -> Fault {
        Fault { fired: self.fired.clone() }
    }

    pub(super) fn is_withdrawn(&self) -> bool {
        matches!(&self.effect, Effect::HoldUntil(released) if released.is_cancelled())
    }

    /// Whether this is the frame that the rule waits for. Earlier matches are counted off.
    pub(super) fn strikes(&mut self, subject: &FrameKind) -> bool {
        match (&mut self.target, subject) {
            (Target::Request(choice), FrameKind::Request(asked))
            | (Target::Reply(choice), FrameKind::Reply(asked)) => {
                if asked.serial < self.first_serial || !choice.matches(&asked.request) {
                    return false;
                }
                choice.skip.checked_sub(1).map(|left| choice.skip = left).is_none()
            }
            (Target::Notification(predicate), FrameKind::Notification(event)) => predicate(event),
            _ => false,
        }
    }
}
