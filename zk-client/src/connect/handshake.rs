//! One try at one server: dial, handshake, authenticate. No request goes out before the handshake is answered,
//! since a server that reads it late could commit a write that the client has long since looked for.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use zk_proto::{ConnectRequest, ErrorCode, Request, Secret, xid};

use super::{Connection, Connector, Endpoint, Found, Plan};
use crate::session::{Credentials, Goal, Grant, SessionKey};
use crate::wire::{SETUP_XID, Wire};

pub(super) async fn attempt(connector: &Connector, plan: &Plan, endpoint: &Endpoint) -> io::Result<Found> {
    match &plan.goal {
        Goal::Open => establish(connector, plan, endpoint, None, 0).await,
        Goal::Resume { key, last_zxid } => establish(connector, plan, endpoint, Some(key), *last_zxid).await,
        Goal::Retire(key) => match retire(connector, plan, endpoint, key).await {
            // A read-only server cannot end the old session, and takes no writes that would need it ended.
            Err(cause) if plan.accept_read_only => match establish(connector, plan, endpoint, None, 0).await?
            {
                Found::Connected(connection) if !connection.grant.read_only => Err(cause),
                found => Ok(found),
            },
            result => result,
        },
    }
}

async fn retire(
    connector: &Connector,
    plan: &Plan,
    endpoint: &Endpoint,
    key: &SessionKey,
) -> io::Result<Found> {
    match establish(connector, plan, endpoint, Some(key), 0).await? {
        Found::Connected(connection) => {
            let mut wire = Wire { stream: connection.stream, input: connection.input };
            wire.call(SETUP_XID, &Request::CloseSession).await?.map_err(io::Error::other)?;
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
) -> io::Result<Found> {
    let mut wire =
        Wire { stream: connector.network.dial(endpoint, &connector.runtimes).await?, input: BytesMut::new() };
    let accept_read_only = plan.accept_read_only && resume.is_none();
    let request = ConnectRequest {
        last_zxid_seen,
        timeout_ms: i32::try_from(plan.timeout.as_millis()).unwrap_or(i32::MAX),
        session_id: resume.map_or(0, |key| key.id),
        password: resume.map_or(Secret([0; 16][..].into()), |key| key.password.clone()),
        read_only: Some(accept_read_only),
    };
    let asked = connector.clock.now();
    let response = wire.greet(&request).await?;
    let read_only = response.read_only == Some(true);
    let granted =
        u64::try_from(response.timeout_ms).ok().filter(|millis| *millis > 0).map(Duration::from_millis);
    let timeout = match (resume, granted) {
        (Some(key), _) if granted.is_none() || response.session_id != key.id => {
            return Ok(Found::SessionGone);
        }
        (_, None) => return Err(io::Error::other("the server refused a new session")),
        _ if read_only && !accept_read_only => return Err(io::Error::other("the server is read-only")),
        (_, Some(timeout)) => timeout,
    };
    if let Err(rejection) = authenticate(&mut wire, connector, &endpoint.host.name).await? {
        return Ok(Found::AuthFailed(rejection));
    }
    let key = SessionKey { id: response.session_id, password: response.password };
    let grant = Grant { server: endpoint.host.to_string(), key, timeout, read_only, handshake_sent: asked };
    Ok(Found::Connected(Box::new(Connection {
        stream: wire.stream,
        input: wire.input,
        endpoint: endpoint.clone(),
        grant,
    })))
}

/// The inner error is the server's rejection, which trying again would not change.
async fn authenticate(wire: &mut Wire, connector: &Connector, host: &str) -> io::Result<Result<(), String>> {
    if let Some(sasl) = &connector.sasl
        && let Err(rejection) = sasl.run(wire, host).await?
    {
        return Ok(Err(rejection));
    }
    let credentials = connector.credentials.lock().clone();
    for Credentials { scheme, secret } in credentials {
        let request = Request::Auth { scheme: scheme.clone(), credentials: secret };
        match wire.call(xid::AUTH, &request).await? {
            Ok(_) => {}
            Err(ErrorCode::AuthFailed) => {
                return Ok(Err(format!("the server rejected the credentials of scheme {scheme:?}")));
            }
            Err(code) => return Err(io::Error::other(code)),
        }
    }
    Ok(Ok(()))
}
