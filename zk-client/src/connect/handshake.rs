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

/// How far a try has come within its time limit.
pub(super) enum Progress {
    Done(Found),
    /// The stream may lead to a server that holds lost writes, so a handshake on it must not be given up.
    Dialed(Dialed),
}

pub(super) async fn attempt(
    connector: &Connector,
    plan: &Plan,
    endpoint: &Endpoint,
) -> Result<Progress, Failure> {
    if let Some(sasl) = &connector.sasl {
        connector.note_waiting(
            &endpoint.host,
            "SASL: still waiting for credentials, such as a ticket from the KDC",
        );
        sasl.prepare(&endpoint.host.name).await?;
    }
    connector.note_waiting(&endpoint.host, NO_ANSWER);
    let found = match &plan.goal {
        Goal::Open => open(connector, plan, endpoint).await?,
        Goal::Resume { .. } => {
            let dialed = dial_to_resume(connector, plan, endpoint).await?;
            if plan.lost_writes.may_be_behind(endpoint, connector.own_hosts()) {
                return Ok(Progress::Dialed(dialed));
            }
            establish(connector, plan, endpoint, dialed).await?
        }
        Goal::Retire(_) => match retire(connector, plan, endpoint).await {
            // A read-only server cannot end the old session, and takes no writes that would need it ended.
            Err(Failure::Connection(cause)) if plan.accept_read_only => {
                match open(connector, plan, endpoint).await? {
                    Found::Connected(connection) if !connection.grant.read_only => return Err(cause.into()),
                    found => found,
                }
            }
            result => result?,
        },
    };
    Ok(Progress::Done(found))
}

/// Returns a stream for a handshake that names the plan's session, whether to go on with it or to close it.
async fn dial_to_resume(connector: &Connector, plan: &Plan, endpoint: &Endpoint) -> Result<Dialed, Failure> {
    flush_lost_writes(connector, plan, endpoint).await?;
    Ok(dial(connector, endpoint).await?)
}

/// Returns once a server that may hold lost writes has passed them on to the leader. A spare session proves that:
/// its requests take the same way as those writes, behind them, and its handshake moves no other session.
async fn flush_lost_writes(connector: &Connector, plan: &Plan, endpoint: &Endpoint) -> Result<(), Failure> {
    if !plan.lost_writes.may_be_at(endpoint, connector.own_hosts()) {
        return Ok(());
    }
    let writable = Plan { accept_read_only: false, ..plan.clone() };
    if let Found::Connected(spare) = open(connector, &writable, endpoint).await? {
        let mut wire = Wire { stream: spare.stream, input: spare.input };
        // A local session opens without the leader, but a sync always goes there.
        let synced = wire.call(SETUP_XID, &Request::Sync { path: "/".to_owned() }).await?;
        close_unwanted(wire).await;
        synced.map_err(refusal)?;
    }
    Ok(())
}

/// Opens a new session, whatever the plan's goal is.
async fn open(connector: &Connector, plan: &Plan, endpoint: &Endpoint) -> Result<Found, Failure> {
    let dialed = dial(connector, endpoint).await?;
    establish(connector, &Plan { goal: Goal::Open, ..plan.clone() }, endpoint, dialed).await
}

async fn retire(connector: &Connector, plan: &Plan, endpoint: &Endpoint) -> Result<Found, Failure> {
    let dialed = dial_to_resume(connector, plan, endpoint).await?;
    match establish(connector, plan, endpoint, dialed).await? {
        Found::Connected(connection) => {
            let mut wire = Wire { stream: connection.stream, input: connection.input };
            wire.call(SETUP_XID, &Request::CloseSession).await?.map_err(refusal)?;
            Ok(Found::SessionGone)
        }
        found => Ok(found),
    }
}

async fn dial(connector: &Connector, endpoint: &Endpoint) -> io::Result<Dialed> {
    match connector.network.dial(endpoint, &connector.runtimes).await {
        // A failed TLS handshake has been explained already.
        Err(cause) if !connector.uses_tls() => Err(explain(cause, connector, None)),
        result => result,
    }
}

/// Sends the handshake for the plan's goal, and authenticates.
pub(super) async fn establish(
    connector: &Connector,
    plan: &Plan,
    endpoint: &Endpoint,
    Dialed { stream, tls_advice }: Dialed,
) -> Result<Found, Failure> {
    let (resume, last_zxid_seen) = match &plan.goal {
        Goal::Open => (None, 0),
        Goal::Resume { key, last_zxid } => (Some(key), *last_zxid),
        Goal::Retire(key) => (Some(key), 0),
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
