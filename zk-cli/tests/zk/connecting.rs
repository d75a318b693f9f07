//! The options that say where and how to connect.

use testkit::{Authority, Fixture};
use zk_testserver::TestServer;

use crate::support::{feed, run, script, zk_at};

#[tokio::test]
async fn an_option_in_either_spelling_overrides_the_environment() {
    let fixture = Fixture::start().await;
    let server = fixture.connect_string();
    for arguments in [
        &["--server", &server, "ls", "/"][..],
        &["ls", "/", "--server", &server],
        &["-server", &server, "-timeout", "20000", "-waitforconnection", "-r", "ls", "/"],
    ] {
        assert_eq!(feed(zk_at("not a connect string", arguments), "").await.text(), "[ns]\n");
    }
}

#[tokio::test]
async fn help_needs_no_server_and_a_failure_to_connect_names_the_host() {
    let server = TestServer::start().await.unwrap();
    server.stop();
    let address = server.connect_string();
    assert!(feed(zk_at(&address, &["help"]), "").await.text().contains("--server"));
    feed(zk_at(&address, &["--connect-timeout", "1s", "ls", "/"]), "").await.assert_failed(1, &address);
    feed(zk_at("", &["ls", "/"]), "").await.assert_failed(1, "connect string is empty");
}

#[tokio::test]
async fn no_message_shows_a_password() {
    let fixture = Fixture::start().await;
    let mut help = zk_at("user:hunter2@host", &["--help"]);
    help.env("ZK_AUTH", "digest:u:hunter2").env("ZK_SASL", "u:hunter2");
    assert!(!feed(help, "").await.text().contains("hunter2"));
    for ended in [
        run(&fixture, "--auth hunter2 ls /").await,
        run(&fixture, "--auth digest:hunter2 ls /").await,
        run(&fixture, "--auth digest:u:my hunter2 ls /").await,
        run(&fixture, "--auth=digest:u:my hunter2 ls /").await,
        run(&fixture, "--sasl=u:my hunter2 ls /").await,
        run(&fixture, "--sasl hunter2 ls /").await,
        run(&fixture, "--sasl u:hunter2 ls /").await,
        run(&fixture, "--server u:hunter2@host ls /").await,
        script(&fixture, "addauth digest u:my hunter2").await,
        script(&fixture, "addauth u:hunter2 digest").await,
        script(&fixture, "create /a x digest:u:hunter2:r").await,
    ] {
        assert!(ended.status != Some(0) && !ended.stderr.contains("hunter2"), "{ended:?}");
    }
}

#[tokio::test]
async fn a_sasl_login_can_come_from_the_environment() {
    let server = TestServer::builder().sasl_user("bob", "p:w").start().await.unwrap();
    let mut command = zk_at(&server.connect_string(), &["whoami"]);
    command.env("ZK_SASL", "bob:p:w");
    assert!(feed(command, "").await.text().contains("sasl: bob\n"));
}

#[tokio::test]
async fn the_line_end_of_a_secrets_file_is_no_part_of_the_password() {
    let server = TestServer::builder().sasl_user("bob", "pw").start().await.unwrap();
    let owner = "digest:u:Jq7wMyA/w2Vd5WIDAKdu4OIIFEQ=:r";
    feed(zk_at(&server.connect_string(), &["create", "/a", "mine", owner]), "").await.text();
    for end in ["\n", "\r", "\r\n"] {
        let mut command = zk_at(&server.connect_string(), &["get", "/a"]);
        command.env("ZK_AUTH", format!("digest:u:p{end}")).env("ZK_SASL", format!("bob:pw{end}"));
        assert_eq!(feed(command, "").await.text(), "mine");
    }
}

#[tokio::test]
async fn tls_options_are_never_dropped_in_silence() {
    let fixture = Fixture::start().await;
    run(&fixture, "--tls-cert client.pem ls /").await.assert_failed(2, "--tls-ca");
    run(&fixture, "--tls-ca absent.pem ls /").await.assert_failed(1, "absent.pem");
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn a_client_certificate_is_an_identity_on_apache() {
    let authority = Authority::new("ca");
    let server = authority.apache().start().await.unwrap();
    let mut command = zk_at(&server.secure_address().unwrap().to_string(), &["whoami"]);
    command.arg("--tls-ca").arg(authority.save("ca.pem", authority.certificate()));
    command.arg("--tls-cert").arg(authority.save("ops.pem", authority.issue("ops", &[])));
    assert!(feed(command, "").await.text().contains("x509: CN=ops\n"));
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper and OpenSSL"]
async fn a_keystore_opens_with_the_password_in_the_environment_and_status_uses_tls() {
    let authority = Authority::new("ca");
    let server = authority.apache().start().await.unwrap();
    let identity = authority.save("ops.pem", authority.issue("ops", &[]));
    let keystore = identity.with_extension("p12");
    let mut convert = tokio::process::Command::new("openssl");
    convert
        .args(["pkcs12", "-export", "-passout", "pass:hunter2", "-in"])
        .arg(&identity)
        .arg("-out")
        .arg(&keystore);
    assert!(convert.status().await.unwrap().success());
    let run = async |name, password| {
        let mut command = zk_at(&server.secure_address().unwrap().to_string(), &[name]);
        command.env("ZK_TLS_CA", authority.save("ca.pem", authority.certificate()));
        command.env("ZK_TLS_PASSWORD", password).arg("--tls-cert").arg(&keystore);
        feed(command, "").await
    };
    assert!(run("whoami", "hunter2").await.text().contains("x509: CN=ops\n"));
    assert!(run("status", "hunter2").await.text().contains("standalone"));
    let refused = run("whoami", "hunter3").await;
    refused.assert_failed(1, "password");
    assert!(!refused.stderr.contains("hunter"));
}

#[tokio::test]
async fn kerberos_is_never_dropped_in_silence() {
    let fixture = Fixture::start().await;
    // The Kerberos library gets an empty configuration, and no ticket cache or keytab.
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("krb5.conf");
    std::fs::write(&config, "[libdefaults]\n dns_lookup_kdc = false\n dns_canonicalize_hostname = false\n")
        .unwrap();
    let mut command = zk_at(&fixture.hosts(), &["--connect-timeout", "5s", "--kerberos", "ls", "/"]);
    command.env("KRB5_CONFIG", config);
    command
        .env("KRB5CCNAME", folder.path().join("cache"))
        .env("KRB5_CLIENT_KTNAME", folder.path().join("keytab"));
    let (status, cause) =
        if cfg!(feature = "kerberos") { (1, "no ticket") } else { (2, "feature `kerberos`") };
    feed(command, "").await.assert_failed(status, cause);
}

#[tokio::test]
async fn the_clients_variables_are_read_and_a_flag_overrides_them() {
    let fixture = Fixture::start().await;
    run(&fixture, "create /a").await.text();
    let with = async |variable, value, arguments: &[&str]| {
        let mut command = zk_at(&fixture.connect_string(), arguments);
        command.env(variable, value);
        feed(command, "").await
    };
    assert_eq!(with("ZK_NAMESPACE", "ns", &["ls", "/"]).await.text(), "[a]\n");
    assert_eq!(with("ZK_NAMESPACE", "ns", &["--namespace", "", "ls", "/"]).await.text(), "[ns]\n");
    with("ZK_SESSION_TIMEOUT", "soon", &["ls", "/"]).await.assert_failed(2, "ZK_SESSION_TIMEOUT");
}
