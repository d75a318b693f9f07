//! Kerberos, with MIT's KDC and Apache ZooKeeper on loopback. The library is set up by the environment, so each
//! client runs in a child process.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use testkit::{FaultProxy, PATIENCE, eventually};
use zk_client::{Acl, Client, ClientBuilder, ErrorKind, Kerberos, Perms};
use zk_testserver::{ApacheBuilder, ApacheServer};

use crate::support::*;

/// The life of the tickets of the principal `brief`, in seconds.
const BRIEF_LIFE: u64 = 8;

/// The realm `ZK.TEST`, whose principals each have a keytab of their name.
struct Realm {
    folder: TempDir,
    kdc: Option<Child>,
}

impl Realm {
    async fn start() -> Self {
        let mut realm = Self { folder: TempDir::new().unwrap(), kdc: None };
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let folder = realm.folder.path().display().to_string();
        // Without the last setting, the library corrects for the client's clock, and skew cannot be tested.
        let config = format!(
            "[libdefaults]\n default_realm = ZK.TEST\n dns_lookup_kdc = false\n dns_lookup_realm = false\n \
             dns_canonicalize_hostname = false\n qualify_shortname = \"\"\n udp_preference_limit = 1\n \
             kdc_timesync = 0\n\
             [realms]\n ZK.TEST = {{\n kdc = {address}\n kdc_listen = {address}\n kdc_tcp_listen = {address}\n \
             database_name = {folder}/database\n key_stash_file = {folder}/stash\n }}\n\
             [logging]\n default = FILE:{folder}/log\n"
        );
        fs::write(realm.file("krb5.conf"), config).unwrap();
        realm.run("/usr/sbin/kdb5_util", "create -s -P master");
        for (principal, options) in [
            ("zookeeper/127.0.0.1", String::new()),
            ("other/127.0.0.1", String::new()),
            ("app", "+requires_preauth".to_owned()),
            ("deleted", String::new()),
            ("brief", format!("-maxlife {BRIEF_LIFE}s")),
        ] {
            let keytab = principal.split('/').next().unwrap();
            realm.run("/usr/sbin/kadmin.local", &format!("add_principal -randkey {options} {principal}"));
            realm.run("/usr/sbin/kadmin.local", &format!("ktadd -k {keytab} {principal}"));
        }
        realm.run("/usr/sbin/kadmin.local", "delete_principal deleted");
        let mut kdc = realm.within(Command::new("/usr/sbin/krb5kdc"));
        realm.kdc = Some(kdc.arg("-n").stderr(Stdio::null()).spawn().unwrap());
        eventually("the KDC listens", async || TcpStream::connect(address).is_ok()).await;
        realm
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Keeps a program away from the machine's own Kerberos files.
    fn within(&self, mut command: Command) -> Command {
        command.current_dir(self.folder.path());
        command.env("KRB5_CONFIG", self.file("krb5.conf")).env("KRB5_KDC_PROFILE", self.file("krb5.conf"));
        command.env("KRB5CCNAME", self.file("cache")).env("KRB5_CLIENT_KTNAME", self.file("absent"));
        command
    }

    fn run(&self, program: &str, arguments: &str) {
        let mut command = self.within(Command::new(program));
        command.args(arguments.split_whitespace());
        run(command);
    }

    fn apache(&self) -> ApacheBuilder {
        let jaas = format!(
            "Server {{ com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true \
             keyTab={:?} principal=\"zookeeper/127.0.0.1\"; }};",
            self.file("zookeeper")
        );
        ApacheServer::builder()
            .jaas(jaas)
            .property("java.security.krb5.conf", self.file("krb5.conf").display())
    }

    /// A child that starts with an empty ticket cache and this keytab.
    fn client(&self, command: Command, server: &str, keytab: &str) -> Command {
        let _ = fs::remove_file(self.file("cache"));
        let mut command = self.within(command);
        command
            .env("KRB5_CLIENT_KTNAME", self.file(keytab))
            .env("ZK_CONNECT", server)
            .env("ZK_KERBEROS", "true");
        command
    }

    fn stop_kdc(&mut self) {
        if let Some(mut kdc) = self.kdc.take() {
            let _ = kdc.kill();
            let _ = kdc.wait();
        }
    }
}

impl Drop for Realm {
    fn drop(&mut self) {
        self.stop_kdc();
    }
}

fn kinit(arguments: &str) {
    let mut command = Command::new("kinit");
    command.args(arguments.split_whitespace());
    run(command);
}

/// Returns a client behind a proxy, which owns a node that only `principal` may read.
async fn logged_in_as(principal: &str) -> (Client, FaultProxy) {
    let proxy = FaultProxy::start(std::env::var("ZK_CONNECT").unwrap()).await.unwrap();
    let builder = Client::builder().connect_string(proxy.connect_string()).connection_timeout(PATIENCE);
    let client = builder.sasl(Kerberos::new()).connect().await.unwrap();
    let acl = [Acl::new(Perms::ALL, "sasl", principal)];
    client.create().with_acl(acl).for_path(format!("/{principal}"), "mine").await.unwrap();
    (client, proxy)
}

async fn until_the_ticket_expires() {
    let is_valid = || Command::new("klist").arg("-s").status().unwrap().success();
    assert!(is_valid());
    tokio::time::sleep(secs(BRIEF_LIFE + 1)).await;
    assert!(!is_valid());
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper and MIT Kerberos"]
async fn a_keytab_gives_a_fresh_ticket_for_a_reconnect_after_the_old_one_has_expired() {
    if child_role().is_some() {
        let (client, proxy) = logged_in_as("brief@ZK.TEST").await;
        let session = client.session_id();
        until_the_ticket_expires().await;
        reconnect(&client, async || proxy.cut()).await;
        assert_eq!(text(&client, "/brief@ZK.TEST").await, "mine");
        assert_eq!(client.session_id(), session);

        // With neither a keytab nor a ticket, the client waits for kinit, and leaves the servers alone meanwhile.
        fs::rename("brief", "moved").unwrap();
        fs::remove_file("cache").unwrap();
        let connections = proxy.connections_opened();
        reconnect(&client, async || {
            proxy.cut();
            eventually("the cause is named", async || {
                let result = client.fail_fast().sync().for_path("/").await;
                result.is_err_and(|error| error.is_transient() && error.to_string().contains("no ticket"))
            })
            .await;
            assert_eq!(proxy.connections_opened(), connections);
            kinit("-k -t moved brief");
        })
        .await;
        return assert_eq!(text(&client, "/brief@ZK.TEST").await, "mine");
    }
    let realm = Realm::start().await;
    let server =
        realm.apache().property("zookeeper.sessionRequireClientSASLAuth", true).start().await.unwrap();
    assert_passes(realm.client(this_test_as("client"), &server.connect_string(), "brief")).await;
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper and MIT Kerberos"]
async fn a_login_works_from_the_ticket_cache_and_each_failure_names_its_cause() {
    match child_role().as_deref() {
        Some("logs in") => {
            kinit("-k -t app app");
            let client =
                ClientBuilder::from_env().unwrap().connection_timeout(PATIENCE).connect().await.unwrap();
            return assert_eq!(users(&client, "sasl").await, ["app@ZK.TEST"]);
        }
        Some("KDC is unreachable") => {
            let client = ClientBuilder::from_env().unwrap().build().unwrap().fail_fast();
            return eventually("the cause is named", async || {
                let error = client.sync().for_path("/").await.unwrap_err();
                assert!(error.is_transient(), "{error}");
                error.to_string().contains("KDC is unreachable")
            })
            .await;
        }
        Some(cause) => {
            let builder = ClientBuilder::from_env().unwrap().connection_timeout(PATIENCE);
            let error = builder.connect().await.unwrap_err();
            return assert!(
                matches!(error.kind(), ErrorKind::AuthFailed(why) if why.contains(cause)),
                "{error}"
            );
        }
        None => {}
    }
    let mut realm = Realm::start().await;
    let server = realm.apache().start().await.unwrap();
    let address = server.connect_string();
    for (role, keytab, variable) in [
        ("logs in", "absent", None),
        ("logs in", "absent", Some(("ZK_KERBEROS_SERVER_PRINCIPAL", "zookeeper/_HOST@ZK.TEST"))),
        ("logs in", "absent", Some(("ZK_KERBEROS_PRINCIPAL", "app"))),
        ("logs in", "app", Some(("KRB5CCNAME", "MEMORY:app"))),
        ("no ticket", "absent", None),
        ("no ticket", "app", Some(("ZK_KERBEROS_PRINCIPAL", "brief"))),
        ("unknown principal: the KDC does not know the client's", "deleted", None),
        ("does not know the server's, \"typo/127.0.0.1\"", "app", Some(("ZK_KERBEROS_SERVICE", "typo"))),
        (
            "rejected the Kerberos ticket for \"other/127.0.0.1\"",
            "app",
            Some(("ZK_KERBEROS_SERVICE", "other")),
        ),
    ] {
        let mut child = realm.client(this_test_as(role), &address, keytab);
        child.envs(variable);
        assert_passes(child).await;
    }

    let test = this_test_as("Kerberos: clock skew");
    let mut skewed = Command::new("faketime");
    skewed.args(["--exclude-monotonic", "-f", "+1h"]).arg(test.get_program()).args(test.get_args());
    skewed.envs(test.get_envs().filter_map(|(name, value)| Some((name, value?))));
    assert_passes(realm.client(skewed, &address, "app")).await;

    realm.stop_kdc();
    assert_passes(realm.client(this_test_as("KDC is unreachable"), &address, "app")).await;
}
