//! Views: handles on one session that differ in namespace, deadline or retries.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use zk_proto::Acl;

use super::{Client, Core};
use crate::error::Result;
use crate::retry::{RetryBudget, RetryPolicy};
use crate::scope::Scope;
use crate::session::Command;
use crate::status::SessionId;

/// Closes the session when the last handle goes.
#[derive(Debug)]
pub(crate) struct CloseOnDrop(Arc<Core>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.driver.post(Command::Close);
    }
}

#[derive(Debug, Clone)]
pub(crate) struct View {
    pub(crate) core: Arc<Core>,
    pub(crate) closer: Option<Arc<CloseOnDrop>>,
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

impl View {
    /// The first view of a client. Dropping the last handle that derives from it closes the session.
    pub(crate) fn new(
        core: Arc<Core>,
        scope: Scope,
        default_acl: Vec<Acl>,
        retry_policy: RetryPolicy,
        timeout: Duration,
    ) -> Self {
        Self {
            closer: Some(Arc::new(CloseOnDrop(core.clone()))),
            core,
            scope,
            default_acl: default_acl.into(),
            retry_policy,
            timeout,
            deadline: None,
            fail_fast: false,
            session: None,
            shared_retries: None,
            inflate_up_to: None,
        }
    }

    /// Drops all that ties the view to one caller, so that it neither keeps the session open nor ends with a call.
    pub(crate) fn detach_from_call(&mut self) {
        self.closer = None;
        self.deadline = None;
        self.fail_fast = false;
        self.session = None;
        self.shared_retries = None;
    }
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
    ///
    /// # Errors
    /// Fails if the namespace is not a valid path.
    pub fn using_namespace(&self, namespace: impl AsRef<str>) -> Result<Self> {
        let scope = self.0.scope.with_namespace(namespace.as_ref())?;
        Ok(self.derive(|view| view.scope = scope))
    }

    /// A view with neither chroot nor namespace.
    pub(crate) fn without_scope(&self) -> Self {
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

    /// A view for clean-up, which its own loop repeats: one try for each request, and no waiting.
    pub(crate) fn for_cleanup(&self) -> Self {
        self.derive(|view| {
            view.detach_from_call();
            view.retry_policy = RetryPolicy::none();
            view.timeout = Duration::MAX;
            view.fail_fast = true;
        })
    }
}
