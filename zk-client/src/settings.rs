//! The builder's choices that hold for every view of a client.

use std::time::Duration;

use zk_proto::frame;

/// The default for [`Settings::ephemeral_budget`]: half of what a stock server accepts in one log record.
const EPHEMERAL_BUDGET: usize = 1 << 20;

/// Each field is described at the `ClientBuilder` method of the same name.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) session_timeout: Duration,
    pub(crate) connection_timeout: Duration,
    pub(crate) close_timeout: Duration,
    pub(crate) max_request_size: usize,
    pub(crate) max_reply_size: usize,
    pub(crate) max_pending_calls: usize,
    pub(crate) max_ephemeral_bytes: Option<usize>,
    pub(crate) recheck_budget: usize,
    pub(crate) read_batching: bool,
    pub(crate) quorum_check: bool,
    pub(crate) allow_read_only: bool,
    pub(crate) identity: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            session_timeout: Duration::from_secs(60),
            connection_timeout: Duration::from_secs(15),
            close_timeout: Duration::from_secs(3),
            max_request_size: frame::DEFAULT_MAX_REQUEST,
            max_reply_size: 64 << 20,
            max_pending_calls: 4096,
            max_ephemeral_bytes: None,
            recheck_budget: 20_000,
            read_batching: true,
            quorum_check: false,
            allow_read_only: false,
            identity: format!("{}:{}", gethostname::gethostname().to_string_lossy(), std::process::id()),
        }
    }
}

impl Settings {
    /// The bytes of paths that a session's ephemeral nodes may have. A lower request limit lowers it, because
    /// the same server setting, `jute.maxbuffer`, bounds both.
    pub(crate) fn ephemeral_budget(&self) -> usize {
        self.max_ephemeral_bytes.unwrap_or(EPHEMERAL_BUDGET.min(self.max_request_size))
    }
}
