//! tower's balancer spreads HTTP calls over three registered servers, and goes on when one of them is killed.

use std::collections::BTreeMap;

use axum::Router;
use axum::routing::get;
use examples::{Ensemble, Outcome};
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, spawn_blocking};
use tower::balance::p2c::Balance;
use tower::load::{CompleteOnResponse, PendingRequestsDiscover};
use tower::{BoxError, Service, ServiceExt, service_fn};
use zk_client::Client;
use zk_recipes::{Registration, ServiceDiscovery, ServiceInstance};

const CALLS: usize = 90;

/// An HTTP server that answers with its id, and has a session of its own.
struct Server {
    client: Client,
    http: JoinHandle<std::io::Result<()>>,
    _registration: Registration,
}

async fn start_server(ensemble: &Ensemble, base: &str, id: &'static str) -> Outcome<Server> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let instance = ServiceInstance::new("web", "127.0.0.1", listener.local_addr()?.port()).with_id(id);
    let routes = Router::new().route("/id", get(async move || id));
    let http = tokio::spawn(axum::serve(listener, routes).into_future());
    let client = ensemble.client().await?;
    let registration = ServiceDiscovery::new(&client, base)?.register(instance).await?;
    Ok(Server { client, http, _registration: registration })
}

async fn http_get(url: String) -> Result<String, BoxError> {
    let response = spawn_blocking(move || minreq::get(url).with_timeout(10).send()).await??;
    Ok(response.as_str()?.to_owned())
}

/// Makes the calls, and counts them by the server that answered. Those that fail count as "failed".
async fn call_around(
    balancer: &mut impl Service<&'static str, Response = String, Error = BoxError>,
) -> Outcome<BTreeMap<String, usize>> {
    let mut answers = BTreeMap::new();
    for _ in 0..CALLS {
        let answer = balancer.ready().await?.call("/id").await;
        *answers.entry(answer.unwrap_or_else(|_| "failed".to_owned())).or_default() += 1;
    }
    println!("caller: {answers:?}");
    Ok(answers)
}

#[tokio::main]
async fn main() -> Outcome {
    let ensemble = Ensemble::start().await?;
    let caller = ensemble.client().await?;
    let base = format!("/services-{}", caller.unique_id());
    let a = start_server(&ensemble, &base, "a").await?;
    let b = start_server(&ensemble, &base, "b").await?;
    let c = start_server(&ensemble, &base, "c").await?;

    let provider = ServiceDiscovery::new(&caller, &base)?.provider("web").start().await?;
    let services = provider.discover(|instance| {
        let origin = format!("http://{}:{}", instance.address.as_ref()?, instance.port?);
        Some(service_fn(move |path: &str| http_get(format!("{origin}{path}"))))
    });
    let mut balancer = Balance::new(PendingRequestsDiscover::new(services, CompleteOnResponse::default()));
    provider.sync().await?;
    assert!(call_around(&mut balancer).await?.keys().eq(["a", "b", "c"]));

    // Its session outlives it, so some calls fail. A real caller retries those, with tower's `Retry` for example.
    println!("b: is killed");
    b.http.abort();
    let _ = b.http.await;
    assert!(call_around(&mut balancer).await?.keys().eq(["a", "c", "failed"]));

    // Closing the session stands in for waiting until it expires.
    println!("b: its session ends");
    b.client.close().await;
    provider.sync().await?;
    assert!(call_around(&mut balancer).await?.keys().eq(["a", "c"]));

    a.client.close().await;
    c.client.close().await;
    caller.delete().quietly().deleting_children_if_needed().for_path(&base).await?;
    caller.close().await;
    Ok(())
}
