//! Arbitrary records.

use bytes::Bytes;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use zk_proto::*;

/// The same cases in every run.
pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 1_000,
        rng_seed: RngSeed::Fixed(2181),
        failure_persistence: None,
        ..Default::default()
    }
}

pub(crate) fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..6).prop_map(String::from_iter)
}

fn texts() -> impl Strategy<Value = Vec<String>> {
    vec(text(), 0..3)
}

pub(crate) fn bytes(most: usize) -> impl Strategy<Value = Bytes> {
    vec(any::<u8>(), 0..=most).prop_map(Bytes::from)
}

fn data() -> impl Strategy<Value = Option<Bytes>> {
    option::of(bytes(8))
}

pub(crate) fn secret() -> impl Strategy<Value = Secret> {
    bytes(16).prop_map(Secret)
}

pub(crate) fn error() -> impl Strategy<Value = Option<ErrorCode>> {
    (-130..3).prop_map(ErrorCode::from_code)
}

fn acl() -> impl Strategy<Value = Vec<Acl>> {
    vec(
        (any::<i32>(), text(), text()).prop_map(|(perms, scheme, id)| Acl::new(Perms(perms), scheme, id)),
        0..3,
    )
}

fn stat() -> impl Strategy<Value = Stat> {
    any::<([i64; 6], [i32; 5])>().prop_map(|(longs, ints)| {
        let [czxid, mzxid, ctime, mtime, ephemeral_owner, pzxid] = longs;
        let [version, cversion, aversion, data_length, num_children] = ints;
        Stat {
            czxid,
            mzxid,
            ctime,
            mtime,
            version,
            cversion,
            aversion,
            ephemeral_owner,
            data_length,
            num_children,
            pzxid,
        }
    })
}

fn create() -> impl Strategy<Value = CreateRequest> {
    let kind = prop_oneof![
        any::<i32>().prop_map(CreateKind::Create),
        any::<i32>().prop_map(CreateKind::Create2),
        any::<i32>().prop_map(CreateKind::Container),
        any::<(bool, i64)>().prop_map(|(sequential, millis)| CreateKind::Ttl { sequential, millis }),
    ];
    (text(), data(), acl(), kind).prop_map(|(path, data, acl, kind)| CreateRequest { path, data, acl, kind })
}

fn multi_op() -> impl Strategy<Value = MultiOp> {
    (0..6, text(), data(), any::<i32>(), create()).prop_map(
        |(which, path, data, version, create)| match which {
            0 => MultiOp::Create(create),
            1 => MultiOp::Delete { path, version },
            2 => MultiOp::SetData { path, data, version },
            3 => MultiOp::Check { path, version },
            4 => MultiOp::GetData { path },
            _ => MultiOp::GetChildren { path },
        },
    )
}

fn about_a_path() -> impl Strategy<Value = Request> {
    let watches = (any::<bool>(), select(WatcherType::ALL), select(AddWatchMode::ALL));
    (0..14, text(), data(), acl(), any::<i32>(), watches).prop_map(
        |(which, path, data, acl, version, (watch, kind, mode))| match which {
            0 => Request::Delete { path, version },
            1 => Request::Exists { path, watch },
            2 => Request::GetData { path, watch },
            3 => Request::SetData { path, data, version },
            4 => Request::GetAcl { path },
            5 => Request::SetAcl { path, acl, version },
            6 => Request::GetChildren { path, watch },
            7 => Request::GetChildren2 { path, watch },
            8 => Request::Sync { path },
            9 => Request::CheckWatches { path, kind },
            10 => Request::RemoveWatches { path, kind },
            11 => Request::AddWatch { path, mode },
            12 => Request::GetEphemerals { prefix: path },
            _ => Request::GetAllChildrenNumber { path },
        },
    )
}

pub(crate) fn request() -> impl Strategy<Value = Request> {
    let set_watches = (any::<i64>(), [(); 5].map(|()| texts())).prop_map(|(relative_zxid, lists)| {
        let [data, exist, child, persistent, recursive] = lists;
        Request::SetWatches(Box::new(SetWatches { relative_zxid, data, exist, child, persistent, recursive }))
    });
    let reconfig = (any::<i64>(), [(); 3].map(|()| option::of(text()))).prop_map(|(from_config, lists)| {
        let [joining, leaving, new_members] = lists;
        Request::Reconfig(Reconfig { joining, leaving, new_members, from_config })
    });
    prop_oneof![
        8 => about_a_path(),
        3 => create().prop_map(Request::Create),
        2 => vec(multi_op(), 0..4).prop_map(Request::Multi),
        1 => vec(multi_op(), 0..4).prop_map(Request::MultiRead),
        3 => set_watches,
        1 => reconfig,
        1 => (text(), secret()).prop_map(|(scheme, credentials)| Request::Auth { scheme, credentials }),
        1 => secret().prop_map(|token| Request::Sasl { token }),
        1 => select(vec![Request::Ping, Request::WhoAmI, Request::CloseSession]),
    ]
}

fn multi_result() -> impl Strategy<Value = MultiResult> {
    prop_oneof![
        (text(), option::of(stat())).prop_map(|(path, stat)| MultiResult::Created(path, stat)),
        select(vec![MultiResult::Deleted, MultiResult::Checked]),
        stat().prop_map(MultiResult::DataSet),
        (data(), stat()).prop_map(|(data, stat)| MultiResult::Data(data, stat)),
        texts().prop_map(MultiResult::Children),
        error().prop_map(MultiResult::Failed),
    ]
}

/// A reply, after the opcode of a request that it answers.
pub(crate) fn response() -> impl Strategy<Value = (OpCode, Response)> {
    use OpCode as Op;
    let identities = vec((text(), text()).prop_map(|(scheme, user)| Identity { scheme, user }), 0..3);
    let parts = (text(), texts(), data(), stat(), acl(), vec(multi_result(), 0..4), identities);
    (select(OpCode::ALL), parts).prop_map(|(opcode, (path, names, data, stat, acl, results, identities))| {
        let response = match opcode {
            Op::Create | Op::Sync => Response::Path(path),
            Op::Create2 | Op::CreateContainer | Op::CreateTtl => Response::Created(path, stat),
            Op::Exists | Op::SetData | Op::SetAcl => Response::Stat(stat),
            Op::GetData | Op::Reconfig => Response::Data(data, stat),
            Op::GetAcl => Response::Acl(acl, stat),
            Op::GetChildren | Op::GetEphemerals => Response::Names(names),
            Op::GetChildren2 => Response::Children(names, stat),
            Op::Multi | Op::MultiRead => Response::Multi(results),
            Op::Sasl => Response::Sasl(data.map(Secret)),
            Op::GetAllChildrenNumber | Op::AddWatch => Response::Count(stat.version),
            Op::WhoAmI => Response::Identities(identities),
            _ => Response::Empty,
        };
        (opcode, response)
    })
}
