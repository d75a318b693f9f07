//! Bytes that Apache ZooKeeper's client and server sent each other.

use std::collections::{BTreeSet, HashMap};

use bytes::{Bytes, BytesMut};
use zk_proto::*;

#[derive(Default)]
struct Transcript {
    handshakes: Vec<(ConnectRequest, ConnectResponse)>,
    calls: Vec<(Request, Result<Response, ErrorCode>)>,
    events: Vec<WatcherEvent>,
}

/// Decodes a recorded line, and checks that encoding the result gives the same bytes.
fn replay<T>(line: &str, decode_and_encode: impl FnOnce(&mut Reader, &mut BytesMut) -> T) -> T {
    let byte = |at| u8::from_str_radix(&line[at..at + 2], 16).unwrap();
    let recorded: BytesMut = (2..line.len()).step_by(2).map(byte).collect();
    let mut reader = Reader::new(frame::split(&mut recorded.clone(), usize::MAX).unwrap().unwrap());
    let mut encoded = BytesMut::new();
    let decoded = decode_and_encode(&mut reader, &mut encoded);
    assert_eq!((encoded, reader.remaining()), (recorded, 0), "{line}");
    decoded
}

fn handshake<T: Record>(reader: &mut Reader, out: &mut BytesMut) -> T {
    let record: T = reader.read().unwrap();
    frame::write(out, |out| record.write(out));
    record
}

fn transcript() -> Transcript {
    let (mut transcript, mut pending) = (Transcript::default(), HashMap::new());
    let mut lines = include_str!("apache-3.8.0.txt").lines();
    while let Some(line) = lines.next() {
        if line == "connect" {
            let request = replay(lines.next().unwrap(), handshake);
            transcript.handshakes.push((request, replay(lines.next().unwrap(), handshake)));
        } else if line.starts_with('>') {
            replay(line, |reader, out| {
                let RequestHeader { xid, opcode } = reader.read().unwrap();
                let request = Request::decode(opcode, reader).unwrap();
                request.write_frame(xid, out);
                pending.insert(xid, request);
            });
        } else if line.starts_with('<') {
            replay(line, |reader, out| {
                let header: ReplyHeader = reader.read().unwrap();
                if header.xid == xid::NOTIFICATION {
                    let event: WatcherEvent = reader.read().unwrap();
                    event.write_frame(header.zxid, out);
                    return transcript.events.push(event);
                }
                let request = pending.remove(&header.xid).unwrap();
                let outcome =
                    header.error.map_or_else(|| Ok(Response::decode(request.opcode(), reader).unwrap()), Err);
                outcome.as_ref().unwrap_or(&Response::Empty).write_frame(&header, out);
                transcript.calls.push((request, outcome));
            });
        }
    }
    transcript
}

impl Transcript {
    fn calls_of(&self, opcode: OpCode) -> Vec<(&Request, Result<Response, ErrorCode>)> {
        let chosen = self.calls.iter().filter(|(request, _)| request.opcode() == opcode);
        chosen.map(|(request, outcome)| (request, outcome.clone())).collect()
    }

    fn answer_to(&self, request: Request) -> Result<Response, ErrorCode> {
        self.calls.iter().find(|(sent, _)| *sent == request).expect("not in the recording").1.clone()
    }
}

#[test]
fn every_frame_is_encoded_again_byte_for_byte() {
    let seen: BTreeSet<_> = transcript().calls.iter().map(|(request, _)| request.opcode()).collect();
    let unseen: Vec<_> = OpCode::ALL.iter().copied().filter(|opcode| !seen.contains(opcode)).collect();
    use OpCode::{Check, CreateSession, DeleteContainer, Error, Ping, Sasl};
    assert_eq!(unseen, [Ping, Check, DeleteContainer, Sasl, Error, CreateSession]);
}

#[test]
fn a_resume_repeats_the_id_and_password() {
    let handshakes = transcript().handshakes;
    let ((opening, granted), (resume, _)) = (&handshakes[0], &handshakes[1]);
    assert_eq!((opening.session_id, opening.timeout_ms, granted.timeout_ms), (0, 30_000, 30_000));
    assert_eq!(
        (resume.session_id, &resume.password, resume.last_zxid_seen),
        (granted.session_id, &granted.password, 11)
    );
}

#[test]
fn stat_fields_are_in_their_places() {
    let transcript = transcript();
    let write = Request::SetData { path: "/app".into(), data: Some(Bytes::from("bye")), version: 0 };
    let Ok(Response::Stat(stat)) = transcript.answer_to(write) else { panic!("no stat") };
    assert!(stat.ctime < stat.mtime);
    assert_eq!((stat.czxid, stat.pzxid, stat.mzxid, stat.data_length, stat.num_children), (2, 3, 6, 3, 1));
    let Ok(Response::Acl(acl, stat)) = transcript.answer_to(Request::GetAcl { path: "/box".into() }) else {
        panic!("no ACL")
    };
    assert_eq!((acl, stat.aversion, stat.version), (vec![Acl::digest(Perms::ALL, "u", "p")], 1, 0));
    let read = transcript.answer_to(Request::GetData { path: "/app/n-0000000000".into(), watch: true });
    let session = transcript.handshakes[0].1.session_id;
    assert!(matches!(read, Ok(Response::Data(None, stat)) if stat.ephemeral_owner == session));
}

#[test]
fn create_modes_are_sent_as_java_sends_them() {
    let transcript = transcript();
    let ttl = CreateMode::PersistentWithTtl(std::time::Duration::from_secs(60));
    for (path, mode) in
        [("/app/n-", CreateMode::EphemeralSequential), ("/box", CreateMode::Container), ("/café", ttl)]
    {
        let kind = CreateKind::from(mode);
        let sent = transcript.calls_of(kind.opcode())[0].0;
        assert!(matches!(sent, Request::Create(create) if create.kind == kind && create.path == path));
    }
}

#[test]
fn multis_watches_and_errors_read_as_they_were_meant() {
    let transcript = transcript();
    let failed =
        [None, Some(ErrorCode::BadVersion), Some(ErrorCode::RuntimeInconsistency)].map(MultiResult::Failed);
    assert_eq!(transcript.calls_of(OpCode::Multi)[1].1, Ok(Response::Multi(failed.into())));
    assert_eq!(
        transcript.answer_to(Request::Exists { path: "/missing".into(), watch: true }),
        Err(ErrorCode::NoNode)
    );
    let removal = Reconfig { joining: None, leaving: Some("2".into()), new_members: None, from_config: -1 };
    assert_eq!(transcript.answer_to(Request::Reconfig(removal)), Err(ErrorCode::ReconfigDisabled));
    let Request::SetWatches(watches) = transcript.calls_of(OpCode::SetWatches).remove(0).0 else {
        panic!("no watches")
    };
    assert_eq!(
        [&watches.data, &watches.exist, &watches.child],
        [&["/app/n-0000000000"], &["/missing"], &["/app"]]
    );
    let events: Vec<_> = transcript.events.iter().map(|event| (event.kind, event.path.as_str())).collect();
    assert_eq!(events, [(EventType::NodeDataChanged, "/app"), (EventType::NodeDeleted, "/app/n-0000000000")]);
}
