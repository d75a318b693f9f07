//! Three servers register, and a caller spreads its calls over those that are there and healthy.

use std::collections::BTreeSet;

use examples::{Ensemble, Outcome};
use zk_recipes::{ServiceDiscovery, ServiceInstance, ServiceProvider};

/// Picks six times, and returns the ids that came up.
async fn call_around(provider: &ServiceProvider) -> Outcome<Vec<String>> {
    provider.sync().await?;
    let picks = (0..6).map(|_| provider.instance().ok_or("no instance")).collect::<Result<Vec<_>, _>>()?;
    let uris: Vec<_> = picks.iter().filter_map(|instance| instance.uri()).collect();
    println!("caller: {}", uris.join(" "));
    Ok(picks.iter().map(|instance| instance.id.clone()).collect::<BTreeSet<_>>().into_iter().collect())
}

#[tokio::main]
async fn main() -> Outcome {
    let ensemble = Ensemble::start().await?;
    let caller = ensemble.client().await?;
    let base = format!("/services-{}", caller.unique_id());
    let provider = ServiceDiscovery::new(&caller, &base)?.provider("web").start().await?;

    let mut servers = Vec::new();
    for (id, port) in [("a", 8001), ("b", 8002), ("c", 8003)] {
        println!("{id}: registers port {port}");
        let client = ensemble.client().await?;
        let mut instance = ServiceInstance::new("web", "localhost", port).with_id(id);
        instance.uri_spec = Some("{scheme}://{address}:{port}".parse()?);
        servers.push((ServiceDiscovery::new(&client, &base)?.register(instance).await?, client));
    }
    assert_eq!(call_around(&provider).await?, ["a", "b", "c"]);

    println!("a: drains before a restart");
    servers[0].0.update(|instance| instance.enabled = false).await?;
    assert_eq!(call_around(&provider).await?, ["b", "c"]);

    println!("caller: calls to b fail until it is ejected");
    while provider.instances().len() > 1 {
        let instance = provider.instance().ok_or("no instance")?;
        if instance.id == "b" {
            provider.note_error(&instance);
        }
    }
    assert_eq!(call_around(&provider).await?, ["c"]);

    println!("a: is back; c: its session ends");
    servers[0].0.update(|instance| instance.enabled = true).await?;
    servers[2].1.close().await;
    assert_eq!(call_around(&provider).await?, ["a"]);

    for (_registration, client) in servers {
        client.close().await;
    }
    caller.delete().quietly().deleting_children_if_needed().for_path(&base).await?;
    caller.close().await;
    Ok(())
}
