//! What is written reads back the same.

use bytes::{Bytes, BytesMut};
use proptest::prelude::*;
use proptest::sample::select;
use zk_proto::*;

use crate::strategies::{bytes, error, request, response, secret, seeded, text};

/// The one frame that `write` appends, without its prefix.
pub(crate) fn framed<T>(write: impl FnOnce(&mut BytesMut) -> T) -> Bytes {
    let mut wire = BytesMut::new();
    write(&mut wire);
    let frame = frame::split(&mut wire, usize::MAX).unwrap().unwrap();
    assert!(wire.is_empty());
    frame
}

fn read_back<T: Record>(record: &T) -> T {
    Reader::new(framed(|out| frame::write(out, |out| record.write(out)))).read().unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn requests(xid: i32, request in request()) {
        let mut reader = Reader::new(framed(|out| request.write_frame(xid, out)));
        prop_assert_eq!(reader.remaining(), request.frame_length());
        let opcode = request.opcode().code();
        prop_assert_eq!(reader.read(), Ok(RequestHeader { xid, opcode }));
        prop_assert_eq!((Request::decode(opcode, &mut reader), reader.remaining()), (Ok(request), 0));
    }

    #[test]
    fn replies(xid: i32, zxid: i64, error in error(), (opcode, response) in response()) {
        let header = ReplyHeader { xid, zxid, error };
        let mut reader = Reader::new(framed(|out| response.write_frame(&header, out)));
        prop_assert_eq!(reader.read(), Ok(header));
        prop_assert_eq!((Response::decode(opcode, &mut reader), reader.remaining()), (Ok(response), 0));
    }

    #[test]
    fn handshakes(last_zxid_seen: i64, timeout_ms: i32, session_id: i64, read_only: Option<bool>, password in secret()) {
        let response = ConnectResponse { timeout_ms, session_id, password: password.clone(), read_only };
        let request = ConnectRequest { last_zxid_seen, timeout_ms, session_id, password, read_only };
        prop_assert_eq!((read_back(&request), read_back(&response)), (request, response));
    }

    #[test]
    fn notifications(zxid: i64, state: i32, kind in select(EventType::ALL), path in text()) {
        let event = WatcherEvent { kind, state, path };
        let mut reader = Reader::new(framed(|out| event.write_frame(zxid, out)));
        prop_assert_eq!(reader.read(), Ok(ReplyHeader { xid: xid::NOTIFICATION, zxid, error: None }));
        prop_assert_eq!(reader.read(), Ok(event));
    }

    #[test]
    fn frames_however_they_are_cut(bodies in proptest::collection::vec(bytes(20), 0..5), piece in 1..30_usize) {
        let (mut wire, mut input, mut read) = (BytesMut::new(), BytesMut::new(), Vec::new());
        for body in &bodies {
            frame::write(&mut wire, |out| out.extend_from_slice(body));
        }
        for piece in wire.chunks(piece) {
            input.extend_from_slice(piece);
            read.extend(std::iter::from_fn(|| frame::split(&mut input, 20).unwrap()));
        }
        prop_assert_eq!(read, bodies);
    }
}

#[test]
fn every_error_code_keeps_its_number() {
    for code in -200..200 {
        assert_eq!(ErrorCode::from_code(code).map_or(0, ErrorCode::code), code);
    }
}
