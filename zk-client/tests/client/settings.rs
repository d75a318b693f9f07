//! Settings from the environment and from a config file.

use testkit::Fixture;
use zk_client::{ClientBuilder, ClientSettings, ErrorKind};

use crate::support::*;

fn refusal_of(change: impl FnOnce(&mut ClientSettings)) -> String {
    let mut settings = ClientSettings::default();
    change(&mut settings);
    assert!(!format!("{settings:?}").contains("hunter2"));
    let error = ClientBuilder::from_settings(settings).and_then(ClientBuilder::build).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::InvalidArgument(_)), "{error}");
    assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    error.to_string()
}

#[test]
fn a_setting_that_cannot_be_honoured_is_named_without_its_secret() {
    type Change = fn(&mut ClientSettings);
    let cases: [(Change, &str); 9] = [
        (|_| {}, "ZK_CONNECT"),
        (|settings| settings.connect = Some("u:hunter2@zk".into()), "takes no credentials"),
        (|settings| settings.auth = vec!["hunter2".into()], "digest:USER:PASSWORD"),
        (|settings| settings.auth = vec!["digest:hunter2".into()], "digest:USER:PASSWORD"),
        (|settings| settings.sasl = Some("hunter2".into()), "ZK_SASL"),
        (|settings| settings.tls_cert = Some("a.pem".into()), "needs tls_ca"),
        (|settings| settings.tls_key = Some("a.key".into()), "needs tls_cert"),
        (|settings| settings.tls_password = Some("hunter2".into()), "ZK_TLS_CA"),
        (
            |settings| {
                settings.sasl = Some("u:hunter2".into());
                settings.kerberos_principal = Some("u".into());
            },
            "not both",
        ),
    ];
    for (change, cause) in cases {
        let error = refusal_of(change);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
#[cfg(not(feature = "kerberos"))]
fn a_setting_whose_feature_is_off_is_not_ignored() {
    assert!(refusal_of(|settings| settings.kerberos = Some(true)).contains("feature `kerberos`"));
}

#[tokio::test]
async fn the_environment_sets_up_a_client_as_people_write_it() {
    match child_role().as_deref() {
        Some("connects") => {
            let client = ClientBuilder::from_env().unwrap().connect().await.unwrap();
            assert_eq!(client.session_timeout(), secs(90));
            assert_eq!(users(&client, "digest").await, ["bob"]);
            return put(&client, "/from-env", "found").await;
        }
        Some(cause) => {
            let error = ClientBuilder::from_env().unwrap_err().to_string();
            return assert!(error.contains(cause), "{error}");
        }
        None => {}
    }
    let fixture = Fixture::start().await;
    let connect = fixture.connect_string();
    let clean = [
        ("ZK_CONNECT", &*connect),
        ("ZK_NAMESPACE", "ns"),
        ("ZK_SESSION_TIMEOUT", "1m 30s"),
        ("ZK_AUTH", "digest:bob:p"),
    ];
    let client = fixture.client().await;
    for (before, after) in [("", ""), ("\"", "\"\r\n")] {
        let mut child = this_test_as("connects");
        child.envs(clean.map(|(name, value)| (name, format!("{before}{value}{after}"))));
        child.envs(["ZK_TLS_CA", "ZK_SASL", "ZK_CALL_TIMEOUT", "ZK_KERBEROS"].map(|name| (name, "")));
        assert_passes(child).await;
        assert_eq!(text(&client, "/from-env").await, "found");
        remove(&client, "/from-env").await;
    }
    for (name, value, cause) in [
        ("ZK_SESSION_TIMEOUT", "30000", "ZK_SESSION_TIMEOUT: \"30000\" is not a time"),
        ("ZK_CONNECTION_TIMEOUT", "soon", "as in 30s"),
        ("ZK_KERBEROS", "maybe", "true or false"),
    ] {
        let mut child = this_test_as(cause);
        child.env(name, value);
        assert_passes(child).await;
    }
}

#[cfg(feature = "serde")]
#[tokio::test]
async fn a_config_file_gives_the_same_settings() {
    let fixture = Fixture::start().await;
    let (hosts, chroot) = (fixture.hosts(), fixture.chroot());
    let from_toml: ClientSettings = toml::from_str(&format!(
        "connect = '{hosts},{chroot}'\nsession_timeout = '90s'\nconnect_timeout = '1m'\nauth = 'digest:bob:p'"
    ))
    .unwrap();
    let json = serde_json::json!({
        "connect_string": [hosts, chroot], "session_timeout": "1m30s", "connection_timeout": "60000ms",
        "auth": ["digest:bob:p"], "call_timeout": null,
    });
    assert_eq!(serde_json::from_value::<ClientSettings>(json).unwrap(), from_toml);

    let fallback = toml::from_str("namespace = 'ns'\nsession_timeout = '5s'").unwrap();
    let client = ClientBuilder::from_settings(from_toml.or(fallback)).unwrap().connect().await.unwrap();
    assert_eq!(client.session_timeout(), secs(90));
    assert_eq!(client.server_path("/").unwrap(), fixture.server_path("/"));
    assert_eq!(users(&client, "digest").await, ["bob"]);

    for (file, cause) in
        [("session_timeout = 30", "with its unit"), ("tls_cacert = 'ca.pem'", "unknown field")]
    {
        let error = toml::from_str::<ClientSettings>(file).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
