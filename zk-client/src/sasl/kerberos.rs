//! Kerberos, as the SASL mechanism GSSAPI (RFC 4752), on the system's GSS-API library.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use libgssapi::context::{ClientCtx, CtxFlags, SecurityContext};
use libgssapi::credential::{Cred, CredUsage};
use libgssapi::error::{Error as GssError, MajorFlags};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE, GSS_NT_KRB5_PRINCIPAL, OidSet};

use super::mechanism::{Answer, SaslChannel, SaslError, SaslMechanism};

/// Kerberos's error numbers (RFC 4120), which the libraries report as offsets from this base.
const ERROR_BASE: u32 = 0x96c7_3a00;
const CLIENT_UNKNOWN: u32 = 6;
const SERVER_UNKNOWN: u32 = 7;
const PREAUTHENTICATION_FAILED: u32 = 24;
const SERVICE_UNAVAILABLE: u32 = 29;
const WRONG_KEY: u32 = 31;
const TICKET_EXPIRED: u32 = 32;
const TICKET_NOT_YET_VALID: u32 = 33;
const CLOCK_SKEW: u32 = 37;
/// These numbers are the libraries' own.
const KDC_UNREACHABLE: u32 = 156;
const REALM_UNRESOLVED: u32 = 220;

/// The bit for "no security layer" in the last two tokens. ZooKeeper never wraps traffic.
const NO_SECURITY_LAYER: u8 = 1;

/// A Kerberos login, for servers whose JAAS file has a `Krb5LoginModule`. Needs the feature `kerberos`, which
/// links the system's GSS-API library.
///
/// Credentials come from where every Kerberos program finds them: the ticket cache that `kinit` fills
/// (`KRB5CCNAME`), or the keytab that `KRB5_CLIENT_KTNAME` names. They are looked up afresh for each
/// connection. With a keytab, the library gets new tickets when the old ones have expired.
///
/// ```no_run
/// use zk_client::{Client, Kerberos};
///
/// # async fn run() -> zk_client::Result<()> {
/// let client = Client::builder().connect_string("zk1.example.com").sasl(Kerberos::new()).connect().await?;
/// # Ok(()) }
/// ```
///
/// # Failures
/// Until a login has succeeded once, a missing ticket, an unknown principal or clock skew stops the client
/// with [`AuthFailed`](crate::ErrorKind::AuthFailed), which names the cause. Afterwards the client keeps trying,
/// because a renewed ticket mends it. It also keeps trying while the KDC is unreachable.
#[derive(Debug, Clone)]
#[must_use]
pub struct Kerberos {
    principal: Option<String>,
    service: String,
    server_principal: Option<String>,
    has_succeeded: Arc<AtomicBool>,
}

impl Default for Kerberos {
    fn default() -> Self {
        Self::new()
    }
}

impl Kerberos {
    /// Logs in as the default principal of the ticket cache, or else the first one in the keytab. Each server
    /// must be `zookeeper/<host>`, where the library canonicalizes the host as `krb5.conf` tells it to.
    pub fn new() -> Self {
        Self {
            principal: None,
            service: "zookeeper".to_owned(),
            server_principal: None,
            has_succeeded: Arc::default(),
        }
    }

    /// Logs in as this principal, such as `billing@EXAMPLE.COM`, where the keytab or the cache holds several.
    pub fn with_principal(self, principal: impl Into<String>) -> Self {
        Self { principal: Some(principal.into()), ..self }
    }

    /// Replaces `zookeeper` in the servers' principals. This is Java's `zookeeper.sasl.client.username`.
    pub fn with_service(self, service: impl Into<String>) -> Self {
        Self { service: service.into(), ..self }
    }

    /// Sets the servers' whole principal, such as `zookeeper/zk.example.com@EXAMPLE.COM`. This is Java's
    /// `zookeeper.server.principal`. In it, `_HOST` stands for the host in the connect string, in lower case and
    /// without canonicalization. It overrides [`with_service`](Self::with_service).
    pub fn with_server_principal(self, principal: impl Into<String>) -> Self {
        Self { server_principal: Some(principal.into()), ..self }
    }

    /// Returns the server's principal before any canonicalization.
    fn principal_of(&self, host: &str) -> String {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        match &self.server_principal {
            Some(principal) => principal.replace("_HOST", &host),
            None => format!("{}/{host}", self.service),
        }
    }

    /// Gets a ticket for the server, and makes the first token. This blocks while it asks DNS and the KDC.
    fn start_blocking(&self, host: &str) -> Result<(ClientCtx, Bytes), GssError> {
        let server = match &self.server_principal {
            Some(_) => Name::new(self.principal_of(host).as_bytes(), Some(GSS_NT_KRB5_PRINCIPAL))?,
            None => Name::new(format!("{}@{host}", self.service).as_bytes(), Some(GSS_NT_HOSTBASED_SERVICE))?,
        };
        let mut credentials = None;
        if let Some(principal) = &self.principal {
            let client = Name::new(principal.as_bytes(), Some(GSS_NT_KRB5_PRINCIPAL))?;
            let mechanisms = OidSet::singleton(GSS_MECH_KRB5)?;
            credentials = Some(Cred::acquire(Some(&client), None, CredUsage::Initiate, Some(&mechanisms))?);
        }
        let flags = CtxFlags::GSS_C_MUTUAL_FLAG | CtxFlags::GSS_C_INTEG_FLAG;
        let mut context = ClientCtx::new(credentials, server, flags, Some(GSS_MECH_KRB5));
        let token = context.step(None, None)?;
        Ok((context, token.as_deref().map(Bytes::copy_from_slice).unwrap_or_default()))
    }

    async fn start(&self, host: &str) -> Result<(ClientCtx, Bytes), SaslError> {
        let (login, host) = (self.clone(), host.to_owned());
        // The library keeps an error's details for the thread that met it, so it is explained there.
        let job = move || login.start_blocking(&host).map_err(|cause| login.explain(cause, &host));
        tokio::task::spawn_blocking(job).await.map_err(io::Error::other)?
    }

    async fn log_in(&self, server: &mut SaslChannel<'_>) -> Result<(), SaslError> {
        let host = server.host().to_owned();
        let failed = |cause| self.explain(cause, &host);
        let refused = || {
            SaslError::Rejected(format!(
                "the server {host} rejected the Kerberos ticket for {:?}; check that it is set up for Kerberos with \
                 this principal, that its keytab is current, and that there is no clock skew between it and this machine",
                self.principal_of(&host)
            ))
        };
        let (mut context, ticket) = self.start(&host).await?;
        let Answer::Token(proof) = server.send(ticket).await? else { return Err(refused()) };
        // The remaining steps only compute. This one checks that the server could decrypt the ticket.
        context.step(Some(&proof), None).map_err(failed)?;
        let offer = server.exchange("").await?.ok_or_else(refused)?;
        let layers = context.unwrap(&offer).map_err(failed)?.first().copied().unwrap_or_default();
        if layers & NO_SECURITY_LAYER == 0 {
            return Err(SaslError::Rejected(format!("the server {host} demands a SASL security layer")));
        }
        let choice = context.wrap(false, &[NO_SECURITY_LAYER, 0, 0, 0]).map_err(failed)?.to_vec();
        server.exchange(choice).await?;
        self.has_succeeded.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn explain(&self, cause: GssError, host: &str) -> SaslError {
        let has_no_ticket = [MajorFlags::GSS_S_NO_CRED, MajorFlags::GSS_S_CREDENTIALS_EXPIRED]
            .iter()
            .any(|flag| flag.bits() == cause.major.bits());
        let advice = match cause.minor.wrapping_sub(ERROR_BASE) {
            KDC_UNREACHABLE | REALM_UNRESOLVED | SERVICE_UNAVAILABLE => {
                return io::Error::other(format!("Kerberos: the KDC is unreachable: {cause}")).into();
            }
            CLIENT_UNKNOWN => "unknown principal: the KDC does not know the client's".to_owned(),
            SERVER_UNKNOWN => format!(
                "unknown principal: the KDC does not know the server's, {:?}; connect by the host name in its \
                 principal, or set Kerberos::with_server_principal or ZK_KERBEROS_SERVER_PRINCIPAL",
                self.principal_of(host)
            ),
            CLOCK_SKEW | TICKET_NOT_YET_VALID => {
                "clock skew: set this machine's clock to the KDC's".to_owned()
            }
            PREAUTHENTICATION_FAILED | WRONG_KEY => "the key in the keytab is not the current one".to_owned(),
            number if number == TICKET_EXPIRED || has_no_ticket => {
                "no ticket, or an expired one: run kinit, or name a keytab in KRB5_CLIENT_KTNAME".to_owned()
            }
            _ => return SaslError::Rejected(format!("Kerberos: {cause}")),
        };
        SaslError::Rejected(format!("Kerberos: {advice}. The library says: {cause}"))
    }

    /// Turns a rejection into a failure that can pass, once this login is known to be set up correctly.
    fn retry_if_proven(&self, error: SaslError) -> SaslError {
        match error {
            SaslError::Rejected(reason) if self.has_succeeded.load(Ordering::Relaxed) => {
                io::Error::other(reason).into()
            }
            error => error,
        }
    }
}

impl SaslMechanism for Kerberos {
    /// Gets the ticket into the cache, so that a client that cannot get one opens no session.
    async fn prepare(&self, host: &str) -> Result<(), SaslError> {
        self.start(host).await.map(drop).map_err(|error| self.retry_if_proven(error))
    }

    async fn authenticate(&self, server: &mut SaslChannel<'_>) -> Result<(), SaslError> {
        self.log_in(server).await.map_err(|error| self.retry_if_proven(error))
    }
}
