//! One try at one server: dial, handshake, authenticate. No request goes out before the handshake is answered,
//! since a server that reads it late could commit a write that the client has long since looked for.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use tokio::time::timeout;
use zk_proto::{ConnectRequest, ErrorCode, Request, Secret, xid};

use super::connector::Connector;
use super::network::{Dialed, Endpoint};
use super::outage::NO_ANSWER;
use super::plan::{Connection, Found, Plan};
use crate::sasl::SaslError;
use crate::session::{Credentials, Goal, Grant, SessionKey};
use crate::wire::{SETUP_XID, Wire};

/// How long to wait for the close of a session that is of no use. It expires by itself otherwise.
const CLOSE_TIME_LIMIT: Duration = Duration::from_millis(200);

/// Why a try gave no result.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Connection(#[from] io::Error),
    #[error("SASL: {0}")]
    LoginInterrupted(io::Error),
    /// Trying again at this server would not change it.
    #[error("{0}")]
    LoginRejected(String),
}

impl From<SaslError> for Failure {
    fn from(error: SaslError) -> Self {
        match error {
            SaslError::Rejected(reason) => Self::LoginRejected(reason),
            SaslError::Interrupted(cause) => Self::LoginInterrupted(cause),
        }
    }
}

pub(super) async fn attempt(
    connector: &Connector,
    plan: &Plan,
    endpoint: &Endpoint,
) -> Result<Found, Failure> {
    if let Some(sasl) = &connector.sasl {
        connector.note_waiting(
            &endpoint.host,
            "SASL: still waiting for credentials, such as a ticket from the KDC",
        );
        sasl.prepare(&endpoint.host.name).await?;
    }
    connector.note_waiting(&endpoint.host, NO_ANSWER);
    match &plan.goal {
        Goal::Open => establish(connector, plan, endpoint, None, 0).await,
        Goal::Resume { key, last_zxid } => establish(connector, plan, endpoint, Some(key), *last_zxid).await,
        Goal::Retire(key) => match retire(connector, plan, endpoint, key).await {
            // A read-only server cannot end the old session, and takes no writes that would need it ended.
            Err(Failure::Connection(cause)) if plan.accept_read_only => {
                match establish(connector, plan, endpoint, None, 0).await? {
                    Found::Connected(connection) if !connection.grant.read_only => Err(cause.into()),
                    found => Ok(found),
                }
            }
            result => result,
        },
    }
}

async fn retire(
    connector: &Connector,
    plan: &Plan,
    endpoint: &Endpoint,
    key: &SessionKey,
) -> Result<Found, Failure> {
    match establish(connector, plan, endpoint, Some(key), 0).await? {
        Found::Connected(connection) => {
            let mut wire = Wire { stream: connection.stream, input: connection.input };
            wire.call(SETUP_XID, &Request::CloseSession).await?.map_err(refusal)?;
            Ok(Found::SessionGone)
        }
        found => Ok(found),
    }
}

async fn establish(
    connector: &Connector,
    plan: &Plan,
    endpoint: &Endpoint,
    resume: Option<&SessionKey>,
    last_zxid_seen: i64,
) -> Result<Found, Failure> {
    let Dialed { stream, tls_advice } = match connector.network.dial(endpoint, &connector.runtimes).await {
        Ok(dialed) => dialed,
        // A failed TLS handshake has been explained already.
        Err(cause) if connector.uses_tls() => return Err(cause.into()),
        Err(cause) => return Err(explain(cause, connector, None).into()),
    };
    let mut wire = Wire { stream, input: BytesMut::new() };
    let accept_read_only = plan.accept_read_only && resume.is_none();
    let request = ConnectRequest {
        last_zxid_seen,
        timeout_ms: i32::try_from(plan.timeout.as_millis()).unwrap_or(i32::MAX),
        session_id: resume.map_or(0, |key| key.id),
        password: resume.map_or(Secret([0; 16][..].into()), |key| key.password.clone()),
        read_only: Some(accept_read_only),
    };
    let handshake_sent = connector.clock.now();
    let response = wire.greet(&request).await.map_err(|cause| explain(cause, connector, tls_advice))?;
    let read_only = response.read_only == Some(true);
    let granted =
        u64::try_from(response.timeout_ms).ok().filter(|millis| *millis > 0).map(Duration::from_millis);
    let timeout = match (resume, granted) {
        (Some(_), None) => return Ok(Found::SessionGone),
        (None, None) => return Err(io::Error::other("the server refused a new session").into()),
        _ if read_only && !accept_read_only => return Err(io::Error::other("the server is read-only").into()),
        (Some(key), Some(_)) if response.session_id != key.id => {
            connector.note_replaced_session(plan.timeout);
            close_unwanted(wire).await;
            return Ok(Found::SessionGone);
        }
        (_, Some(timeout)) => timeout,
    };
    if let Err(failure) = authenticate(&mut wire, connector, plan, &endpoint.host.name).await {
        if resume.is_none() && matches!(failure, Failure::LoginRejected(_)) {
            close_unwanted(wire).await;
        }
        return Err(failure);
    }
    let key = SessionKey { id: response.session_id, password: response.password };
    let grant = Grant { server: endpoint.host.to_string(), key, timeout, read_only, handshake_sent };
    let Wire { stream, input } = wire;
    Ok(Found::Connected(Box::new(Connection { stream, input, endpoint: endpoint.clone(), grant })))
}

async fn close_unwanted(mut wire: Wire) {
    let _ = timeout(CLOSE_TIME_LIMIT, wire.call(SETUP_XID, &Request::CloseSession)).await;
}

async fn authenticate(
    wire: &mut Wire,
    connector: &Connector,
    plan: &Plan,
    host: &str,
) -> Result<(), Failure> {
    if let Some(sasl) = &connector.sasl {
        sasl.authenticate(wire, host).await?;
    }
    for Credentials { scheme, secret } in connector.credentials() {
        let request = Request::Auth { scheme: scheme.clone(), credentials: secret };
        match wire.call(xid::AUTH, &request).await? {
            Ok(_) => {}
            Err(ErrorCode::AuthFailed) => {
                let reason = format!("the server rejected the credentials of scheme {scheme:?}");
                return Err(Failure::LoginRejected(reason));
            }
            Err(code) => return Err(refusal(code)),
        }
    }
    if plan.checks_admission {
        wire.call(xid::PING, &Request::Ping).await?.map_err(refusal)?;
    }
    Ok(())
}

fn refusal(code: ErrorCode) -> Failure {
    match code {
        ErrorCode::SessionClosedRequireSaslAuth => Failure::LoginRejected(code.to_string()),
        _ => io::Error::other(code).into(),
    }
}

/// Adds the likely reasons to a failure that came before the server's first answer. A server that turns a
/// client away just hangs up. Under TLS 1.3, this is also when it refuses a client certificate.
fn explain(cause: io::Error, connector: &Connector, tls_advice: Option<&str>) -> io::Error {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, InvalidData, UnexpectedEof};
    const REASONS: &str = "it may have no quorum, lag behind this client, or have reached maxClientCnxns for \
        this address";
    let has_hung_up =
        matches!(cause.kind(), UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe);
    let text = match tls_advice {
        Some(advice) if cause.kind() == InvalidData => format!("TLS handshake: {cause}; {advice}"),
        _ if !has_hung_up => return cause,
        Some(advice) => format!("the server hung up; {REASONS}; or else {advice}"),
        None if connector.uses_tls() => format!("the server hung up; {REASONS}"),
        None => format!("the server hung up; {REASONS}, or it may need TLS"),
    };
    io::Error::new(cause.kind(), text)
}
