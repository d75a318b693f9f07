//! The switch between servers, on the one that `ZK_TEST_SERVER` names.

use zk_proto::{AddWatchMode, Request};
use zk_testserver::{AnyServer, Backend, Version};

use crate::proxy::session_at;
use crate::wire::{create, ephemeral};

#[test]
fn the_switch_takes_three_names_and_refuses_others() {
    assert_eq!("".parse::<Backend>().unwrap(), "bundled".parse().unwrap());
    assert_eq!("bundled-3.8".parse::<Backend>().unwrap(), Backend::Bundled(Version::V3_8));
    assert_eq!(" Apache\r\n".parse::<Backend>().unwrap(), Backend::Apache);
    let error = "apache-3.9".parse::<Backend>().unwrap_err().to_string();
    assert!(error.contains("\"apache-3.9\"") && error.contains("bundled, bundled-3.8 or apache"), "{error}");
}

#[tokio::test]
async fn watches_of_every_kind_and_ephemerals_are_listed_and_a_wipe_clears_them() {
    let server = AnyServer::start().await.unwrap();
    let mut peer = session_at(server.address()).await;
    for request in [
        create("/child"),
        ephemeral("/données"),
        Request::GetChildren { path: "/child".into(), watch: true },
        Request::GetData { path: "/données".into(), watch: true },
        Request::AddWatch { path: "/persistent".into(), mode: AddWatchMode::Persistent },
        Request::AddWatch { path: "/recursive".into(), mode: AddWatchMode::PersistentRecursive },
    ] {
        peer.call(request).await.unwrap();
    }
    let watches = server.watches().await.unwrap();
    let paths: Vec<_> = watches.iter().map(|watch| watch.path.as_str()).collect();
    assert_eq!(paths, ["/child", "/données", "/persistent", "/recursive"]);
    assert!(watches.iter().all(|watch| watch.session_id == peer.id()));

    server.stop();
    assert!(peer.is_closed().await);
    server.restart().await.unwrap();
    assert_eq!(server.ephemerals().await.unwrap(), ["/données"]);
    assert_eq!(server.watch_count().await.unwrap(), 0);

    server.restart_wiped().await.unwrap();
    assert!(server.ephemerals().await.unwrap().is_empty());
}
