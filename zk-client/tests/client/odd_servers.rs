//! Servers that are not Apache ZooKeeper, or that send nonsense.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::{BufMut, BytesMut};
use futures::future::{join, join_all};
use futures::{FutureExt, StreamExt, TryFutureExt};
use testkit::{panics_so_far, soon};
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};
use tokio::time::Instant;
use zk_client::{Client, ClientBuilder, ConnectionState, ErrorCode, ErrorKind, RecipeExt, Stat};
use zk_proto::{
    ConnectRequest, ConnectResponse, MultiResult, OpCode, Reader, Record, ReplyHeader, Request,
    RequestHeader, Response, frame,
};

use crate::support::*;

/// What a scripted server is asked.
enum Asked {
    Handshake(ConnectRequest),
    Request(i32, Request),
}

/// A client of a server that lets `script` write the answer to each frame. It hangs up when that returns false.
fn scripted(script: impl FnMut(Asked, &mut BytesMut) -> bool + Send + 'static) -> ClientBuilder {
    let script = Arc::new(Mutex::new(script));
    Client::builder().connect_string("scripted").seed(1).dialer(move |_| {
        let (near, far) = tokio::io::duplex(1 << 16);
        let script = script.clone();
        tokio::spawn(serve(far, move |asked, out| script.lock().unwrap()(asked, out)));
        async { Ok(near) }
    })
}

async fn serve(
    mut stream: DuplexStream,
    mut script: impl FnMut(Asked, &mut BytesMut) -> bool,
) -> std::io::Result<()> {
    let (mut input, mut greeted) = (BytesMut::new(), false);
    while stream.read_buf(&mut input).await? > 0 {
        while let Some(mut frame) = frame::split(&mut input, usize::MAX).unwrap().map(Reader::new) {
            let asked = if std::mem::replace(&mut greeted, true) {
                let header: RequestHeader = frame.read().unwrap();
                Asked::Request(header.xid, Request::decode(header.opcode, &mut frame).unwrap())
            } else {
                Asked::Handshake(frame.read().unwrap())
            };
            let mut out = BytesMut::new();
            let stays = script(asked, &mut out);
            stream.write_all(&out).await?;
            if !stays {
                return Ok(());
            }
        }
    }
    Ok(())
}

fn grant(session_id: i64, out: &mut BytesMut) {
    let response =
        ConnectResponse { timeout_ms: 10_000, session_id, password: Default::default(), read_only: None };
    frame::write(out, |out| response.write(out));
}

/// A plausible answer, from a server on which every node exists.
fn answer(asked: Asked, out: &mut BytesMut) -> bool {
    let (xid, request) = match asked {
        Asked::Handshake(request) => {
            grant(request.session_id.max(1), out);
            return true;
        }
        Asked::Request(xid, request) => (xid, request),
    };
    let stat = Stat::default();
    let response = match &request {
        Request::GetData { .. } => Response::Data(Some("x".into()), stat),
        Request::MultiRead(ops) => {
            Response::Multi(vec![MultiResult::Data(Some("x".into()), stat); ops.len()])
        }
        Request::Multi(ops) => Response::Multi(vec![MultiResult::Checked; ops.len()]),
        Request::Create(create) => Response::Created(create.path.clone(), stat),
        Request::GetChildren { .. } => Response::Names(vec!["a".into()]),
        Request::Exists { .. } | Request::SetData { .. } => Response::Stat(stat),
        Request::AddWatch { .. } => Response::Count(0),
        _ => Response::Empty,
    };
    response.write_frame(&ReplyHeader { xid, zxid: 1, error: None }, out);
    true
}

fn refuse(xid: i32, zxid: i64, code: ErrorCode, out: &mut BytesMut) {
    Response::Empty.write_frame(&ReplyHeader { xid, zxid, error: Some(code) }, out);
}

/// A client of a server that refuses every request with `opcode`.
async fn refusing(opcode: OpCode, zxid: i64, code: ErrorCode) -> Client {
    let builder = scripted(move |asked, out| match asked {
        Asked::Request(xid, request) if request.opcode() == opcode => {
            refuse(xid, zxid, code, out);
            true
        }
        asked => answer(asked, out),
    });
    builder.connect().await.unwrap()
}

/// A client of a server that treats `opcode` as unknown, and how often it was sent.
async fn without(opcode: OpCode) -> (Client, Arc<AtomicUsize>) {
    let sent = Arc::new(AtomicUsize::new(0));
    let count = sent.clone();
    let builder = scripted(move |asked, out| match asked {
        Asked::Request(xid, request) if request.opcode() == opcode => {
            count.fetch_add(1, Ordering::SeqCst);
            refuse(xid, -1, ErrorCode::Unimplemented, out);
            false
        }
        asked => answer(asked, out),
    });
    (builder.connect().await.unwrap(), sent)
}

#[tokio::test(start_paused = true)]
async fn an_unknown_opcode_is_a_lasting_error_and_is_not_sent_again() {
    let (client, sent) = without(OpCode::AddWatch).await;
    for _ in 0..3 {
        let (watch, read) = tokio::join!(client.watch().for_path("/a"), client.get_data().for_path("/a"));
        assert!(refusal(watch) == ErrorCode::Unimplemented && read.is_ok());
    }
    assert_eq!((sent.load(Ordering::SeqCst), client.status().connections), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_server_without_multi_read_turns_batching_off() {
    let (client, sent) = without(OpCode::MultiRead).await;
    for _ in 0..3 {
        assert!(
            join_all(["/a", "/b", "/c"].map(|path| client.get_data().for_path(path)))
                .await
                .iter()
                .all(Result::is_ok)
        );
    }
    assert_eq!(sent.load(Ordering::SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_hangs_up_on_a_request_without_a_word_does_not_cause_an_endless_loop() {
    let builder = scripted(|asked, out| {
        !matches!(asked, Asked::Request(_, Request::AddWatch { .. })) && answer(asked, out)
    });
    let client = builder.connect().await.unwrap();
    assert_eq!(definite(client.watch().for_path("/a").await), ErrorKind::ConnectionLoss);
    tokio::time::sleep(secs(60)).await;
    assert!(client.status().is_connected() && client.status().connections <= 12);
}

#[tokio::test(start_paused = true)]
async fn a_resume_that_is_answered_with_another_id_is_a_lost_session() {
    let (mut sessions, mut hung_up) = (0, false);
    let builder = scripted(move |asked, out| match asked {
        Asked::Handshake(_) => {
            sessions += 1;
            grant(sessions, out);
            true
        }
        Asked::Request(_, Request::GetData { .. }) if !std::mem::replace(&mut hung_up, true) => false,
        asked => answer(asked, out),
    });
    let client = builder.connect().await.unwrap();
    let states = client.states();
    client.get_data().for_path("/a").await.unwrap();
    use ConnectionState::*;
    assert_eq!(states.take(4).collect::<Vec<_>>().await, [Connected, Suspended, Lost, Reconnected]);
}

/// ClickHouse Keeper answers so, while the old session lives on and can still commit its writes.
#[tokio::test(start_paused = true)]
async fn a_lost_write_stays_unknown_if_the_resume_is_answered_with_another_id() {
    for resumes in [true, false] {
        let writes = Arc::new(AtomicUsize::new(0));
        let (count, mut sessions) = (writes.clone(), 0);
        let builder = scripted(move |asked, out| match asked {
            Asked::Handshake(_) if !resumes => {
                sessions += 1;
                grant(sessions, out);
                true
            }
            Asked::Request(_, Request::SetData { .. }) if count.fetch_add(1, Ordering::SeqCst) == 0 => false,
            asked => answer(asked, out),
        });
        let client = builder.connect().await.unwrap();
        let started = Instant::now();
        let written = client.set_data().for_path("/a", "").await;
        if resumes {
            assert!(written.is_ok());
            assert_eq!(writes.load(Ordering::SeqCst), 2);
        } else {
            unknown(written);
            assert_eq!(writes.load(Ordering::SeqCst), 1);
            assert!(started.elapsed() >= client.session_timeout(), "the old session has had time to expire");
        }
    }
}

/// ClickHouse Keeper answers so when it has no leader.
#[tokio::test(start_paused = true)]
async fn a_handshake_answered_with_another_protocol_version_is_a_refusal() {
    let has_leader = Arc::new(AtomicBool::new(false));
    let leads = has_leader.clone();
    let builder = scripted(move |asked, out| match asked {
        Asked::Handshake(_) if !leads.load(Ordering::SeqCst) => {
            grant(0, out);
            out[4..8].copy_from_slice(&42_i32.to_be_bytes());
            false
        }
        asked => answer(asked, out),
    });
    let error = builder.clone().connect().await.unwrap_err();
    assert!(error.to_string().contains("refused the handshake"), "{error}");

    has_leader.store(true, Ordering::SeqCst);
    let client = builder.connect().await.unwrap();
    assert_eq!((client.session_id(), client.status().connections), (Some(1), 1));
}

#[tokio::test(start_paused = true)]
async fn a_throttled_write_goes_again() {
    let mut throttled = 0;
    let builder = scripted(move |asked, out| match asked {
        Asked::Request(xid, Request::SetData { .. }) if throttled < 3 => {
            throttled += 1;
            refuse(xid, 1, ErrorCode::Throttled, out);
            true
        }
        asked => answer(asked, out),
    });
    let client = builder.connect().await.unwrap();
    assert!(client.set_data().for_path("/a", "").await.is_ok() && client.status().connections == 1);
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_answered_with_a_session_error_gives_no_lease() {
    let builder = scripted(|asked, out| match asked {
        Asked::Request(xid, Request::Multi(_)) => {
            let failed = Response::Multi(vec![MultiResult::Failed(Some(ErrorCode::SessionExpired))]);
            failed.write_frame(&ReplyHeader { xid, zxid: 1, error: None }, out);
            true
        }
        asked => answer(asked, out),
    });
    let client = builder.connect().await.unwrap();
    assert!(tokio::time::timeout(secs(30), client.lease_keeper().lease()).await.is_err());
    assert!(client.status().connections < 100, "reconnects are paced");
}

#[tokio::test(start_paused = true)]
async fn a_throttled_heartbeat_changes_server_only_while_a_lease_is_at_stake() {
    let client = refusing(OpCode::Sync, 1, ErrorCode::Throttled).await;
    drop(client.lease_keeper());
    tokio::time::sleep(secs(60)).await;
    assert_eq!(client.status().connections, 1);

    let client = refusing(OpCode::Sync, 1, ErrorCode::Throttled).await;
    let keeper = client.lease_keeper();
    let lease = keeper.lease().await.unwrap();
    tokio::time::sleep(secs(20)).await;
    assert!(lease.is_valid() && (2..=5).contains(&client.status().connections), "{:?}", client.status());
}

#[tokio::test(start_paused = true)]
async fn a_failed_read_in_the_form_of_clickhouse_keeper_is_that_reads_error() {
    let builder = scripted(|asked, out| {
        let Asked::Request(xid, Request::MultiRead(ops)) = &asked else { return answer(asked, out) };
        frame::write(out, |out| {
            ReplyHeader { xid: *xid, zxid: 1, error: None }.write(out);
            for (opcode, done, error) in
                ops.iter().map(|_| (4, 0, ErrorCode::NoNode.code())).chain([(-1, 1, -1)])
            {
                out.put_i32(opcode);
                out.put_u8(done);
                out.put_i32(error);
            }
        });
        true
    });
    let client = builder.connect().await.unwrap();
    let results = client.get_data().for_paths(["/a", "/b"]).await.unwrap();
    assert_eq!(results.into_iter().map(refusal).collect::<Vec<_>>(), [ErrorCode::NoNode; 2]);
}

/// Like TLS on a socket that fails for a moment: it reports an error for bytes that it goes on to send.
struct Stumble<W>(W, Arc<AtomicBool>);

impl<W: AsyncWrite + Unpin> AsyncWrite for Stumble<W> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.0).poll_write(cx, bytes);
        if self.1.swap(false, Ordering::SeqCst) {
            Poll::Ready(Err(io::Error::other("no buffers")))
        } else {
            written
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

#[tokio::test(start_paused = true)]
async fn bytes_whose_write_failed_are_not_written_again() {
    let (fixture, stumbles) = (testkit::Fixture::in_memory().await, Arc::new(AtomicBool::new(false)));
    let (dial, flag) = (fixture.cluster().dialer(), stumbles.clone());
    let dialer = move |address| {
        let flag = flag.clone();
        dial(address).map_ok(io::split).map_ok(|(input, output)| io::join(input, Stumble(output, flag)))
    };
    let client = fixture.client_with(|builder| builder.dialer(dialer)).await;
    put(&client, "/a", "").await;
    stumbles.store(true, Ordering::SeqCst);
    let written = client.set_data().for_path("/a", "").await;
    assert!(written.map_or_else(|error| error.is_outcome_unknown(), |stat| stat.version == 1));
    assert_eq!(client.get_data().for_path("/a").await.unwrap().stat.version, 1);
    assert_eq!(client.status().connections, 2);
}

/// With `zookeeper.enableEagerACLCheck`, a follower refuses by itself, even one that is cut off.
#[tokio::test(start_paused = true)]
async fn a_refusal_that_never_reached_the_leader_gives_no_lease() {
    let client = refusing(OpCode::SetData, 0, ErrorCode::NoAuth).await;
    client.get_data().for_path("/a").await.unwrap();
    let keeper = client.lease_keeper();
    assert_eq!(refusal(client.set_data().for_path("/a", "").await), ErrorCode::NoAuth);
    assert!(keeper.current().is_none());
}

/// Damages an answer in one of the ways that a broken server or middlebox might.
fn damage(random: &mut fastrand::Rng, out: &mut BytesMut) {
    let extremes = [0, -1, -2, -4, -8, 1, i32::MAX, i32::MIN, 1 << 30, random.i32(..)];
    let extreme = extremes[random.usize(..extremes.len())].to_be_bytes();
    let at = random.usize(..=out.len() - 4);
    match random.u8(..8) {
        0 => out[..4].copy_from_slice(&extreme),
        1 => out[4..8].copy_from_slice(&extreme),
        2 => out[at..at + 4].copy_from_slice(&extreme),
        3 => out[at] = random.u8(..),
        4 => out.truncate(at),
        5 => out.extend_from_slice(&out.clone()),
        6 => {
            let path = ["", "/", "a", "/a", "/a/", "//", "/ns/a", "/nsé"][random.usize(..8)].to_owned();
            let kind = zk_proto::EventType::ALL[random.usize(..5)];
            zk_proto::WatcherEvent { kind, state: 3, path }.write_frame(random.i64(..), out);
        }
        _ => (0..random.usize(..64)).for_each(|_| out.put_u8(random.u8(..))),
    }
}

#[tokio::test(start_paused = true)]
async fn garbage_wrong_xids_and_huge_lengths_cause_no_panic_and_no_hang() {
    let seeds = std::env::var("ZK_FUZZ_SEEDS").map_or(300, |seeds| seeds.parse().unwrap());
    let (mut succeeded, mut failed, panics) = (0, 0, panics_so_far());
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let builder = scripted(move |asked, out| {
            answer(asked, out);
            if random.u8(..4) == 0 {
                damage(&mut random, out);
            }
            true
        });
        let client = builder.namespace("ns").max_reply_size(1 << 16).call_timeout(secs(20)).build().unwrap();
        let _keeper = client.lease_keeper();
        let started = Instant::now();
        let _watches =
            soon(join(client.watch().recursive().for_path("/"), client.get_data().watched().for_path("/a")))
                .await;
        let calls = [
            client.get_data().for_paths(["/a"; 5]).map_ok(drop).boxed(),
            client.get_children().for_path("/a").map_ok(drop).boxed(),
            client
                .create()
                .with_protection()
                .creating_parents_if_needed()
                .for_path("/a/b", "")
                .map_ok(drop)
                .boxed(),
            client.set_data().with_version(0).for_path("/a", "").map_ok(drop).boxed(),
            client.transaction().check("/a", 0).commit().map_ok(drop).boxed(),
            client.delete().guaranteed().for_path("/a"),
        ];
        for result in soon(join_all(calls)).await {
            *if result.is_ok() { &mut succeeded } else { &mut failed } += 1;
        }
        assert!(!client.status().closed && started.elapsed() <= secs(41), "seed {seed}");
        soon(client.close()).await;
        assert_eq!(panics_so_far(), panics, "seed {seed}");
    }
    assert!(succeeded > 0 && failed > 0, "{succeeded} calls succeeded and {failed} failed");
}

/// Notes the largest buffer that it is asked to fill.
struct Gauge<R>(R, Arc<AtomicUsize>);

impl<R: AsyncRead + Unpin> AsyncRead for Gauge<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.1.fetch_max(buffer.capacity(), Ordering::SeqCst);
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

#[tokio::test(start_paused = true)]
async fn a_length_that_no_bytes_follow_causes_no_large_allocation() {
    for (length, in_handshake) in
        [60 << 20, i32::MAX].into_iter().flat_map(|length| [(length, true), (length, false)])
    {
        let largest = Arc::new(AtomicUsize::new(0));
        let gauge = largest.clone();
        let dialer = move |_| {
            let (near, far) = io::duplex(1 << 16);
            tokio::spawn(serve(far, move |asked, out| {
                let is_stretched =
                    in_handshake || matches!(asked, Asked::Request(_, Request::GetData { .. }));
                answer(asked, out);
                if is_stretched {
                    out[..4].copy_from_slice(&length.to_be_bytes());
                }
                true
            }));
            let (input, output) = io::split(near);
            std::future::ready(Ok(io::join(Gauge(input, gauge.clone()), output)))
        };
        let client = Client::builder()
            .connect_string("scripted")
            .dialer(dialer)
            .call_timeout(secs(20))
            .build()
            .unwrap();
        assert!(soon(client.get_data().for_path("/a")).await.is_err());
        assert!((1..5 << 20).contains(&largest.load(Ordering::SeqCst)), "{largest:?} for {length}");
    }
}
