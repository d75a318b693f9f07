//! Keystores and encrypted keys, as `keytool` and `openssl` make them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use testkit::PATIENCE;
use zk_client::{Client, ClientBuilder, TlsFiles};
use zk_testserver::ApacheServer;

use crate::support::*;

const PASSWORD: &str = "hunter2-secret";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, program: &str, arguments: &str) {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).args(arguments.split_whitespace());
        run(command);
    }

    fn keytool(&self, arguments: &str) {
        self.run(
            "keytool",
            &format!("-J-XX:TieredStopAtLevel=1 {arguments} -storepass {PASSWORD} -noprompt"),
        );
    }

    /// Makes a keystore with a self-signed certificate, as ZooKeeper's admin guide does.
    fn keystore(&self, name: &str, common_name: &str, options: &str) {
        let entry = format!("-alias {common_name} -dname cn={common_name} -keypass {PASSWORD}");
        self.keytool(&format!("-genkeypair {entry} -keystore {name} {options}"));
    }

    /// Makes `<name>.key` and `<name>.pem` with OpenSSL.
    fn self_signed(&self, name: &str, common_name: &str, key: &str) {
        let files = format!("-keyout {name}.key -out {name}.pem");
        self.run("openssl", &format!("req -x509 -nodes -subj /CN={common_name} -newkey {key} {files}"));
    }

    fn join(&self, name: &str, parts: &[&str]) {
        let contents: Vec<_> = parts.iter().flat_map(|part| fs::read(self.file(part)).unwrap()).collect();
        fs::write(self.file(name), contents).unwrap();
    }

    fn trusting(&self, name: &str) -> TlsFiles {
        TlsFiles::trusting(self.file(name)).with_password(PASSWORD)
    }

    /// Starts a server with this keystore, which trusts the clients in `clients.pem`.
    async fn apache(&self, keystore: &str, protocol: &str) -> ApacheServer {
        let settings = ApacheServer::builder()
            .tls("", fs::read_to_string(self.file("clients.pem")).unwrap())
            .config("ssl.keyStore.location", self.file(keystore).display())
            .config("ssl.keyStore.password", PASSWORD)
            .config("ssl.protocol", protocol)
            .config("ssl.enabledProtocols", protocol)
            .config("ssl.ciphersuites", CIPHER_SUITES);
        settings.start().await.unwrap()
    }
}

const CIPHER_SUITES: &str =
    "TLS_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256";

const P_256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

/// A client that reaches the server on loopback, and knows it by the name `zk.invalid`.
fn client_of(server: &ApacheServer, files: TlsFiles) -> ClientBuilder {
    let address = server.secure_address().unwrap();
    let builder = Client::builder().connect_string("zk.invalid").connection_timeout(PATIENCE).tls(files);
    builder.resolver(move |_, _| async move { Ok(vec![address]) })
}

#[track_caller]
fn assert_unusable(files: TlsFiles, name: &str, cause: &str) {
    let error = files.load().unwrap_err().to_string();
    assert!(error.contains(name) && error.contains(cause), "{error}");
    assert!(!format!("{error} {files:?}").contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn the_admin_guides_stores_work_in_every_format_and_can_be_rotated() {
    let folder = Folder::new();
    folder.keystore("server.jks", "zk.invalid", "-keyalg RSA -keysize 2048");
    folder.keytool("-exportcert -alias zk.invalid -keystore server.jks -file server.cer");
    folder.keytool("-importcert -alias zk -file server.cer -keystore trust.p12");
    folder.keytool("-importcert -alias zk -file server.cer -keystore trust.jks -storetype JKS");
    let stores = [
        ("jks", "-keyalg RSA -storetype JKS"),
        ("p12", "-keyalg EC -groupname secp384r1"),
        ("java8", "-keyalg EC -groupname secp256r1 -J-Dkeystore.pkcs12.legacy"),
    ];
    for (name, options) in stores {
        folder.keystore(name, name, options);
        folder.keytool(&format!("-exportcert -rfc -alias {name} -keystore {name} -file {name}.pem"));
    }
    folder.join("clients.pem", &["jks.pem", "p12.pem", "java8.pem"]);
    let server = folder.apache("server.jks", "TLSv1.2").await;

    for (trust_store, keystore) in [("trust.jks", "jks"), ("trust.p12", "p12"), ("server.cer", "java8")] {
        let files = folder.trusting(trust_store).with_keystore(folder.file(keystore));
        let client = client_of(&server, files).connect().await.unwrap();
        assert_eq!(users(&client, "x509").await, [format!("CN={keystore}")]);
    }

    folder.join("current", &["jks"]);
    let builder = client_of(&server, folder.trusting("trust.jks").with_keystore(folder.file("current")));
    assert!(builder.four_letter_word("srvr").await.unwrap()[0].1.as_ref().unwrap().contains("standalone"));
    let client = builder.connect().await.unwrap();
    folder.join("current", &["p12"]);
    reconnect(&client, async || server.restart().await.unwrap()).await;
    assert_eq!(users(&client, "x509").await, ["CN=p12"]);

    // As in Java, a JKS trust store can be read without its password.
    TlsFiles::trusting(folder.file("trust.jks")).load().unwrap();
    folder.trusting("trust.jks").with_password("another").with_trust_store_password(PASSWORD).load().unwrap();
    for name in ["jks", "java8"] {
        let files = TlsFiles::trusting(folder.file("server.cer")).with_keystore(folder.file(name));
        assert_unusable(files.clone(), name, "needs a password");
        assert_unusable(files.with_password("hunter2"), name, "password is wrong");
    }
    assert_unusable(
        folder.trusting("server.cer").with_keystore(folder.file("trust.jks")),
        "trust.jks",
        "no private key",
    );

    let whole = fs::read(folder.file("jks")).unwrap();
    for position in (0..whole.len()).step_by(7) {
        let mut flipped = whole.clone();
        flipped[position] ^= 0xff;
        for damaged in [&whole[..position], &flipped] {
            fs::write(folder.file("damaged"), damaged).unwrap();
            assert_unusable(
                folder.trusting("server.cer").with_keystore(folder.file("damaged")),
                "damaged",
                "",
            );
        }
    }
    folder.keystore("jks", "second", "-keyalg EC");
    assert_unusable(folder.trusting("server.cer").with_keystore(folder.file("jks")), "jks", "2 private keys");
}

#[test]
#[ignore = "needs OpenSSL"]
fn encrypted_pem_keys_open_with_their_password_only() {
    let folder = Folder::new();
    folder.self_signed("rsa", "app", "rsa:2048");
    folder.self_signed("ec", "app", P_256);
    let encrypt = |name: &str, command: &str| {
        folder.run("openssl", &format!("{command} -in {name}.key -out locked -passout pass:{PASSWORD}"));
        let chain = folder.file(&format!("{name}.pem"));
        TlsFiles::trusting(&chain).with_client_certificate(&chain, folder.file("locked"))
    };
    for (name, command) in [
        ("rsa", "pkcs8 -topk8"),
        ("ec", "pkcs8 -topk8 -v2 des3 -v2prf hmacWithSHA1"),
        ("rsa", "rsa -traditional -aes256"),
        ("rsa", "rsa -traditional -des3"),
        ("ec", "ec -aes128"),
    ] {
        let files = encrypt(name, command);
        // Loading checks the decrypted key against its certificate.
        files.clone().with_password(PASSWORD).load().unwrap();
        assert_unusable(files.clone(), "locked", "needs a password");
        assert_unusable(files.with_password("hunter2"), "locked", "password is wrong");
    }
    let obsolete = encrypt("ec", "pkcs8 -topk8 -v1 PBE-SHA1-3DES");
    assert_unusable(obsolete.with_password(PASSWORD), "locked", "openssl pkcs8 -topk8 -v2");
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn what_is_still_refused_says_what_to_change() {
    let folder = Folder::new();
    folder.self_signed("client", "app", P_256);
    folder.self_signed("stranger", "stranger", P_256);
    folder.self_signed("good", "zk.invalid", P_256);
    folder.self_signed("p521", "zk.invalid", "ec -pkeyopt ec_paramgen_curve:P-521");
    folder.join("clients.pem", &["client.pem"]);
    let files = |trusted: &str, own: &str| {
        let (chain, key) = (folder.file(&format!("{own}.pem")), folder.file(&format!("{own}.key")));
        folder.trusting(&format!("{trusted}.pem")).with_client_certificate(chain, key)
    };
    assert_unusable(files("good", "p521"), "p521.key", "P-521");

    let serve = async |name: &str, protocol| {
        let parts = format!("-in {name}.pem -inkey {name}.key -out {name}.p12");
        folder.run("openssl", &format!("pkcs12 -export {parts} -passout pass:{PASSWORD}"));
        folder.apache(&format!("{name}.p12"), protocol).await
    };
    let server = serve("p521", "TLSv1.2").await;
    assert_fails_with(client_of(&server, files("p521", "client")), "not P-521").await;
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let server = serve("good", protocol).await;
        client_of(&server, files("good", "client")).connect().await.unwrap();
        assert_fails_with(client_of(&server, files("good", "stranger")), "refused the client certificate")
            .await;
        assert_fails_with(client_of(&server, folder.trusting("good.pem")), "asked for a client certificate")
            .await;
    }
}
