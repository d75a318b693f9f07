//! Views: handles on one session that differ in namespace, deadline or retries.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use zk_proto::Acl;

use crate::retry::RetryBudget;
use crate::scope::Scope;
use crate::shared::{Command, Shared};
use crate::{Client, Result, RetryPolicy, SessionId};

/// Closes the session when the last handle goes.
#[derive(Debug)]
pub(crate) struct Owner(pub(crate) Arc<Shared>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.post(Command::Close);
    }
}

#[derive(Debug, Clone)]
pub(crate) struct View {
    pub(crate) shared: Arc<Shared>,
    pub(crate) owner: Option<Arc<Owner>>,
    pub(crate) scope: Scope,
    pub(crate) default_acl: Arc<[Acl]>,
    pub(crate) retry_policy: RetryPolicy,
    pub(crate) timeout: Duration,
    pub(crate) deadline: Option<Instant>,
    pub(crate) fail_fast: bool,
    pub(crate) session: Option<SessionId>,
    pub(crate) shared_retries: Option<Arc<RetryBudget>>,
    /// Set on the view of one read that decompresses.
    pub(crate) inflate_up_to: Option<usize>,
}

/// # Views
/// Each of these returns another handle on the same session, and leaves this one as it is.
impl Client {
    pub(crate) fn derive(&self, change: impl FnOnce(&mut View)) -> Self {
        let mut view = View::clone(&self.0);
        change(&mut view);
        Self(Arc::new(view))
    }

    /// A view with this namespace in place of the current one; an empty one means none. The chroot stays.
    pub fn using_namespace(&self, namespace: impl AsRef<str>) -> Result<Self> {
        let scope = self.0.scope.with_namespace(namespace.as_ref())?;
        Ok(self.derive(|view| view.scope = scope))
    }

    /// A view with neither chroot nor namespace.
    pub(crate) fn unscoped(&self) -> Self {
        self.derive(|view| view.scope = Scope::default())
    }

    /// A view whose calls each get this long, for waiting for a connection, retries and the reply.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        self.derive(|view| view.timeout = timeout)
    }

    /// A view whose calls all end by `deadline`, if their own timeout does not end them sooner.
    #[must_use]
    pub fn with_deadline(&self, deadline: Instant) -> Self {
        self.derive(|view| view.deadline = Some(deadline))
    }

    /// A view with another retry policy.
    #[must_use]
    pub fn with_retry_policy(&self, policy: RetryPolicy) -> Self {
        self.derive(|view| view.retry_policy = policy)
    }

    /// A view whose calls draw on one fresh retry budget, so that the steps of a recipe do not multiply it.
    /// A policy's elapsed time counts from the start of the first call that is retried.
    #[must_use]
    pub fn with_shared_retries(&self) -> Self {
        self.derive(|view| view.shared_retries = Some(Arc::default()))
    }

    /// A view whose calls share one deadline, counted from now, and one retry budget, as the steps of one call
    /// do. A deadline or budget that this view already has stays in force.
    #[must_use]
    pub fn as_one_call(&self) -> Self {
        self.derive(|view| {
            let end = crate::clock::after(view.timeout);
            view.deadline = Some(view.deadline.map_or(end, |deadline| deadline.min(end)));
            view.shared_retries.get_or_insert_default();
        })
    }

    /// A view that gives new nodes, parents included, this ACL unless the call names one.
    #[must_use]
    pub fn with_default_acl(&self, acl: impl IntoIterator<Item = Acl>) -> Self {
        self.derive(|view| view.default_acl = acl.into_iter().collect())
    }

    /// A view whose calls fail at once while there is no connection, or no room in the queue.
    #[must_use]
    pub fn fail_fast(&self) -> Self {
        self.derive(|view| view.fail_fast = true)
    }

    /// A view whose calls run in this session only. Once it has ended they fail with
    /// [`SessionLost`](crate::ErrorKind::SessionLost), where other calls go on in the next session.
    #[must_use]
    pub fn in_session(&self, session_id: SessionId) -> Self {
        self.derive(|view| view.session = Some(session_id))
    }

    /// A view for background work, which does not keep the session open when all other handles are dropped.
    #[must_use]
    pub fn detached(&self) -> Self {
        self.derive(|view| view.owner = None)
    }

    /// A [detached](Self::detached) view for work that outlives the call that started it: free of this view's
    /// deadline, session, shared retries and failing fast.
    #[must_use]
    pub fn for_background(&self) -> Self {
        self.derive(|view| {
            (view.owner, view.deadline) = (None, None);
            (view.fail_fast, view.session, view.shared_retries) = (false, None, None);
        })
    }

    /// A view for clean-up, which its own loop repeats: one try for each request, and no waiting.
    pub(crate) fn for_cleanup(&self) -> Self {
        self.derive(|view| {
            view.owner = None;
            view.retry_policy = RetryPolicy::none();
            (view.timeout, view.deadline) = (Duration::MAX, None);
            (view.fail_fast, view.session, view.shared_retries) = (true, None, None);
        })
    }
}
