//! The program's own arguments, and the connection that they describe.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use zk_client::{Client, DigestMd5, TlsFiles};

use crate::failure::{Failure, Outcome};
use crate::grammar::{self, Command};

/// A ZooKeeper client. With no command, it runs a shell, or the script on standard input.
#[derive(Parser)]
#[command(name = "zk", version)]
pub(crate) struct Options {
    /// The servers and any chroot, as in zk1:2181,zk2/app
    #[arg(long, global = true, env = "ZK_CONNECT", hide_env_values = true, value_name = "CONNECT")]
    #[arg(default_value = "localhost:2181", help_heading = CONNECTION)]
    server: String,
    /// How long to try to connect
    #[arg(long, global = true, default_value = "5s", value_name = "TIME", help_heading = CONNECTION)]
    #[arg(value_parser = humantime::parse_duration)]
    connect_timeout: Duration,
    /// The session timeout to ask for
    #[arg(long, global = true, default_value = "30s", value_name = "TIME", help_heading = CONNECTION)]
    #[arg(value_parser = humantime::parse_duration)]
    session_timeout: Duration,
    /// Accept a server that has no quorum, for reads
    #[arg(short, long, help_heading = CONNECTION)]
    read_only: bool,
    /// Credentials, as in digest:USER:PASSWORD; may be repeated
    #[arg(long, global = true, env = "ZK_AUTH", hide_env_values = true, help_heading = CONNECTION)]
    #[arg(value_name = "SCHEME:SECRET")]
    auth: Vec<String>,
    /// Log in with SASL DIGEST-MD5
    #[arg(long, global = true, env = "ZK_SASL", hide_env_values = true, help_heading = CONNECTION)]
    #[arg(value_name = "USER:PASSWORD")]
    sasl: Option<String>,
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, global = true, env = "ZK_TLS_CA", value_name = "FILE", help_heading = CONNECTION)]
    tls_ca: Option<PathBuf>,
    /// The client's certificate chain, as PEM
    #[arg(long, global = true, env = "ZK_TLS_CERT", value_name = "FILE", help_heading = CONNECTION)]
    tls_cert: Option<PathBuf>,
    /// The client's key, as PEM, unless it is in the certificate's file
    #[arg(long, global = true, env = "ZK_TLS_KEY", value_name = "FILE", help_heading = CONNECTION)]
    tls_key: Option<PathBuf>,
    /// Print each result as one line of JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Go on after a script's line has failed
    #[arg(short, long)]
    pub(crate) keep_going: bool,
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
}

const CONNECTION: &str = "Connection";

/// Rewrites zkCli.sh's long options, which have one dash.
fn with_two_dashes(mut arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut rewritten = Vec::new();
    while let Some(argument) = arguments.next() {
        match argument.to_str() {
            Some("-server") => rewritten.push("--server".into()),
            Some("-timeout") => {
                let millis = arguments.next().unwrap_or_default();
                rewritten.push(format!("--session-timeout={}ms", millis.display()).into());
            }
            Some("-waitforconnection") => {}
            Some("--") => rewritten.extend(std::iter::once(argument).chain(&mut arguments)),
            _ => rewritten.push(argument),
        }
    }
    rewritten
}

/// A secret that was read from a file often brings the file's line end along. An empty one is none.
fn credentials(text: &str) -> Option<&str> {
    Some(text.trim_end_matches(['\r', '\n'])).filter(|text| !text.is_empty())
}

impl Options {
    pub(crate) fn from_arguments() -> Outcome<Self> {
        grammar::parse(&with_two_dashes(std::env::args_os()))
    }

    fn tls(&self) -> Outcome<Option<TlsFiles>> {
        match (&self.tls_ca, &self.tls_cert, &self.tls_key) {
            (authorities, None, None) => Ok(authorities.as_ref().map(TlsFiles::trusting)),
            (Some(authorities), Some(chain), key) => {
                let key = key.as_ref().unwrap_or(chain);
                Ok(Some(TlsFiles::trusting(authorities).with_client_certificate(chain, key)))
            }
            _ => Err(Failure::misuse("--tls-key needs --tls-cert, and that needs --tls-ca")),
        }
    }

    pub(crate) async fn connect(&self) -> Outcome<Client> {
        let mut builder = Client::builder()
            .connect_string(&self.server)
            .connection_timeout(self.connect_timeout)
            .session_timeout(self.session_timeout)
            .can_be_read_only(self.read_only);
        for auth in self.auth.iter().filter_map(|auth| credentials(auth)) {
            let parts =
                auth.split_once(':').filter(|(scheme, secret)| *scheme != "digest" || secret.contains(':'));
            let (scheme, secret) =
                parts.ok_or_else(|| Failure::misuse("write --auth digest:USER:PASSWORD"))?;
            builder = builder.authorization(scheme, secret);
        }
        if let Some(login) = self.sasl.as_deref().and_then(credentials) {
            let (user, password) =
                login.split_once(':').ok_or_else(|| Failure::misuse("write --sasl USER:PASSWORD"))?;
            builder = builder.sasl(DigestMd5::new(user, password));
        }
        if let Some(files) = self.tls()? {
            builder = builder.tls(files);
        }
        Ok(builder.connect().await?)
    }
}
