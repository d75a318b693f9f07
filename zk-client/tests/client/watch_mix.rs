//! Watches of every kind that come and go on a few paths, while a rival writes and the link breaks.

use futures::future::{BoxFuture, join, join_all};
use futures::{FutureExt, TryFutureExt};
use zk_client::{Client, Result, Stat, Watch, WatchEvent, WatchStream};

use crate::support::*;

const PATHS: [&str; 3] = ["/a", "/a/b", "/a/b/c"];

enum Subscriber {
    /// With what its read saw.
    Data(Option<Stat>, Watch),
    Children(Stat, Watch),
    Stream {
        recursive: bool,
        events: WatchStream,
    },
}

fn subscribe(client: &Client, path: &str, kind: u8) -> BoxFuture<'static, Result<Subscriber>> {
    use Subscriber::*;
    match kind {
        0 => client.check_exists().watched().for_path(path).map_ok(|(stat, watch)| Data(stat, watch)).boxed(),
        1 => client
            .get_data()
            .watched()
            .for_path(path)
            .map_ok(|(node, watch)| Data(Some(node.stat), watch))
            .boxed(),
        2 => client
            .get_children()
            .watched()
            .for_path(path)
            .map_ok(|(list, watch)| Children(list.stat, watch))
            .boxed(),
        _ => {
            let (recursive, watch) = (kind == 3, client.watch());
            let watch = if recursive { watch.recursive() } else { watch };
            watch.for_path(path).map_ok(move |events| Stream { recursive, events }).boxed()
        }
    }
}

/// Writes the node or removes it, and returns the event that a recursive watch on the root would give.
async fn change(rival: &Client, path: &str, delete: bool) -> Option<WatchEvent> {
    if delete {
        rival.delete().for_path(path).await.ok().map(|()| WatchEvent::Deleted(path.into()))
    } else if rival.create().for_path(path, "").await.is_ok() {
        Some(WatchEvent::Created(path.into()))
    } else {
        rival.set_data().for_path(path, "").await.ok().map(|_| WatchEvent::DataChanged(path.into()))
    }
}

/// What a stream on `path` reports of a change.
fn report(path: &str, recursive: bool, event: WatchEvent) -> Option<WatchEvent> {
    let changed = event.path()?;
    if changed == path || (recursive && changed.starts_with(path)) {
        return Some(event);
    }
    let changes_list =
        zk_client::path::parent(changed) == Some(path) && !matches!(event, WatchEvent::DataChanged(_));
    changes_list.then(|| WatchEvent::ChildrenChanged(path.into()))
}

#[tokio::test]
async fn no_mix_of_watches_goes_deaf_fires_without_cause_or_leaks() {
    let Scene { fixture, client, proxy, rival } = Scene::start().await;
    let mut random = fastrand::Rng::with_seed(7);
    let mut subscribers = Vec::new();
    for round in 0..100 {
        subscribers.retain(|_| random.u8(..3) > 0);
        let mut pick = || (PATHS[random.usize(..3)], random.u8(..5));
        let (wanted, (raced, how), (quiet, quiet_how)) = ([pick(), pick(), pick()], pick(), pick());
        let added = join_all(
            wanted.map(|(path, kind)| subscribe(&client, path, kind).map_ok(move |new| (path, new))),
        );
        let disturb = async {
            change(&rival, raced, how < 2).await;
            if round % 7 == 0 {
                proxy.cut();
            }
        };
        if round % 11 == 0 {
            proxy.cut();
        }
        subscribers.extend(join(added, disturb).await.0.into_iter().flatten());

        client.sync().for_path("/").await.unwrap();
        for (_, subscriber) in &mut subscribers {
            if let Subscriber::Stream { events, .. } = subscriber {
                while events.next_ready().is_some() {}
            }
        }
        let event = change(&rival, quiet, quiet_how < 2).await;
        client.sync().for_path("/").await.unwrap();

        let stats = client.check_exists().for_paths(PATHS).await.unwrap();
        subscribers.retain_mut(|(path, subscriber)| {
            let now = *stats[PATHS.iter().position(|known| known == path).unwrap()].as_ref().unwrap();
            let (watch, has_changed) = match subscriber {
                // A node that came and went leaves no trace to compare with.
                Subscriber::Data(None, watch) if now.is_none() => return watch.fired().is_none(),
                Subscriber::Data(seen, watch) => {
                    (watch, seen.map(|stat| stat.mzxid) != now.map(|stat| stat.mzxid))
                }
                Subscriber::Children(seen, watch) => (watch, Some(seen.pzxid) != now.map(|stat| stat.pzxid)),
                Subscriber::Stream { recursive, events } => {
                    let heard: Vec<_> = std::iter::from_fn(|| events.next_ready()).collect();
                    let expected =
                        Vec::from_iter(event.clone().and_then(|event| report(path, *recursive, event)));
                    assert!(
                        heard == expected || heard.contains(&WatchEvent::Gap),
                        "round {round}, {path}: {heard:?}, not {expected:?}"
                    );
                    return true;
                }
            };
            assert_eq!(watch.fired().is_some(), has_changed, "round {round}, {path}");
            !has_changed
        });
    }
    drop(subscribers);
    fixture.assert_no_leaks().await;
}
