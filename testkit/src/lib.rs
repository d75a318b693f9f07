//! The harness of this workspace's behaviour tests. Add `testkit.workspace = true` to `[dev-dependencies]`.
//!
//! Everything here panics on failure, as a test should. `ZK_TEST_SERVER` chooses the server: `bundled`
//! (the default), `bundled-3.8` or `apache`.
//!
//! | Fixture | Server | For |
//! |---|---|---|
//! | [`Fixture::start`] | a bundled one of its own, or one Apache for the whole test binary | most tests |
//! | [`Fixture::dedicated`] | its own, of either kind; on Apache that costs a JVM | stop, restart, wipe |
//! | [`Fixture::with_settings`] | like `dedicated`, with each [`Setting`] given | quotas and hardened servers |
//! | [`Fixture::in_memory`] | bundled, with no sockets | timing, under a paused clock |
//! | [`Fixture::in_memory_cluster`] | a simulated cluster, with no sockets | lagging and cut-off members |
//! | [`Fixture::in_memory_with`] | the same, with each [`Setting`] given | hardened servers, under a paused clock |
//!
//! Each fixture has a fresh chroot, and its clients work in the namespace [`NAMESPACE`] below that. Both nodes
//! exist from the start. Tests use plain paths such as `/locks/a`; only the proxy, the server and Java peers
//! need [`Fixture::server_path`]. Servers tick and sweep containers every 100 ms, and grant sessions of
//! 200 ms to 10 minutes (the bundled one, to an hour). Keep the fixture alive for the whole test.
//!
//! # Losing a reply
//!
//! ```
//! use testkit::{Fixture, Match, eventually, soon};
//! use zk_client::CreateMode;
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let fixture = Fixture::start().await;
//! let observer = fixture.client().await;
//! let (client, proxy) = fixture.proxied_client().await;
//!
//! let lost = proxy.lose_reply(Match::create().under(fixture.server_path("/")));
//! client.create().with_protection().with_mode(CreateMode::Ephemeral).for_path("/a", "").await.unwrap();
//! soon(lost).await;
//! assert_eq!(observer.get_children().for_path("/").await.unwrap().len(), 1);
//!
//! let first_session = client.session_id();
//! proxy.expire_sessions().await.unwrap();
//! eventually("a new session", async || client.session_id().is_some_and(|id| Some(id) != first_session)).await;
//! fixture.assert_no_leaks().await;
//! # }
//! ```
//!
//! | To | Call on the [`FaultProxy`] |
//! |---|---|
//! | lose one frame, then cut | `lose_request(m)`, `lose_reply(m)`, `lose_notification(predicate)` |
//! | lose one, then stay away until `heal()` | `with_aftermath(Aftermath::Refuse).lose_reply(m)` |
//! | stage a race | `let hold = proxy.hold_request(m)` or `hold_reply(m)`; `hold.fired().await`; `hold.release()` |
//! | break the link | `cut()`; until `heal()`: `refuse()`, `silence()`, `lose_all_replies()`, `delay(d)` |
//! | slow down or overload | until `heal()`: `limit_bandwidth(bytes_per_second)`, `throttle(m)` |
//! | end the session | `expire_sessions().await` |
//! | count | `clear_log()`, `count(m)`, `round_trips(m)`, `requests()`, `traffic()`, `open_connections()` |
//!
//! Here `m` is a [`Match`]: `create()`, `delete()`, `set_data()`, `get_data()`, `get_children()`, `write()`,
//! `watch()`, `op(code)` or `when(predicate)`, narrowed by `path`, `under`, `path_contains` and `nth`.
//!
//! # Dropping a future at every await, under a paused clock
//!
//! ```
//! use testkit::{Fixture, drop_at_pending};
//!
//! // In a test: #[tokio::test(start_paused = true)]
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let fixture = Fixture::in_memory().await;
//! let client = fixture.client().await;
//! for n in 0.. {
//!     let finished = drop_at_pending(n, client.check_exists().watched().for_path("/a")).await.is_some();
//!     client.sync().for_path("/").await.unwrap(); // what the dropped future sent has now arrived
//!     fixture.assert_no_leaks().await;
//!     if finished {
//!         break;
//!     }
//! }
//! # }
//! ```
//!
//! [`drop_when_woken`] covers the other half of each await: the reply has come, but was never taken.
//! Never pause the clock with a fixture that uses sockets, since time would jump while bytes are in flight.

#[cfg(feature = "tls")]
mod authority;
mod cancel;
mod fixture;
mod panics;
mod wait;

#[cfg(feature = "tls")]
pub use authority::Authority;
pub use cancel::{drop_at_pending, drop_when_woken};
pub use fixture::{Fixture, NAMESPACE, SESSION_TIMEOUT};
pub use panics::panics_so_far;
pub use wait::{PATIENCE, eventually, soon};
pub use zk_proto::{OpCode, Request};
pub use zk_testserver::{
    Aftermath, Backend, Fault, FaultProxy, Hold, JavaProcess, JavaProgram, Match, Setting, Traffic,
};
