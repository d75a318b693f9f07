//! From an operator's settings to a builder. A security setting that cannot be honoured is an error, so that a
//! client never connects with less protection than was asked for.

use std::path::PathBuf;

use super::ClientBuilder;
use super::client_settings::ClientSettings;
use super::values::{self, invalid};
use crate::Result;
use crate::connect::unquote;

/// # Settings from the environment or a config file
impl ClientBuilder {
    /// Returns a builder that is set up from the environment variables that the `zk` command reads:
    /// `ZK_CONNECT`, `ZK_NAMESPACE`, `ZK_SESSION_TIMEOUT`, `ZK_AUTH`, `ZK_TLS_CA` and the others in
    /// [`ClientSettings`]. Later calls on the builder override them.
    ///
    /// ```no_run
    /// # async fn run() -> zk_client::Result<()> {
    /// let client = zk_client::ClientBuilder::from_env()?.identity("billing-1").connect().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Fails as [`ClientSettings::from_env`] and [`from_settings`](Self::from_settings) do.
    pub fn from_env() -> Result<Self> {
        Self::from_settings(ClientSettings::from_env()?)
    }

    /// Returns a builder with these settings, and the defaults for those that are unset or empty.
    ///
    /// # Errors
    /// Fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if credentials have the wrong form,
    /// settings contradict each other, or one needs a Cargo feature that is off. The error names the setting, and
    /// shows no secret. A missing connect string and unusable files are reported later, by
    /// [`connect`](Self::connect) or [`build`](Self::build).
    pub fn from_settings(settings: ClientSettings) -> Result<Self> {
        let connect_string = match &settings.connect {
            Some(text) => text.parse(),
            None => Err("connect (ZK_CONNECT) is not set; write host:port,host:port".to_owned()),
        };
        let mut builder = Self { connect_string, ..Self::default() };
        if let Some(namespace) = &settings.namespace {
            builder = builder.namespace(namespace);
        }
        if let Some(timeout) = settings.session_timeout {
            builder = builder.session_timeout(timeout);
        }
        if let Some(timeout) = settings.connect_timeout {
            builder = builder.connection_timeout(timeout);
        }
        if let Some(timeout) = settings.call_timeout {
            builder = builder.call_timeout(timeout);
        }
        for auth in settings.auth.iter().filter_map(|auth| credentials(auth)) {
            let (scheme, secret) = auth
                .split_once(':')
                .filter(|(scheme, secret)| *scheme != "digest" || secret.contains(':'))
                .ok_or_else(|| invalid("write auth (ZK_AUTH) as digest:USER:PASSWORD"))?;
            builder = builder.authorization(scheme, secret);
        }
        with_tls(with_login(builder, &settings)?, &settings)
    }
}

/// A scheme or a user never starts with a quote or a space, so those come from an environment file.
fn credentials(text: &str) -> Option<&str> {
    values::secret(text.trim_start()).map(unquote).filter(|text| !text.is_empty())
}

fn plain(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().and_then(values::plain)
}

fn secret(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().and_then(values::secret)
}

fn path(setting: &Option<PathBuf>) -> Option<PathBuf> {
    setting.clone().and_then(values::path)
}

#[cfg(not(all(feature = "kerberos", feature = "sasl", feature = "tls")))]
fn missing_feature(setting: &str, feature: &str) -> Result<ClientBuilder> {
    Err(invalid(format!(
        "{setting} is set, but this program was built without the Cargo feature `{feature}`"
    )))
}

fn with_login(builder: ClientBuilder, settings: &ClientSettings) -> Result<ClientBuilder> {
    let details =
        [&settings.kerberos_principal, &settings.kerberos_service, &settings.kerberos_server_principal];
    let uses_kerberos =
        settings.kerberos.unwrap_or(details.into_iter().any(|detail| plain(detail).is_some()));
    match settings.sasl.as_deref().and_then(credentials) {
        Some(_) if uses_kerberos => {
            Err(invalid("set either sasl (ZK_SASL) or kerberos (ZK_KERBEROS), not both"))
        }
        Some(login) => with_digest_md5(builder, login),
        None if uses_kerberos => with_kerberos(builder, settings),
        None => Ok(builder),
    }
}

#[cfg(feature = "sasl")]
fn with_digest_md5(builder: ClientBuilder, login: &str) -> Result<ClientBuilder> {
    let (user, password) =
        login.split_once(':').ok_or_else(|| invalid("write sasl (ZK_SASL) as USER:PASSWORD"))?;
    Ok(builder.sasl(crate::sasl::DigestMd5::new(user, password)))
}

#[cfg(not(feature = "sasl"))]
fn with_digest_md5(_: ClientBuilder, _: &str) -> Result<ClientBuilder> {
    missing_feature("sasl (ZK_SASL)", "sasl")
}

#[cfg(feature = "kerberos")]
fn with_kerberos(builder: ClientBuilder, settings: &ClientSettings) -> Result<ClientBuilder> {
    let mut login = crate::sasl::Kerberos::new();
    if let Some(principal) = plain(&settings.kerberos_principal) {
        login = login.with_principal(principal);
    }
    if let Some(service) = plain(&settings.kerberos_service) {
        login = login.with_service(service);
    }
    if let Some(principal) = plain(&settings.kerberos_server_principal) {
        login = login.with_server_principal(principal);
    }
    Ok(builder.sasl(login))
}

#[cfg(not(feature = "kerberos"))]
fn with_kerberos(_: ClientBuilder, _: &ClientSettings) -> Result<ClientBuilder> {
    missing_feature("kerberos (ZK_KERBEROS)", "kerberos")
}

fn with_tls(builder: ClientBuilder, settings: &ClientSettings) -> Result<ClientBuilder> {
    let has_certificate = path(&settings.tls_cert).is_some();
    let has_password = secret(&settings.tls_password).or(secret(&settings.tls_ca_password)).is_some();
    if !has_certificate && path(&settings.tls_key).is_some() {
        return Err(invalid("tls_key (ZK_TLS_KEY) needs tls_cert (ZK_TLS_CERT)"));
    }
    match path(&settings.tls_ca) {
        Some(trust_store) => with_tls_files(builder, trust_store, settings),
        None if has_certificate => Err(invalid("tls_cert (ZK_TLS_CERT) needs tls_ca (ZK_TLS_CA)")),
        None if has_password => Err(invalid("a TLS password is set, but tls_ca (ZK_TLS_CA) is not")),
        None => Ok(builder),
    }
}

#[cfg(feature = "tls")]
fn with_tls_files(
    builder: ClientBuilder,
    trust_store: PathBuf,
    settings: &ClientSettings,
) -> Result<ClientBuilder> {
    let mut files = crate::tls::TlsFiles::trusting(trust_store);
    if let Some(chain) = path(&settings.tls_cert) {
        let key = path(&settings.tls_key).unwrap_or_else(|| chain.clone());
        files = files.with_client_certificate(chain, key);
    }
    if let Some(password) = secret(&settings.tls_password) {
        files = files.with_password(password);
    }
    if let Some(password) = secret(&settings.tls_ca_password) {
        files = files.with_trust_store_password(password);
    }
    Ok(builder.tls(files))
}

#[cfg(not(feature = "tls"))]
fn with_tls_files(_: ClientBuilder, _: PathBuf, _: &ClientSettings) -> Result<ClientBuilder> {
    missing_feature("tls_ca (ZK_TLS_CA)", "tls")
}
