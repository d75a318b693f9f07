//! Compressed data.

use testkit::{Fixture, JavaProgram, Match, soon};
use zk_client::{Bytes, Client, ErrorKind, Op};

/// What Curator 5.4.0 stores for "hi".
const CURATORS_HI: &[u8] = b"\x1f\x8b\x08\0\0\0\0\0\0\0\xcb\xc8\x04\0\xac\x2a\x93\xd8\x02\0\0\0";

async fn inflated(client: &Client, path: &str) -> Bytes {
    client.get_data().decompressed().for_path(path).await.unwrap().data
}

#[tokio::test]
async fn every_kind_of_write_compresses_a_value_too_large_to_send_plain() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let value = |letter: &str| letter.repeat(1_100_000);
    client.create().compressed().for_path("/a", value("a")).await.unwrap();
    assert!(inflated(&client, "/a").await == value("a"));
    client.set_data().compressed().for_path("/a", value("b")).await.unwrap();
    assert!(inflated(&client, "/a").await == value("b"));
    client.create().or_set_data().compressed().for_path("/a", value("c")).await.unwrap();
    assert!(inflated(&client, "/a").await == value("c"));
    let ops = [Op::set_data("/a", value("d")), Op::create("/b", value("e"))].map(Op::compressed);
    client.transaction().ops(ops).create("/plain", "as is").commit().await.unwrap();
    assert!(inflated(&client, "/a").await == value("d") && inflated(&client, "/b").await == value("e"));
    assert_eq!(client.get_data().for_path("/plain").await.unwrap().data, "as is");

    let error = client.transaction().op(Op::delete("/a").compressed()).commit().await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::InvalidArgument(_)), "{error}");
}

#[tokio::test]
async fn every_kind_of_read_decompresses_and_no_other_read_does() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    client.create().creating_parents_if_needed().for_path("/parent/a", CURATORS_HI).await.unwrap();
    for watched in [client.get_data().decompressed().watched(), client.get_data().watched().decompressed()] {
        assert_eq!(watched.for_path("/parent/a").await.unwrap().0.data, "hi");
    }
    let many = client.get_data().decompressed().for_paths(["/parent/a", "/parent"]).await.unwrap();
    assert_eq!(many.into_iter().map(|node| node.unwrap().data).collect::<Vec<_>>(), ["hi", ""]);
    let mut pipeline = client.pipeline();
    let slots =
        [client.get_data().decompressed(), client.get_data()].map(|read| pipeline.read(read, "/parent/a"));
    let mut replies = pipeline.send().await.unwrap();
    assert_eq!(slots.map(|slot| replies.take(slot).unwrap().data), [&b"hi"[..], CURATORS_HI]);
}

#[tokio::test]
async fn plain_damaged_and_oversized_data_fail_that_read_with_its_path() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let mut wrong_checksum = CURATORS_HI.to_vec();
    wrong_checksum[15] ^= 1;
    for stored in [
        b"plain text, not gzip".to_vec(),
        CURATORS_HI[..20].to_vec(),
        wrong_checksum,
        [CURATORS_HI, b"x"].concat(),
    ] {
        client.create().or_set_data().for_path("/a", stored).await.unwrap();
        let error = client.get_data().decompressed().watched().for_path("/a").await.unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::InvalidData(why) if why.contains("not gzip")), "{error}");
        assert_eq!(error.path(), Some("/a"));
    }
    fixture.assert_no_leaks().await;

    client.set_data().compressed().for_path("/a", vec![0; 1 << 20]).await.unwrap();
    let up_to = |limit| client.get_data().decompressed_up_to(limit).for_path("/a");
    assert_eq!(up_to(1 << 20).await.unwrap().data.len(), 1 << 20);
    assert_eq!(up_to(usize::MAX).await.unwrap().data.len(), 1 << 20);
    assert!(up_to((1 << 20) - 1).await.unwrap_err().to_string().contains("limit of 1048575 bytes"));

    let mebibyte = client.get_data().for_path("/a").await.unwrap().data;
    client.set_data().for_path("/a", mebibyte.repeat(500)).await.unwrap();
    let error = client.get_data().decompressed().for_path("/a").await.unwrap_err();
    assert!(error.to_string().contains("limit of 67108864 bytes"), "{error}");
}

#[tokio::test]
async fn an_idempotent_compressed_write_recognises_itself_after_a_lost_reply() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let lost = [proxy.lose_reply(Match::create()), proxy.lose_reply(Match::set_data())];
    client.create().compressed().idempotent().for_path("/a", "one").await.unwrap();
    let stat =
        client.set_data().compressed().idempotent().with_version(0).for_path("/a", "two").await.unwrap();
    assert!(lost.iter().all(|fault| fault.has_fired()));
    assert_eq!((stat.version, inflated(&client, "/a").await), (1, "two".into()));
}

#[tokio::test]
#[ignore = "needs Java and Curator"]
async fn curator_reads_ours_and_we_read_curators() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let program =
        JavaProgram::compile(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/java/Gzip.java")).await;
    let mut curator = program.unwrap().spawn([fixture.hosts()]).unwrap();
    let long: String = (0..50_000).map(|n| format!("{n},")).collect();
    for (ours, theirs) in [("", "x"), ("x", ""), ("你好", "grüß dich"), (&long, &long[7..])] {
        client.create().or_set_data().compressed().for_path("/a", ours).await.unwrap();
        assert!(soon(curator.ask(&format!("{} {theirs}", fixture.server_path("/a")))).await.unwrap() == ours);
        assert!(inflated(&client, "/a").await == theirs);
    }
    curator.finish().await.unwrap();
}
