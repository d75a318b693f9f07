//! The state machine by itself, for states that take too long to reach from outside.

use bytes::BytesMut;
use zk_proto::{Reader, ReplyHeader, Request, RequestHeader, Response, frame};

use super::*;
use crate::Client;
use crate::connect::Host;

fn connected(client: &Client) -> Session {
    let host = Host { name: "server".to_owned(), port: 1 };
    let grant = Grant {
        key: SessionKey { id: 1, password: Default::default() },
        timeout: Duration::from_secs(10),
        read_only: false,
        endpoint: Endpoint { address: host.to_string(), host },
        asked: Moment::ZERO,
    };
    let mut session = Session::new(client.shared().clone());
    session.handle_connected(Moment::ZERO, grant);
    session
}

#[tokio::test]
async fn requests_are_answered_in_order_across_the_wrap_of_the_xid() {
    let no_network = |_| std::future::pending::<std::io::Result<tokio::io::DuplexStream>>();
    let mut session =
        connected(&Client::builder().connect_string("server").dialer(no_network).build().unwrap());
    session.last_xid = i32::MAX - 1;
    let delete = Request::Delete { path: "/a".to_owned(), version: 0 };
    let (group, pending) = RequestGroup::new(vec![delete; 3], SendOptions::default());
    session.handle_command(Moment::ZERO, Command::Send(group));

    let (mut sent, mut replies, mut xids) = (BytesMut::new(), BytesMut::new(), Vec::new());
    session.transmit(Moment::ZERO, &mut sent);
    while let Some(request) = frame::split(&mut sent, usize::MAX).unwrap() {
        let RequestHeader { xid, .. } = Reader::new(request).read().unwrap();
        Response::Empty.write_frame(&ReplyHeader { xid, zxid: 1, error: None }, &mut replies);
        xids.push(xid);
    }
    session.handle_input(Moment::ZERO, &mut replies);

    assert_eq!(xids, [zk_proto::xid::PING, i32::MAX, SETUP_XID + 1, SETUP_XID + 2]);
    assert!(pending.answers.await.unwrap().iter().all(Result::is_ok));
}
