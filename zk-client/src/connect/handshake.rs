//! One try at one server: dial, handshake, authenticate. No request goes out before the handshake is answered,
//! since a server that reads it late could commit a write that the client has long since looked for.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zk_proto::{
    ConnectRequest, ConnectResponse, ErrorCode, Reader, Record, ReplyHeader, Request, Response, Secret,
    frame, xid,
};

use super::{Connection, Credentials, Endpoint, Found, Goal, Grant, Plan, SessionKey, Transport};
use crate::shared::Shared;

/// The largest frame before a connection is set up; SASL tokens stay far below it.
const MAX_SETUP_FRAME: usize = 128 << 10;

/// For requests during setup. The session's own xids start above it, so a late commit matches none of them.
pub(crate) const SETUP_XID: i32 = 1;

/// A stream that carries one frame at a time.
pub(crate) struct Wire {
    stream: Box<dyn Transport>,
    input: BytesMut,
}

impl Wire {
    async fn exchange(&mut self, output: BytesMut) -> io::Result<Reader> {
        self.stream.write_all(&output).await?;
        self.stream.flush().await?;
        loop {
            let frame = frame::split(&mut self.input, MAX_SETUP_FRAME).map_err(|_| {
                io::Error::other(
                    "the answer is not ZooKeeper's; is this the client port, and does it need TLS?",
                )
            })?;
            if let Some(frame) = frame {
                return Ok(Reader::new(frame));
            }
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(io::Error::other(
                    "the server hung up; it may have no quorum, lag behind this client, or need TLS",
                ));
            }
        }
    }

    pub(crate) async fn call(
        &mut self,
        xid: i32,
        request: &Request,
    ) -> io::Result<Result<Response, ErrorCode>> {
        let mut output = BytesMut::new();
        request.write_frame(xid, &mut output);
        let mut reply = self.exchange(output).await?;
        let header: ReplyHeader = reply.read().map_err(io::Error::other)?;
        match header.error {
            _ if header.xid != xid => Err(io::Error::other("the server answered another request")),
            Some(code) => Ok(Err(code)),
            None => Response::decode(request.opcode(), &mut reply).map(Ok).map_err(io::Error::other),
        }
    }

    async fn greet(&mut self, request: &ConnectRequest) -> io::Result<ConnectResponse> {
        let mut output = BytesMut::new();
        frame::write(&mut output, |out| request.write(out));
        let mut reply = self.exchange(output).await?;
        if reply.remaining() == ReplyHeader::SIZE {
            return Err(io::Error::other("the server is read-only and has local sessions turned off"));
        }
        reply.read().map_err(io::Error::other)
    }

    /// The inner error is the server's rejection, which trying again would not change.
    async fn authenticate(&mut self, shared: &Shared, host: &str) -> io::Result<Result<(), String>> {
        if let Some(sasl) = &shared.connector.sasl
            && let Err(rejection) = sasl.run(self, host).await?
        {
            return Ok(Err(rejection));
        }
        let credentials = shared.connector.credentials.lock().clone();
        for Credentials { scheme, secret } in credentials {
            let request = Request::Auth { scheme: scheme.clone(), credentials: secret };
            match self.call(xid::AUTH, &request).await? {
                Ok(_) => {}
                Err(ErrorCode::AuthFailed) => {
                    return Ok(Err(format!("the server rejected the credentials of scheme {scheme:?}")));
                }
                Err(code) => return Err(io::Error::other(code)),
            }
        }
        Ok(Ok(()))
    }
}

pub(super) async fn attempt(shared: &Shared, plan: &Plan, endpoint: &Endpoint) -> io::Result<Found> {
    match &plan.goal {
        Goal::Open => establish(shared, plan, endpoint, None, 0).await,
        Goal::Resume { key, last_zxid } => establish(shared, plan, endpoint, Some(key), *last_zxid).await,
        Goal::Retire(key) => match retire(shared, plan, endpoint, key).await {
            // A read-only server cannot end the old session, and takes no writes that would need it ended.
            Err(cause) if plan.accept_read_only => match establish(shared, plan, endpoint, None, 0).await? {
                Found::Connected(connection) if !connection.grant.read_only => Err(cause),
                found => Ok(found),
            },
            result => result,
        },
    }
}

async fn retire(shared: &Shared, plan: &Plan, endpoint: &Endpoint, key: &SessionKey) -> io::Result<Found> {
    match establish(shared, plan, endpoint, Some(key), 0).await? {
        Found::Connected(connection) => {
            let mut wire = Wire { stream: connection.stream, input: connection.input };
            wire.call(SETUP_XID, &Request::CloseSession).await?.map_err(io::Error::other)?;
            Ok(Found::SessionGone)
        }
        found => Ok(found),
    }
}

async fn establish(
    shared: &Shared,
    plan: &Plan,
    endpoint: &Endpoint,
    resume: Option<&SessionKey>,
    last_zxid_seen: i64,
) -> io::Result<Found> {
    let mut wire = Wire { stream: shared.connector.network.dial(endpoint).await?, input: BytesMut::new() };
    let accept_read_only = plan.accept_read_only && resume.is_none();
    let request = ConnectRequest {
        last_zxid_seen,
        timeout_ms: i32::try_from(plan.timeout.as_millis()).unwrap_or(i32::MAX),
        session_id: resume.map_or(0, |key| key.id),
        password: resume.map_or(Secret([0; 16][..].into()), |key| key.password.clone()),
        read_only: Some(accept_read_only),
    };
    let asked = shared.clock.now();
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
    if let Err(rejection) = wire.authenticate(shared, &endpoint.host.name).await? {
        return Ok(Found::AuthFailed(rejection));
    }
    let key = SessionKey { id: response.session_id, password: response.password };
    let grant = Grant { key, timeout, read_only, endpoint: endpoint.clone(), asked };
    Ok(Found::Connected(Box::new(Connection { stream: wire.stream, input: wire.input, grant })))
}
