//! What several test modules need.

use std::fmt::Debug;
use std::io;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use testkit::{FaultProxy, Fixture, eventually, soon};
use tracing::Dispatch;
use tracing_subscriber::fmt::format::FmtSpan;
use zk_client::{Client, ClientBuilder, ConnectionState, Error, ErrorCode, ErrorKind, Result};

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

/// Waits until the client gives this cause for not being connected.
pub(crate) async fn assert_fails_with(builder: ClientBuilder, cause: &str) {
    let client = builder.build().unwrap().fail_fast();
    let mut last = String::new();
    eventually(cause, async || {
        let error = client.sync().for_path("/").await.unwrap_err().to_string();
        if error != std::mem::replace(&mut last, error.clone()) {
            println!("{error}");
        }
        error.contains(cause)
    })
    .await;
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Everything that is traced, at every level, while `work` runs.
pub(crate) async fn traced(work: impl Future<Output = ()>) -> String {
    // While there is only one subscriber, tracing lets other tests' threads decide which events are wanted.
    let _second = Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let log = Log::default();
    let writer = log.clone();
    let subscriber =
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_span_events(FmtSpan::CLOSE);
    let _listening =
        tracing::subscriber::set_default(subscriber.with_writer(move || writer.clone()).finish());
    work.await;
    String::from_utf8(log.0.lock().clone()).unwrap()
}

/// Runs a program to its end, and shows its output if it fails. Returns its standard output.
pub(crate) fn run(mut command: Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{command:?}\n{stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout
}

/// Returns a command that runs the current test again in a child process, with no `ZK_` variable set.
/// That is the only safe way to give a test an environment of its own.
pub(crate) fn this_test_as(role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--include-ignored"]);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("ZK_")) {
        command.env_remove(name);
    }
    command.env("TEST_CHILD_ROLE", role);
    command
}

/// Returns the role that [`this_test_as`] gave this process, or `None` in the parent.
pub(crate) fn child_role() -> Option<String> {
    std::env::var("TEST_CHILD_ROLE").ok()
}

/// Runs a child from [`this_test_as`], while this runtime goes on serving it.
pub(crate) async fn assert_passes(child: Command) {
    let output = tokio::task::spawn_blocking(|| run(child)).await.unwrap();
    assert!(output.contains(" 1 passed"), "{output}");
}

/// Runs `work` on a thread that has no tokio runtime.
pub(crate) async fn without_runtime<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let (finish, finished) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || finish.send(futures::executor::block_on(work)).is_ok());
    testkit::soon(finished).await.expect("the thread panicked")
}
