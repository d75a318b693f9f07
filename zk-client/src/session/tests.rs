//! The state machine by itself: no client, no runtime and no server. The test plays the server, and sets the time.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use zk_proto::{
    CreateMode, CreateRequest, MultiOp, MultiResult, Reader, ReplyHeader, Request, RequestHeader, Response,
    Stat, frame, xid,
};

use super::*;

const TIMEOUT: Duration = Duration::from_secs(12);

impl EventSink for Vec<Event> {
    fn emit(&mut self, event: Event) {
        self.push(event);
    }
}

struct Harness {
    session: Session<Vec<Event>>,
    now: Moment,
    zxid: i64,
}

impl Harness {
    /// A connected session whose first ping has been answered.
    fn new(settings: Settings) -> Self {
        let session = Session::new(settings, Vec::new(), Unsubscribe(Arc::new(|_, _| {})));
        let mut harness = Self { session, now: Moment::ZERO, zxid: 1 };
        harness.connect();
        harness.answer_all();
        harness
    }

    fn connect(&mut self) {
        let key = SessionKey { id: 1, password: Default::default() };
        let grant = Grant {
            server: "server".to_owned(),
            key,
            timeout: TIMEOUT,
            read_only: false,
            handshake_sent: self.now,
        };
        self.session.handle_connected(self.now, grant);
    }

    fn keep_lease(&mut self, keeps_lease: bool) {
        self.session.set_demand(self.now, Demand { keeps_lease, ..Demand::default() });
    }

    fn submit(&mut self, requests: Vec<Request>, options: SendOptions) -> PendingReplies {
        let (group, pending) = RequestGroup::new(requests, options);
        self.session.handle_command(self.now, Command::Send(group));
        pending
    }

    fn call(&mut self, request: Request) -> PendingReplies {
        self.submit(vec![request], SendOptions::default())
    }

    fn share(&mut self, requests: Vec<Request>) -> PendingReplies {
        self.submit(requests, SendOptions { shares_transaction: true, ..SendOptions::default() })
    }

    /// What the session sends now, with the xids.
    fn sent(&mut self) -> Vec<(i32, Request)> {
        let mut bytes = BytesMut::new();
        while self.session.transmit(self.now, &mut bytes) && bytes.len() < 256 << 10 {}
        let mut requests = Vec::new();
        while let Some(frame) = frame::split(&mut bytes, usize::MAX).unwrap() {
            let mut frame = Reader::new(frame);
            let RequestHeader { xid, opcode } = frame.read().unwrap();
            requests.push((xid, Request::decode(opcode, &mut frame).unwrap()));
        }
        requests
    }

    fn reply(&mut self, xid: i32, result: Result<Response, ErrorCode>) {
        self.zxid += 1;
        let header = ReplyHeader { xid, zxid: self.zxid, error: result.as_ref().err().copied() };
        let mut bytes = BytesMut::new();
        result.unwrap_or(Response::Empty).write_frame(&header, &mut bytes);
        self.session.handle_input(self.now, &mut bytes);
    }

    /// Lets every request succeed until none is left, and returns them.
    fn answer_all(&mut self) -> Vec<Request> {
        let mut all = Vec::new();
        loop {
            let sent = self.sent();
            if sent.is_empty() {
                return all;
            }
            for (xid, request) in sent {
                self.reply(xid, Ok(success(&request)));
                all.push(request);
            }
        }
    }

    /// Lets time pass, and calls `at_deadline` whenever the session has something to do.
    fn run_for(&mut self, duration: Duration, mut at_deadline: impl FnMut(&mut Self)) {
        let end = self.now + duration;
        while self.now < end && self.session.is_connected() {
            self.now = self.session.next_deadline(self.now).clamp(self.now + Duration::from_millis(1), end);
            self.session.set_demand(self.now, self.session.demand);
            self.session.check_expiry(self.now);
            self.session.handle_timeout(self.now);
            at_deadline(self);
        }
    }

    /// The opcodes that an idle session sends in `duration`, to a server that answers at once.
    fn heartbeats(&mut self, duration: Duration) -> Vec<OpCode> {
        let mut opcodes = Vec::new();
        self.run_for(duration, |harness| opcodes.extend(harness.answer_all().iter().map(Request::opcode)));
        opcodes
    }

    /// How long the session stays with a server that has gone silent.
    fn patience(&mut self) -> Duration {
        let silent_since = self.now;
        self.run_for(TIMEOUT, |harness| drop(harness.sent()));
        self.now - silent_since
    }
}

fn success(request: &Request) -> Response {
    let entry = |op: &MultiOp| match op {
        MultiOp::Create(create) => MultiResult::Created(create.path.clone(), None),
        MultiOp::Delete { .. } => MultiResult::Deleted,
        MultiOp::GetData { path } => MultiResult::Data(Some(path.clone().into()), Stat::default()),
        _ => MultiResult::Checked,
    };
    match request {
        Request::Create(create) => Response::Created(create.path.clone(), Stat::default()),
        Request::GetData { path, .. } => Response::Data(Some(path.clone().into()), Stat::default()),
        Request::Exists { .. } => Response::Stat(Stat::default()),
        Request::Sync { path } => Response::Path(path.clone()),
        Request::Multi(ops) | Request::MultiRead(ops) => Response::Multi(ops.iter().map(entry).collect()),
        _ => Response::Empty,
    }
}

fn create(path: &str, mode: CreateMode, size: usize) -> Request {
    let data = Some(Bytes::from(vec![0; size]));
    Request::Create(CreateRequest { path: path.to_owned(), data, acl: Vec::new(), kind: mode.into() })
}

fn delete(path: &str) -> Request {
    Request::Delete { path: path.to_owned(), version: 0 }
}

fn read(path: &str) -> Request {
    Request::GetData { path: path.to_owned(), watch: false }
}

type Outcome = Result<Result<Response, ErrorCode>, Failure>;

fn outcomes(mut pending: PendingReplies) -> Vec<Outcome> {
    pending.answers.try_recv().unwrap().into_iter().map(|answer| answer.map(|reply| reply.result)).collect()
}

fn entries(request: &Request) -> usize {
    if let Request::Multi(ops) | Request::MultiRead(ops) = request { ops.len() } else { 1 }
}

#[test]
fn requests_are_answered_in_order_across_the_wrap_of_the_xid() {
    let mut harness = Harness::new(Settings::default());
    harness.session.last_xid = i32::MAX - 1;
    let pending = harness.submit(vec![delete("/a"); 3], SendOptions::default());
    let xids: Vec<_> = harness.sent().into_iter().map(|(xid, _)| xid).collect();
    assert_eq!(xids, [i32::MAX, SETUP_XID + 1, SETUP_XID + 2]);
    for xid in xids {
        harness.reply(xid, Ok(Response::Empty));
    }
    assert_eq!(outcomes(pending), vec![Ok(Ok(Response::Empty)); 3]);
}

#[test]
fn heartbeats_are_writes_only_while_a_lease_is_kept_and_pings_again_soon_after() {
    let mut harness = Harness::new(Settings::default());
    assert_eq!(harness.heartbeats(TIMEOUT), [OpCode::Ping; 6]);
    harness.keep_lease(true);
    assert_eq!(harness.heartbeats(TIMEOUT).iter().filter(|opcode| **opcode == OpCode::Multi).count(), 6);
    harness.keep_lease(false);
    assert!(!harness.heartbeats(TIMEOUT).contains(&OpCode::Multi));
    assert_eq!(harness.heartbeats(TIMEOUT), [OpCode::Ping; 6]);
}

#[test]
fn a_silent_server_is_left_early_only_for_a_lease_and_never_during_an_upload() {
    assert_eq!(Harness::new(Settings::default()).patience(), TIMEOUT * 2 / 3);

    let mut holder = Harness::new(Settings::default());
    holder.keep_lease(true);
    assert_eq!(holder.patience(), TIMEOUT / 6 + TIMEOUT / 5);

    let mut uploader = Harness::new(Settings::default());
    uploader.keep_lease(true);
    let _pending = uploader.call(create("/a", CreateMode::Persistent, 900_000));
    uploader.sent();
    uploader.now = TIMEOUT / 4;
    uploader.session.handle_upload_progress(uploader.now);
    assert_eq!(uploader.patience(), TIMEOUT * 2 / 3);
}

#[test]
fn throttled_heartbeats_change_server_only_when_a_lease_is_about_to_run_out() {
    let throttle = |harness: &mut Harness| {
        for (xid, _) in harness.sent() {
            harness
                .reply(xid, if xid == xid::PING { Ok(Response::Empty) } else { Err(ErrorCode::Throttled) });
        }
    };
    let mut waiter = Harness::new(Settings::default());
    waiter.keep_lease(true);
    waiter.run_for(TIMEOUT * 3, throttle);
    assert!(waiter.session.is_connected());

    let mut holder = Harness::new(Settings::default());
    holder.keep_lease(true);
    holder.heartbeats(TIMEOUT);
    holder.run_for(TIMEOUT, throttle);
    let left = holder.session.lease_until.unwrap() - holder.now;
    assert!(!holder.session.is_connected() && (TIMEOUT / 4..TIMEOUT / 3).contains(&left), "{left:?}");
}

#[test]
fn nothing_that_is_read_behind_a_throttled_barrier_counts() {
    let mut harness = Harness::new(Settings::default());
    let synced = harness.call(Request::Sync { path: "/".to_owned() });
    let [(barrier, _), (sync, request)] = &harness.sent()[..] else { panic!() };
    harness.reply(*barrier, Err(ErrorCode::Throttled));
    harness.reply(*sync, Ok(success(request)));
    assert_eq!(outcomes(synced), [Ok(Err(ErrorCode::Throttled))]);

    let _lost = harness.call(delete("/a"));
    harness.sent();
    harness.connect();
    let early = harness.call(read("/a"));
    let [(barrier, Request::Multi(_)), (xid, request)] = &harness.sent()[..] else { panic!() };
    harness.reply(*barrier, Err(ErrorCode::Throttled));
    harness.reply(*xid, Ok(success(request)));
    assert_eq!(outcomes(early), [Ok(Err(ErrorCode::Throttled))]);

    let later = harness.call(read("/a"));
    assert_eq!(harness.heartbeats(Duration::from_secs(1)), [OpCode::Multi, OpCode::GetData]);
    assert!(matches!(outcomes(later)[..], [Ok(Ok(_))]));
}

#[test]
fn a_refusal_that_overtakes_earlier_replies_waits_for_its_turn() {
    let mut harness = Harness::new(Settings::default());
    let pending = harness.submit(vec![delete("/a"), delete("/b"), delete("/c")], SendOptions::default());
    let [(first, _), (second, _), (third, _)] = harness.sent()[..] else { panic!() };
    harness.reply(second, Err(ErrorCode::NoAuth));
    harness.reply(first, Ok(Response::Empty));
    harness.reply(third, Err(ErrorCode::NoNode));
    assert_eq!(
        outcomes(pending),
        [Ok(Ok(Response::Empty)), Ok(Err(ErrorCode::NoAuth)), Ok(Err(ErrorCode::NoNode))]
    );
}

#[test]
fn batched_reads_in_flight_are_bounded_and_ask_for_no_path_twice() {
    for callers in [200, 2000] {
        let mut harness = Harness::new(Settings::default());
        let _distinct: Vec<_> = (0..callers).map(|index| harness.call(read(&format!("/{index}")))).collect();
        let in_flight: usize = harness.sent().iter().map(|(_, request)| entries(request)).sum();
        assert_eq!(in_flight, 16);

        let mut harness = Harness::new(Settings::default());
        let paths = ["/a", "/b", "/a"].into_iter().cycle().take(callers);
        let repeated: Vec<_> = paths.map(|path| (path, harness.call(read(path)))).collect();
        assert!(harness.answer_all().iter().all(|request| entries(request) <= 2));
        for (path, pending) in repeated {
            assert_eq!(outcomes(pending), [Ok(Ok(success(&read(path))))]);
        }
    }
}

#[test]
fn ephemeral_nodes_count_while_in_flight_or_in_doubt_until_the_server_has_listed_them() {
    let mut harness = Harness::new(Settings { max_ephemeral_bytes: Some(12), ..Settings::default() });
    let ephemeral = |path| create(path, CreateMode::Ephemeral, 0);
    let _lost = [harness.call(ephemeral("/a")), harness.call(ephemeral("/b"))];
    harness.sent();
    harness.connect();
    let [fits, refused] = [harness.call(ephemeral("/c")), harness.call(ephemeral("/d"))];
    let [(barrier, request), (recount, Request::GetEphemerals { .. })] = &harness.sent()[..] else {
        panic!()
    };
    harness.reply(*barrier, Ok(success(request)));
    harness.reply(*recount, Ok(Response::Names(vec!["/a".to_owned()])));
    assert_eq!(harness.answer_all(), [ephemeral("/c")]);
    assert!(matches!(outcomes(fits)[..], [Ok(Ok(_))]));
    assert_eq!(outcomes(refused), [Err(Failure::TooManyEphemerals)]);

    let _deleted = harness.call(delete("/a"));
    harness.answer_all();
    let _created = harness.call(ephemeral("/d"));
    assert_eq!(harness.answer_all(), [ephemeral("/d")]);
}

#[test]
fn shared_transactions_keep_to_their_limits_and_keep_contenders_apart() {
    let sizes = |requests: Vec<Request>| {
        let mut harness = Harness::new(Settings::default());
        let _pending: Vec<_> = requests.into_iter().map(|request| harness.share(vec![request])).collect();
        harness.answer_all().iter().map(entries).collect::<Vec<_>>()
    };
    assert_eq!(sizes(vec![delete("/a"); 300]), [128, 128, 44]);
    let persistent = |size| create("/a", CreateMode::Persistent, size);
    assert_eq!(sizes([50_000, 50_000, 50_000, 200_000, 1].map(persistent).into()), [2, 1, 1, 1]);
    let contender = |path| create(path, CreateMode::EphemeralSequential, 0);
    assert_eq!(sizes(["/a/x-", "/b/x-", "/a/y-", "/c/x-"].map(contender).into()), [2, 2]);
}

#[test]
fn members_of_a_shared_transaction_get_their_own_answers_and_none_gets_anothers_error() {
    let mut harness = Harness::new(Settings::default());
    let with_read = harness.share(vec![create("/a", CreateMode::Persistent, 0), read("/a")]);
    let multi =
        harness.share(vec![Request::Multi(vec![MultiOp::Delete { path: "/b".to_owned(), version: 0 }; 2])]);
    assert_eq!(harness.answer_all().iter().map(entries).collect::<Vec<_>>(), [3, 1]);
    assert_eq!(outcomes(with_read), [Ok(Ok(Response::Path("/a".to_owned()))), Ok(Ok(success(&read("/a"))))]);
    assert_eq!(outcomes(multi), [Ok(Ok(Response::Multi(vec![MultiResult::Deleted; 2])))]);

    let members = ["/a", "/b", "/c"].map(|path| harness.share(vec![delete(path)]));
    let [(xid, _)] = harness.sent()[..] else { panic!() };
    let codes = [None, Some(ErrorCode::NoNode), Some(ErrorCode::RuntimeInconsistency)];
    harness.reply(xid, Ok(Response::Multi(codes.map(MultiResult::Failed).into())));
    assert_eq!(
        members.map(outcomes),
        [false, true, false].map(|may_be_cause| [Err(Failure::RolledBack { may_be_cause })])
    );
}

#[test]
fn the_lease_and_contact_end_before_the_session_is_reported_lost() {
    let mut harness = Harness::new(Settings::default());
    let _pending = harness.call(delete("/a"));
    harness.answer_all();
    assert!(harness.session.events.contains(&Event::LeaseProven {
        session_id: 1,
        until: TIMEOUT * 9 / 10,
        may_begin: true
    }));
    harness.session.events.clear();
    harness.session.check_expiry(TIMEOUT);
    assert!(matches!(
        harness.session.events[..],
        [Event::Disconnected { .. }, Event::LeaseEnded(_), Event::ContactEnded(_), Event::SessionLost { .. }]
    ));
}
