//! zk-testserver beside Apache ZooKeeper.

use std::process;
use std::time::Duration;

use anyhow::{Result, ensure};
use zk_client::Client;
use zk_testserver::{ApacheServer, TestServer};

use super::clients::Stage;
use super::{Clients, Pace};
use crate::contestant::Who;
use crate::job::Report;
use crate::measure::{Sample, timed};
use crate::rig::{self, Rig};
use crate::site::Site;

/// Bare sockets send no heartbeats, and 1,000 of them take turns.
const LONG_SESSION: Duration = Duration::from_secs(600);

/// Apache gets the launcher's JVM options for a quick start, which suit this row best.
pub(super) async fn start(who: Who) -> Result<Sample> {
    let first_reply = async |address: String| {
        let client = Client::connect(address).await?;
        ensure!(client.check_exists().for_path("/zookeeper").await?.is_some(), "there is no /zookeeper");
        Ok(client)
    };
    let ((client, _servers), elapsed) = timed(None, async {
        if who == Who::Ours {
            let server = TestServer::start().await?;
            Ok((first_reply(server.connect_string()).await?, (Some(server), None)))
        } else {
            let server = ApacheServer::start().await?;
            Ok((first_reply(server.connect_string()).await?, (None, Some(server))))
        }
    })
    .await?;
    client.close().await;
    Ok(Sample { elapsed, report: Report::of(1) })
}

/// The CPU time is the server's. Ours runs in this process, which does nothing else meanwhile.
pub(super) async fn serve(rig: &mut Rig, who: Who, load: &Clients, pace: Pace, cold: bool) -> Result<Sample> {
    let (ours, apache);
    let (address, measured) = if who == Who::Ours {
        ours = TestServer::builder().max_session_timeout(LONG_SESSION).start().await?;
        (ours.connect_string(), Some(process::id()))
    } else if cold {
        apache = rig::apache().session_timeout_bounds(LONG_SESSION, LONG_SESSION).start().await?;
        (apache.connect_string(), apache.pid())
    } else {
        let measured = rig.server.pid();
        let stage = Stage { workers: &mut rig.workers, site: &mut rig.site, relay: None, measured };
        return load.run(stage, Who::Floor, pace).await;
    };
    let mut site = Site::connect(address, None).await?;
    let stage = Stage { workers: &mut rig.workers, site: &mut site, relay: None, measured };
    let sample = load.run(stage, Who::Floor, pace).await;
    site.client.close().await;
    sample
}
