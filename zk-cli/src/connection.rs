//! The options that say where and how to connect, and what an outage does to long work.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use zk_client::{Client, ClientBuilder, ClientSettings};

use crate::failure::{Failure, Outcome};
use crate::grammar::size;

/// The flags that the client's errors can name by their variables.
const FLAGS: [(&str, &str); 6] = [
    ("(ZK_AUTH)", "(--auth, ZK_AUTH)"),
    ("(ZK_SASL)", "(--sasl, ZK_SASL)"),
    ("(ZK_KERBEROS)", "(--kerberos, ZK_KERBEROS)"),
    ("(ZK_TLS_CA)", "(--tls-ca, ZK_TLS_CA)"),
    ("(ZK_TLS_CERT)", "(--tls-cert, ZK_TLS_CERT)"),
    ("(ZK_TLS_KEY)", "(--tls-key, ZK_TLS_KEY)"),
];

// The client reads the variables, so that `zk` and `ClientBuilder::from_env` cannot disagree about them.
#[derive(Args, Clone)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// The servers and any chroot, as in zk1:2181,zk2/app [env: ZK_CONNECT] [default: localhost:2181]
    #[arg(long, global = true, value_name = "CONNECT")]
    server: Option<String>,
    /// A prefix for every path, behind any chroot [env: ZK_NAMESPACE]
    #[arg(long, global = true, value_name = "PREFIX")]
    namespace: Option<String>,
    /// How long to try to connect [env: ZK_CONNECT_TIMEOUT] [default: 5s]
    #[arg(long, global = true, value_name = "TIME", value_parser = humantime::parse_duration)]
    connect_timeout: Option<Duration>,
    /// The session timeout to ask for [env: ZK_SESSION_TIMEOUT] [default: 30s]
    #[arg(long, global = true, value_name = "TIME", value_parser = humantime::parse_duration)]
    session_timeout: Option<Duration>,
    /// Accept a server that has no quorum, for reads
    #[arg(short, long)]
    read_only: bool,
    /// The largest request to send; set it to the servers' jute.maxbuffer [default: 1048575]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    max_request_size: Option<usize>,
    /// The largest reply to accept [default: 64M]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    max_reply_size: Option<usize>,
    /// Credentials, as in digest:USER:PASSWORD; may be repeated [env: ZK_AUTH]
    #[arg(long, global = true, value_name = "SCHEME:SECRET")]
    auth: Vec<String>,
    /// Log in with SASL DIGEST-MD5 [env: ZK_SASL]
    #[arg(long, global = true, value_name = "USER:PASSWORD")]
    sasl: Option<String>,
    /// Log in with Kerberos; needs a zk built with the feature kerberos [env: ZK_KERBEROS]
    #[arg(long, global = true)]
    kerberos: bool,
    /// Use TLS, and trust the certificates in this PEM, JKS or PKCS#12 file [env: ZK_TLS_CA]
    #[arg(long, global = true, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// The client's certificate chain or keystore; a password goes in ZK_TLS_PASSWORD [env: ZK_TLS_CERT]
    #[arg(long, global = true, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The client's key, unless it is in the certificate's file [env: ZK_TLS_KEY]
    #[arg(long, global = true, value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

fn defaults() -> ClientSettings {
    let mut settings = ClientSettings::default();
    settings.connect = Some("localhost:2181".to_owned());
    settings.connect_timeout = Some(Duration::from_secs(5));
    settings.session_timeout = Some(Duration::from_secs(30));
    settings
}

fn invalid_setting(error: zk_client::Error) -> Failure {
    let mut message = error.kind().to_string();
    for (variable, with_flag) in FLAGS {
        message = message.replace(variable, with_flag);
    }
    Failure::misuse(message)
}

impl Connection {
    /// The same options, credentials included, for other servers.
    pub(crate) fn with_servers(&self, servers: &str) -> Self {
        Self { server: Some(servers.to_owned()), ..self.clone() }
    }

    /// The same options, with no namespace.
    pub(crate) fn without_namespace(self) -> Self {
        Self { namespace: Some(String::new()), ..self }
    }

    /// The value of `--max-request-size`, if it was given.
    pub(crate) fn max_request_size(&self) -> Option<usize> {
        self.max_request_size
    }

    fn flags(&self) -> ClientSettings {
        let mut settings = ClientSettings::default();
        settings.connect = self.server.clone();
        settings.namespace = self.namespace.clone();
        settings.connect_timeout = self.connect_timeout;
        settings.session_timeout = self.session_timeout;
        settings.auth = self.auth.clone();
        settings.sasl = self.sasl.clone();
        settings.kerberos = self.kerberos.then_some(true);
        settings.tls_ca = self.tls_ca.clone();
        settings.tls_cert = self.tls_cert.clone();
        settings.tls_key = self.tls_key.clone();
        settings
    }

    /// A flag overrides its variable, and that overrides the default.
    pub(crate) fn builder(&self) -> Outcome<ClientBuilder> {
        let variables = ClientSettings::from_env().map_err(invalid_setting)?;
        let settings = self.flags().or(variables).or(defaults());
        let mut builder = ClientBuilder::from_settings(settings).map_err(invalid_setting)?;
        if let Some(bytes) = self.max_request_size {
            builder = builder.max_request_size(bytes);
        }
        if let Some(bytes) = self.max_reply_size {
            builder = builder.max_reply_size(bytes);
        }
        Ok(builder.can_be_read_only(self.read_only))
    }

    pub(crate) async fn open(&self) -> Outcome<Client> {
        Ok(self.builder()?.connect().await?)
    }
}

/// Work on a subtree can be large, so it has no deadline. An outage ends it as soon as it would end any call.
pub(crate) async fn while_reachable<T, F: Future<Output = zk_client::Result<T>>>(
    client: &Client,
    work: impl FnOnce(Client) -> F,
) -> Outcome<T> {
    let outage = async {
        loop {
            client.wait_for_status(|status| !status.is_connected()).await;
            client.wait_connected().await?;
        }
    };
    tokio::select! {
        biased;
        done = work(client.with_timeout(Duration::MAX)) => Ok(done?),
        failed = outage => failed,
    }
}
