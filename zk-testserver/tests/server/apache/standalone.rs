use std::io::{BufRead, BufReader, ErrorKind};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;
use zk_proto::{Request, Response, Secret};
use zk_testserver::ApacheServer;

use crate::proxy::{session_at, until};
use crate::wire::{Wire, create};

#[tokio::test]
async fn missing_jars_are_named_with_the_remedy() {
    let error = ApacheServer::builder().classpath("/no/such/lib/*").start().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert!(error.to_string().contains("/no/such/lib/*") && error.to_string().contains("ZK_CLASSPATH"));
}

#[test]
fn settings_show_no_secrets() {
    let builder = ApacheServer::builder().jaas("hunter2").tls("hunter2", "").config("password", "hunter2");
    assert!(!format!("{builder:?}").contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn a_bad_setting_is_reported_in_the_servers_words() {
    let error = ApacheServer::builder().config("tickTime", "soon").start().await.unwrap_err();
    assert!(error.to_string().contains("soon"), "{error}");
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn restarts_keep_the_port_and_keep_or_wipe_the_data() {
    let server = ApacheServer::start().await.unwrap();
    session_at(server.address()).await.ok(create("/kept")).await;

    server.stop().await.unwrap();
    assert!(TcpStream::connect(server.address()).await.is_err());
    server.restart().await.unwrap();
    assert!(session_at(server.address()).await.stat("/kept").await.is_some());

    server.restart_wiped().await.unwrap();
    assert!(session_at(server.address()).await.stat("/kept").await.is_none());

    let (address, folder) = (server.address(), server.folder().to_owned());
    drop(server);
    assert!(!folder.exists() && std::net::TcpListener::bind(address).is_ok());
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn settings_reach_the_server_and_a_pause_freezes_it() {
    let parent = tempfile::Builder::new().prefix("with 'odd' $name ").tempdir().unwrap();
    let jaas = r#"Server { org.apache.zookeeper.server.auth.DigestLoginModule required user_bob="pw"; };"#;
    let builder = ApacheServer::builder().stock_ticks().stock_jit().fsync(true).jaas(jaas);
    let server = builder.data_parent(parent.path()).start().await.unwrap();
    assert!(server.folder().starts_with(parent.path()));
    let conf = server.four_letter_word("conf").await.unwrap();
    assert!(conf.contains("tickTime=2000") && conf.contains("minSessionTimeout=4000"), "{conf}");
    let mut peer = session_at(server.address()).await;
    let challenge = peer.call(Request::Sasl { token: Secret::default() }).await;
    assert!(matches!(challenge, Ok(Response::Sasl(Some(_)))), "{challenge:?}");

    server.pause().unwrap();
    assert!(timeout(Duration::from_millis(300), server.four_letter_word("ruok")).await.is_err());
    server.resume().unwrap();
    assert_eq!(server.four_letter_word("ruok").await.unwrap(), "imok");
}

/// The test runs itself in a second process, which plays the victim.
#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn a_server_in_a_static_goes_when_its_process_is_killed() {
    const ROLE: &str = "ZK_TEST_PLAY_VICTIM";
    if std::env::var_os(ROLE).is_some() {
        static SERVER: OnceLock<ApacheServer> = OnceLock::new();
        let started = ApacheServer::start().await.unwrap();
        let server = SERVER.get_or_init(|| started);
        server.pause().unwrap();
        eprintln!("{} {}", server.address(), server.folder().display());
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--nocapture", "a_server_in_a_static_goes"]).env(ROLE, "1");
    let mut victim =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let report = BufReader::new(victim.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let (address, folder) = report.split_once(' ').unwrap();
    assert!(Path::new(folder).exists(), "{report}");
    let mut held_by_the_jvm = Wire::over(TcpStream::connect(address).await.unwrap());

    victim.kill().unwrap();
    victim.wait().unwrap();
    assert!(held_by_the_jvm.is_closed().await);
    until(|| !Path::new(folder).exists()).await;
}
