//! Retry policies.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::exponential;

/// Whether a call is tried again after a failure that can pass, and how soon.
///
/// A policy with `n` retries allows `n + 1` tries, which all steps of the call share. A try fails when the
/// connection breaks under it, when it has waited the connection timeout for one, or when the server throttles it.
/// The call's deadline ends it whatever the policy says. No policy makes the client repeat a write that may have
/// been applied, but finding out takes a retry.
///
/// ```
/// use std::time::Duration;
/// use zk_client::RetryPolicy;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let impatient = client.with_retry_policy(RetryPolicy::n_times(2, Duration::from_millis(100)));
/// impatient.get_children().for_path("/").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct RetryPolicy(Rule);

type Custom = dyn Fn(u32, Duration) -> Option<Duration> + Send + Sync;

#[derive(Clone)]
enum Rule {
    Exponential { first: Duration, longest: Duration, retries: u32 },
    Fixed { delay: Duration, retries: Option<u32>, within: Option<Duration> },
    Custom(Arc<Custom>),
}

/// Exponential backoff from 50 ms, with 10 retries.
impl Default for RetryPolicy {
    fn default() -> Self {
        Self::exponential_backoff(Duration::from_millis(50), 10)
    }
}

impl RetryPolicy {
    /// Delays that double from `base` up to 10 s (or `base`, if longer). The client shortens each by up to half,
    /// at random.
    pub fn exponential_backoff(base: Duration, max_retries: u32) -> Self {
        Self::bounded_exponential_backoff(base, base.max(Duration::from_secs(10)), max_retries)
    }

    /// As [`exponential_backoff`](Self::exponential_backoff), with your own longest delay.
    pub fn bounded_exponential_backoff(base: Duration, max_delay: Duration, max_retries: u32) -> Self {
        Self(Rule::Exponential { first: base, longest: max_delay, retries: max_retries })
    }

    /// This many retries, each after the same delay.
    pub fn n_times(retries: u32, delay: Duration) -> Self {
        Self(Rule::Fixed { delay, retries: Some(retries), within: None })
    }

    /// Retries, each after the same delay, until the call has taken `max_elapsed`.
    pub fn until_elapsed(max_elapsed: Duration, delay: Duration) -> Self {
        Self(Rule::Fixed { delay, retries: None, within: Some(max_elapsed) })
    }

    /// Retries, each after the same delay, until the call's [deadline](crate::ClientBuilder::call_timeout).
    pub fn forever(delay: Duration) -> Self {
        Self(Rule::Fixed { delay, retries: None, within: None })
    }

    /// One try only.
    pub fn none() -> Self {
        Self::n_times(0, Duration::ZERO)
    }

    /// Your own rule, with the arguments and result of [`next_delay`](Self::next_delay).
    pub fn custom(rule: impl Fn(u32, Duration) -> Option<Duration> + Send + Sync + 'static) -> Self {
        Self(Rule::Custom(Arc::new(rule)))
    }

    /// The delay before the next try, given the retries so far and the time since the call began;
    /// `None` to give up.
    pub fn next_delay(&self, used: u32, elapsed: Duration) -> Option<Duration> {
        match &self.0 {
            Rule::Exponential { first, longest, retries } => {
                (used < *retries).then(|| exponential(*first, *longest, used))
            }
            Rule::Fixed { delay, retries, within } => (retries.is_none_or(|retries| used < retries)
                && within.is_none_or(|within| elapsed < within))
            .then_some(*delay),
            Rule::Custom(rule) => rule(used, elapsed),
        }
    }

    pub(crate) fn has_jitter(&self) -> bool {
        matches!(self.0, Rule::Exponential { .. })
    }
}

impl fmt::Debug for RetryPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Rule::Exponential { .. } => "RetryPolicy::Exponential",
            Rule::Fixed { .. } => "RetryPolicy::Fixed",
            Rule::Custom(_) => "RetryPolicy::Custom",
        })
    }
}
