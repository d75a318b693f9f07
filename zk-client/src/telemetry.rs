//! The client's metrics. Without the feature `metrics` the types are empty and the functions do nothing.

#[cfg(not(feature = "metrics"))]
pub(crate) use off::*;
#[cfg(feature = "metrics")]
pub(crate) use on::*;

use crate::runtime::{ThreadKind, this_thread};

/// Whether this thread may call a log subscriber, which can block. Heartbeats, reconnects and caches must not wait
/// for one, so the threads that run them may not.
pub(crate) fn may_log() -> bool {
    this_thread() == ThreadKind::Other
}

/// Whether this thread may call a metrics recorder. All may but the one that sends heartbeats.
pub(crate) fn may_count() -> bool {
    this_thread() != ThreadKind::Session
}

#[cfg(feature = "metrics")]
mod on {
    use metrics::{Gauge, counter, gauge, histogram};
    use tokio::time::Instant;

    use crate::{ConnectionState, Status};

    /// Records a call's latency when dropped.
    pub(crate) struct CallTimer {
        operation: &'static str,
        started: Instant,
    }

    impl CallTimer {
        pub(crate) fn new(operation: &'static str) -> Self {
            Self { operation, started: Instant::now() }
        }
    }

    impl Drop for CallTimer {
        fn drop(&mut self) {
            histogram!("zk_client_call_duration_seconds", "operation" => self.operation)
                .record(self.started.elapsed());
        }
    }

    /// Counts towards the queue depth until dropped.
    pub(crate) struct Queued(Gauge);

    impl Queued {
        pub(crate) fn enter() -> Self {
            let depth = gauge!("zk_client_queue_depth");
            depth.increment(1);
            Self(depth)
        }
    }

    impl Drop for Queued {
        fn drop(&mut self) {
            self.0.decrement(1);
        }
    }

    pub(crate) fn note_retry(operation: &'static str) {
        counter!("zk_client_retries_total", "operation" => operation).increment(1);
    }

    /// Adding zero makes each series exist from the first connection on, so that its first step shows in a rate.
    pub(crate) fn note_status(before: &Status, after: &Status) {
        let reconnected = before.connections > 0 && after.connections > before.connections;
        let lost = after.state != before.state && after.state == Some(ConnectionState::Lost) && !after.closed;
        counter!("zk_client_reconnects_total").increment(reconnected.into());
        counter!("zk_client_sessions_lost_total").increment(lost.into());
        gauge!("zk_client_connected")
            .increment(i8::from(after.is_connected()) - i8::from(before.is_connected()));
    }
}

#[cfg(not(feature = "metrics"))]
mod off {
    use crate::Status;

    pub(crate) struct CallTimer;

    impl CallTimer {
        pub(crate) fn new(_: &'static str) -> Self {
            Self
        }
    }

    pub(crate) struct Queued;

    impl Queued {
        pub(crate) fn enter() -> Self {
            Self
        }
    }

    pub(crate) fn note_retry(_: &'static str) {}

    pub(crate) fn note_status(_: &Status, _: &Status) {}
}
