//! Whether a write may have been applied. Every error's `is_outcome_unknown` is decided here.

use zk_proto::{ErrorCode, Request};

use crate::error::{Error, ErrorKind};
use crate::session::{Answer, Failure, Reply};

/// Whether this is what the request comes to, however often it is sent.
pub(super) fn is_final(answer: &Answer) -> bool {
    !matches!(answer, Ok(Reply { result: Err(ErrorCode::Throttled), .. }))
        && matches!(answer, Ok(_) | Err(Failure::TooLarge(_)))
}

/// Whether the server may have run the request.
pub(super) fn may_have_run(answer: &Answer) -> bool {
    is_final(answer) || matches!(answer, Err(Failure::Lost { .. }))
}

/// Whether some write may have been applied without its caller's knowing. Every error says so until that is settled.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Doubt(bool);

impl Doubt {
    /// For a write that goes on in the background, whatever its caller is told.
    pub(crate) const UNFINISHED: Self = Self(true);

    /// The doubt that this answer leaves: a write was sent, and its reply was lost or could not be read.
    pub(crate) fn after(request: &Request, answer: &Answer) -> Self {
        if request.is_write() { Self::after_write(answer) } else { Self::default() }
    }

    /// As [`after`](Self::after), for the answer to a write.
    pub(crate) fn after_write(answer: &Answer) -> Self {
        Self(matches!(answer, Err(Failure::Lost { .. } | Failure::TooLarge(_))))
    }

    /// The doubt that an earlier call's error left.
    pub(crate) fn of(error: &Error) -> Self {
        Self(error.is_outcome_unknown())
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub(crate) fn exists(self) -> bool {
        self.0
    }

    /// The cause to report. A refusal may be the echo of the caller's own earlier success, so it is not passed on.
    pub(super) fn cause(self, kind: ErrorKind) -> ErrorKind {
        if self.0 && matches!(kind, ErrorKind::Refused(_)) { ErrorKind::ConnectionLoss } else { kind }
    }

    pub(crate) fn mark(self, error: Error) -> Error {
        if self.0 { error.with_outcome_unknown() } else { error }
    }
}
