//! Keeping the servers that the ensemble lists among those that the client tries.

use std::net::IpAddr;
use std::time::Duration;

use super::EnsembleConfig;
use super::config::is_wildcard;
use crate::connect::Host;
use crate::{Client, Status};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Runs until the client closes. It reads again on every connection, since restarting servers with another
/// configuration file fires no watch.
pub(crate) async fn track(client: Client) {
    let core = client.core();
    let follow = async {
        loop {
            let seen = client.wait_for_status(Status::is_connected).await.connections;
            let changed = async {
                match client.get_config().watched().for_ensemble().await {
                    Ok((config, watch)) => {
                        let connector = &core.connector;
                        connector.advertise(reachable(&config, connector.own_hosts(), connector.uses_tls()));
                        watch.await;
                    }
                    Err(error) if error.is_transient() => core.runtimes.sleep(PAUSE_AFTER_FAILURE).await,
                    Err(error) => {
                        core.runtimes.report(move || tracing::warn!(%error, "cannot follow the ensemble's members on this connection"));
                        std::future::pending().await
                    }
                }
            };
            tokio::select! {
                biased;
                _ = client.wait_for_status(|status| status.connections != seen) => {}
                () = changed => {}
            }
            // Everything above is ready at once on a closed client.
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        biased;
        () = core.driver.published.closing.cancelled() => {}
        () = follow => {}
    }
}

fn is_loopback(host: &Host) -> bool {
    host.name.eq_ignore_ascii_case("localhost")
        || host.name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// Seen from another machine, a wildcard or loopback address leads to some other ensemble, if anywhere.
fn reachable(config: &EnsembleConfig, own_hosts: &[Host], uses_tls: bool) -> Vec<Host> {
    let is_local = own_hosts.iter().any(is_loopback);
    let addresses = config.members.iter().filter_map(|member| {
        member.secure_client_address.as_ref().filter(|_| uses_tls).or(member.client_address.as_ref())
    });
    let hosts = addresses.filter_map(|address| address.parse::<Host>().ok());
    hosts.filter(|host| !is_wildcard(&host.name) && (is_local || !is_loopback(host))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ensemble::config::tests::parse;

    fn reachable_from(own: &str, uses_tls: bool) -> Vec<String> {
        let text =
            "server.1=0.0.0.0:1:2;0.0.0.0:3\nserver.2=b:1:2;127.0.0.1:3\nserver.3=c:1:2;3;4\nserver.4=d:1:2";
        reachable(&parse(text).unwrap(), &[own.parse().unwrap()], uses_tls)
            .iter()
            .map(Host::to_string)
            .collect()
    }

    #[test]
    fn wildcards_are_skipped_and_loopback_counts_only_for_a_local_client() {
        assert_eq!(reachable_from("balancer", false), ["c:3"]);
        assert_eq!(reachable_from("localhost", false), ["127.0.0.1:3", "c:3"]);
    }

    #[test]
    fn a_tls_client_takes_the_secure_port() {
        assert_eq!(reachable_from("balancer", true), ["c:4"]);
    }
}
