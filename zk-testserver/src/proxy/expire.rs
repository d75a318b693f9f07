//! Ends sessions on any server, by taking them over and closing them.

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use zk_proto::{ConnectRequest, ConnectResponse, Reader, Record, Request, frame};

use super::pump::MAX_FRAME;
use super::state::Session;
use super::{ProxyCore, Scope, Upstream, covers};

const TIMEOUT: Duration = Duration::from_secs(30);
/// A client with another way to the ensemble can take its session back before our close arrives.
const ATTEMPTS: usize = 10;
/// Far from the client's own ids, since a server matches commits to requests by session and xid.
const CLOSE_XID: i32 = i32::MAX;

struct HandshakesWait<'a>(&'a ProxyCore);

impl<'a> HandshakesWait<'a> {
    fn begin(core: &'a ProxyCore) -> Self {
        core.state.lock().expiries_running += 1;
        Self(core)
    }
}

impl Drop for HandshakesWait<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.expiries_running -= 1;
        state.change_connections(&None, |_| {});
    }
}

pub(super) async fn expire_sessions(core: &ProxyCore, scope: &Scope) -> io::Result<usize> {
    let _waiting = HandshakesWait::begin(core);
    let sessions: Vec<_> = core.state.lock().sessions.values().cloned().collect();
    let mut expired = 0;
    for session in sessions.iter().filter(|session| covers(scope, &session.upstream)) {
        let id = session.granted.session_id;
        let upstream = &session.upstream;
        let outcome = timeout(TIMEOUT, expire(core, session)).await.unwrap_or_else(|late| Err(late.into()));
        expired += usize::from(outcome.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot expire session {id:#x} on {upstream}: {error}"))
        })?);
        core.state.lock().sessions.remove(&id);
    }
    Ok(expired)
}

/// Whether the session was still alive.
async fn expire(core: &ProxyCore, session: &Session) -> io::Result<bool> {
    let ConnectResponse { timeout_ms, session_id, password, read_only } = session.granted.clone();
    let resume = ConnectRequest { last_zxid_seen: 0, timeout_ms, session_id, password, read_only };
    let mut was_alive = false;
    for _ in 0..ATTEMPTS {
        let mut server = (core.dial)(session.upstream.to_string()).await?;
        let mut input = BytesMut::new();
        let mut output = BytesMut::new();
        frame::write(&mut output, |out| resume.write(out));
        let Ok(answer) = exchange(&mut server, &mut output, &mut input).await else { continue };
        if Reader::new(answer).read::<ConnectResponse>().map_err(io::Error::other)?.timeout_ms <= 0 {
            return Ok(was_alive);
        }
        was_alive = true;
        Request::CloseSession.write_frame(CLOSE_XID, &mut output);
        // With or without a reply, the next handshake tells whether it worked.
        let _ = exchange(&mut server, &mut output, &mut input).await;
    }
    Err(io::Error::other("the server keeps hanging up"))
}

async fn exchange(server: &mut Upstream, output: &mut BytesMut, input: &mut BytesMut) -> io::Result<Bytes> {
    server.write_all_buf(output).await?;
    server.flush().await?;
    loop {
        if let Some(answer) = frame::split(input, MAX_FRAME).map_err(io::Error::other)? {
            return Ok(answer);
        }
        if server.read_buf(input).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}
