//! The settings that an operator gives, in the environment or in a config file.

use std::env::{self, VarError};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::values::{self, invalid};
use crate::Result;

/// How to connect, as plain data that an operator can supply. [`ClientBuilder::from_settings`] turns it into a
/// builder, and the `zk` command reads the same settings.
///
/// Each field has an environment variable, which is `ZK_` and the field's name in capitals. With the feature
/// `serde`, the type implements `Deserialize`, so it can be a section of your own config file:
///
/// ```toml
/// [zookeeper]
/// connect = "zk1,zk2,zk3/billing"
/// session_timeout = "30s"
/// tls_ca = "/etc/zk/truststore.jks"
/// ```
///
/// Every field is optional there, and an unknown one is an error. [`or`](Self::or) combines several sources:
///
/// ```
/// use zk_client::{ClientBuilder, ClientSettings};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// let mut fixed = ClientSettings::default();
/// fixed.connect = Some(server.connect_string());
/// let client = ClientBuilder::from_settings(fixed.or(ClientSettings::from_env()?))?.connect().await?;
/// assert!(client.status().is_connected());
/// # Ok(()) }
/// ```
///
/// `Debug` output shows no credentials.
///
/// [`ClientBuilder::from_settings`]: crate::ClientBuilder::from_settings
#[derive(Clone, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(default, deny_unknown_fields))]
#[non_exhaustive]
pub struct ClientSettings {
    /// The connect string, such as `zk1:2181,zk2/app`. A config file can also give a list of hosts.
    #[cfg_attr(feature = "serde", serde(alias = "connect_string", deserialize_with = "values::file::hosts"))]
    pub connect: Option<String>,
    /// A prefix for every path.
    pub namespace: Option<String>,
    /// The session timeout to ask for. Write each timeout with its unit, as in `30s` or `500ms`.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "values::file::duration"))]
    pub session_timeout: Option<Duration>,
    /// How long to wait for a connection. `connection_timeout`, as the builder calls it, is read too.
    #[cfg_attr(feature = "serde", serde(alias = "connection_timeout"))]
    #[cfg_attr(feature = "serde", serde(deserialize_with = "values::file::duration"))]
    pub connect_timeout: Option<Duration>,
    /// The deadline of each call.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "values::file::duration"))]
    pub call_timeout: Option<Duration>,
    /// Credentials as `SCHEME:SECRET`, such as `digest:USER:PASSWORD`. The variable holds one entry, and a
    /// config file holds one or a list.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "values::file::list"))]
    pub auth: Vec<String>,
    /// A SASL DIGEST-MD5 login, as `USER:PASSWORD`. Needs the feature `sasl`.
    pub sasl: Option<String>,
    /// Whether to log in with Kerberos. Setting any of the next three implies it. Needs the feature `kerberos`.
    pub kerberos: Option<bool>,
    /// The client's principal, where the keytab or the ticket cache holds several.
    pub kerberos_principal: Option<String>,
    /// The first part of the servers' principals, if it is not `zookeeper`.
    pub kerberos_service: Option<String>,
    /// The servers' whole principal, in which `_HOST` stands for each host.
    pub kerberos_server_principal: Option<String>,
    /// The trust store, as PEM, JKS or PKCS#12. Setting it turns TLS on. Needs the feature `tls`.
    pub tls_ca: Option<PathBuf>,
    /// The client's certificate chain as PEM, or its keystore.
    pub tls_cert: Option<PathBuf>,
    /// The client's key, unless it is in the same file as the certificate.
    pub tls_key: Option<PathBuf>,
    /// The password of the keystore or the encrypted key, and by default of the trust store.
    pub tls_password: Option<String>,
    /// The password of the trust store, where it has its own.
    pub tls_ca_password: Option<String>,
}

/// Returns a variable's value, which may be empty.
fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value)),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(invalid(format!("{name} is not valid UTF-8"))),
    }
}

fn text(name: &str) -> Result<Option<String>> {
    Ok(variable(name)?.as_deref().and_then(values::plain).map(str::to_owned))
}

fn secret(name: &str) -> Result<Option<String>> {
    Ok(variable(name)?.as_deref().and_then(values::secret).map(str::to_owned))
}

fn parsed<T>(name: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>> {
    let value = text(name)?.as_deref().map(parse).transpose();
    value.map_err(|problem| invalid(format!("{name}: {problem}")))
}

fn path(name: &str) -> Option<PathBuf> {
    values::path(env::var_os(name)?.into())
}

impl ClientSettings {
    /// Reads the `ZK_` variables. An empty variable counts as unset, but an empty `ZK_CONNECT` is kept, so that it
    /// is reported and never replaced by a default. White space and quotes around a value are dropped; a password
    /// loses only its line end.
    ///
    /// # Errors
    /// Fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument), which names the variable, if a timeout or
    /// `ZK_KERBEROS` cannot be parsed, or a text is not UTF-8.
    pub fn from_env() -> Result<Self> {
        let connect_timeout = parsed("ZK_CONNECT_TIMEOUT", values::duration)?;
        Ok(Self {
            connect: variable("ZK_CONNECT")?,
            namespace: text("ZK_NAMESPACE")?,
            session_timeout: parsed("ZK_SESSION_TIMEOUT", values::duration)?,
            connect_timeout: connect_timeout.or(parsed("ZK_CONNECTION_TIMEOUT", values::duration)?),
            call_timeout: parsed("ZK_CALL_TIMEOUT", values::duration)?,
            auth: secret("ZK_AUTH")?.into_iter().collect(),
            sasl: secret("ZK_SASL")?,
            kerberos: parsed("ZK_KERBEROS", values::switch)?,
            kerberos_principal: text("ZK_KERBEROS_PRINCIPAL")?,
            kerberos_service: text("ZK_KERBEROS_SERVICE")?,
            kerberos_server_principal: text("ZK_KERBEROS_SERVER_PRINCIPAL")?,
            tls_ca: path("ZK_TLS_CA"),
            tls_cert: path("ZK_TLS_CERT"),
            tls_key: path("ZK_TLS_KEY"),
            tls_password: secret("ZK_TLS_PASSWORD")?,
            tls_ca_password: secret("ZK_TLS_CA_PASSWORD")?,
        })
    }

    /// Returns these settings, with each one that is unset taken from `fallback`.
    #[must_use]
    pub fn or(self, fallback: Self) -> Self {
        Self {
            connect: self.connect.or(fallback.connect),
            namespace: self.namespace.or(fallback.namespace),
            session_timeout: self.session_timeout.or(fallback.session_timeout),
            connect_timeout: self.connect_timeout.or(fallback.connect_timeout),
            call_timeout: self.call_timeout.or(fallback.call_timeout),
            auth: if self.auth.is_empty() { fallback.auth } else { self.auth },
            sasl: self.sasl.or(fallback.sasl),
            kerberos: self.kerberos.or(fallback.kerberos),
            kerberos_principal: self.kerberos_principal.or(fallback.kerberos_principal),
            kerberos_service: self.kerberos_service.or(fallback.kerberos_service),
            kerberos_server_principal: self.kerberos_server_principal.or(fallback.kerberos_server_principal),
            tls_ca: self.tls_ca.or(fallback.tls_ca),
            tls_cert: self.tls_cert.or(fallback.tls_cert),
            tls_key: self.tls_key.or(fallback.tls_key),
            tls_password: self.tls_password.or(fallback.tls_password),
            tls_ca_password: self.tls_ca_password.or(fallback.tls_ca_password),
        }
    }
}

impl fmt::Debug for ClientSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A connect string is shown only once it is parsed, since a mistaken one can hold a password.
        let connect = self.connect.as_deref().map(str::parse::<crate::connect::ConnectString>);
        f.debug_struct("ClientSettings")
            .field("connect", &connect)
            .field("namespace", &self.namespace)
            .field("session_timeout", &self.session_timeout)
            .field("connect_timeout", &self.connect_timeout)
            .field("call_timeout", &self.call_timeout)
            .field("kerberos", &self.kerberos)
            .field("kerberos_principal", &self.kerberos_principal)
            .field("kerberos_service", &self.kerberos_service)
            .field("kerberos_server_principal", &self.kerberos_server_principal)
            .field("tls_ca", &self.tls_ca)
            .field("tls_cert", &self.tls_cert)
            .field("tls_key", &self.tls_key)
            .finish_non_exhaustive()
    }
}
