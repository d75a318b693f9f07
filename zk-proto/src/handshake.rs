//! The first frame in each direction, which has no header.

use crate::jute::{DecodeError, Reader, Record, Secret, Sink, write_all};

const PROTOCOL_VERSION: i32 = 0;

/// Opens or resumes a session.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConnectRequest {
    /// The highest zxid that the client has seen; a server that is behind it hangs up.
    pub last_zxid_seen: i64,
    /// The session timeout asked for.
    pub timeout_ms: i32,
    /// The session to resume, or 0 for a new one.
    pub session_id: i64,
    /// The password of the session to resume.
    pub password: Secret,
    /// Whether a read-only server will do. Old clients omit it.
    pub read_only: Option<bool>,
}

/// The server's answer to a [`ConnectRequest`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConnectResponse {
    /// The negotiated session timeout; 0 or less means that the session has expired.
    pub timeout_ms: i32,
    /// The session's id, which can be negative.
    pub session_id: i64,
    /// What resuming the session takes.
    pub password: Secret,
    /// Whether the server is read-only. Omitted if the request omitted it.
    pub read_only: Option<bool>,
}

/// The flag at the end of both records is simply absent for `None`.
fn write_trailing_flag(flag: Option<bool>, out: &mut impl Sink) {
    if let Some(flag) = flag {
        flag.write(out);
    }
}

impl Record for ConnectRequest {
    fn write(&self, out: &mut impl Sink) {
        write_all!(out; &PROTOCOL_VERSION, &self.last_zxid_seen, &self.timeout_ms, &self.session_id, &self.password);
        write_trailing_flag(self.read_only, out);
    }

    fn read(input: &mut Reader) -> Result<Self, DecodeError> {
        let (_version, last_zxid_seen, timeout_ms) = (input.read::<i32>()?, input.read()?, input.read()?);
        let (session_id, password) = (input.read()?, input.read()?);
        Ok(Self { last_zxid_seen, timeout_ms, session_id, password, read_only: input.read().ok() })
    }
}

impl Record for ConnectResponse {
    fn write(&self, out: &mut impl Sink) {
        write_all!(out; &PROTOCOL_VERSION, &self.timeout_ms, &self.session_id, &self.password);
        write_trailing_flag(self.read_only, out);
    }

    fn read(input: &mut Reader) -> Result<Self, DecodeError> {
        let (_version, timeout_ms) = (input.read::<i32>()?, input.read()?);
        Ok(Self {
            timeout_ms,
            session_id: input.read()?,
            password: input.read()?,
            read_only: input.read().ok(),
        })
    }
}
