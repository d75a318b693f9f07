//! Batched reads, which nobody should be able to tell from single ones.

use futures::future::join_all;
use futures::{FutureExt, TryFutureExt};
use testkit::{Fixture, OpCode};
use zk_client::{Acl, ErrorCode, ErrorKind, Perms};

use crate::support::*;

#[tokio::test]
async fn order_errors_and_read_your_writes_are_the_same_with_batching_on_and_off() {
    let mut transcripts = Vec::new();
    for batching in [true, false] {
        let fixture = Fixture::start().await;
        let (client, proxy) = fixture.proxied_client_with(|builder| builder.read_batching(batching)).await;
        put(&client, "/0", "first").await;
        client.create().with_acl([Acl::anyone(Perms::WRITE)]).for_path("/1", "").await.unwrap();
        let mut random = fastrand::Rng::with_seed(7);
        let calls = (0..600).map(|step: u32| {
            let path = format!("/{}", random.u8(..5));
            match random.u8(..20) {
                0 => client
                    .set_data()
                    .for_path(path, step.to_string())
                    .map_ok(|stat| format!("{}", stat.version))
                    .boxed(),
                1 => client.create().for_path(path, "").map_ok(|created| created.path).boxed(),
                2 if path != "/1" => client.delete().for_path(path).map_ok(|()| String::new()).boxed(),
                _ => client
                    .get_data()
                    .for_path(path)
                    .map_ok(|node| format!("{:?} {}", node.data, node.stat.version))
                    .boxed(),
            }
        });
        let results = join_all(calls).await.into_iter();
        transcripts.push(
            results
                .map(|result| result.map_err(|error| (error.code(), error.path().map(str::to_owned))))
                .collect::<Vec<_>>(),
        );
        assert_eq!(proxy.total(OpCode::MultiRead) > 0, batching);
    }
    assert_eq!(transcripts[0], transcripts[1]);
    for code in [ErrorCode::NoNode, ErrorCode::NoAuth] {
        assert!(
            transcripts[0].iter().any(|result| result.as_ref().is_err_and(|(found, _)| *found == Some(code)))
        );
    }
}

#[tokio::test]
async fn many_paths_are_read_in_few_requests_each_with_its_own_result() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::start().await;
    put(&client, "/a/b", "x").await;
    let paths = ["bad", "/a/b", "/missing", "", "", "/a", "bad"];
    let outcomes =
        client.get_children().for_paths(paths).await.unwrap().into_iter().map(|result| match result {
            Ok(names) => names.concat(),
            Err(error) if matches!(error.kind(), ErrorKind::InvalidPath(_)) => "invalid".to_owned(),
            Err(error) => error.path().unwrap().to_owned(),
        });
    assert_eq!(
        outcomes.collect::<Vec<_>>(),
        ["invalid", "", "/missing", "invalid", "invalid", "b", "invalid"]
    );

    let results = client.get_data().for_paths(vec!["/a/b"; 5000]).await.unwrap();
    assert_eq!(
        results.iter().filter(|result| result.as_ref().is_ok_and(|node| node.data == "x")).count(),
        5000
    );
    assert!(proxy.total(OpCode::MultiRead) + proxy.total(OpCode::GetData) < 400);
}

#[tokio::test]
async fn batches_shrink_for_large_values_and_long_paths() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    put(&client, "/big", &"x".repeat(500_000)).await;
    client.get_data().for_path("/big").await.unwrap();
    assert!(client.get_data().for_paths(["/big"; 8]).await.unwrap().iter().all(Result::is_ok));
    assert_eq!(proxy.total(OpCode::MultiRead), 0);

    let (client, proxy) = fixture.proxied_client_with(|builder| builder.max_request_size(1000)).await;
    client.get_data().for_paths(vec![format!("/{}", "x".repeat(300)); 9]).await.unwrap();
    assert!(proxy.total(OpCode::MultiRead) > 0 && proxy.requests().iter().all(|seen| seen.size <= 1000));
}

#[tokio::test]
async fn a_batch_too_large_to_take_fails_no_read_that_would_succeed_alone() {
    let fixture = Fixture::start().await;
    put(&fixture.client().await, "/a", &"x".repeat(3000)).await;
    let client = fixture.client_with(|builder| builder.max_request_size(1000).max_reply_size(4000)).await;
    assert!(join_all(["/a"; 8].map(|path| client.get_data().for_path(path))).await.iter().all(Result::is_ok));
}
