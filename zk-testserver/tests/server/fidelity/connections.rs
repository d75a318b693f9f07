//! Handshakes, framing and the four letter words.

use zk_proto::frame::DEFAULT_MAX_REQUEST;
use zk_proto::{ConnectRequest, ErrorCode, EventType, OpCode, Request, Response, Secret, xid};
use zk_testserver::four_letter_word;

use super::Target;
use crate::wire::{body_of, create, ephemeral, exists, get, hello, set};

on_every_server!(
    the_timeout_is_clamped_at_every_handshake,
    the_read_only_flag_is_answered_only_if_it_was_sent,
    a_resume_closes_the_older_connection_even_with_a_wrong_password,
    a_closed_session_cannot_be_resumed,
    a_client_from_the_future_gets_no_answer,
    a_silent_session_expires_with_its_ephemerals,
    pipelined_requests_are_answered_in_order,
    a_request_one_byte_above_the_limit_costs_the_connection,
    bad_requests_spare_the_session,
    four_letter_words_have_their_formats,
);

async fn the_timeout_is_clamped_at_every_handshake(target: &Target) {
    let ticket = target.session().await.ticket;
    for (asked, granted) in [(60_000, 60_000), (i32::MAX, 600_000), (-5, 200)] {
        let response =
            target.connect().await.handshake(&ConnectRequest { timeout_ms: asked, ..ticket.clone() }).await;
        assert_eq!(
            response.map(|response| (response.timeout_ms, response.session_id)),
            Some((granted, ticket.session_id))
        );
    }
}

async fn the_read_only_flag_is_answered_only_if_it_was_sent(target: &Target) {
    for (read_only, length) in [(None, 36), (Some(true), 37)] {
        let mut wire = target.connect().await;
        wire.send_handshake(&ConnectRequest { read_only, ..hello(1_000) }).await;
        assert_eq!(wire.frame().await.unwrap().len(), length);
    }
}

async fn a_resume_closes_the_older_connection_even_with_a_wrong_password(target: &Target) {
    let mut first = target.session().await;
    let mut second = target.open(&first.ticket).await;
    assert!(first.is_closed().await);
    let mut impostor = target.connect().await;
    let guess = ConnectRequest { password: Secret(vec![7; 16].into()), ..first.ticket.clone() };
    let refusal = impostor.handshake(&guess).await.unwrap();
    assert_eq!((refusal.timeout_ms, refusal.session_id, &*refusal.password.0), (0, 0, &[0; 16][..]));
    assert!(impostor.is_closed().await && second.is_closed().await);
    target.open(&first.ticket).await.ok(Request::Ping).await;
}

async fn a_closed_session_cannot_be_resumed(target: &Target) {
    let (mut wire, path) = (target.session().await, target.path("mine"));
    wire.ok(ephemeral(&path)).await;
    wire.ok(exists(&path, true)).await;
    wire.ok(Request::CloseSession).await;
    assert_eq!(wire.events.pop_front().unwrap().0.kind, EventType::NodeDeleted);
    assert!(wire.is_closed().await);
    assert_eq!(target.connect().await.handshake(&wire.ticket).await.unwrap().timeout_ms, 0);
}

async fn a_client_from_the_future_gets_no_answer(target: &Target) {
    let request = ConnectRequest { last_zxid_seen: 1 << 50, ..hello(1_000) };
    assert_eq!(target.connect().await.handshake(&request).await, None);
}

async fn a_silent_session_expires_with_its_ephemerals(target: &Target) {
    let (mut owner, mut watcher, path) =
        (target.session().await, target.session().await, target.path("mine"));
    owner.ok(ephemeral(&path)).await;
    watcher.ok(exists(&path, true)).await;
    let mut owner = target.open(&ConnectRequest { timeout_ms: 500, ..owner.ticket }).await;
    assert!(owner.is_closed().await);
    assert!(watcher.frame().await.unwrap().ends_with(path.as_bytes()));
    assert_eq!(watcher.stat(&path).await, None);
}

async fn pipelined_requests_are_answered_in_order(target: &Target) {
    let mut wire = target.session().await;
    for round in 0..200 {
        wire.send(&set(&target.root, round.to_string())).await;
        wire.send(&get(&target.root, false)).await;
    }
    wire.send(&Request::Ping).await;
    for round in 0..200 {
        assert_eq!(wire.reply().await.unwrap().xid, 2 * round + 1);
        assert!(
            matches!(wire.outcome().await, Ok(Response::Data(Some(data), _)) if data == round.to_string())
        );
    }
    assert_eq!(wire.reply().await.unwrap().xid, xid::PING);
}

async fn a_request_one_byte_above_the_limit_costs_the_connection(target: &Target) {
    let (mut wire, root) = (target.session().await, &target.root);
    let largest = DEFAULT_MAX_REQUEST - 20 - root.len();
    wire.ok(set(root, vec![1; largest])).await;
    wire.send(&set(root, vec![2; largest + 1])).await;
    assert!(wire.is_closed().await);
    let read = target.open(&wire.ticket).await.ok(get(root, false)).await;
    assert!(matches!(read, Response::Data(Some(data), _) if data == vec![1; largest]));
}

async fn bad_requests_spare_the_session(target: &Target) {
    let mut wire = target.session().await;
    wire.send_raw(OpCode::Create2.code(), &body_of(&create("/cut-short"))[..6]).await;
    assert_eq!(wire.outcome().await, Err(ErrorCode::MarshallingError));
    wire.send_raw(999, &[]).await;
    let reply = wire.reply().await.unwrap();
    assert_eq!((reply.zxid, reply.outcome), (-1, Err(ErrorCode::Unimplemented)));
    assert!(wire.is_closed().await);
    for frame in [&[0, 0, 0, 2, 0, 0][..], &[0xff; 4]] {
        let mut wire = target.open(&wire.ticket).await;
        wire.send_bytes(frame).await;
        assert!(wire.is_closed().await);
    }
    target.open(&wire.ticket).await.ok(Request::Ping).await;
}

async fn four_letter_words_have_their_formats(target: &Target) {
    let ask = async |word| four_letter_word(target.address, word).await.unwrap();
    let keys = async |word, separator| {
        ask(word)
            .await
            .lines()
            .filter_map(|line| Some(line.split_once(separator)?.0.to_owned()))
            .collect::<Vec<_>>()
    };
    assert_eq!([ask("ruok").await, ask("isro").await, ask("nope").await], ["imok", "rw", ""]);
    let summary =
        "Zookeeper version,Latency min/avg/max,Received,Sent,Connections,Outstanding,Zxid,Mode,Node count";
    assert_eq!([keys("srvr", ": ").await.join(","), keys("stat", ": ").await.join(",")], [summary; 2]);
    let stat = ask("stat").await;
    assert!(stat.contains("\nClients:\n /127.0.0.1:") && stat.contains(")\n\nLatency"), "{stat}");
    assert!(stat.contains("\nMode: standalone\n") && stat.contains("\nZxid: 0x"), "{stat}");
    let settings = "clientPort,secureClientPort,dataDir,dataDirSize,dataLogDir,dataLogSize,tickTime,maxClientCnxns,\
                    minSessionTimeout,maxSessionTimeout,clientPortListenBacklog,serverId";
    assert_eq!(keys("conf", "=").await.join(","), settings);
    assert!(ask("envi").await.starts_with(
        target.by_version("Environment:\nzookeeper.version=3.8.", "Environment:\nzookeeper.version=3.9.")
    ));
    let metrics = keys("mntr", "\t").await;
    for name in
        ["version", "server_state", "znode_count", "watch_count", "ephemerals_count", "packets_received"]
    {
        assert!(metrics.contains(&format!("zk_{name}")), "{name}");
    }
    let watches = ask("wchs").await.replace(|character: char| character.is_ascii_digit(), "");
    assert_eq!(watches, " connections watching  paths\nTotal watches:\n");
}
