//! What several test modules need.

use std::fmt::Debug;
use std::time::Duration;

use testkit::{FaultProxy, Fixture, soon};
use zk_client::{Client, ConnectionState, Error, ErrorCode, ErrorKind, Result};

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A client behind a proxy, and a rival that reaches the server directly.
pub(crate) struct Scene {
    pub(crate) fixture: Fixture,
    pub(crate) client: Client,
    pub(crate) proxy: FaultProxy,
    pub(crate) rival: Client,
}

impl Scene {
    pub(crate) async fn start() -> Self {
        Self::on(Fixture::start().await).await
    }

    pub(crate) async fn in_memory() -> Self {
        Self::on(Fixture::in_memory().await).await
    }

    async fn on(fixture: Fixture) -> Self {
        let (client, proxy) = fixture.proxied_client().await;
        Self { rival: fixture.client().await, fixture, client, proxy }
    }

    /// Returns once the client knows that it is cut off.
    pub(crate) async fn begin_outage(&self) {
        self.proxy.refuse();
        until_state(&self.client, ConnectionState::Suspended).await;
    }
}

pub(crate) async fn until_state(client: &Client, state: ConnectionState) {
    soon(client.wait_for_status(|status| status.state == Some(state))).await;
}

pub(crate) async fn put(client: &Client, path: &str, data: &str) {
    client.create().creating_parents_if_needed().or_set_data().for_path(path, data).await.unwrap();
}

pub(crate) async fn remove(client: &Client, path: &str) {
    client.delete().for_path(path).await.unwrap();
}

pub(crate) async fn text(client: &Client, path: &str) -> String {
    String::from_utf8(client.get_data().for_path(path).await.unwrap().data.into()).unwrap()
}

pub(crate) async fn exists(client: &Client, path: &str) -> bool {
    client.check_exists().for_path(path).await.unwrap().is_some()
}

pub(crate) async fn children(client: &Client, path: &str) -> Vec<String> {
    let mut names = client.get_children().for_path(path).await.unwrap();
    names.sort();
    names
}

/// The server's refusal, which must be a definite one.
#[track_caller]
pub(crate) fn refusal<T: Debug>(result: Result<T>) -> ErrorCode {
    match definite(result) {
        ErrorKind::Refused(code) => code,
        other => panic!("not a refusal: {other}"),
    }
}

#[track_caller]
pub(crate) fn definite<T: Debug>(result: Result<T>) -> ErrorKind {
    let error = result.unwrap_err();
    assert!(!error.is_outcome_unknown(), "{error}");
    error.kind().clone()
}

#[track_caller]
pub(crate) fn unknown<T: Debug>(result: Result<T>) -> Error {
    let error = result.unwrap_err();
    assert!(error.is_outcome_unknown(), "{error}");
    assert!(!matches!(error.kind(), ErrorKind::Refused(_)), "{error}");
    error
}

/// The connection's identities of one scheme, in order.
pub(crate) async fn users(client: &Client, scheme: &str) -> Vec<String> {
    let identities = client.who_am_i().await.unwrap().into_iter();
    let mut users: Vec<_> = identities.filter(|who| who.scheme == scheme).map(|who| who.user).collect();
    users.sort();
    users
}

/// Runs `cause`, and waits for the connection that follows.
pub(crate) async fn reconnect(client: &Client, cause: impl AsyncFnOnce()) {
    let before = client.status().connections;
    cause().await;
    let status = soon(client.wait_for_status(|now| now.connections > before && now.is_connected())).await;
    assert!(!status.closed, "the client stopped: {:?}", client.wait_connected().await);
}
