//! Batched reads, which nobody should be able to tell from single ones.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, TryFutureExt};
use testkit::{Fixture, OpCode};
use zk_client::{Acl, Client, ErrorCode, ErrorKind, Perms, Result};

use crate::support::*;

/// The data and version of each node.
type Model = BTreeMap<String, (String, i32)>;
type Outcome = Result<String, ErrorCode>;

const UNREADABLE: &str = "/1";

/// A random call, and what it gives if it comes after all earlier ones and before all later ones.
fn call(
    client: &Client,
    model: &mut Model,
    random: &mut Rng,
) -> (BoxFuture<'static, Result<String>>, Outcome) {
    let path = format!("/{}", random.u8(..5));
    match random.u8(..20) {
        0 => {
            let data = random.u32(..).to_string();
            let written = model.get_mut(&path).map(|node| {
                *node = (data.clone(), node.1 + 1);
                node.1.to_string()
            });
            let set = client.set_data().for_path(path, data).map_ok(|stat| stat.version.to_string());
            (set.boxed(), written.ok_or(ErrorCode::NoNode))
        }
        1 => {
            let created =
                if model.contains_key(&path) { Err(ErrorCode::NodeExists) } else { Ok(path.clone()) };
            model.entry(path.clone()).or_default();
            (client.create().for_path(path, "").map_ok(|created| created.path).boxed(), created)
        }
        2 if path != UNREADABLE => {
            let deleted = model.remove(&path).map(|_| String::new()).ok_or(ErrorCode::NoNode);
            (client.delete().for_path(path).map_ok(|()| String::new()).boxed(), deleted)
        }
        _ => {
            let found = model.get(&path).map(|(data, version)| format!("b{data:?} {version}"));
            let found =
                if path == UNREADABLE { Err(ErrorCode::NoAuth) } else { found.ok_or(ErrorCode::NoNode) };
            let read = client.get_data().for_path(path);
            (read.map_ok(|node| format!("{:?} {}", node.data, node.stat.version)).boxed(), found)
        }
    }
}

#[tokio::test]
async fn order_errors_and_read_your_writes_are_the_same_with_batching_on_and_off() {
    let mut transcripts = Vec::new();
    for batching in [true, false] {
        let fixture = Fixture::start().await;
        let (client, proxy) = fixture.proxied_client_with(|builder| builder.read_batching(batching)).await;
        client.create().with_acl([Acl::anyone(Perms::WRITE)]).for_path(UNREADABLE, "").await.unwrap();
        let (mut model, mut random) =
            (Model::from([(UNREADABLE.into(), Default::default())]), Rng::with_seed(7));
        let (calls, expected): (Vec<_>, Vec<_>) =
            (0..600).map(|_| call(&client, &mut model, &mut random)).unzip();
        let results = join_all(calls).await;
        let outcomes = results.iter().map(|result| result.clone().map_err(|error| error.code().unwrap()));
        assert_eq!(outcomes.collect::<Vec<_>>(), expected);
        assert!(expected.contains(&Err(ErrorCode::NoNode)) && expected.contains(&Err(ErrorCode::NoAuth)));
        assert_eq!(proxy.total(OpCode::MultiRead) > 0, batching);
        let errors = results.into_iter().filter_map(Result::err);
        transcripts
            .push(errors.map(|error| error.to_string().replace(fixture.chroot(), "")).collect::<Vec<_>>());
    }
    assert_eq!(transcripts[0], transcripts[1]);
}

#[tokio::test]
async fn many_paths_are_read_in_few_requests_each_with_its_own_result() {
    for batching in [true, false] {
        let fixture = Fixture::start().await;
        let (client, proxy) = fixture.proxied_client_with(|builder| builder.read_batching(batching)).await;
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
        assert_eq!(proxy.total(OpCode::MultiRead) + proxy.total(OpCode::GetData) < 700, batching);
    }
}

#[tokio::test]
async fn batches_shrink_for_large_values_and_long_paths() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    put(&client, "/big", &"x".repeat(500_000)).await;
    client.get_data().for_path("/big").await.unwrap();
    assert!(client.get_data().for_paths(["/big", "/"].repeat(4)).await.unwrap().iter().all(Result::is_ok));
    assert_eq!(proxy.total(OpCode::MultiRead), 0);

    let (client, proxy) = fixture.proxied_client_with(|builder| builder.max_request_size(1000)).await;
    client.get_data().for_paths((0..9).map(|index| format!("/{index:0300}"))).await.unwrap();
    assert!(proxy.total(OpCode::MultiRead) > 0 && proxy.requests().iter().all(|seen| seen.size <= 1000));
}

#[tokio::test]
async fn a_batch_too_large_to_take_fails_no_read_that_would_succeed_alone() {
    let fixture = Fixture::start().await;
    let paths = ["/a", "/b", "/c", "/d"];
    for path in paths {
        put(&fixture.client().await, path, &"x".repeat(3000)).await;
    }
    let client = fixture.client_with(|builder| builder.max_request_size(1000).max_reply_size(4000)).await;
    assert!(join_all(paths.map(|path| client.get_data().for_path(path))).await.iter().all(Result::is_ok));
}
