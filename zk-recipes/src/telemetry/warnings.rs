//! Warnings that do not flood the log when a condition lasts, or strikes many recipes at once.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use zk_client::{Client, RecipeExt};

/// How often one client logs one message in a [`WINDOW`].
const LIMIT: u64 = 10;
const WINDOW: Duration = Duration::from_secs(60);

/// Logs a warning, unless this client has logged the same message too often in the last minute.
///
/// It takes a `&Client`, the message, and then fields as `tracing` takes them. The event is written on the
/// logging thread, so the fields must be owned values. It is safe on any thread.
macro_rules! warn_limited {
    ($client:expr, $message:literal, $($fields:tt)+) => {{
        let client: &zk_client::Client = $client;
        if let Some(suppressed) = $crate::telemetry::admit(client, $message) {
            // A field that is `None` is left out of the event.
            let suppressed = (suppressed > 0).then_some(suppressed);
            zk_client::RecipeExt::report(client, move || tracing::warn!(suppressed, $($fields)+, $message));
        }
    }};
}
pub(crate) use warn_limited;

/// The windows of one client, by message.
#[derive(Default)]
struct Windows(Mutex<BTreeMap<&'static str, Window>>);

struct Window {
    start: Instant,
    warnings: u64,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    /// Log it, and say how many were left out before it.
    Log {
        suppressed: u64,
    },
    /// Leave it out, and say that the limit is reached.
    LimitReached,
    Suppress,
}

impl Window {
    fn count(&mut self, now: Instant) -> Verdict {
        let mut suppressed = 0;
        if now.saturating_duration_since(self.start) >= WINDOW {
            suppressed = self.warnings.saturating_sub(LIMIT);
            *self = Self { start: now, warnings: 0 };
        }
        self.warnings += 1;
        if self.warnings <= LIMIT {
            Verdict::Log { suppressed }
        } else if self.warnings == LIMIT + 1 {
            Verdict::LimitReached
        } else {
            Verdict::Suppress
        }
    }
}

/// Counts one warning. Returns `None` if it is to be left out, and otherwise how many were left out before it.
pub(crate) fn admit(client: &Client, message: &'static str) -> Option<u64> {
    let now = client.now();
    let windows = client.extension::<Windows>();
    let verdict = windows.0.lock().entry(message).or_insert(Window { start: now, warnings: 0 }).count(now);
    match verdict {
        Verdict::Log { suppressed } => Some(suppressed),
        Verdict::LimitReached => {
            client.report(move || {
                tracing::warn!(warning = message, "more such warnings are suppressed for up to a minute");
            });
            None
        }
        Verdict::Suppress => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_cut_off_and_the_next_window_says_how_many_were_left_out() {
        let start = Instant::now();
        let mut window = Window { start, warnings: 0 };
        for _ in 0..LIMIT {
            assert_eq!(window.count(start), Verdict::Log { suppressed: 0 });
        }
        assert_eq!(window.count(start), Verdict::LimitReached);
        for _ in 0..53 {
            assert_eq!(window.count(start + WINDOW / 2), Verdict::Suppress);
        }
        assert_eq!(window.count(start + WINDOW), Verdict::Log { suppressed: 54 });
        assert_eq!(window.count(start + WINDOW), Verdict::Log { suppressed: 0 });
    }
}
