//! Decoders on bytes that nobody meant.

use bytes::{Bytes, BytesMut};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use zk_proto::frame::FrameError;
use zk_proto::*;

use crate::round_trips::framed;
use crate::strategies::{bytes, request, response, seeded};

const REQUEST_HEADER: usize = 8;

fn request_body(request: &Request) -> Bytes {
    framed(|out| request.write_frame(1, out)).slice(REQUEST_HEADER..)
}

fn response_body(response: &Response) -> Bytes {
    let header = ReplyHeader { xid: 1, zxid: 1, error: None };
    framed(|out| response.write_frame(&header, out)).slice(ReplyHeader::SIZE..)
}

/// Gives the bytes to every decoder. None may panic, and what one accepts must be a stable value.
fn decode_as_everything(body: &Bytes) {
    let reader = || Reader::new(body.clone());
    for &opcode in OpCode::ALL {
        if let Ok(request) = Request::decode(opcode.code(), &mut reader()) {
            let again = Request::decode(request.opcode().code(), &mut Reader::new(request_body(&request)));
            assert_eq!(again, Ok(request));
        }
        if let Ok(response) = Response::decode(opcode, &mut reader()) {
            assert_eq!(Response::decode(opcode, &mut Reader::new(response_body(&response))), Ok(response));
        }
    }
    let _ = (
        reader().read::<ConnectRequest>(),
        reader().read::<ConnectResponse>(),
        reader().read::<WatcherEvent>(),
    );
}

fn any_body() -> impl Strategy<Value = Bytes> {
    prop_oneof![
        request().prop_map(|request| request_body(&request)),
        response().prop_map(|(_, response)| response_body(&response)),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn arbitrary_bytes_are_decoded_or_refused(body in bytes(80)) {
        decode_as_everything(&body);
    }

    #[test]
    fn damaged_records_are_decoded_or_refused(body in any_body(), at: Index, value in select(vec![i32::MIN, -2, -1, 0, 1, 14, i32::MAX])) {
        let mut damaged = body.to_vec();
        let at = at.index(damaged.len() + 1);
        damaged.splice(at..damaged.len().min(at + 4), value.to_be_bytes());
        decode_as_everything(&damaged.into());
    }

    #[test]
    fn a_record_that_is_cut_short_is_refused(request in request(), (opcode, response) in response()) {
        let prefixes = |body: Bytes| (0..body.len()).map(move |length| Reader::new(body.slice(..length)));
        for mut reader in prefixes(request_body(&request)) {
            prop_assert_eq!(Request::decode(request.opcode().code(), &mut reader), Err(DecodeError::Truncated));
        }
        for mut reader in prefixes(response_body(&response)) {
            prop_assert_eq!(Response::decode(opcode, &mut reader), Err(DecodeError::Truncated));
        }
    }
}

#[test]
fn a_claimed_length_is_checked_before_anything_is_reserved() {
    let claim = |length: i32| BytesMut::from(&length.to_be_bytes()[..]);
    assert_eq!(Reader::new(claim(i32::MAX).freeze()).read::<Vec<Stat>>(), Err(DecodeError::Truncated));
    assert_eq!(Reader::new(claim(-2).freeze()).read::<Option<Bytes>>(), Err(DecodeError::Length(-2)));
    assert_eq!(frame::split(&mut claim(11), 10), Err(FrameError::TooLarge { size: 11, limit: 10 }));
    assert_eq!(frame::split(&mut claim(-1), 10), Err(FrameError::Negative(-1)));
    let mut partial = claim(i32::MAX);
    assert_eq!((frame::split(&mut partial, usize::MAX), partial.capacity()), (Ok(None), 4));
}

#[test]
fn the_requests_that_harm_a_server_are_not_decoded() {
    let create = CreateRequest { path: "/a".into(), data: None, acl: vec![], kind: CreateKind::Create(0) };
    let with_ttl = [&request_body(&Request::Create(create))[..], &[0xff; 8]].concat();
    let decode = |opcode: OpCode| Request::decode(opcode.code(), &mut Reader::new(with_ttl.clone().into()));
    assert_eq!(decode(OpCode::CreateTtl), Err(DecodeError::TtlFlags(0)));
    assert_eq!(decode(OpCode::Check), Err(DecodeError::UnknownOpcode(13)));
}

#[test]
fn debug_shows_no_secret() {
    let login = Request::Auth { scheme: "digest".into(), credentials: Secret("u:hunter2".into()) };
    let shown = format!("{login:?} {:?}", Acl::digest(Perms::ALL, "u", "p"));
    assert!(!shown.contains("hunter2") && !shown.contains("Jq7w"), "{shown}");
}
