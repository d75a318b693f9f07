//! The same seeded requests go to Apache ZooKeeper and to this server, which acts as the same release.
//! Replies, events and zxids must agree. Times and session ids are set aside, and so is the order of listings.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use zk_proto::{
    Acl, ConnectRequest, CreateKind, CreateRequest, ErrorCode, EventType, MultiResult, OpCode, Perms,
    Request, Response, Stat, WatcherEvent,
};
use zk_testserver::{ApacheServer, TestServer};

use crate::fidelity::release_of;
use crate::generate::Generator;
use crate::wire::{Reply, Wire, create, hello, new_node};

const SESSIONS: usize = 4;
const STEPS: usize = 500;
const DEFAULT_EPISODES: u64 = 60;

/// One of the two servers.
struct Side {
    address: String,
    sessions: Vec<Wire>,
    /// Each session id stands for its place in this list.
    ids: Vec<i64>,
}

/// What one request showed: its reply unless the server hung up, and the events before it.
type Seen = (Option<Reply>, Vec<(WatcherEvent, i64)>);

impl Side {
    async fn connect(&mut self, request: &ConnectRequest) -> Wire {
        let wire = Wire::tcp(&self.address).await.opened(request).await;
        self.ids.push(wire.id());
        wire
    }

    async fn reconnect(&mut self, session: usize, resume: bool) {
        let request = if resume { self.sessions[session].ticket.clone() } else { hello(600_000) };
        self.sessions[session] = self.connect(&request).await;
    }

    async fn exchange(&mut self, session: usize, opcode: i32, body: &[u8]) -> Seen {
        let wire = &mut self.sessions[session];
        wire.send_raw(opcode, body).await;
        let mut reply = wire.reply().await;
        let events = wire.events.drain(..).collect();
        if let Some(Reply { outcome: Ok(response), .. }) = &mut reply {
            self.normalize(response);
        }
        (reply, events)
    }

    fn normalize_stat(&self, stat: &mut Stat) {
        (stat.ctime, stat.mtime) = (stat.ctime.signum(), stat.mtime.signum());
        if stat.is_ephemeral() {
            stat.ephemeral_owner =
                1 + self.ids.iter().position(|id| *id == stat.ephemeral_owner).unwrap() as i64;
        }
    }

    fn normalize(&self, response: &mut Response) {
        match response {
            Response::Created(_, stat) | Response::Stat(stat) | Response::Data(_, stat) => {
                self.normalize_stat(stat)
            }
            Response::Acl(acl, stat) => {
                // The entries that `auth` stands for come out of a hash set.
                acl.sort_by_key(|entry| (entry.perms.0, entry.scheme.clone(), entry.id.clone()));
                self.normalize_stat(stat);
            }
            Response::Names(names) => names.sort(),
            Response::Children(names, stat) => {
                names.sort();
                self.normalize_stat(stat);
            }
            Response::Identities(identities) => identities.sort(),
            Response::Multi(results) => results.iter_mut().for_each(|result| match result {
                MultiResult::Created(_, Some(stat))
                | MultiResult::DataSet(stat)
                | MultiResult::Data(_, stat) => {
                    self.normalize_stat(stat);
                }
                MultiResult::Children(names) => names.sort(),
                _ => {}
            }),
            _ => {}
        }
    }
}

struct Comparison {
    sides: [Side; 2],
    zxid: i64,
    operations: usize,
    opcodes: BTreeSet<i32>,
    errors: BTreeSet<i32>,
    events: BTreeMap<EventType, usize>,
}

impl Comparison {
    /// Sends to both, and returns the reply on which they agree. `unordered` sets the order of events aside.
    async fn compare(
        &mut self,
        session: usize,
        (opcode, body): (i32, &[u8]),
        unordered: bool,
        what: &str,
    ) -> Option<Reply> {
        let [ours, apache] = &mut self.sides;
        let (mut ours, mut apache) =
            tokio::join!(ours.exchange(session, opcode, body), apache.exchange(session, opcode, body));
        if unordered {
            for (_, events) in [&mut ours, &mut apache] {
                events.sort_by_key(|(event, _)| (event.kind, event.path.clone()));
            }
        }
        assert_eq!(
            ours, apache,
            "ours (left) and Apache's (right) differ on {what}, opcode {opcode}, body {body:02x?}"
        );
        let (reply, events) = ours;
        events.iter().for_each(|(event, _)| *self.events.entry(event.kind).or_default() += 1);
        self.zxid = self.zxid.max(reply.as_ref().map_or(0, |reply| reply.zxid));
        reply
    }

    /// Collects the events that wait on every session but one.
    async fn collect_events(&mut self, except: usize, unordered: bool, what: &str) {
        for session in (0..self.sides[0].sessions.len()).filter(|session| *session != except) {
            self.compare(session, (OpCode::Ping.code(), &[]), unordered, what).await;
        }
    }

    async fn step(&mut self, session: usize, (opcode, body): (i32, &[u8]), what: &str) -> Option<Response> {
        // A session's ephemerals are deleted in no set order.
        let closes = opcode == OpCode::CloseSession.code();
        if closes {
            self.collect_events(usize::MAX, false, what).await;
        }
        let reply = self.compare(session, (opcode, body), closes, what).await;
        self.operations += 1;
        self.opcodes.insert(opcode);
        self.errors
            .extend(reply.as_ref().and_then(|reply| reply.outcome.as_ref().err()).map(|error| error.code()));
        let hangs_up = |reply: &Reply| reply.zxid == -1 || reply.outcome == Err(ErrorCode::AuthFailed);
        if closes || reply.as_ref().is_none_or(hangs_up) {
            for side in &mut self.sides {
                assert!(side.sessions[session].is_closed().await, "{what}");
                side.reconnect(session, !closes).await;
            }
        }
        if closes {
            self.collect_events(session, true, what).await;
        }
        reply?.outcome.ok()
    }

    async fn run(&mut self, session: usize, request: &Request) -> Option<Response> {
        self.step(session, (request.opcode().code(), &crate::wire::body_of(request)), &format!("{request:?}"))
            .await
    }

    /// Fresh sessions on a fresh subtree. Every third one has a tight quota.
    async fn episode(&mut self, seed: u64) {
        let root = format!("/seed{seed}");
        self.run(0, &create(&root)).await.unwrap();
        let quota = format!("/zookeeper/quota{root}");
        let usage = format!("{quota}/zookeeper_stats");
        if seed.is_multiple_of(3) {
            let limits = CreateRequest {
                data: Some("count=-1,bytes=-1=;byteHardLimit=70;countHardLimit=14".into()),
                acl: vec![Acl::anyone(Perms::READ)],
                ..new_node(&format!("{quota}/zookeeper_limits"), CreateKind::Create(0))
            };
            for request in [create(&quota), Request::Create(limits), create(&usage)] {
                self.run(0, &request).await.unwrap();
            }
        }
        let mut generator = Generator { rng: fastrand::Rng::with_seed(seed), root, numbered: Vec::new() };
        for step in 0..STEPS {
            let session = generator.rng.usize(..SESSIONS);
            let request = generator.request(self.zxid);
            let what = format!("seed {seed}, step {step}, session {session}: {request:?}");
            if generator.rng.u32(..200) == 0 {
                self.collect_events(usize::MAX, false, &what).await;
                for side in &mut self.sides {
                    side.reconnect(session, true).await;
                }
            }
            let (opcode, body) = generator.encode(&request);
            let response = self.step(session, (opcode, &body), &what).await;
            if let (Request::Create(create), Some(Response::Path(path) | Response::Created(path, _))) =
                (request, response)
                && create.kind.is_sequential()
            {
                generator.numbered.push(path);
            }
        }
        self.run(0, &crate::wire::get(&usage, false)).await;
        for session in 0..SESSIONS {
            self.run(session, &Request::CloseSession).await;
        }
    }
}

/// `ZK_DIFFERENTIAL_EPISODES` makes the run longer.
#[tokio::test]
#[ignore = "needs Java and Apache ZooKeeper"]
async fn replies_and_events_agree_with_apache_zookeeper() {
    let episodes =
        std::env::var("ZK_DIFFERENTIAL_EPISODES").map_or(DEFAULT_EPISODES, |count| count.parse().unwrap());
    let never = Duration::from_secs(86_400);
    let apache =
        ApacheServer::builder().container_sweep_interval(never).property("zookeeper.enforceQuota", true);
    let apache = apache.start().await.unwrap();
    let version = release_of(apache.address()).await;
    let ours = TestServer::builder().version(version).container_sweep_interval(never).enforce_quotas(true);
    let ours = ours.start().await.unwrap();

    let mut sides = [ours.connect_string(), apache.connect_string()].map(|address| Side {
        address,
        sessions: Vec::new(),
        ids: Vec::new(),
    });
    for side in &mut sides {
        for _ in 0..SESSIONS {
            let wire = side.connect(&hello(600_000)).await;
            side.sessions.push(wire);
        }
    }
    let (opcodes, errors, events) = Default::default();
    let mut comparison = Comparison { sides, zxid: 0, operations: 0, opcodes, errors, events };
    for seed in 0..episodes {
        comparison.episode(seed).await;
    }

    let Comparison { operations, opcodes, errors, events, .. } = comparison;
    let heard: usize = events.values().sum();
    // Written past the test harness's capture, so that every run reports it.
    let report = format!("compared {operations} operations and {heard} events as {version:?}\n");
    std::io::Write::write_all(&mut std::io::stderr(), report.as_bytes()).unwrap();
    let internal = [OpCode::Check, OpCode::DeleteContainer, OpCode::Error, OpCode::CreateSession];
    let unsent: Vec<_> =
        OpCode::ALL.iter().filter(|op| !internal.contains(op) && !opcodes.contains(&op.code())).collect();
    assert!(unsent.is_empty(), "never sent: {unsent:?}");
    assert_eq!(
        Vec::from_iter(errors),
        [-125, -123, -121, -115, -114, -111, -110, -108, -103, -102, -101, -8, -6, -5]
    );
    assert_eq!(events.len(), 4);
}
