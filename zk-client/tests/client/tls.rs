//! TLS: in memory in front of the bundled server, and on Apache ZooKeeper.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair};
use testkit::{Authority, PATIENCE};
use tokio_rustls::TlsAcceptor;
use zk_client::rustls::pki_types::pem::PemObject;
use zk_client::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use zk_client::rustls::server::WebPkiClientVerifier;
use zk_client::rustls::sign::{CertifiedKey, SingleCertAndKey};
use zk_client::rustls::{RootCertStore, ServerConfig, SupportedProtocolVersion, version};
use zk_client::{Client, ClientBuilder, ErrorKind, TlsFiles};
use zk_testserver::TestServer;

use crate::support::{assert_fails_with, reconnect, users, without_runtime};

/// Ends TLS in front of a bundled server, as a proxy would, and wants a client certificate.
struct Front {
    server: TestServer,
    acceptor: Arc<Mutex<TlsAcceptor>>,
    names_sent: Arc<Mutex<Vec<Option<String>>>>,
}

fn acceptor(authority: &Authority, version: &'static SupportedProtocolVersion) -> TlsAcceptor {
    acceptor_with(&authority.issue("server", &["zk.invalid", "127.0.0.9", "::1"]), authority, version)
}

/// `pem` has the server's key and certificate, which need not match. Clients must be certified by `authority`.
fn acceptor_with(
    pem: &str,
    authority: &Authority,
    version: &'static SupportedProtocolVersion,
) -> TlsAcceptor {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.certificate().as_bytes()).unwrap()).unwrap();
    let chain = vec![CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()];
    #[allow(deprecated, reason = "ring, as in the client")]
    let crypto = Arc::new(zk_client::rustls::crypto::ring::default_provider());
    let key = crypto.key_provider.load_private_key(PrivateKeyDer::from_pem_slice(pem.as_bytes()).unwrap());
    let identity = SingleCertAndKey::from(CertifiedKey::new(chain, key.unwrap()));
    let config = ServerConfig::builder_with_provider(crypto.clone())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(roots.into(), crypto).build().unwrap(),
        )
        .with_cert_resolver(Arc::new(identity));
    Arc::new(config).into()
}

impl Front {
    async fn start(authority: &Authority, version: &'static SupportedProtocolVersion) -> Self {
        let server = TestServer::builder().in_memory().start().await.unwrap();
        Self {
            server,
            acceptor: Arc::new(Mutex::new(acceptor(authority, version))),
            names_sent: Arc::default(),
        }
    }

    /// Whatever `host` is, the client reaches this front, in memory.
    fn builder(&self, host: &str) -> ClientBuilder {
        let (dial, address) = (self.server.dialer(), self.server.connect_string());
        let (acceptor, names_sent) = (self.acceptor.clone(), self.names_sent.clone());
        Client::builder().connect_string(host).dialer(move |_| {
            let (near, far) = tokio::io::duplex(8 << 10);
            let (accepted, upstream, names_sent) =
                (acceptor.lock().accept(far), dial(address.clone()), names_sent.clone());
            tokio::spawn(async move {
                let mut secured = accepted.await?;
                names_sent.lock().push(secured.get_ref().1.server_name().map(str::to_owned));
                tokio::io::copy_bidirectional(&mut secured, &mut upstream.await?).await
            });
            async { Ok(near) }
        })
    }
}

/// Saves the authority's certificate, and one for `user`, in `folder`.
fn files(folder: &Authority, authority: &Authority, user: &str) -> TlsFiles {
    let identity = folder.save("client.pem", authority.issue(user, &[]));
    TlsFiles::trusting(folder.save("ca.pem", authority.certificate()))
        .with_client_certificate(&identity, &identity)
}

async fn assert_carries_large_values(client: &Client) {
    let value = vec![7; 900_000];
    client.create().or_set_data().for_path("/large", &value).await.unwrap();
    for node in client.get_data().for_paths(["/large"; 3]).await.unwrap() {
        assert!(node.unwrap().data == value);
    }
}

#[tokio::test(start_paused = true)]
async fn both_versions_carry_a_session_over_a_custom_dialer() {
    let authority = Authority::new("ca");
    for version in [&version::TLS12, &version::TLS13] {
        let front = Front::start(&authority, version).await;
        let client =
            front.builder("zk.invalid").tls(files(&authority, &authority, "app")).connect().await.unwrap();
        assert_carries_large_values(&client).await;
        client.close().await;
        assert_eq!(front.server.sessions().len(), 0);
    }
}

#[tokio::test]
async fn a_caller_needs_no_runtime_to_connect() {
    let authority = Authority::new("ca");
    let front = Front::start(&authority, &version::TLS13).await;
    let builder = front.builder("zk.invalid").tls(files(&authority, &authority, "app"));
    let client = without_runtime(builder.connect()).await.unwrap();
    without_runtime(client.get_data().for_path("/")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_typed_name_is_sent_and_verified_whatever_it_resolves_to() {
    let authority = Authority::new("ca");
    let front = Front::start(&authority, &version::TLS13).await;
    let builder = |host| {
        let listed = |_, port| async move { Ok(vec![([127, 0, 0, 9], port).into()]) };
        front.builder(host).resolver(listed).tls(files(&authority, &authority, "app"))
    };
    for host in ["zk.invalid:2281", "ZK.invalid.", "127.0.0.9", "[::1]"] {
        builder(host).connect().await.unwrap();
    }
    assert_eq!(
        *front.names_sent.lock(),
        [Some("zk.invalid".to_owned()), Some("zk.invalid".to_owned()), None, None]
    );
    assert_fails_with(builder("other.invalid"), "not valid for name \"other.invalid\"").await;
}

#[tokio::test(start_paused = true)]
async fn rotated_files_are_used_for_the_next_connection_of_the_same_session() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let front = Front::start(&old, &version::TLS12).await;
    let client = front.builder("zk.invalid").tls(files(&old, &old, "app")).connect().await.unwrap();
    let session = client.session_id();

    *front.acceptor.lock() = acceptor(&new, &version::TLS12);
    old.save("client.pem", "");
    reconnect(&client, async || {
        front.server.drop_connections();
        let error = client.with_timeout(Duration::from_secs(2)).sync().for_path("/").await.unwrap_err();
        assert!(error.is_transient() && error.to_string().contains("client.pem"), "{error}");
        let _ = files(&old, &new, "app");
    })
    .await;
    assert_eq!(client.session_id(), session);
}

#[tokio::test(start_paused = true)]
async fn a_provider_is_asked_for_each_connection_and_may_fail() {
    let authority = Authority::new("ca");
    let front = Front::start(&authority, &version::TLS13).await;
    let config = Arc::new(files(&authority, &authority, "app").load().unwrap());
    let asked = Arc::new(AtomicUsize::new(0));
    let count = asked.clone();
    let provide = move || match count.fetch_add(1, Ordering::Relaxed) {
        0 => Err(io::Error::other("the vault is sealed")),
        _ => Ok(config.clone()),
    };
    let client = front.builder("zk.invalid").tls_provider(provide).connect().await.unwrap();
    reconnect(&client, async || assert_eq!(front.server.drop_connections(), 1)).await;
    assert_eq!(asked.load(Ordering::Relaxed), 3);
    let sealed = front.builder("zk.invalid").tls_provider(|| Err(io::Error::other("the vault is sealed")));
    assert_fails_with(sealed, "the vault is sealed").await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_handshake_gives_its_real_cause() {
    let (authority, stranger) = (Authority::new("ca"), Authority::new("stranger"));
    for version in [&version::TLS12, &version::TLS13] {
        let front = Front::start(&authority, version).await;
        let error =
            front.builder("zk.invalid").tls(files(&stranger, &stranger, "app")).connect().await.unwrap_err();
        assert!(error.to_string().contains("UnknownIssuer"), "{error}");
        let anonymous = TlsFiles::trusting(authority.save("ca.pem", authority.certificate()));
        assert_fails_with(front.builder("zk.invalid").tls(anonymous), "CertificateRequired").await;
        let anonymous = TlsFiles::trusting(authority.save("ca.pem", authority.certificate()));
        assert_fails_with(front.builder("zk.invalid").tls(anonymous), "asked for a client certificate").await;
        assert_fails_with(front.builder("zk.invalid"), "need TLS").await;
        let plain =
            Client::builder().connect_string(front.server.connect_string()).dialer(front.server.dialer());
        assert_fails_with(plain.tls(files(&authority, &authority, "app")), "secure client port").await;
    }
}

/// A self-signed certificate of X.509 version 1. It is refused before its key would be needed.
const VERSION_1: &str = "-----BEGIN CERTIFICATE-----
MIIBJTCBzQIUY7fp3lwiwwZxoy3QHghtepyMFwAwCgYIKoZIzj0EAwIwFTETMBEG
A1UEAwwKemsuaW52YWxpZDAgFw0yNzAxMDIxNTE5NTVaGA8yMTI2MTIwOTE1MTk1
NVowFTETMBEGA1UEAwwKemsuaW52YWxpZDBZMBMGByqGSM49AgEGCCqGSM49AwEH
A0IABExGFBuQjt1M0FBMZBVYPjZ4kooSWo8P9L4W7/ECRsnije8T0YsPAvI8+zme
vVxto2cR5BP2sNmjaY/yzBDPaHUwCgYIKoZIzj0EAwIDRwAwRAIgbEEIQK/hHbLz
OLR/0pqxflnB9nf7b1EXhUNZVuXtXKgCIHP6tzHzulCh+VcjPuaGoBYiMz+AAVK3
/S166DMgOCmh
-----END CERTIFICATE-----
";

/// Returns a key and its self-signed certificate, whose only name is the common name `zk.invalid`.
fn self_signed(change: fn(&mut CertificateParams)) -> (String, String) {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "zk.invalid");
    change(&mut params);
    let key = KeyPair::generate().unwrap();
    (key.serialize_pem(), params.self_signed(&key).unwrap().pem())
}

#[tokio::test(start_paused = true)]
async fn a_common_name_counts_only_for_a_valid_certificate_that_is_itself_trusted() {
    let authority = Authority::new("ca");
    let identity = authority.save("client.pem", authority.issue("app", &[]));
    for version in [&version::TLS12, &version::TLS13] {
        let front = Front::start(&authority, version).await;
        let client = |host, key: &str, shown: &str, trusted: &str| {
            *front.acceptor.lock() = acceptor_with(&format!("{key}{shown}"), &authority, version);
            front
                .builder(host)
                .tls(TlsFiles::trusting(authority.save("ca.pem", trusted)).with_keystore(&identity))
        };
        let (key, plain) = self_signed(|_| {});
        client("ZK.invalid.", &key, &plain, &plain).connect().await.unwrap();
        assert_fails_with(client("other.invalid", &key, &plain, &plain), "subject alternative name").await;

        let (other_key, marked) =
            self_signed(|params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained));
        client("zk.invalid", &other_key, &marked, &marked).connect().await.unwrap();
        assert_fails_with(client("zk.invalid", &other_key, &marked, &plain), "CA:TRUE").await;
        assert_fails_with(client("zk.invalid", &other_key, &plain, &plain), "BadSignature").await;
        let (other_key, namesake) = self_signed(|_| {});
        assert_fails_with(client("zk.invalid", &other_key, &namesake, &plain), "of the same name").await;

        type Change = fn(&mut CertificateParams);
        let faults: [(Change, &str); 3] = [
            (|params| params.not_after = rcgen::date_time_ymd(2001, 1, 1), "renew"),
            (|params| params.not_before = rcgen::date_time_ymd(3001, 1, 1), "clock"),
            (|params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth], "serverAuth"),
        ];
        for (fault, advice) in faults {
            let (key, faulty) = self_signed(fault);
            assert_fails_with(client("zk.invalid", &key, &faulty, &faulty), advice).await;
        }
        let issued = client("zk.invalid", "", &authority.issue("zk.invalid", &[]), &authority.certificate());
        assert_fails_with(issued, "subject alternative name").await;
        assert_fails_with(client("zk.invalid", &key, VERSION_1, VERSION_1), "X.509 version 1").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_trusted_certificate_that_is_no_authority_vouches_for_no_other() {
    let authority = Authority::new("ca");
    let identity = authority.save("client.pem", authority.issue("app", &[]));
    let front = Front::start(&authority, &version::TLS13).await;
    for (mark, other_trusted) in [(IsCa::NoCa, String::new()), (IsCa::ExplicitNoCa, authority.certificate())]
    {
        let mut peer = CertificateParams::new(["peer.invalid".to_owned()]).unwrap();
        peer.distinguished_name.push(DnType::CommonName, "peer.invalid");
        peer.is_ca = mark;
        let (peers_key, key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
        let trusted = peer.self_signed(&peers_key).unwrap().pem() + &other_trusted;
        let server = CertificateParams::new(["zk.invalid".to_owned()]).unwrap();
        let shown = server.signed_by(&key, &Issuer::new(peer, peers_key)).unwrap().pem();
        *front.acceptor.lock() = acceptor_with(&(key.serialize_pem() + &shown), &authority, &version::TLS13);
        let files = TlsFiles::trusting(authority.save("ca.pem", trusted)).with_keystore(&identity);
        assert_fails_with(front.builder("zk.invalid").tls(files), "is not marked CA:TRUE").await;
    }
}

#[tokio::test(start_paused = true)]
async fn pem_files_work_as_people_save_them() {
    let (authority, other) = (Authority::new("ca"), Authority::new("other"));
    let front = Front::start(&authority, &version::TLS13).await;
    let savings: [fn(String) -> Vec<u8>; 6] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("  {}", text.replace('\n', " \n\t")).into(),
        |text| [b"Bag Attributes\n    friendlyName: caf\xe9\n", text.trim_end().as_bytes()].concat(),
        |text| text.replace("-----\n-----", "----------").into(),
    ];
    for save in savings {
        let identity = authority.save("client.pem", save(authority.issue("app", &[])));
        let bundle = authority.save("ca.pem", save(other.certificate() + &authority.certificate()));
        let files = TlsFiles::trusting(bundle).with_client_certificate(&identity, &identity);
        front.builder("zk.invalid").tls(files).connect().await.unwrap();
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_used_fails_at_once_by_name_without_showing_the_key() {
    let authority = Authority::new("ca");
    let (ca, pem) = (authority.save("ca.pem", authority.certificate()), authority.issue("app", &[]));
    let chain = authority.save("chain.pem", &pem);
    let key = |name, text: String| {
        TlsFiles::trusting(&ca).with_client_certificate(&chain, authority.save(name, text))
    };
    for (files, name, cause) in [
        (TlsFiles::trusting(ca.with_file_name("absent")), "absent", "os error"),
        (TlsFiles::trusting(authority.save("store.jks", [0xfe, 0xed, 0xfe, 0xed])), "store.jks", "cut short"),
        (TlsFiles::trusting(authority.save("huge", vec![b'\n'; 5 << 20])), "huge", "4 MiB"),
        (key("keyless", authority.certificate()), "keyless", "no BEGIN PRIVATE KEY"),
        (key("locked", pem.replace("PRIVATE", "ENCRYPTED PRIVATE")), "locked", "encrypted"),
        (key("anothers", authority.issue("other", &[])), "anothers", "not the key of"),
        (key("short", pem[..120].to_owned()), "short", "cut short"),
        (key("one-line", pem[..120].replace('\n', " ")), "one-line", "lines of their own"),
    ] {
        let error = Client::builder().connect_string("zk.invalid").tls(files).build().unwrap_err();
        assert!(
            matches!(error.kind(), ErrorKind::InvalidArgument(why) if why.contains(name) && why.contains(cause)),
            "{error}"
        );
        assert!(!format!("{error:?}").contains(&pem[30..90]));
    }
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn apache_knows_a_client_by_its_current_certificate_and_refuses_others() {
    let (authority, stranger) = (Authority::new("ca"), Authority::new("stranger"));
    let server = authority.apache().start().await.unwrap();
    let to = |address: std::net::SocketAddr| {
        Client::builder().connect_string(address.to_string()).connection_timeout(PATIENCE)
    };
    let secure = || to(server.secure_address().unwrap());
    let client = secure().tls(files(&authority, &authority, "first")).connect().await.unwrap();
    assert_eq!(users(&client, "x509").await, ["CN=first"]);
    assert_carries_large_values(&client).await;

    let _ = files(&authority, &authority, "second");
    reconnect(&client, async || server.restart().await.unwrap()).await;
    assert_eq!(users(&client, "x509").await, ["CN=second"]);

    let anonymous = TlsFiles::trusting(authority.save("ca.pem", authority.certificate()));
    assert_fails_with(secure().tls(anonymous.clone()), "client certificate").await;
    assert_fails_with(to(server.address()).tls(anonymous), "secure client port").await;
    assert_fails_with(secure().tls(files(&stranger, &stranger, "app")), "UnknownIssuer").await;
    assert_fails_with(secure(), "need TLS").await;
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn apache_speaks_tls_1_3_without_a_client_certificate_when_set_up_so() {
    let authority = Authority::new("ca");
    let settings = authority.apache().config("ssl.clientAuth", "none").config("ssl.protocol", "TLSv1.3");
    let settings = settings
        .config("ssl.enabledProtocols", "TLSv1.3")
        .config("ssl.ciphersuites", "TLS_AES_128_GCM_SHA256");
    let server = settings.start().await.unwrap();
    let builder = Client::builder().connect_string(server.secure_address().unwrap().to_string());
    let anonymous = TlsFiles::trusting(authority.save("ca.pem", authority.certificate()));
    let client = builder.connection_timeout(PATIENCE).tls(anonymous).connect().await.unwrap();
    assert_carries_large_values(&client).await;
    assert!(users(&client, "x509").await.is_empty());
}
