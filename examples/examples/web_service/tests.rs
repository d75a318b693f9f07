//! The service's own tests, on the bundled server.

use futures::future::try_join_all;
use zk_recipes::InterProcessMutex;
use zk_testserver::TestServer;

use super::*;

async fn start() -> Outcome<(TestServer, Client, Instance)> {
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
    instance.wait_for_limit("200 50").await?;

    server.stop();
    instance.wait_for_limit("503").await?;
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
