//! The service's own tests, on the bundled server.

use futures::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zk_recipes::InterProcessMutex;
use zk_testserver::{FaultProxy, Match, TestServer};

use super::*;

async fn start() -> Outcome<(TestServer, Client, Instance)> {
    service::prometheus();
    let server = TestServer::start().await?;
    let operator = Client::connect(server.connect_string()).await?;
    open_account(&operator).await?;
    let instance = Instance::start(Client::connect(server.connect_string()).await?).await?;
    Ok((server, operator, instance))
}

#[tokio::test]
async fn two_instances_never_overdraw_the_account() -> Outcome {
    let (server, operator, first) = start().await?;
    let instances = [first, Instance::start(Client::connect(server.connect_string()).await?).await?];
    let answers = try_join_all((0..30).map(|n| instances[n % 2].ask(Method::Post, "/withdraw/10"))).await?;
    assert_eq!(answers.iter().filter(|answer| answer.starts_with("200")).count(), 10);
    assert_eq!(examples::read_number(&operator, service::BALANCE).await?, 0);
    Ok(())
}

#[tokio::test]
async fn the_limit_follows_its_node_and_is_not_vouched_for_in_an_outage() -> Outcome {
    let (server, operator, instance) = start().await?;
    assert_eq!(instance.ask(Method::Post, "/withdraw/30").await?, "403 above the limit");
    put(&operator, service::LIMITS, r#"{"max_withdrawal": 50}"#).await?;
    instance.wait_for("/limit", "200 50").await?;

    server.stop();
    instance.wait_for("/limit", "503").await?;
    server.restart()?;
    assert_eq!(instance.ask(Method::Post, "/withdraw/30").await?, "200 70");
    Ok(())
}

#[tokio::test]
async fn shutting_down_finishes_a_waiting_request_and_leaves_nothing_behind() -> Outcome {
    let (server, operator, instance) = start().await?;
    let guard = InterProcessMutex::new(&operator, service::LOCK)?.acquire().await?;
    let waiting = instance.ask(Method::Post, "/withdraw/10");
    server.wait_until(|server| server.children(service::LOCK).len() == 2).await;

    instance.shutdown.cancel();
    guard.release().await?;
    assert_eq!(waiting.await?, "200 90");
    instance.stop().await?;
    operator.close().await;
    server.assert_no_leaks();
    Ok(())
}

#[tokio::test]
async fn a_caller_that_hangs_up_does_not_cut_its_section_short_and_shutdown_waits_for_it() -> Outcome {
    let (server, operator, _) = start().await?;
    let proxy = FaultProxy::start(server.connect_string()).await?;
    let instance = Instance::start(Client::connect(proxy.connect_string()).await?).await?;
    let read = proxy.hold_reply(Match::get_data().path(service::BALANCE));
    let mut caller = tokio::net::TcpStream::connect(instance.address).await?;
    caller.write_all(b"POST /withdraw/10 HTTP/1.1\r\nHost: bank\r\n\r\n").await?;
    read.fired().await;

    // The server closes its side when it has dropped the handler.
    caller.shutdown().await?;
    assert_eq!(caller.read_to_end(&mut Vec::new()).await?, 0);
    instance.shutdown.cancel();
    read.release();
    instance.stop().await?;
    assert_eq!(examples::read_number(&operator, service::BALANCE).await?, 90);
    Ok(())
}

#[tokio::test]
async fn readiness_follows_the_connection_and_metrics_show_the_lock() -> Outcome {
    let (server, _operator, instance) = start().await?;
    assert_eq!(instance.ask(Method::Get, "/ready").await?, "200 ready");
    assert_eq!(instance.ask(Method::Post, "/withdraw/10").await?, "200 90");
    let metrics = instance.ask(Method::Get, "/metrics").await?;
    for series in [
        "zk_recipes_lock_hold_seconds_count{kind=\"mutex\"}",
        "zk_recipes_lock_losses_total{reason=\"lease_ran_out\"} 0",
        "zk_client_connected",
    ] {
        assert!(metrics.contains(series), "{series} is not in {metrics}");
    }

    server.stop();
    instance.wait_for("/ready", "503 not connected").await?;
    server.restart()?;
    instance.wait_for("/ready", "200 ready").await
}
