//! zk-testserver beside Apache ZooKeeper.

use std::process;
use std::time::Duration;

use anyhow::{Result, ensure};
use zk_client::Client;
use zk_testserver::{ApacheServer, TestServer};

use super::clients::Environment;
use super::{Clients, TrialOptions};
use crate::harness::{self, Harness};
use crate::implementation::Implementation;
use crate::job::Report;
use crate::measure::{Sample, timed};
use crate::target::Target;

/// Bare sockets send no heartbeats, and 1,000 of them take turns.
const LONG_SESSION: Duration = Duration::from_secs(600);

/// Apache gets the launcher's JVM options for a quick start, which suit this row best.
pub(super) async fn start(implementation: Implementation) -> Result<Sample> {
    let first_reply = async |address: String| {
        let client = Client::connect(address).await?;
        ensure!(client.check_exists().for_path("/zookeeper").await?.is_some(), "there is no /zookeeper");
        Ok(client)
    };
    let ((client, _servers), elapsed) = timed(None, async {
        if implementation == Implementation::Ours {
            let server = TestServer::start().await?;
            Ok((first_reply(server.connect_string()).await?, (Some(server), None)))
        } else {
            let server = ApacheServer::start().await?;
            Ok((first_reply(server.connect_string()).await?, (None, Some(server))))
        }
    })
    .await?;
    client.close().await;
    Ok(Sample::new(elapsed, Report::of(1)))
}

/// The CPU time is the server's. Ours runs in this process, which does nothing else meanwhile.
pub(super) async fn serve(
    harness: &mut Harness,
    implementation: Implementation,
    load: &Clients,
    options: TrialOptions,
    cold: bool,
) -> Result<Sample> {
    let (ours, apache);
    let (address, measured) = if implementation == Implementation::Ours {
        ours = TestServer::builder().max_session_timeout(LONG_SESSION).start().await?;
        (ours.connect_string(), Some(process::id()))
    } else if cold {
        apache = harness::apache().session_timeout_bounds(LONG_SESSION, LONG_SESSION).start().await?;
        (apache.connect_string(), apache.pid())
    } else {
        let measured = harness.server.pid();
        let environment =
            Environment { workers: &mut harness.workers, target: &mut harness.target, relay: None, measured };
        return load.run(environment, Implementation::Floor, options).await;
    };
    let mut target = Target::connect(address, None).await?;
    let environment =
        Environment { workers: &mut harness.workers, target: &mut target, relay: None, measured };
    let sample = load.run(environment, Implementation::Floor, options).await;
    target.client.close().await;
    sample
}
